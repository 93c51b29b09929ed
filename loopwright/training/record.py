"""What was measured of one nest."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from loopwright.measure import records
from loopwright.measure.target import Target
from loopwright.measure.verdict import Status
from loopwright.model import features, labels
from loopwright.model.features import Vector, packed, unpacked
from loopwright.model.listing import Listing
from loopwright.training.entry import Entry


@dataclass(frozen=True, slots=True)
class Row:
    schedule: str
    vector: Vector
    status: Status = "predicted"
    speedup: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def label(self) -> float | None:
        return labels.label(self.status, self.speedup, self.interval)


@dataclass(frozen=True, slots=True)
class Record:
    entry: Entry
    problem: str | None = None  # why it has no rows
    machine: Target | None = None  # the hardware, compiler and flags of all its rows
    sizes: Mapping[str, float] = field(default_factory=dict)
    scale: float = 0  # of whatever `sizes` leaves out
    seconds: float | None = None  # the original's
    listing: Listing | None = None
    setting: Vector = ()
    original: Vector = ()
    rows: tuple[Row, ...] = ()
    features: int = features.VERSION

    def to_json(self) -> dict[str, Any]:
        rows = [
            [r.schedule, r.status, *map(_short, (r.speedup, *(r.interval or ()))), packed(r.vector)]
            for r in self.rows
        ]
        parts = {"entry": self.entry, "machine": self.machine, "listing": self.listing}
        return {
            **{name: asdict(part) if part else None for name, part in parts.items()},
            **{name: getattr(self, name) for name in ("problem", "sizes", "scale", "features")},
            "seconds": _short(self.seconds),
            "setting": packed(self.setting),
            "original": packed(self.original),
            "rows": rows,
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Record":

        rows = (
            Row(schedule, unpacked(vector), status, speedup, (ends[0], ends[1]) if ends else None)
            for schedule, status, speedup, *ends, vector in stored["rows"]
        )
        vectors = {name: unpacked(stored[name]) for name in ("setting", "original")}
        record = records.from_json(Record, {**stored, **vectors, "rows": ()})
        # Validation turns whole sizes into floats, so the stored ones are kept.
        return replace(record, sizes=stored["sizes"], scale=stored["scale"], rows=tuple(rows))


def _short(value: float | None) -> float | None:
    return value and float(f"{value:.4g}")
