"""Times variants in rounds beside the original, and turns the samples into a speedup with an interval."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from loopwright.measure.build.toolchain import Library, OutOfTime
from loopwright.measure.harness import Harness, RunFailed
from loopwright.measure.reading import Reading, mean_of
from loopwright.measure.timing.paired_timing import (
    is_tight,
    timed_verdict,
)
from loopwright.measure.verdict import Verdict

_SAMPLE_SECONDS = 0.002  # a short nest is repeated until a sample takes this long
_MAX_REPEATS = 500
_LOSER = 0.8  # of the leader's speed, at a variant's very best
_OUTCLASSED = 0.4  # one slow round is enough to tell this
_PACE, _NEW_PACE = 3.0, 1.5  # how much faster a new reference is: than the original, and than the last
_DEAR = 0.02  # seconds; a quicker original is always timed itself
_SLOW_ROUND = 0.1  # seconds; while screening, more such rounds cost more than they tell
_MAX_TURNS = 5


@dataclass(frozen=True, slots=True)
class Rounds:
    least: int
    most: int
    screening: bool = False  # clear losers are dropped
    paced: bool = True  # a much faster variant may stand in for the original


SCREENING, PLAYOFF, CONFIRMING = Rounds(3, 7, screening=True), Rounds(5, 9), Rounds(9, 41, paced=False)


@dataclass(slots=True)
class TimedVariant:
    """A variant that has passed its checks, with its samples so far."""

    library: Library
    error: float = 0.0
    serial: bool = False  # it uses no threads and no device, so any waiting was for other work
    disturbed: int = 0  # of its samples
    samples: list[float] = field(default_factory=list)
    failure: Verdict | None = None

    def afresh(self) -> "TimedVariant":
        return TimedVariant(self.library, self.error, self.serial)


class Timer:
    """Times variants on a set of inputs.

    A sample is a call's mean time, weighting each input by its calls.
    """

    def __init__(self, harnesses: Sequence[Harness], original: Library) -> None:
        self.harnesses, self._original = harnesses, TimedVariant(original, serial=True)
        self._record = 1.0  # a speedup that some variant is known to reach
        self._chance = random.Random(0)
        self._pace, self._lead = self._original, 1.0  # what variants are timed beside
        self._busy = False  # a sample that was taken again was disturbed again

    @property
    def seconds(self) -> float:
        return self.weighted([harness.seconds["timed"] for harness in self.harnesses])

    @property
    def sample_cost(self) -> float:
        """About how long one sample of the original takes."""
        return sum(1.1 * max(harness.seconds["timed"], _SAMPLE_SECONDS) for harness in self.harnesses)

    @property
    def pace_cost(self) -> float:
        """About how long one sample takes of the reference that screening times beside the variants."""
        return max(self.sample_cost / self._lead, _SAMPLE_SECONDS)

    def weighted(self, seconds: Sequence[float]) -> float:
        calls = [harness.input.calls for harness in self.harnesses]
        return sum(weight * each for weight, each in zip(calls, seconds, strict=True)) / sum(calls)

    def time_in_rounds(
        self, variants: Sequence[TimedVariant], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> list[Verdict | None]:
        """Returns a verdict for each variant, or None where there was no time.

        The least number of rounds may run `grace` seconds past the deadline.
        """
        pace, lead = (self._pace, self._lead) if rounds.paced else (self._original, 1.0)
        original, running, took = pace.afresh(), list(variants), 0.0
        for done in range(rounds.most):
            started = time.monotonic()
            limit = deadline + grace if done < rounds.least else deadline
            if not running or (done > 1 and started + took > limit):
                break
            try:
                for variant in self._chance.sample([original, *running], len(running) + 1):
                    turns = 1 if rounds.screening else _turns(original, variant)
                    self._take(variant, turns, not rounds.screening, deadline + grace)
            except OutOfTime:
                break
            took = time.monotonic() - started
            running = [variant for variant in running if not variant.failure and not original.failure]
            costly = rounds.screening and took > _SLOW_ROUND
            if rounds.screening and (done or costly) and running:
                peaks = [lead * min(original.samples) / min(variant.samples) for variant in running]
                bar = (_LOSER if done else _OUTCLASSED) * max(self._record, *peaks)
                running = [variant for variant, peak in zip(running, peaks, strict=True) if peak > bar]
            if done + 1 >= rounds.least and (
                costly or all(is_tight(original.samples, e.samples) for e in running)
            ):
                break
        verdicts = [_verdict(original, variant, lead) for variant in variants]
        self._record = max([self._record, *(v.interval[0] for v in verdicts if v and v.interval)])
        if original.failure:
            self._pace, self._lead = self._original, 1.0
        elif self.sample_cost > _DEAR:
            self._choose_pace(variants, verdicts)
        return verdicts

    def _choose_pace(self, variants: Sequence[TimedVariant], verdicts: Sequence[Verdict | None]) -> None:
        """Makes a much faster variant the reference.

        Each change adds one ratio's error to all later speedups.
        """
        needed = max(_PACE, _NEW_PACE * self._lead)
        for variant, verdict in zip(variants, verdicts, strict=True):
            if verdict and len(verdict.samples) >= SCREENING.least and (verdict.speedup or 0) > needed:
                self._pace, self._lead = variant, verdict.speedup or 0
                needed = self._lead

    def _take(self, variant: TimedVariant, turns: int, retake: bool, deadline: float) -> None:
        """With `retake`, a disturbed sample is taken again, unless the machine has been busy throughout."""
        try:
            runs = [self._sample(variant.library, deadline) for _ in range(turns)]
            if variant.serial and retake:
                if all(run.disturbed for run in runs) and not self._busy:
                    runs.append(self._sample(variant.library, deadline))
                self._busy = all(run.disturbed for run in runs)
        except RunFailed as failure:
            variant.failure = failure.verdict
            return
        quiet = [run for run in runs if not (variant.serial and run.disturbed)]
        variant.samples.append(median(run.net(variant.serial) for run in quiet or runs))
        variant.disturbed += not quiet

    def _sample(self, library: Library, deadline: float) -> Reading:
        readings = []
        for harness in self.harnesses:
            once = harness.seconds["timed"]
            repeats = min(math.ceil(_SAMPLE_SECONDS / once), _MAX_REPEATS)
            readings.append(harness.run(library, repeats, 20 * once * repeats + 5, deadline))
        return mean_of(readings, [harness.input.calls for harness in self.harnesses])


def _turns(original: TimedVariant, variant: TimedVariant) -> int:
    """A much faster variant runs several times a round, for one brief disturbance would spoil its sample."""
    if not original.samples or not variant.samples:
        return 1
    return max(1, min(int(original.samples[0] / variant.samples[0] / 2), _MAX_TURNS))


def _verdict(reference: TimedVariant, variant: TimedVariant, lead: float) -> Verdict | None:
    """`reference` is the original, or else a variant that is `lead` times as fast as the original."""
    if variant.failure or not (reference.samples and variant.samples):
        return variant.failure
    detail = f"timed beside a variant that is {lead:.3g} times as fast as the original" if lead != 1 else None
    disturbed = (reference.disturbed + variant.disturbed) / (len(reference.samples) + len(variant.samples))
    verdict = timed_verdict([lead * each for each in reference.samples], variant.samples, disturbed, detail)
    return replace(verdict, max_error=variant.error)
