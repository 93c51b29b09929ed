"""Finds what a block reads more than once, and the box of elements that holds it.

A tile is a box with a stride along each side, and its cell at some coordinates holds the element at
`origin + sum(stride * coordinate)`. That is right whatever the strides are when the code runs, so nothing
has to be proved about the array's rows. Cells outside the array hold zero, and no live iteration reads them.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from loopwright.backends.gpu.block import VECTOR_BYTES
from loopwright.backends.gpu.unrolling import SHORT, is_short, trips
from loopwright.backends.kernel_nodes import accesses
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol

_REUSE = 2  # reads of each cell, from which a tile pays
_LONG_LOOP = 16  # a guess at the iterations of a loop whose bounds are not known


@dataclass(frozen=True, slots=True)
class Sweep:
    """A counter as `origin + offset`, where the block's threads agree on the origin."""

    origin: Poly
    offset: Poly  # from 0, and less than `extent`
    extent: int


@dataclass(frozen=True, slots=True)
class Side:
    stride: Poly  # in the array
    extent: int
    pitch: int  # in the tile


@dataclass(frozen=True, slots=True)
class Tile:
    array: Symbol
    origin: Poly
    sides: tuple[Side, ...]  # the least stride first
    size: int  # with its padding
    places: Mapping[ir.Element, Poly]

    @property
    def cells(self) -> int:
        return prod(side.extent for side in self.sides)


@dataclass(frozen=True, slots=True)
class _Read:
    element: ir.Element
    origin: Poly
    moves: tuple[tuple[Poly, Sweep], ...]  # each with its stride
    times: int  # in the whole block


def tiles_of(
    nodes: Sequence[ir.Node],
    sweeps: Mapping[Symbol, Sweep],
    arrays: Collection[Symbol],
    along: Symbol | None = None,
) -> Iterator[Tile]:
    """The boxes that pay, since their cells are read several times."""
    return (tile for tile, reads in boxes_of(nodes, sweeps, arrays, along) if reads >= _REUSE * tile.cells)


def boxes_of(
    nodes: Sequence[ir.Node],
    sweeps: Mapping[Symbol, Sweep],
    arrays: Collection[Symbol],
    along: Symbol | None = None,
    dense: int = 0,
) -> Iterator[tuple[Tile, int]]:
    """The boxes that hold what the nodes access, each with its number of accesses.

    `sweeps` has x first. With `along`, only accesses that move with that counter are taken. With `dense`, the
    first side has a stride of one, and takes in all strides up to that.
    """
    waiting = [
        read
        for element, around in accesses(nodes)
        if element.array in arrays and element.flat and (along is None or along in element.flat.symbols)
        if (read := _read(element, around, sweeps))
    ]
    while waiting:
        leader, strides = waiting[0], _strides(waiting[0], dense)
        spots = [(read, _coordinates(read, leader, strides)) for read in waiting]
        members = [(read, spot) for read, spot in spots if spot is not None]
        waiting = [read for read, spot in spots[1:] if spot is None]
        if strides and members:
            yield _tile(leader, strides, members, sweeps), sum(read.times for read, _ in members)


def _read(element: ir.Element, around: Sequence[ir.For], outer: Mapping[Symbol, Sweep]) -> _Read | None:
    assert element.flat is not None
    sweeps = dict(outer)
    for loop in around:
        low, extent = loop.range.low, loop.range.span.offset + 1
        if is_short(loop):
            sweeps[loop.var] = Sweep(low, -low + loop.var, extent)
        elif loop.var in element.flat.symbols:
            return None
    moves = []
    for counter, sweep in sweeps.items():
        stride = element.flat.coefficient(counter)
        if stride is None or not stride.symbols.isdisjoint(sweeps):
            return None
        moves += [(stride, sweep)] if stride != ZERO else []
    times = prod(sweep.extent for sweep in outer.values()) * prod(trips(n) or _LONG_LOOP for n in around)
    origin = element.flat.substitute({counter: sweep.origin for counter, sweep in sweeps.items()})
    return _Read(element, origin, tuple(moves), times)


def _strides(read: _Read, dense: int) -> list[Poly]:
    """The strides of a read's box. Counters whose elements interleave, as in `x + u`, share a side."""
    positive = [(s if next(iter(s.terms.values())) > 0 else -s, sweep.extent) for s, sweep in read.moves]
    extents = {ONE: dense + 1} if dense else {}
    for stride, extent in sorted(positive, key=lambda pair: _magnitude(pair[0])):
        for side in extents:
            if (ratio := digits(stride, [side])) and 0 < ratio[0] < extents[side]:
                extents[side] += ratio[0] * (extent - 1)
                break
        else:
            extents[stride] = max(extent, extents.get(stride, 0))
    return list(extents)


def _magnitude(stride: Poly) -> tuple[int, int]:
    monomial, factor = next(iter(stride.terms.items()))
    return len(monomial), factor


def digits(distance: Poly, strides: Sequence[Poly]) -> list[int] | None:
    """Steps along each stride that add up to the distance."""
    found: list[int] = []
    for stride in reversed(strides):
        monomial, factor = next(iter(stride.terms.items()))
        found.insert(0, round(distance.terms.get(monomial, 0) / factor))
        distance -= stride * found[0]
    return found if distance == ZERO else None


_Coordinate = tuple[Poly, int, int]  # with its least and greatest values


def _coordinates(read: _Read, leader: _Read, strides: Sequence[Poly]) -> list[_Coordinate] | None:
    """Where a read lies in the leader's box; None where it lies elsewhere."""
    start = digits(read.origin - leader.origin, strides)
    if read.element.array is not leader.element.array or start is None or any(abs(n) > SHORT for n in start):
        return None
    if {m for m in read.moves if m[1].extent > SHORT} != {m for m in leader.moves if m[1].extent > SHORT}:
        return None
    found = [(Poly.of(digit), digit, digit) for digit in start]
    for stride, sweep in read.moves:
        if (steps := digits(stride, strides)) is None:
            return None
        reaches = [step * (sweep.extent - 1) for step in steps]
        found = [
            (value + sweep.offset * step, low + min(reach, 0), high + max(reach, 0))
            for (value, low, high), step, reach in zip(found, steps, reaches, strict=True)
        ]
    return found


def _tile(
    leader: _Read,
    strides: Sequence[Poly],
    members: Sequence[tuple[_Read, list[_Coordinate]]],
    sweeps: Mapping[Symbol, Sweep],
) -> Tile:
    sides = range(len(strides))
    lows = [min(spot[side][1] for _, spot in members) for side in sides]
    extents = [max(spot[side][2] for _, spot in members) - lows[side] + 1 for side in sides]

    def rank(side: int) -> int:
        used = members[0][1][side][0].symbols
        return next((n for n, s in enumerate(sweeps.values()) if used & s.offset.symbols), len(sweeps))

    # What neighbouring threads read lies side by side, and so in different banks, however the array has it.
    order, pitches, size = sorted(sides, key=rank), [0] * len(strides), 1
    for side in order:
        pitches[side] = size
        # Padding spreads the stores of a transposed tile over the banks, and keeps its rows aligned.
        transposed = side == order[0] != 0
        size *= extents[side] + transposed * max(VECTOR_BYTES // leader.element.type.size, 1)
    places = {
        read.element: sum(((spot[side][0] - lows[side]) * pitches[side] for side in sides), ZERO)
        for read, spot in members
    }
    origin = sum((stride * low for stride, low in zip(strides, lows, strict=True)), leader.origin)
    return Tile(leader.element.array, origin, tuple(map(Side, strides, extents, pitches)), size, places)
