"""Labelled loops as arrays, for fitting and for evaluation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from loopwright.errors import InputError
from loopwright.model.archive import Array
from loopwright.model.examples import Example
from loopwright.model.learned import inputs_of
from loopwright.model.listing import Listing
from loopwright.training.record import Record


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """One nest at one size, with a row for each variant that has a label."""

    family: str
    inputs: Array
    speedups: Array
    weight: float = 1.0
    # A service's history has neither of these.
    schedules: tuple[str, ...] = ()
    listing: Listing | None = None
    timed: int = 0  # its variants, with those too noisy for a label

    @staticmethod
    def of(example: Example) -> "Loop":
        inputs = inputs_of(example.setting, example.original, example.vectors)
        return Loop(example.family, inputs, np.array(example.speedups))

    def only(self, rows: Sequence[int]) -> "Loop":
        schedules = tuple(self.schedules[at] for at in rows)
        return Loop(self.family, self.inputs[rows], self.speedups[rows], self.weight, schedules, self.listing)


def loops_of(records: Iterable[Record]) -> list[Loop]:
    loops = []
    for record in records:
        rows = [row for row in record.rows if row.label]
        if rows[1:]:
            inputs = inputs_of(record.setting, record.original, [row.vector for row in rows])
            speedups, schedules = np.array([row.label for row in rows]), tuple(row.schedule for row in rows)
            timed = sum(row.speedup is not None for row in record.rows)
            loops.append(Loop(record.entry.family, inputs, speedups, 1.0, schedules, record.listing, timed))
    return loops


def count(loops: Sequence[Loop]) -> dict[str, int]:
    variants = sum(len(loop.speedups) for loop in loops)
    return {"families": len({loop.family for loop in loops}), "nests": len(loops), "variants": variants}


class TooLittleData(InputError):
    pass


def require(loops: Sequence[Loop], purpose: str, nests: int, families: int = 1) -> None:
    found = count(loops)
    if found["nests"] < nests or found["families"] < families:
        raise TooLittleData(
            f"{purpose} needs {nests} measured nests from {families} or more families, and there are "
            f"{found['nests']} from {found['families']}; `loopwright corpus measure` collects more"
        )


class Table:
    """The rows of many loops, one after another."""

    def __init__(self, loops: Sequence[Loop]) -> None:
        sizes = np.array([len(loop.speedups) for loop in loops])
        self.inputs = np.concatenate([loop.inputs for loop in loops])
        self.targets = np.log(np.concatenate([loop.speedups for loop in loops])).astype(np.float32)
        self.starts = np.cumsum(sizes) - sizes
        self.loop = np.repeat(np.arange(len(loops)), sizes)
        # A loop with many variants counts for more, but not in proportion.
        weights = (np.array([loop.weight for loop in loops]) / np.sqrt(sizes))[self.loop]
        self.weights = (weights / weights.mean()).astype(np.float32)
