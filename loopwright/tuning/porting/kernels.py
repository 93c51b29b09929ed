"""Ports one nest as a kernel: tries its designs, refines the best, and times that afresh."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, replace
from itertools import chain, islice, zip_longest

from loopwright.backends.c import Rewrite
from loopwright.backends.design import Design
from loopwright.backends.host import call_site
from loopwright.errors import DISK_FULL
from loopwright.ir.binding import Binding
from loopwright.ir.poly import Symbol
from loopwright.ir.refusal import Refusal
from loopwright.measure.folder import Region
from loopwright.measure.harness import RunFailed
from loopwright.measure.outputs import written_kinds
from loopwright.measure.platforms.base import Platform, Trial
from loopwright.measure.race import CONFIRMING, PLAYOFF
from loopwright.measure.toolchain import BuildFailed, OutOfTime
from loopwright.measure.trials import Trials, tolerance
from loopwright.tuning.build_check import unbuildable
from loopwright.tuning.inputs import Unmeasurable
from loopwright.tuning.nest import FINALISTS, untuned
from loopwright.tuning.opening import reported
from loopwright.tuning.porting.outcome import Ported, Setting
from loopwright.tuning.porting.regions import bindings
from loopwright.tuning.porting.sizing import Sized, sized
from loopwright.tuning.result import Candidate, Measurement
from loopwright.tuning.subjects import Subject

_BATCH = 4
_FIRST_SECONDS = 900.0  # a job is wasted without one design, so the first may run over the budget
_FIRST_TRIES = 6
_SEARCHING, _SIMULATING = 0.75, 0.4  # of the time; the rest is for the finalists
_PASSED = ("verified", "slower")


def portable(subject: Subject, name: str, platform: Platform) -> list[Binding]:
    """The forms that the platform takes. Raises the Refusal of the first where there is none."""
    taken, refusals = [], []
    for binding in bindings(subject, name):
        guessed = {symbol: 64 for symbol in binding.kernel.scalars if symbol.type.kind == "int"}
        try:
            next(iter(platform.designs(binding.kernel, guessed)))
            taken.append(binding)
        except Refusal as refusal:
            refusals.append(refusal)
    if not taken:
        raise refusals[-1]
    return taken


def refused(subject: Subject, platform: str, refusal: Refusal) -> Ported:
    report = untuned(subject.found, f"it cannot be ported to {platform}").report
    own = reported(refusal)
    return Ported(
        replace(report, refusals=(own, *(r for r in report.refusals if r != own)), platform=platform)
    )


class _PartlyCaptured(Unmeasurable):
    """A snapshot holds only the pages that the nest touched, and the port would read others too."""


def port_kernel(
    subject: Subject, forms: list[Binding], setting: Setting, deadline: float, replay: bool = True
) -> Ported:
    started, name = time.monotonic(), setting.platform.name
    try:
        inputs = sized(setting.toolchain, subject, setting.platform, replay)
        with closing(inputs.bench):
            porter = _Porter(subject, forms, setting, inputs)
            # Running the original is not the search's to pay for, where that would leave it nothing.
            return porter.port(max(deadline, time.monotonic() + (deadline - started) / 2))
    except Refusal as refusal:
        return refused(subject, name, refusal)
    except (Unmeasurable, BuildFailed, RunFailed, OutOfTime) as reason:
        if replay and isinstance(reason, _PartlyCaptured):
            return port_kernel(subject, forms, setting, deadline, replay=False)
        why = str(reason) or "one call of the original takes too long"
        return Ported(replace(untuned(subject.found, why).report, platform=name))


class _Porter:
    def __init__(self, subject: Subject, forms: list[Binding], setting: Setting, inputs: Sized) -> None:
        self._subject, self._setting, self._inputs, self._platform = (
            subject,
            setting,
            inputs,
            setting.platform,
        )
        self._trials = Trials(setting.toolchain, setting.platform, setting.host, inputs.bench)
        self._forms = {id(binding.kernel): binding for binding in forms}
        self._sizes: dict[int, dict[Symbol, int]] = {}
        self._done: dict[str, Trial] = {}
        self._winner: Trial | None = None  # of the playoff

    def _region(self, binding: Binding, design: Design | None) -> Region:
        subject, kernel = self._subject, binding.kernel
        kinds = written_kinds(subject.nest, subject.outline)
        return Region(
            kernel.name,
            subject.outline,
            self._call_site(binding, self._platform.data_prefix if design else None),
            design,
            tolerance(kernel),
            kinds,
            subject.generator.source,
            self._inputs.checks,
            binding,
        )

    def _call_site(self, binding: Binding, data_prefix: str | None) -> Rewrite:
        """Raises Refusal where the user's flags reject it."""
        if not self._setting.build_error(plain := call_site(binding, False, data_prefix)):
            return plain
        if error := self._setting.build_error(quiet := call_site(binding, True, data_prefix)):
            raise Refusal(self._subject.found.line, unbuildable("the call of its kernel", error))
        return quiet

    def _schedule(self, design: Design) -> str:
        return "; ".join(filter(None, (design.kernel.steps, f"to({self._platform.name})", design.schedule)))

    def _designs(self, binding: Binding) -> Iterator[Design]:
        kernel, limit = binding.kernel, time.monotonic() + _FIRST_SECONDS
        values = self._trials.arguments(self._region(binding, None), kernel, limit)
        if values is None:
            unread = replace(binding, arrays=tuple(replace(each, sure=True) for each in binding.arrays))
            if unread.arrays != binding.arrays and self._trials.arguments(
                self._region(unread, None), kernel, limit
            ):
                raise _PartlyCaptured(
                    "its inputs lack memory that a subscript could reach, so the original would run"
                )
            checked = "; ".join(call_site(binding).guards)
            raise Unmeasurable(f"its inputs fail the port's guard, so the original would run: {checked}")
        self._sizes[id(kernel)] = {s: int(values[s.name]) for s in kernel.scalars if s.type.kind == "int"}
        return iter(self._platform.designs(kernel, self._sizes[id(kernel)]))

    def port(self, deadline: float) -> Ported:
        platform, started = self._platform, time.monotonic()
        stop = started + (deadline - started) * (_SEARCHING if platform.timed else _SIMULATING)
        first, *others = map(self._designs, self._forms.values())
        # The first form is the likelier to win, so the others get only their best guesses.
        guesses = zip_longest(first, *(islice(other, _BATCH) for other in others))
        waiting = islice(filter(None, chain.from_iterable(guesses)), platform.most)
        for design in islice(waiting, _FIRST_TRIES):
            self._try([design], time.monotonic() + _FIRST_SECONDS)
            if self._ranked() or any(trial.verdict.status == "timeout" for trial in self._done.values()):
                break
        if platform.tools.runs and self._ranked():
            self._try_all(waiting, stop)
            refined = None
            while platform.timed and (best := self._ranked()[0]) is not refined:
                refined = best
                self._try_all(platform.neighbours(best.design, self._sizes[id(best.design.kernel)]), stop)
            self._settle(deadline)
        return self._outcome()

    def _try_all(self, designs: Iterable[Design], stop: float) -> None:
        new = (design for design in designs if self._schedule(design) not in self._done)
        while time.monotonic() < stop and (batch := list(islice(new, _BATCH))):
            try:
                self._try(batch, stop)
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                return  # the designs that have passed need no more room

    def _try(self, designs: list[Design], deadline: float) -> None:
        self._setting.progress(f"{len(self._done)} designs tried")
        regions = [self._region(self._forms[id(design.kernel)], design) for design in designs]
        for trial in self._trials.run(regions, deadline):
            self._done[self._schedule(trial.design)] = trial
            self._record(trial, confirmation=False)

    def _record(self, trial: Trial, confirmation: bool) -> None:
        place, verdict = self._subject.place, {**asdict(trial.verdict), "figures": trial.figures}
        measurement = Measurement(
            *place, self._schedule(trial.design), predicted=None, confirmation=confirmation, **verdict
        )
        self._setting.observer.measured(measurement)

    def _ranked(self) -> list[Trial]:
        """Those that may be written, the best first. An untested one only where nothing can be run."""
        allowed = _PASSED if self._platform.tools.runs else ("untested",)
        return sorted((trial for trial in self._done.values() if trial.verdict.status in allowed), key=_cost)

    def _settle(self, deadline: float) -> None:
        self._setting.progress("comparing the best designs")
        if not self._platform.timed:
            passed = self._ranked()
            self._platform.assess(passed, deadline)
            for trial in passed:
                self._record(trial, confirmation=False)
            return
        finalists, grace = self._ranked()[:FINALISTS], 5 + 4 * self._inputs.bench.track.sample_cost
        if finalists[1:]:
            self._trials.time(finalists, PLAYOFF, (time.monotonic() + deadline) / 2)
        self._winner = min((t for t in finalists if t.verdict.status in _PASSED), key=_cost, default=None)
        if self._winner:
            screened = self._winner.verdict
            with suppress(OutOfTime):
                self._trials.time([self._winner], CONFIRMING, max(deadline, time.monotonic()), grace)
            self._record(self._winner, confirmation=self._winner.verdict is not screened)

    def _outcome(self) -> Ported:
        subject, passed = self._subject, self._ranked()
        passed.sort(key=lambda trial: trial is not self._winner)
        ordered = passed + [trial for trial in self._done.values() if not any(trial is t for t in passed)]
        report = replace(
            untuned(subject.found, "").report,
            candidates=tuple(self._candidate(rank, trial) for rank, trial in enumerate(ordered, 1)),
            inputs=self._inputs.origin,
            seconds=self._inputs.bench.track.seconds,
            platform=self._platform.name,
        )
        if self._platform.timed and subject.profile.calls:
            report = replace(report, seconds=subject.profile.seconds or report.seconds)
        if not passed:
            detail = next((trial.verdict.detail for trial in ordered), "none could be tried")
            return Ported(replace(report, reason=f"no design passed: {detail}"))
        best = passed[0]
        binding = self._forms[id(best.design.kernel)]
        region = self._region(binding, best.design)
        report = replace(
            report,
            recommended=self._schedule(best.design),
            speedup=best.verdict.speedup,
            reason=best.design.reason,
            guards=region.rewrite.guards,
            assumed=binding.assumed,
        )
        in_program = self._platform.timed and bool(subject.profile.calls and subject.profile.seconds)
        return Ported(report, region, self._trials.startup_seconds, in_program)

    def _candidate(self, rank: int, trial: Trial) -> Candidate:
        verdict, binding = trial.verdict, self._forms[id(trial.design.kernel)]
        rounded = not binding.kernel.exact
        return Candidate(
            rank,
            self._schedule(trial.design),
            None,
            verdict.speedup,
            verdict.interval,
            verdict.status,
            "assumed" if binding.assumed else "tested" if rounded else "proved",
            verdict.max_error,
            verdict.detail,
            figures=trial.figures,
        )


def _cost(trial: Trial) -> tuple[bool, float, float]:
    """Without a device's clock, ratios within a round compare better than seconds from different rounds."""
    figures, speedup = trial.figures, trial.verdict.speedup
    seconds = math.inf if figures is None or figures.seconds is None else figures.seconds
    return (
        figures is not None and figures.fits is False,
        trial.steady_seconds or (1 / speedup if speedup else seconds),
        (figures and figures.cycles) or math.inf,
    )
