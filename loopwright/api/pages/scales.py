"""The axes of charts. Positions are percentages, so a chart fills any width and its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from loopwright.api.pages.wording import TIMES

_MOST_TICKS = 6
_WIDEST = 2.0**20  # submitted code can forge its timings
_DAY = 86400
_TIME_STEPS = (60, 300, 900, 3600, 3 * 3600, 6 * 3600, *(days * _DAY for days in (1, 2, 7, 14, 28, 91)))


@dataclass(frozen=True, slots=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    logarithmic: bool = False

    def across(self, value: float) -> str:
        return f"{100 * self._share(value):.2f}%"

    def up(self, value: float) -> str:
        return f"{100 - 100 * self._share(value):.2f}%"

    def _share(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def from_zero(speedups: Iterable[float | None]) -> Scale:
    """A linear scale for bars."""
    most = min(max([1.2, *filter(None, speedups)]), _WIDEST)
    steps = (digit * 10.0**power for power in range(-1, 7) for digit in (1, 2, 5))
    step = next(step for step in steps if most / step <= _MOST_TICKS - 1)
    values = [step * at for at in range(math.ceil(most / step) + 1)]
    return Scale(0, values[-1], [(value, f"{value:g}{TIMES}" if value else "0") for value in values])


def of_ratios(speedups: Sequence[float]) -> Scale:
    """A logarithmic scale in powers of two, which includes 1."""
    least, most = max(min([1, *speedups]), 1 / _WIDEST), min(max([2, *speedups]), _WIDEST)
    low, high = math.floor(math.log2(least)), math.ceil(math.log2(most))
    step = math.ceil((high - low) / _MOST_TICKS)
    powers = [power for power in range(low, high + 1) if power % step == 0]
    ticks = [(2.0**power, f"{2**power}{TIMES}" if power >= 0 else f"1/{2**-power}") for power in powers]
    return Scale(2.0**low, 2.0**high, ticks, logarithmic=True)


def of_times(seconds: Sequence[float]) -> Scale:
    margin = max(0.03 * (max(seconds) - min(seconds)), 60)
    low, high = min(seconds) - margin, max(seconds) + margin
    step = next((step for step in _TIME_STEPS if (high - low) / step < _MOST_TICKS - 1), (high - low) / 4)
    form = "%H:%M" if step < _DAY else "%b %-d" if step < 91 * _DAY else "%b %Y"
    values = (step * at for at in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Scale(low, high, [(value, datetime.fromtimestamp(value, UTC).strftime(form)) for value in values])
