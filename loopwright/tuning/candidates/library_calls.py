"""Library calls as candidates of a tuning job, each against the best that the code reaches without them."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from loopwright.backends.c.rewrite import Rewrite
from loopwright.errors import InputError
from loopwright.frontend.c.program import Program
from loopwright.ir.nest import Site
from loopwright.ir.refusal import Refusal
from loopwright.libraries.matching.finding import overlap
from loopwright.libraries.matching.replacing import Match
from loopwright.measure.bench import Bench, Variant
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import BuildFailed, OutOfTime, Toolchain
from loopwright.measure.harness import RunFailed
from loopwright.measure.verdict import Verdict
from loopwright.tuning.candidates.fusion import mark_covered
from loopwright.tuning.candidates.rewrites import FixedVariants, gain_over
from loopwright.tuning.driver import Decision, Driver
from loopwright.tuning.inputs import Inputs, Unmeasurable
from loopwright.tuning.libraries import FIRST_CALL_SECONDS, Linker, flags_of
from loopwright.tuning.observer import Observer
from loopwright.tuning.reports import Tuned, apply_decision, without_patch
from loopwright.tuning.request import Request
from loopwright.tuning.result import LoopReport, Measurement, rank_candidates
from loopwright.tuning.tasks import TuningTask

_SPANNING_SECONDS = 30.0  # that its sizes are chosen for


class Calls:
    """Times a job's library matches, and remembers which have won."""

    def __init__(
        self,
        request: Request,
        program: Program,
        toolchain: Toolchain,
        observer: Observer,
        recorded: Sequence[Measurement],
    ) -> None:
        self._recorded = recorded
        self._request, self._toolchain, self._observer = request, toolchain, observer
        self._linker, names = Linker(request, program, toolchain), request.options.library
        problems = {name: self._linker.problem(self._linker.library(name)) for name in names}
        self.notes = [f"{problem}." for problem in problems.values() if problem]
        self._matches: list[Match] = []
        self._won: list[Match] = []
        usable = [name for name in names if not problems[name]]
        for match in self._linker.matches(usable):
            if problem := self._linker.patched([match.offer()])[1]:
                self.notes.append(problem)
            else:
                self._matches.append(match)
        if usable and not self._matches:
            self.notes.append(f"No code here is computed by a function of {' or '.join(usable)}.")

    def within(self, task: TuningTask) -> list[Match]:
        """The winning calls inside a nest."""
        return [match for match in self._won if _holds(task.nest.site, match.site)]

    def measure(self, task: TuningTask, bench: Bench) -> Callable[[Tuned], Tuned] | None:
        """Times a nest's calls. Returns a function that compares them with the search's winner."""
        own = [match for match in self._matches if _holds(task.nest.site, match.site)]
        if task.parts or not own:
            return None
        contest = self._contest(own, task, bench)

        def decide(tuned: Tuned) -> Tuned:
            outcome, won = contest.decide(tuned, tuned.rewrite.text if tuned.rewrite else None)
            self._won += won
            return outcome

        return decide

    def _contest(self, matches: Sequence[Match], task: TuningTask, bench: Bench) -> "_Contest":
        kind = _LibraryCalls(self._linker, matches, task, self._toolchain, bench)
        return _Contest(kind, Driver(kind, task.place, self._observer, recorded=self._recorded))

    def across(
        self, tasks: Sequence[TuningTask], tuned: dict[int, Tuned], progress: Callable[[str], None]
    ) -> list[Tuned]:
        """Times the calls that replace several nests, or code without one, and updates `tuned` for them."""
        nests = [task for task in tasks if not task.parts]
        found, taken = list[Tuned](), list[Site]()
        loose = [m for m in self._matches if not any(_holds(task.nest.site, m.site) for task in nests)]
        loose.sort(key=lambda match: match.site.start - match.site.end)
        for span in dict.fromkeys((match.site.start, match.site.end) for match in loose):
            own = [match for match in loose if (match.site.start, match.site.end) == span]
            site = own[0].site
            parts = [s for s in tasks if overlap(s.nest.site, site) and id(s.found) in tuned]
            patches = [tuned[id(part.found)].rewrite for part in parts]
            cut = any(patch and not _holds(site, patch.site) for patch in patches)
            cold = parts and all(part.skipped for part in parts)
            if cut or cold or any(overlap(site, other) for other in taken):
                continue
            progress(f"{own[0].found.function}, line {site.line}: timing a library's call")
            parts = [part for part in parts if _holds(site, part.nest.site)]
            found.append(result := self._spanning(own, parts, [tuned[id(part.found)] for part in parts]))
            if result.report.recommended:
                taken.append(site)
                reason = f"the call for lines {site.line} to {site.last_line} covers it"
                tuned |= {id(p.found): mark_covered(tuned[id(p.found)], site.label, reason) for p in parts}
        return found

    def _spanning(
        self, matches: Sequence[Match], parts: Sequence[TuningTask], theirs: Sequence[Tuned]
    ) -> Tuned:
        """Times such a call on random data, at the sizes that the program gave its nests."""
        first, options = matches[0], self._request.options
        site = first.site
        sizes = {n: v for part in parts for shape in part.profile.shapes[:1] for n, v in shape.sizes.items()}
        report = LoopReport(first.found.function, site.line, site.label)
        inner = [match for match in self._won if _holds(site, match.site)]
        rewrites = [*(each.rewrite for each in theirs if each.rewrite), *(match.rewrite() for match in inner)]
        rival = self._linker.variant(inner, units.splice(site, rewrites)) if rewrites else None
        try:
            task = self._linker.task(first, {**sizes, **options.args})
            task.found = replace(task.found, label=site.label)
            inputs = Inputs(self._toolchain, task, time.monotonic() + _SPANNING_SECONDS)
            prepared = inputs.choose(_SPANNING_SECONDS)
        except (Refusal, Unmeasurable, OutOfTime) as failure:
            return Tuned(replace(report, reason=f"a library's call could not be timed: {failure}"))
        with closing(prepared.bench) as bench:
            report = replace(report, inputs=prepared.origin)
            outcome, won = self._contest(matches, task, bench).decide(
                Tuned(report), rival and self._linker.loaded(rival, first.inlined)
            )
        if not won:
            timed = any(candidate.measured for candidate in outcome.report.candidates)
            reason = "no library's call " + ("is faster beyond the noise" if timed else "could be timed")
            return Tuned(without_patch(outcome.report, reason, timed))
        self._won = [*(match for match in self._won if match not in inner), *won]
        seconds = sum(each.report.seconds or 0 for each in theirs) or bench.timer.seconds
        return Tuned(replace(outcome.report, seconds=seconds))

    def patched(self, rewrites: Sequence[Rewrite]) -> tuple[bytes | None, tuple[str, ...]]:
        """Returns the file with the winning calls, or None if there are none, and the flags that it needs."""
        if not self._won:
            return None, ()
        offers = [match.offer() for match in self._won]
        text, problem = self._linker.patched(offers, rewrites)
        if problem:
            raise InputError(problem)
        return text, flags_of(offers)


def _holds(outer: Site, inner: Site) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


class _LibraryCalls(FixedVariants):
    """One candidate for each library, made of all its calls within a task."""

    noun, finalists = "library call", 2

    def __init__(
        self, linker: Linker, matches: Sequence[Match], task: TuningTask, toolchain: Toolchain, bench: Bench
    ) -> None:
        self._task, self._toolchain, site = task, toolchain, task.nest.site
        self.matches: dict[str, list[Match]] = {}
        self._cold: dict[str, str] = {}  # for each candidate whose library is not loaded, code that loads it
        variants = {}
        for library in dict.fromkeys(match.library.name for match in matches):
            own = [match for match in matches if match.library.name == library]
            whole = [match for match in own if (match.site.start, match.site.end) == (site.start, site.end)]
            text = whole[0].rewrite().text if whole else units.splice(site, [m.rewrite() for m in own])
            name = "; ".join(match.schedule for match in own)
            self.matches[name], self._cold[name] = own, linker.variant(own, text, spying=True)
            variants[name] = Variant(linker.variant(own, text), reassociated=True, serial=False)
        super().__init__(bench, variants)

    def measure(self, names: Sequence[str], deadline: float) -> Sequence[Verdict | None]:
        verdicts = []
        for name in names:
            failure = self._warmed(self.bench, self._cold.pop(name)) if name in self._cold else None
            verdict = failure or super().measure([name], time.monotonic() + FIRST_CALL_SECONDS)[0]
            verdicts.append(verdict or Verdict("timeout"))
        return verdicts

    def eligible(self, ranked: Sequence[str]) -> Iterable[str]:
        """Loads the libraries of candidates that an earlier attempt measured."""
        return [n for n in ranked if n not in self._cold or not self._warmed(self.bench, self._cold.pop(n))]

    def _warmed(self, bench: Bench, spying: str) -> Verdict | None:
        """Loads and starts the library in every harness, and sees that the timed inputs get to it."""
        deadline, reached = time.monotonic() + 4 * FIRST_CALL_SECONDS, False
        try:
            spy = self._toolchain.library(units.nest_unit(self._task.outline, spying), "quick", deadline)
            for harness in (*bench.random, *bench.timer.harnesses):
                harness.time(spy, 1, FIRST_CALL_SECONDS, deadline)
                reached |= harness in bench.timer.harnesses and "called" in harness.notes(deadline)
        except (BuildFailed, RunFailed) as failure:
            return failure.verdict
        except OutOfTime:
            return Verdict("timeout")
        detail = "these inputs fail its guard, so the original would run"
        return None if reached else Verdict("guard_failed", detail=detail)


class _Contest:
    """Measures the calls before the nest's search, and compares them with its winner afterwards."""

    def __init__(self, kind: _LibraryCalls, driver: Driver) -> None:
        self._kind, self._driver = kind, driver
        driver.measure(kind.matches, math.inf)

    def decide(self, tuned: Tuned, rival: str | None) -> tuple[Tuned, list[Match]]:
        """Returns the better result and the matches that won.

        `rival` is the patched text without a library.
        """
        kind, driver, decision = self._kind, self._driver, Decision()
        best = driver.choose(time.monotonic() + kind.allowance, kind.allowance).winner
        with suppress(OutOfTime):
            if best and (rival is None or self._beats(best, rival)):
                decision = driver.confirm(time.monotonic() + kind.allowance, kind.allowance)
        won = decision.winner if decision.winner == best or rival is None else None
        others = [each for each in tuned.report.candidates if each.schedule not in kind.matches]
        listed = [*others, *driver.candidates(won)]
        report = replace(tuned.report, candidates=rank_candidates(listed, won or tuned.report.recommended))
        if won is None:
            return replace(tuned, report=report), []
        matches = kind.matches[won]
        guards = tuple(guard for match in matches for guard in match.rewrite().guards)
        reason = f"{matches[0].library.name} is faster than any rewriting of the loops that was measured"
        return Tuned(replace(apply_decision(report, decision), reason=reason, guards=guards)), matches

    def _beats(self, name: str, rival: str) -> bool:
        kind = self._kind
        old = Variant(rival, reassociated=True, serial=False)
        return (gain_over(kind.bench, kind.variant(name), old, time.monotonic() + kind.allowance) or 0) > 1
