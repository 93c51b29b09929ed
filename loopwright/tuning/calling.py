"""Library calls as candidates of a tuning job, each against the best that the code reaches without them."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace

from loopwright.backends.c import Rewrite
from loopwright.errors import InputError
from loopwright.frontend.program import Program
from loopwright.ir.nest import Site
from loopwright.ir.refusal import Refusal
from loopwright.libraries.matching import overlap
from loopwright.libraries.replacing import Match
from loopwright.measure import units
from loopwright.measure.bench import Bench, Variant
from loopwright.measure.harness import RunFailed
from loopwright.measure.toolchain import BuildFailed, OutOfTime, Toolchain
from loopwright.measure.verdict import Verdict
from loopwright.tuning.duels import allowance, confirmed, gain_over, tested
from loopwright.tuning.inputs import Inputs, Unmeasurable
from loopwright.tuning.libraries import FIRST_CALL_SECONDS, Linker, flags_of
from loopwright.tuning.nest import MIN_GAIN, SURE_GAIN, Tuned
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request
from loopwright.tuning.result import Candidate, LoopReport, Measurement
from loopwright.tuning.subjects import Subject
from loopwright.tuning.together import covered

_SPANNING_SECONDS = 30.0  # that its sizes are chosen for


@dataclass(slots=True)
class _Entry:
    """All that one library does of a subject."""

    matches: list[Match]
    variant: Variant
    verdict: Verdict

    @property
    def schedule(self) -> str:
        return "; ".join(match.schedule for match in self.matches)

    @property
    def candidate(self) -> Candidate:
        return tested(self.schedule, self.verdict)


class Calls:
    """The matches of one job."""

    def __init__(self, request: Request, program: Program, toolchain: Toolchain, observer: Observer) -> None:
        self._request, self._toolchain, self._observer = request, toolchain, observer
        self._linker, names = Linker(request, program, toolchain), request.options.library
        problems = {name: self._linker.problem(self._linker.library(name)) for name in names}
        self.notes = [f"{problem}." for problem in problems.values() if problem]
        self._matches: list[Match] = []
        self._won: list[Match] = []
        usable = [name for name in names if not problems[name]]
        for match in self._linker.matches(usable):
            problem = self._linker.patched([match.offer()])[1]
            self.notes += [problem] if problem else []
            self._matches += [match] * (not problem)
        self.notes += [f"No code here is computed by a function of {' or '.join(usable)}."] * bool(
            usable and not self._matches
        )

    def within(self, subject: Subject) -> list[Match]:
        """The calls that have won."""
        return [match for match in self._won if _holds(subject.nest.site, match.site)]

    def measured(self, subject: Subject, bench: Bench) -> Callable[[Tuned], Tuned] | None:
        """Times the calls within a nest. What it gives then sets them against the search's winner."""
        own = [match for match in self._matches if _holds(subject.nest.site, match.site)]
        if subject.parts or not own:
            return None
        contest = _Contest(self._linker, own, subject, self._toolchain, self._observer)
        contest.measure(bench)

        def decide(tuned: Tuned) -> Tuned:
            decided, won = contest.decide(tuned, tuned.rewrite.text if tuned.rewrite else None, bench)
            self._won += won
            return decided

        return decide

    def across(
        self, subjects: Sequence[Subject], tuned: dict[int, Tuned], progress: Callable[[str], None]
    ) -> list[Tuned]:
        """Times the calls that stand for several nests, or for none. What they cover changes in `tuned`."""
        nests, found, taken = (
            [subject for subject in subjects if not subject.parts],
            list[Tuned](),
            list[Site](),
        )
        loose = [m for m in self._matches if not any(_holds(subject.nest.site, m.site) for subject in nests)]
        for span in dict.fromkeys(
            (m.site.start, m.site.end) for m in sorted(loose, key=lambda m: m.site.start - m.site.end)
        ):
            own = [match for match in loose if (match.site.start, match.site.end) == span]
            site = own[0].site
            parts = [s for s in subjects if overlap(s.nest.site, site) and id(s.found) in tuned]
            patches = [tuned[id(part.found)].rewrite for part in parts]
            cut = any(patch and not _holds(site, patch.site) for patch in patches)
            if (
                cut
                or any(overlap(site, other) for other in taken)
                or (parts and all(part.skipped for part in parts))
            ):
                continue
            progress(f"{own[0].found.function}, line {site.line}: timing a library's call")
            parts = [part for part in parts if _holds(site, part.nest.site)]
            found.append(result := self._spanning(own, parts, [tuned[id(part.found)] for part in parts]))
            if result.report.recommended:
                taken.append(site)
                reason = f"the call for lines {site.line} to {site.last_line} covers it"
                tuned |= {id(p.found): covered(tuned[id(p.found)], site.label, reason) for p in parts}
        return found

    def _spanning(self, matches: Sequence[Match], parts: Sequence[Subject], theirs: Sequence[Tuned]) -> Tuned:
        """It is timed on random data, at the sizes that the program gave its nests."""
        first, options = matches[0], self._request.options
        site, sizes = (
            first.site,
            {n: v for part in parts for shape in part.profile.shapes[:1] for n, v in shape.sizes.items()},
        )
        report = LoopReport(first.found.function, site.line, site.label, speedup=1.0)
        inner = [match for match in self._won if _holds(site, match.site)]
        rewrites = [*(each.rewrite for each in theirs if each.rewrite), *(match.rewrite() for match in inner)]
        rival = self._linker.variant(inner, units.spliced(site, rewrites)) if rewrites else None
        try:
            subject = self._linker.subject(first, {**sizes, **options.args})
            subject.found = replace(subject.found, label=site.label)
            prepared = Inputs(self._toolchain, subject, time.monotonic() + _SPANNING_SECONDS).choose(
                _SPANNING_SECONDS
            )
        except (Refusal, Unmeasurable, OutOfTime) as reason:
            return Tuned(replace(report, reason=f"a library's call could not be timed: {reason}"))
        with closing(prepared.bench) as bench:
            contest = _Contest(self._linker, matches, subject, self._toolchain, self._observer)
            contest.measure(bench)
            report = replace(
                report, inputs=prepared.origin, reason="no library's call is faster beyond the noise"
            )
            decided, won = contest.decide(
                Tuned(report), rival and self._linker.loaded(rival, first.inlined), bench
            )
        if not won:
            return decided
        self._won = [*(match for match in self._won if match not in inner), *won]
        seconds = sum(each.report.seconds or 0 for each in theirs) or bench.track.seconds
        return Tuned(replace(decided.report, seconds=seconds))

    def patched(self, rewrites: Sequence[Rewrite]) -> tuple[bytes | None, tuple[str, ...]]:
        """The file with the calls that won, and its flags; None where none did."""
        if not self._won:
            return None, ()
        offers = [match.offer() for match in self._won]
        text, problem = self._linker.patched(offers, rewrites)
        if problem:
            raise InputError(problem)
        return text, flags_of(offers)


def _holds(outer: Site, inner: Site) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


class _Contest:
    def __init__(
        self,
        linker: Linker,
        matches: Sequence[Match],
        subject: Subject,
        toolchain: Toolchain,
        observer: Observer,
    ) -> None:
        """The matches lie within the subject. They are measured whatever the budget."""
        self._linker, self._matches, self._subject = linker, matches, subject
        self._toolchain, self._observer = toolchain, observer
        self._entries: list[_Entry] = []

    def measure(self, bench: Bench) -> None:
        site = self._subject.nest.site
        for name in dict.fromkeys(match.library.name for match in self._matches):
            own = [match for match in self._matches if match.library.name == name]
            whole = [match for match in own if (match.site.start, match.site.end) == (site.start, site.end)]
            text = (
                whole[0].rewrite().text if whole else units.spliced(site, [match.rewrite() for match in own])
            )
            variant = Variant(self._linker.variant(own, text), reassociated=True)
            failure = self._warmed(bench, self._linker.variant(own, text, spying=True))
            verdict = failure or bench.measure([variant], time.monotonic() + FIRST_CALL_SECONDS)[0]
            self._entries.append(entry := _Entry(own, variant, verdict or Verdict("timeout")))
            self._record(entry, confirmation=False)

    def _warmed(self, bench: Bench, spying: str) -> Verdict | None:
        """Loads and starts the library in every harness, and sees that the timed inputs get to it."""
        deadline, reached = time.monotonic() + 4 * FIRST_CALL_SECONDS, False
        try:
            spy = self._toolchain.library(units.nest_unit(self._subject.outline, spying), "quick", deadline)
            for harness in (*bench.random, *bench.track.harnesses):
                harness.time(spy, 1, FIRST_CALL_SECONDS, deadline)
                reached |= harness in bench.track.harnesses and "called" in harness.notes(deadline)
        except BuildFailed as failure:
            return Verdict("compile_error", detail=str(failure))
        except RunFailed as failure:
            return Verdict(failure.status, detail=failure.detail)
        except OutOfTime:
            return Verdict("timeout")
        return (
            None
            if reached
            else Verdict("untested", detail="these inputs fail its guard, so the original would run")
        )

    def _record(self, entry: _Entry, confirmation: bool) -> None:
        place, verdict = self._subject.place, asdict(entry.verdict)
        self._observer.measured(
            Measurement(*place, entry.schedule, predicted=None, confirmation=confirmation, **verdict)
        )

    def decide(self, tuned: Tuned, rival: str | None, bench: Bench) -> tuple[Tuned, list[Match]]:
        """`rival` is the subject's text as it is patched without a library. Gives the matches that won."""
        gaining = [
            e for e in self._entries if e.verdict.status == "verified" and (e.verdict.speedup or 0) > MIN_GAIN
        ]
        best = max(gaining, key=lambda entry: entry.verdict.speedup or 0, default=None)
        won = None
        with suppress(OutOfTime):
            won = best if best and self._wins(best, rival, bench) else None
        listed = [*tuned.report.candidates, *(e.candidate for e in self._entries if e is not won)]
        first = [won.candidate] if won else listed[: bool(tuned.rewrite)]
        ordered = first + sorted((c for c in listed if c not in first), key=lambda c: -(c.measured or 0))
        report = replace(
            tuned.report, candidates=tuple(replace(c, rank=at) for at, c in enumerate(ordered, 1))
        )
        if won is None:
            return replace(tuned, report=report), []
        guards = tuple(guard for match in won.matches for guard in match.rewrite().guards)
        reason = f"{won.matches[0].library.name} is faster than any rewriting of the loops that was measured"
        report = replace(
            report, recommended=won.schedule, speedup=won.verdict.speedup, reason=reason, guards=guards
        )
        return Tuned(report), won.matches

    def _wins(self, entry: _Entry, rival: str | None, bench: Bench) -> bool:
        due = time.monotonic() + allowance(bench)
        if rival is not None and (gain_over(bench, entry.variant, Variant(rival, True), due) or 0) <= 1:
            return False
        entry.verdict = confirmed(bench, entry.variant)
        self._record(entry, confirmation=True)
        speedup, interval = entry.verdict.speedup, entry.verdict.interval
        return (
            speedup is not None and interval is not None and speedup >= MIN_GAIN and interval[0] >= SURE_GAIN
        )
