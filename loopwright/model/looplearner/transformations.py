"""Schedules of the paper's space, as its vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.model.listing import Listing
from loopwright.model.looplearner.factors import PAPER_TILES, UNROLL_FACTORS
from loopwright.transform.schedule import Schedule
from loopwright.transform.step import Step
from loopwright.transform.vector.jam import JAM_FACTORS

_JAM_LEVELS, _TILE_LEVELS, _PERMUTATIONS = 5, 4, 29  # deeper ones share the last place
COMPACT_WIDTH = 56
_STAGES = {"interchange": 0, "reorder": 0, "jam": 1, "tile": 1, "distribute": 2, "unroll": 3}


@dataclass(frozen=True, slots=True, order=True)
class Transformation:
    """0 where a part is not applied. Levels count from 1, from the outside."""

    permutation: int = 0  # its place in lexicographical order
    jam_level: int = 0
    jam_factor: int = 0
    tile_level: int = 0
    tile_size: int = 0
    distribution: int = 0
    unroll_factor: int = 0

    @property
    def sequence(self) -> str:
        parts = {
            "interchange": self.permutation,
            "jam": self.jam_level,
            "tiling": self.tile_level,
            "distribution": self.distribution,
            "unrolling": self.unroll_factor,
        }
        return " > ".join(name for name, applied in parts.items() if applied)

    def compact(self) -> list[float]:
        """Unrolling 4, jam 8, tiling 13, interchange 30 and distribution 1; each starts with its flag."""
        tiling = (min(self.tile_level, _TILE_LEVELS), self.tile_size)
        places = [
            *(self.unroll_factor > 0, *(self.unroll_factor == factor for factor in UNROLL_FACTORS)),
            *(self.jam_level > 0, *(self.jam_factor == factor for factor in JAM_FACTORS)),
            *(min(self.jam_level, _JAM_LEVELS) == level + 1 for level in range(_JAM_LEVELS)),
            self.tile_level > 0,
            *(tiling == (level + 1, size) for level in range(_TILE_LEVELS) for size in PAPER_TILES),
            self.permutation > 0,
            *(min(self.permutation, _PERMUTATIONS) == number + 1 for number in range(_PERMUTATIONS)),
            self.distribution > 0,
        ]
        return list(map(float, places))

    def one_hot(self, known: Sequence["Transformation"]) -> list[float]:
        return [float(self == other) for other in known]


def transformation_of(schedule: Schedule, listing: Listing) -> Transformation | None:
    """Describes a schedule in the paper's terms; None for one outside the paper's space."""
    stages = [_STAGES.get(step.name, -1) for step in schedule.steps]
    if not stages or stages != sorted(stages) or stages[0] < 0 or max(map(stages.count, (0, 1))) > 1:
        return None
    parts: dict[str, int] = {}
    paths = [list(path) for path in listing.paths]
    for step in schedule.steps:
        path = next((path for path in paths if set(step.names) <= set(path)), None)
        sizes = set(step.numbers)
        if step.name == "distribute":
            parts["distribution"] = 1
        elif step.name == "unroll" and sizes <= set(UNROLL_FACTORS):
            if parts.setdefault("unroll_factor", *sizes) not in sizes:
                return None
        elif path is None or len(sizes) > 1:
            return None
        elif step.name == "jam" and sizes <= set(JAM_FACTORS):
            parts |= {"jam_level": path.index(step.names[0]) + 1, "jam_factor": min(sizes)}
        elif step.name == "tile" and sizes <= set(PAPER_TILES):
            parts |= {"tile_level": len(step.names), "tile_size": min(sizes)}
        elif not sizes:
            parts["permutation"] = _permute(path, step)
        else:
            return None
    return Transformation(**parts)


def _permute(path: list[str], step: Step) -> int:
    """Reorders the path, and gives the permutation's number."""
    before, places = list(path), sorted(map(path.index, step.names))
    wanted = [path[at] for at in reversed(places)] if step.name == "interchange" else step.names
    for at, label in zip(places, wanted, strict=True):
        path[at] = label
    order = list(map(before.index, path))
    return sum(
        sum(later < own for later in order[at + 1 :]) * math.factorial(len(order) - 1 - at)
        for at, own in enumerate(order)
    )
