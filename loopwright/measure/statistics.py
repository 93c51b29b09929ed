"""A speedup and its interval from interleaved samples."""

import random
from collections.abc import Sequence
from statistics import median

_RESAMPLES = 400
_TAIL = 0.025


def speedup(baseline: Sequence[float], variant: Sequence[float]) -> tuple[float, tuple[float, float]]:
    """The median of the ratios within each round, with a 95% bootstrap interval.

    A round's two samples share whatever else the machine was doing, and the median shrugs off a bad round.
    """
    ratios = [before / after for before, after in zip(baseline, variant, strict=False)]
    chance = random.Random(len(ratios))
    medians = sorted(median(chance.choices(ratios, k=len(ratios))) for _ in range(_RESAMPLES))
    cut = int(_RESAMPLES * _TAIL)
    return median(ratios), (medians[cut], medians[-cut - 1])
