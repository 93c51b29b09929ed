"""Compares the original's time by itself with its time in the program, and finds the closest build."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.measure.bench import Bench
from loopwright.measure.inputs.recipe import Assuming

_GUESSES: tuple[Assuming, ...] = ("sizes", "restrict", "sizes and restrict")
# These are ratios of times.
_ALIKE = 1.3  # beyond it, other builds are tried
_CLOSER = 1.25  # what another build must gain on the present one, to be more than noise
_UNLIKE = 1.75  # beyond it, the timings are not to be trusted
_SLICE_LEEWAY = 2.0  # a slice may be this much quicker for its work, since more of it stays in a cache
# In seconds: what a program pays, and a nest that is repeated by itself does not.
_INTERRUPTION = 0.02  # once
_FIRST_TOUCH, _COLD_CACHE = 1e-9, 1.5e-10  # for a byte: once, and in every call
_CLOCK = 1e-6  # and shorter calls cannot be told apart


@dataclass(frozen=True, slots=True)
class Timing:
    """How long the program spent in the calls that one timed input stands for."""

    calls: float
    seconds: float  # for each
    growth: float  # the whole call's work, over that of what is timed in its place
    bytes: int  # that the call may touch


def closest_build(bench: Bench, timings: Sequence[Timing], deadline: float) -> tuple[Assuming, str | None]:
    """Chooses what the timed builds assume, so that the original takes as long alone as in the program.

    Also returns a warning if the two times disagree even then. The bench starts with the build that assumes
    what the nest's file shows.
    """
    program = sum(each.calls * each.seconds for each in timings)
    overheads = sum(each.bytes * (_FIRST_TOUCH + each.calls * _COLD_CACHE) for each in timings)
    sliced = any(each.growth > 1 for each in timings)
    least = (program - overheads - _INTERRUPTION) / (_SLICE_LEEWAY if sliced else 1)
    most = program + _CLOCK * sum(each.calls for each in timings)

    def total(seconds: Sequence[float]) -> float:
        return sum(each.calls * each.growth * taken for each, taken in zip(timings, seconds, strict=True))

    def gap(seconds: float) -> float:
        return max(seconds / most, least / seconds)

    def distance(seconds: float) -> float:
        return abs(math.log(seconds / program))

    chosen: Assuming = "file"
    alone = total([harness.seconds["timed"] for harness in bench.timer.harnesses])
    # That was a first run, which may have been cold or disturbed.
    if gap(alone) > _ALIKE and (again := bench.original_seconds(chosen, deadline)):
        alone = min(alone, total(again))
    others: Sequence[Assuming] = _GUESSES if alone > program else ("nothing",)
    for assuming in others:
        seconds = bench.original_seconds(assuming, deadline) if gap(alone) > _ALIKE else None
        if seconds and distance(total(seconds)) < distance(alone) - math.log(_CLOSER):
            chosen, alone = assuming, total(seconds)
    if gap(alone) <= _UNLIKE:
        return chosen, None
    ratio = alone / program
    how = f"{ratio:.1f} times as long as" if ratio > 1 else f"{ratio:.0%} of its time"
    doubt = "so the timings of its variants are in doubt"
    return chosen, f"by itself the original takes {how} in the program, {doubt}"
