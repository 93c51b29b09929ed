"""Compares a variant with the original from runs that are made in turns, and says whether it gains."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median, median_low

from loopwright.measure.reading import Reading
from loopwright.measure.verdict import Status, Verdict

MIN_GAIN = 1.05  # code placement alone moves a timing by a few per cent
SURE_GAIN = 1.03  # what the whole interval must exceed
TIGHT = 0.03  # half the width of an interval that more rounds need not narrow
BUSY = "other work took turns on its core"  # in the detail of a verdict,
MOSTLY = 0.25  # where more than this share of its samples were disturbed
_SHARED_CACHES = 0.1  # how far a ratio may move, waiting aside, when every round is disturbed
LONE_RUN = 1.2  # how far one run of the original may be from its usual time
_CLEAR, _AGREEING = 1.25, 1.25  # a gain that few runs can show, and how wide their interval may then be
_ENOUGH, _MOST = 5, 41  # rounds: for a bootstrap to mean something, and in all
_RESAMPLES, _TAIL = 200, 0.025


def is_gain(verdict: Verdict, least: float = MIN_GAIN, sure: float = SURE_GAIN) -> bool:
    """The one rule for accepting a winner."""
    return bool(
        verdict.speedup and verdict.interval and verdict.speedup >= least and verdict.interval[0] >= sure
    )


def speedup(baseline: Sequence[float], variant: Sequence[float]) -> tuple[float, tuple[float, float]]:
    """The median of the ratios within each round, with a 95% bootstrap interval.

    A round's two samples share whatever else the machine was doing, and the median shrugs off a bad round.
    """
    ratios = [before / after for before, after in zip(baseline, variant, strict=False)]
    chance = random.Random(len(ratios))
    medians = sorted(median(chance.choices(ratios, k=len(ratios))) for _ in range(_RESAMPLES))
    cut = int(_RESAMPLES * _TAIL)
    return median(ratios), (medians[cut], medians[-cut - 1])


def is_tight(baseline: Sequence[float], variant: Sequence[float]) -> bool:
    """Whether the speedup's interval is so narrow that more rounds would tell nothing more."""
    ratio, (low, high) = speedup(baseline, variant)
    return high - low < 2 * TIGHT * ratio


def timed_verdict(
    baseline: Sequence[float], variant: Sequence[float], disturbed: float = 0.0, detail: str | None = None
) -> Verdict:
    """The verdict on samples that were taken in rounds. `disturbed` is as for `widened`."""
    count = min(len(baseline), len(variant))
    before, after = tuple(baseline[:count]), tuple(variant[:count])
    ratio, interval = speedup(before, after)
    interval = widen(interval, disturbed)
    if disturbed > MOSTLY:
        detail = f"{detail}; {BUSY}" if detail else BUSY
    status: Status = "slower" if interval[1] < 1 else "verified"
    # One round says nothing about the spread.
    return Verdict(status, ratio, interval if count > 1 else None, None, detail, after, before)


def widen(interval: tuple[float, float], disturbed: float) -> tuple[float, float]:
    """Widens an interval, since a sample leaves out waiting but not what other work did to the caches.

    `disturbed` is the share of the samples that other work touched.
    """
    doubt = 1 + _SHARED_CACHES * disturbed
    return interval[0] / doubt, interval[1] * doubt


@dataclass(slots=True)
class Comparison:
    """The runs of one nest, or of one program, without a patch and with it."""

    serial: bool = True  # the patch uses no threads, and no device
    expected: float | None = None  # the speedup that an earlier timing gave
    before: list[Reading] = field(default_factory=list)
    after: list[Reading] = field(default_factory=list)

    def _samples(self) -> tuple[list[float], list[float]]:
        return [run.net(True) for run in self.before], [run.net(self.serial) for run in self.after]

    def _disturbed(self) -> float:
        runs = [*self.before, *(self.after if self.serial else ())]
        return sum(run.disturbed for run in runs) / len(runs)

    def _estimate(self) -> tuple[float, tuple[float, float]]:
        before, after = self._samples()
        if len(before) >= _ENOUGH:
            return speedup(before, after)
        # An odd run is always a slow one, so of three or four, each side's slowest is left out of the range.
        old, new = (sorted(side)[: max(len(side) - 1, 2)] for side in (before, after))
        doubt = LONE_RUN if len(before) == 1 else 1
        return median_low(before) / median_low(after), (old[0] / new[-1] / doubt, old[-1] / new[0])

    @property
    def guard_failed(self) -> bool:
        return bool(self.after) and all(run.fallbacks >= run.passes for run in self.after)

    @property
    def tight(self) -> bool:
        """Whether more rounds would tell nothing more."""
        if self.guard_failed or not self.after:
            return True
        return len(self.before) >= _ENOUGH and is_tight(*self._samples())

    @property
    def settled(self) -> bool:
        """Whether the runs so far are enough, where more would overrun. One run never rejects a patch."""
        if self.guard_failed or not self.after or len(self.before) >= _ENOUGH:
            return True
        ratio, (low, high) = self._estimate()
        if len(self.before) > 1:
            return high < MIN_GAIN or (low > SURE_GAIN and high < _AGREEING * low)
        plausible = self.expected is None or self.expected / 2 < ratio < _AGREEING * self.expected
        return low > _CLEAR and plausible and not self._disturbed()

    def verdict(self, where: str) -> Verdict:
        """`where` starts the verdict's detail: "in the program"."""
        if self.guard_failed:
            return Verdict("guard_failed", detail=f"{where}, its guard failed on every call")
        (ratio, interval), (before, after), disturbed = self._estimate(), self._samples(), self._disturbed()
        interval = widen(interval, disturbed)
        detail = f"{where}, beside {len(before)} run{'s' if before[1:] else ''} of the original"
        if len(before) < _ENOUGH:
            detail += "; the interval is the range of the runs"
        if disturbed > MOSTLY:
            detail += f"; {BUSY}"
        status: Status = "slower" if interval[1] < 1 else "verified"
        return Verdict(status, ratio, interval, None, detail, tuple(after), tuple(before))


Run = Callable[[], Sequence[Reading | None]]  # a reading for each comparison; None where it was not reached


def time_in_turns(
    original: Run,
    patched: Run,
    comparisons: Sequence[Comparison],
    due: float,
    limit: float,
    round_seconds: float = 0.0,
    least: int = 1,
) -> None:
    """Adds rounds until `due` while they narrow an interval, and until `limit` while a verdict is in doubt.

    The first `least` are made whatever they take. Where that is 0, `round_seconds` is about what one takes.
    """
    for done in range(_MOST):
        started = time.monotonic()
        if done >= least:
            ending = started + round_seconds
            if all(each.tight for each in comparisons) or ending > max(due, limit):
                return
            if ending > due and all(each.settled for each in comparisons):
                return
        # Each side goes first in every other round, since a run may profit from the one before it.
        if done % 2:
            after, before = patched(), original()
        else:
            before, after = original(), patched()
        for comparison, old, new in zip(comparisons, before, after, strict=True):
            if old and new:
                comparison.before.append(old)
                comparison.after.append(new)
        round_seconds = time.monotonic() - started
