"""The time of one run."""

from collections.abc import Sequence
from dataclasses import dataclass

_DISTURBED = 0.05  # of a run's time, spent waiting for the core


@dataclass(frozen=True, slots=True)
class Reading:
    """One run. The times are means for one pass through the nest."""

    seconds: float
    waited: float = 0.0  # the part of `seconds` for which the thread was off its core
    passes: int = 1
    fallbacks: int = 0  # passes in which a guard failed, so that the original ran

    @property
    def disturbed(self) -> bool:
        return self.waited > _DISTURBED * self.seconds

    def net(self, serial: bool) -> float:
        """The time without waiting for a core.

        Threaded and device code may wait for itself, so its time stays.
        """
        return max(self.seconds - self.waited * serial, 1e-12)


def mean_of(readings: Sequence[Reading], weights: Sequence[float]) -> Reading:
    """Averages runs on several inputs, each weighted by the number of calls that it stands for."""
    pairs, total = list(zip(readings, weights, strict=True)), sum(weights)
    return Reading(
        sum(reading.seconds * weight for reading, weight in pairs) / total,
        sum(reading.waited * weight for reading, weight in pairs) / total,
        sum(reading.passes for reading in readings),
        sum(reading.fallbacks for reading in readings),
    )
