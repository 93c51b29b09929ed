"""How a caller follows a running job."""

from loopwright.tuning.result import Measurement, Target


class Observer:
    """Ignores every event; subclasses override those that they want."""

    def started(self, target: Target) -> None:
        """The toolchain was found and the source was read."""

    def progressed(self, fraction: float, activity: str) -> None:
        """About this share of the job is done."""

    def measured(self, measurement: Measurement) -> None:
        """A variant was measured, or failed."""
