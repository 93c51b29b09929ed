"""Builds the report on one nest."""

from dataclasses import dataclass, replace

from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.rewrite import Rewrite
from loopwright.ir.refusal import Refusal
from loopwright.tuning.driver import Decision
from loopwright.tuning.result import LoopReport, RefusalReport


def to_report(refusal: Refusal) -> RefusalReport:
    return RefusalReport(refusal.line, refusal.reason, refusal.remedy)


@dataclass(frozen=True, slots=True)
class Tuned:
    report: LoopReport
    rewrite: Rewrite | None = None


def untuned(found: FoundNest, reason: str, remedy: str | None = None) -> Tuned:
    refusals = tuple(map(to_report, found.refusals))
    return Tuned(LoopReport(found.function, found.line, found.label, refusals, reason=reason, remedy=remedy))


def decided(report: LoopReport, decision: Decision) -> LoopReport:
    """With the decision's winner and figure, or with its reason for having none."""
    if decision.winner is None:
        kept = replace(report, reason=decision.reason or report.reason, remedy=decision.remedy)
        return without_patch(kept, kept.reason, decision.measured)
    speedup = decision.confirmed.speedup if decision.confirmed else None
    return replace(
        report,
        recommended=decision.winner,
        speedup=speedup,
        confirmed_in=decision.context,
        remedy=decision.remedy,
    )


def without_patch(report: LoopReport, reason: str, measured: bool = True) -> LoopReport:
    speedup = 1.0 if measured else None
    return replace(report, recommended=None, speedup=speedup, guards=(), confirmed_in=None, reason=reason)
