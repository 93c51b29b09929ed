"""Which timings a model may learn from."""

import math

from loopwright.measure.verdict import Status

_WIDEST = 1.3  # an interval's upper end over its lower
_CLEAR_LOSS = 0.6  # below this, how much slower it is hardly matters
LEAST, MOST = 1 / 8, 64.0  # a label's speedup is kept within these


def is_noisy(speedup: float, interval: tuple[float, float] | None) -> bool:
    if interval is None:
        return speedup > _CLEAR_LOSS**2
    return interval[1] > max(_WIDEST * interval[0], _CLEAR_LOSS)


def label(status: Status, speedup: float | None, interval: tuple[float, float] | None) -> float | None:
    """The speedup to learn; None for a failure, and for a timing that is too noisy."""
    if status not in ("verified", "slower") or speedup is None or not 0 < speedup < math.inf:
        return None
    return None if is_noisy(speedup, interval) else min(max(speedup, LEAST), MOST)
