"""Builds, checks and times the designs of one ported nest."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from loopwright.backends.c.typed_code import prototype
from loopwright.folders import write_folder
from loopwright.frontend.source.compiler import first_error
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.types import FLOAT
from loopwright.measure.bench import Bench
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import BuildFailed, Library, OutOfTime, Toolchain
from loopwright.measure.check.outputs import INTEGER_TOLERANCE, LARGEST_ERROR, TOLERANCES, wrong
from loopwright.measure.harness import Harness, RunFailed
from loopwright.measure.platforms.base import Platform, Trial
from loopwright.measure.platforms.port_folder import Host, Region, folder, ported_library
from loopwright.measure.timing.paired_timing import LONE_RUN
from loopwright.measure.timing.rounds import SCREENING, Rounds, TimedVariant
from loopwright.measure.verdict import Figures, Status, Verdict

_BUILD_SECONDS = 180.0
_USUAL_RATE = 25e9  # bytes a second to or from a device
_SLOW_ORIGINAL = 1.0  # seconds, from which one timing of the original is enough beside a device


def tolerance(kernel: Kernel) -> float:
    """A port's allowed error, as a share of the largest result nearby; 0 where it must match bit for bit."""
    if kernel.exact:
        return 0.0
    if any(array.written and array.element.kind == "int" for array in kernel.arrays):
        return INTEGER_TOLERANCE
    usual = TOLERANCES["f" if any(each.type == FLOAT for each in ir.expressions(kernel.body)) else "d"]
    return math.sqrt(usual) if kernel.reassociate else usual


class Trials:
    def __init__(self, toolchain: Toolchain, platform: Platform, host: Host, bench: Bench) -> None:
        self._toolchain, self._platform, self._host, self._bench = toolchain, platform, host, bench
        self._passed: dict[Path, TimedVariant] = {}
        self.startup_seconds = 0.0  # by which the call that opened the device was slower than later ones

    def arguments(self, region: Region, kernel: Kernel, deadline: float) -> dict[str, float] | None:
        """The kernel's scalars in the timed call; None where the guard leaves that call to the original."""
        noted = {**{symbol.name: symbol.name for symbol in kernel.scalars}, "lw_reached": "1"}
        noting = "".join(f'loopwright_note("{name}", (double){value});' for name, value in noted.items())
        spy = f"void loopwright_note(const char *, double); {prototype(kernel)} {{ {noting} return 0; }}\n"
        unit = spy + units.nest_unit(region.outline, region.rewrite.text)
        harness = self._bench.timer.harnesses[0]
        library = self._toolchain.library(unit, "quick", deadline)
        harness.time(library, 1, deadline - time.monotonic(), deadline)
        notes = harness.notes(deadline)
        return notes if "lw_reached" in notes else None

    def run(self, regions: Sequence[Region], deadline: float) -> list[Trial]:
        """Builds, checks and screens the designs. Leaves out any that there was no time for."""
        built = self._toolchain.together([partial(self._build, region, deadline) for region in regions])
        trials = []
        for region, (trial, library) in zip(regions, built, strict=True):
            try:
                if trial and library and self._platform.tools.runs:
                    trial.verdict = self._check(trial, region, library, deadline)
            except OutOfTime:
                continue
            trials += [trial] if trial else []
        if self._platform.timed:
            self.time([trial for trial in trials if trial.folder in self._passed], SCREENING, deadline)
        return [trial for trial in trials if trial.verdict.status != "predicted"]

    def time(self, trials: Sequence[Trial], rounds: Rounds, deadline: float, grace: float = 0.0) -> None:
        """Gives the trials new verdicts and figures, as far as there is time."""
        # Transfers are most of such a call, and their noise would hide the differences between kernels.
        for trial in (trial for trial in trials if _moved(trial.notes)):
            with suppress(OutOfTime):
                self._time_alone(trial, rounds.least, deadline + grace)
        alone = rounds.paced or self._bench.timer.sample_cost > _SLOW_ORIGINAL
        trials = [t for t in trials if not (_moved(t.notes) and (alone or t.verdict.speedup is None))]
        variants = [self._passed[trial.folder].afresh() for trial in trials]
        verdicts = self._bench.timer.time_in_rounds(variants, rounds, deadline, grace) if trials else []
        for trial, verdict in zip(trials, verdicts, strict=True):
            trial.verdict = verdict or trial.verdict
            if verdict and verdict.samples:
                seconds, share = median(verdict.samples), trial.notes.get("kernel_share")
                kernels = None if share is None else share * seconds
                if trial.figures and trial.steady_seconds:
                    kernels = min(trial.figures.kernel_seconds or 0, seconds)
                trial.figures = self._figures(seconds, kernels)

    def _figures(self, seconds: float, kernel_seconds: float | None) -> Figures:
        return Figures("measured", self._platform.tools.device or "CPU", seconds, kernel_seconds)

    def _time_alone(self, trial: Trial, rounds: int, deadline: float) -> None:
        """Times a design against the one run of the original that recorded the expected results."""
        timer, variant = self._bench.timer, self._passed[trial.folder]
        samples, kernels, moved = [], [], 0.0
        try:
            for _ in range(rounds):
                calls, notes = [], []
                for harness in timer.harnesses:
                    calls.append(harness.time(variant.library, 1, self._limit(harness), deadline))
                    notes.append(harness.notes(deadline))
                samples.append(timer.weighted(calls))
                kernels.append(timer.weighted([own.get("kernel_seconds", 0) for own in notes]))
                moved = timer.weighted(list(map(_moved, notes)))
        except RunFailed as failure:
            trial.verdict = failure.verdict
            return
        ratio, detail = timer.seconds / median(samples), "beside one timing of the original"
        baseline = (timer.seconds,) * len(samples)
        interval = timer.seconds / max(samples) / LONE_RUN, timer.seconds / min(samples)
        status: Status = "slower" if min(samples) > timer.seconds else "verified"
        trial.verdict = Verdict(status, ratio, interval, variant.error, detail, tuple(samples), baseline)
        trial.figures = self._figures(median(samples), median(kernels))
        # Another program on the device can only add to a kernel's time.
        trial.steady_seconds = min(kernels) + moved / _USUAL_RATE

    def _limit(self, harness: Harness) -> float:
        return self._platform.first_run_seconds + 10 * harness.seconds["exact"]

    def _build(self, region: Region, deadline: float) -> tuple[Trial | None, Library | None]:
        assert region.design is not None
        tools, place = self._platform.tools, self._toolchain.subfolder()
        lacking = "; ".join(tools.missing)
        trial = Trial(region.design, place, Verdict("untested", detail=f"compiled, but never run: {lacking}"))
        if not tools.builds:
            return replace(trial, verdict=Verdict("untested", detail=f"never compiled: {lacking}")), None
        seconds, target = min(deadline - time.monotonic(), _BUILD_SECONDS), ported_library(region)
        if seconds <= 0:
            return None, None
        write_folder(place, folder(self._host, [region], self._platform))
        try:
            outcome = self._platform.run(
                ["make", "-s", target], place, seconds, **self._platform.environment()
            )
            if outcome is None:
                return replace(
                    trial, verdict=Verdict("untested", detail="never compiled: install make")
                ), None
            if outcome.status == "timeout" and seconds < _BUILD_SECONDS:
                return None, None
            if outcome.status != "ok":
                raise BuildFailed(first_error(outcome))
            return trial, Library.read(self._toolchain.folder, f"{place.name}/{target}")
        except (BuildFailed, OSError) as failure:
            return replace(trial, verdict=Verdict("compile_error", detail=str(failure))), None

    def _check(self, trial: Trial, region: Region, library: Library, deadline: float) -> Verdict:
        worst, timed = 0.0, self._bench.timer.harnesses
        try:
            for harness in (*self._bench.random, *reversed(timed)):
                limit = self._limit(harness)
                error = harness.check(library, "exact", region.kinds, limit, deadline)
                if error is None or error > region.tolerance:
                    return _differing(harness, error or math.inf, region.tolerance)
                worst, trial.notes = max(worst, error), harness.notes(deadline)
            if not trial.notes.get("ran"):
                return Verdict("guard_failed", detail="it leaves the timed call to the original")
            if self._platform.timed and "kernel_seconds" in trial.notes:
                # The first run also paid for starting the device.
                seconds = timed[0].time(library, 1, limit, deadline)
                if "opening_seconds" in trial.notes:
                    slower = timed[0].checked.seconds - seconds
                    self.startup_seconds = max(slower, trial.notes["opening_seconds"])
                notes = timed[0].notes(deadline)
                trial.notes = {**notes, "kernel_share": min(notes.get("kernel_seconds", 0) / seconds, 1)}
        except RunFailed as failure:
            return failure.verdict
        self._passed[trial.folder] = TimedVariant(library, worst)
        return Verdict("predicted" if self._platform.timed else "verified", max_error=worst)


def _moved(notes: Mapping[str, float]) -> float:
    """Bytes that a call copied to a device and back."""
    return notes.get("upload_bytes", 0) + notes.get("download_bytes", 0)


def _differing(harness: Harness, error: float, allowed: float) -> Verdict:
    if not allowed:
        return wrong(harness)
    detail = f"its output differs by more than {allowed:g} ({harness.input.sizes})"
    return Verdict("inexact", max_error=min(error, LARGEST_ERROR), detail=detail)
