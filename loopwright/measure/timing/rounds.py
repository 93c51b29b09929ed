"""Times variants in rounds beside the original, and turns the samples into a speedup with an interval."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from loopwright.measure.build.toolchain import Library, OutOfTime
from loopwright.measure.harness import Harness, RunFailed
from loopwright.measure.reading import Reading, mean_of
from loopwright.measure.timing.paired_timing import BUSY, MOSTLY, TIGHT, speedup, widened
from loopwright.measure.verdict import Status, Verdict

_SAMPLE_SECONDS = 0.002  # a short nest is repeated until a sample takes this long
_MAX_REPEATS = 500
_LOSER = 0.8  # of the leader's speed, at a variant's very best
_OUTCLASSED = 0.4  # one slow round is enough to tell this
_PACE, _NEW_PACE = 3.0, 1.5  # how much faster than the original, or than the last, a pace-setter is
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
    library: Library
    error: float = 0.0
    serial: bool = False  # it uses no threads and no device, so any waiting was for other work
    disturbed: int = 0  # of its samples
    samples: list[float] = field(default_factory=list)
    failure: Verdict | None = None

    def afresh(self) -> "TimedVariant":
        return TimedVariant(self.library, self.error, self.serial)


class Timer:
    """The inputs to time on. A sample is the mean time of a call, weighting each input by its calls."""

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
        """And one of what screening times beside the variants."""
        return max(self.sample_cost / self._lead, _SAMPLE_SECONDS)

    def weighted(self, seconds: Sequence[float]) -> float:
        calls = [harness.input.calls for harness in self.harnesses]
        return sum(weight * each for weight, each in zip(calls, seconds, strict=True)) / sum(calls)

    def time_in_rounds(
        self, timed_variants: Sequence[TimedVariant], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> list[Verdict | None]:
        """The least number of rounds may run `grace` past the deadline. None where there was no time."""
        pace, lead = (self._pace, self._lead) if rounds.paced else (self._original, 1.0)
        original, running, took = pace.afresh(), list(timed_variants), 0.0
        for done in range(rounds.most):
            started = time.monotonic()
            if not running or (done > 1 and started + took > deadline + grace * (done < rounds.least)):
                break
            try:
                for timed_variant in self._chance.sample([original, *running], len(running) + 1):
                    turns = 1 if rounds.screening else _turns(original, timed_variant)
                    self._take(timed_variant, turns, not rounds.screening, deadline + grace)
            except OutOfTime:
                break
            took = time.monotonic() - started
            running = [
                timed_variant
                for timed_variant in running
                if not timed_variant.failure and not original.failure
            ]
            costly = rounds.screening and took > _SLOW_ROUND
            if rounds.screening and (done or costly) and running:
                peaks = [
                    lead * min(original.samples) / min(timed_variant.samples) for timed_variant in running
                ]
                bar = (_LOSER if done else _OUTCLASSED) * max(self._record, *peaks)
                running = [
                    timed_variant for timed_variant, peak in zip(running, peaks, strict=True) if peak > bar
                ]
            if done + 1 >= rounds.least and (costly or all(_tight(original, e) for e in running)):
                break
        verdicts = [_verdict(original, timed_variant, lead) for timed_variant in timed_variants]
        self._record = max([self._record, *(v.interval[0] for v in verdicts if v and v.interval)])
        if original.failure:
            self._pace, self._lead = self._original, 1.0
        elif self.sample_cost > _DEAR:
            self._choose_pace(timed_variants, verdicts)
        return verdicts

    def _choose_pace(
        self, timed_variants: Sequence[TimedVariant], verdicts: Sequence[Verdict | None]
    ) -> None:
        """Each change adds one ratio's error to all later speedups, so it must save much."""
        needed = max(_PACE, _NEW_PACE * self._lead)
        for timed_variant, verdict in zip(timed_variants, verdicts, strict=True):
            if verdict and len(verdict.samples) >= SCREENING.least and (verdict.speedup or 0) > needed:
                self._pace, self._lead = timed_variant, verdict.speedup or 0
                needed = self._lead

    def _take(self, timed_variant: TimedVariant, turns: int, retake: bool, deadline: float) -> None:
        """With `retake`, a disturbed sample is taken again, unless the machine has been busy throughout."""
        try:
            runs = [self._sample(timed_variant.library, deadline) for _ in range(turns)]
            if timed_variant.serial and retake:
                if all(run.disturbed for run in runs) and not self._busy:
                    runs.append(self._sample(timed_variant.library, deadline))
                self._busy = all(run.disturbed for run in runs)
        except RunFailed as failure:
            timed_variant.failure = Verdict(failure.status, detail=failure.detail)
            return
        quiet = [run for run in runs if not (timed_variant.serial and run.disturbed)]
        timed_variant.samples.append(median(run.net(timed_variant.serial) for run in quiet or runs))
        timed_variant.disturbed += not quiet

    def _sample(self, library: Library, deadline: float) -> Reading:
        readings = []
        for harness in self.harnesses:
            once = harness.seconds["timed"]
            repeats = min(math.ceil(_SAMPLE_SECONDS / once), _MAX_REPEATS)
            readings.append(harness.run(library, repeats, 20 * once * repeats + 5, deadline))
        return mean_of(readings, [harness.input.calls for harness in self.harnesses])


def _turns(original: TimedVariant, timed_variant: TimedVariant) -> int:
    """A much faster variant runs several times a round, for one brief disturbance would spoil its sample."""
    if not original.samples or not timed_variant.samples:
        return 1
    return max(1, min(int(original.samples[0] / timed_variant.samples[0] / 2), _MAX_TURNS))


def _tight(original: TimedVariant, timed_variant: TimedVariant) -> bool:
    ratio, (low, high) = speedup(original.samples, timed_variant.samples)
    return high - low < 2 * TIGHT * ratio


def _verdict(original: TimedVariant, timed_variant: TimedVariant, lead: float) -> Verdict | None:
    """`original` is a variant that is `lead` times faster, unless that is 1."""
    count = min(len(original.samples), len(timed_variant.samples))
    if timed_variant.failure or not count:
        return timed_variant.failure
    samples, baseline = (
        tuple(timed_variant.samples[:count]),
        tuple(lead * s for s in original.samples[:count]),
    )
    ratio, interval = speedup(baseline, samples)
    detail = f"timed beside a variant that is {lead:.3g} times as fast as the original" if lead != 1 else None
    disturbed = (original.disturbed + timed_variant.disturbed) / (
        len(original.samples) + len(timed_variant.samples)
    )
    interval = widened(interval, disturbed)
    if disturbed > MOSTLY:
        detail = "; ".join(filter(None, (detail, BUSY)))
    status: Status = "slower" if interval[1] < 1 else "verified"
    # One round says nothing about the spread.
    return Verdict(
        status, ratio, interval if count > 1 else None, timed_variant.error, detail, samples, baseline
    )
