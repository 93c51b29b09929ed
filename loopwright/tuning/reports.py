"""Builds the report on one nest."""

from dataclasses import dataclass, replace
from typing import Any

from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.rewrite import Rewrite
from loopwright.ir.refusal import Refusal
from loopwright.tuning.driver import Decision
from loopwright.tuning.result import LoopReport, RefusalReport


def to_report(refusal: Refusal) -> RefusalReport:
    return RefusalReport(refusal.line, refusal.reason, refusal.remedy)


@dataclass(frozen=True, slots=True)
class Tuned:
    """A nest's report, with its patch if it has one."""

    report: LoopReport
    rewrite: Rewrite | None = None

    def with_report(self, **changes: Any) -> "Tuned":
        return replace(self, report=replace(self.report, **changes))


def bare_report(found: FoundNest, reason: str, remedy: str | None = None, **fields: Any) -> LoopReport:
    """The report on a nest that has no candidates."""
    refusals = tuple(map(to_report, found.refusals))
    return LoopReport(
        found.function, found.line, found.label, refusals, reason=reason, remedy=remedy, **fields
    )


def apply_decision(report: LoopReport, decision: Decision) -> LoopReport:
    """Adds the decision's winner and speedup to a report, or its reason for having no winner."""
    report = replace(report, remedy=decision.remedy)
    if decision.winner is None:
        return without_patch(report, decision.reason or report.reason, decision.measured)
    speedup = decision.confirmed.speedup if decision.confirmed else None
    return replace(report, recommended=decision.winner, speedup=speedup, confirmed_in=decision.context)


def without_patch(report: LoopReport, reason: str, measured: bool = True) -> LoopReport:
    speedup = 1.0 if measured else None
    return replace(report, recommended=None, speedup=speedup, guards=(), confirmed_in=None, reason=reason)
