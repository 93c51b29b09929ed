"""How a job's measuring is shared with other machines of the same target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loopwright.measure import records
from loopwright.measure.inputs.recipe import Recipe
from loopwright.tuning.result import Measurement, Place


@dataclass(frozen=True, slots=True)
class Batch:
    """Schedules of one nest, for another worker to measure beside the original."""

    function: str
    line: int
    nest: str  # its label
    schedules: tuple[tuple[str, float | None], ...]  # each with its predicted speedup
    inputs: Recipe
    seconds: float  # allowed, setting up included
    model: str | None = None  # the version that made the predictions

    @property
    def place(self) -> Place:
        return self.function, self.line, self.nest

    def to_json(self) -> dict[str, Any]:
        return records.to_json(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Batch":
        return records.from_json(cls, stored)


class Peers:
    """The target's other workers, as the worker that leads a job sees them. This base class has none."""

    def idle(self) -> int:
        """The number of workers that could start a batch now."""
        return 0

    def offer(self, batch: Batch) -> None:
        """Queues a batch, which may never be taken."""

    def collect(self) -> list[Measurement]:
        """The measurements that are new since the last call. They are stored already."""
        return []

    def outstanding(self) -> int:
        """The number of offered batches that are neither finished nor lost."""
        return 0

    def recall(self) -> None:
        """Withdraws every batch."""
