"""Schedules that run the rows of an image in lanes, with borders set apart and channels joined."""

from collections.abc import Iterator
from itertools import product

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Symbol
from loopwright.search.schedule_builder import Outcomes, ScheduleBuilder
from loopwright.transform.lanes.borders import Borders
from loopwright.transform.lanes.step import Lanes
from loopwright.transform.loops.absorb import Absorb
from loopwright.transform.loops.linearise import MOST_CHANNELS, Linearise
from loopwright.transform.loops.specialise import Specialise, sizes_in
from loopwright.transform.step import Step

_USUAL_CHANNELS = (3, 4)
Steps = tuple[Step, ...]


def image_seeds(outcome: Outcomes) -> Iterator[Steps]:
    """What is left of a row after the last full group runs in a few lanes too."""
    nest = ScheduleBuilder(outcome).nest
    rows = [row for path in _stored_in(nest) for row in _rows(outcome, path)]
    width = nest.site.vector_bytes
    for lanes, (label, steps) in product((width // 2, width, 2 * width), dict.fromkeys(rows)):
        builder = ScheduleBuilder(outcome, steps)
        if builder.take(Lanes(label, lanes)):
            builder.take(Lanes(f"{label}.rest", 8 if lanes >= 64 else 4))
            yield builder.steps


def _stored_in(nest: Nest) -> Iterator[tuple[Loop, ...]]:
    """For each store to an array, the loops down to the last one that moves it."""
    for leaf in tree.leaves(nest.body):
        for access in leaf.statement.accesses:
            moving = [at for at, loop in enumerate(leaf.around) if access.moves_with(loop.var)]
            if access.writes and access.base.symbol is None and moving:
                yield leaf.around[: moving[-1] + 1]


def _rows(outcome: Outcomes, path: tuple[Loop, ...]) -> Iterator[tuple[str, Steps]]:
    """The label of a loop along a row, and the steps that prepare it for lanes."""
    *around, last = path
    size = (last.range.span + 1).atom
    known = size.value if isinstance(size, Symbol) else last.range.trips
    few = known is not None and known <= MOST_CHANNELS
    if not few and (builder := _with_small_macros(outcome, last)).take(Borders(last.label)):
        yield last.label, builder.steps
    elif around and (few or (known is None and isinstance(size, Symbol))):
        row, builder = around[-1].label, _with_small_macros(outcome, around[-1])
        # Only a stencil shows that a length which is not known is a number of channels.
        if not (builder.take(Borders(row)) or few):
            return
        guesses: list[Steps] = [()]
        if isinstance(size, Symbol) and not few and "(" not in size.name:
            guesses = [(Specialise(size.name, row, channels),) for channels in _USUAL_CHANNELS]
        for guess in guesses:
            joined, step = ScheduleBuilder(outcome, builder.steps), Linearise(row, last.label)
            if joined.take(*guess) and (joined.take(step) or joined.take(Absorb(row), step) or joined.steps):
                yield row, joined.steps


def _with_small_macros(outcome: Outcomes, loop: Loop) -> ScheduleBuilder:
    """A known radius bounds the sums, and a known number of channels is a known stride."""
    builder = ScheduleBuilder(outcome)
    for size in sizes_in(builder.nest, loop):
        if size.value and 0 < size.value <= MOST_CHANNELS and size.name.isidentifier():
            builder.take(Specialise(size.name, loop.label, size.value))
    return builder
