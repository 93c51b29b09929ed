"""How a caller follows a running job, and tells it what earlier jobs found."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopwright.tuning.result import Measurement, Target

if TYPE_CHECKING:  # it would load the whole tuner
    from loopwright.model.examples import Example
    from loopwright.model.strategy.exploration import Exploration


class Observer:
    """Ignores every event; subclasses override those that they want."""

    def started(self, target: Target) -> None:
        """The toolchain was found and the source was read."""

    def progressed(self, fraction: float, activity: str) -> None:
        """About this share of the job is done."""

    def measured(self, measurement: Measurement) -> None:
        """A variant was measured, or failed."""

    def sampled(self, place: tuple[str, int, str], example: "Example") -> None:
        """The search of a nest has ended, with timings that a model can learn from."""

    def explored(self, function: str, exploration: "Exploration") -> None:
        """A function was prepared for a port, in a way that a strategy can learn from."""

    def tuning_records(self, structural_hash: str) -> Sequence[str]:
        """The schedules that won on nests with this hash, the likeliest first, without users' names."""
        return ()

    def won(self, structural_hash: str, schedule: str) -> None:
        """A schedule was confirmed on a nest with this hash."""
