"""Writes a thread that takes a run of neighbouring iterations, and moves their elements as vectors.

What the run reads of an array is a box, its window, which is loaded into registers. What it overwrites is
gathered in a window too, and stored at the end. Each block first tests that its windows are aligned,
so nothing is assumed about the sizes of a call.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd

from loopwright.backends.c.typed_code import braced
from loopwright.backends.coverage import certain_stores
from loopwright.backends.gpu.block import VECTOR_BYTES, Block
from loopwright.backends.gpu.dialects import define_used
from loopwright.backends.gpu.plan import Launch
from loopwright.backends.gpu.tiles import Sweep, Tile, boxes_of
from loopwright.backends.gpu.unrolling import inlined_size
from loopwright.backends.kernel_nodes import accesses, at, loaded, local_symbol, stored
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import array_of

MOST_UNROLLED = 2048  # assignments of a run
_INTERLEAVED = 4  # the most elements that an iteration has to itself in a row, as a pixel has colours
_MOST_CELLS = 192  # of a window


@dataclass(frozen=True, slots=True)
class _Window:
    tile: Tile
    home: Symbol
    width: int  # elements of its longest vectors
    written: bool

    @property
    def lead(self) -> int:
        """Elements between the start of a vector and the start of a row."""
        return self.tile.origin.offset % self.width

    def pieces(self) -> Iterator[tuple[int, int]]:
        """A row as aligned vectors: where each starts, and its length."""
        start, extent = 0, self.tile.sides[0].extent
        while start < extent:
            count = gcd(self.lead + start, self.width)
            while start + count > extent:
                count //= 2
            yield start, count
            start += count


def can_run(launch: Launch, copies: int) -> bool:
    """Whether a thread can unroll so many iterations, as it must to keep windows in registers."""
    return inlined_size(launch.body) * copies <= MOST_UNROLLED and not any(map(launch.ragged, launch.axes))


def write_runs(block: Block, body: Sequence[ir.Node], otherwise: Callable[[], list[str]]) -> list[str]:
    """`otherwise` writes the code of a block that fails its tests."""
    if not can_run(block.launch, 1):
        return otherwise()
    return _Runs(block, body, block.shape.work[1], "first").lines(otherwise)


class _Runs:
    """Writes the runs of so many rows at once. `start` ends the name of the first row's counter."""

    def __init__(self, block: Block, body: Sequence[ir.Node], rows: int, start: str) -> None:
        device, shape = block.device, block.shape
        self._block, self._device, self._body = block, device, body
        self._axes, self._extents = block.launch.placed[:2], (shape.run, rows)
        self._firsts = [
            device.counter(f"lw_{a.var.name}_{end}")
            for a, end in zip(self._axes, ("first", start), strict=False)
        ]
        self._copies = [device.counter(f"lw_{axis.var.name}_copy") for axis in self._axes]
        self._sweeps = {
            axis.var: Sweep(Poly.of(first), Poly.of(copy), extent)
            for axis, first, copy, extent in zip(
                self._axes, self._firsts, self._copies, self._extents, strict=False
            )
        }
        self._windows = list(self._found())

    def _found(self) -> Iterator[_Window]:
        block, changed, number = self._block, stored(self._body), 0
        arrays = set(block.plan.homes) - self._device.atomic
        tiles = [tile for tile, _ in boxes_of(self._body, self._sweeps, arrays, dense=_INTERLEAVED)]
        for tile in tiles:
            step = (tile.origin.coefficient(self._firsts[0]) or ZERO).constant or 0
            rows = self._row_strides(tile)
            element, written = tile.array.type.element, tile.array in changed
            width = gcd(VECTOR_BYTES // element.size, step * block.shape.run, *(row.offset for row in rows))
            fits = 0 < step <= _INTERLEAVED and tile.sides[0].pitch == 1 and tile.size <= _MOST_CELLS
            if fits and width > 1 and (not written or self._is_overwritten(tile, step)):
                name = f"lw_{tile.array.name}_window{(number := number + 1)}"
                yield _Window(tile, local_symbol(name, array_of(element, tile.size)), width, written)

    def _row_strides(self, tile: Tile) -> list[Poly]:
        """The strides between the rows of one window, and between the windows of threads along y."""
        within = [side.stride for side in tile.sides[1:]]
        return within + [tile.origin.coefficient(first) or ZERO for first in self._firsts[1:]]

    def _is_overwritten(self, tile: Tile, step: int) -> bool:
        """Whether the run stores to every cell, and touches the array nowhere else."""
        touched = {element for element, _ in accesses(self._body) if element.array is tile.array}
        if touched != tile.places.keys() or tile.cells != step * self._extents[0] * self._extents[1]:
            return False
        cells = set[Poly]()
        for index, around in certain_stores(self._body, tile.array):
            ranges = [range(each.first.offset, each.last.offset + each.sign, each.step) for each in around]
            counters = [each.var for each in around]
            cells |= {
                index.substitute(dict(zip(counters, map(Poly.of, each), strict=True)))
                for each in product(*ranges)
            }
        return len(cells) == step

    def lines(self, otherwise: Callable[[], list[str]]) -> list[str]:
        block, device, shape = self._block, self._device, self._block.shape
        if not self._windows:
            return otherwise()
        block.vectors, device.unroll = True, MOST_UNROLLED
        turn = device.counter("lw_turn")
        turns = device.repeat(turn, shape.work[0] // shape.run)
        across = block.threads[0] + (Poly.of(turn) * shape.threads[0] if shape.work[0] > shape.run else ZERO)
        offsets = [across * shape.run, block.threads[1] * shape.work[1]]
        places = [
            device.define(f, base + n) for f, base, n in zip(self._firsts, block.bases, offsets, strict=False)
        ]
        lines = define_used(places, self._run())
        lines = braced(turns, lines) if shape.work[0] > shape.run else lines
        tests = dict.fromkeys(test for window in self._windows for test in self._alignment(window))
        return device.either(list(tests), lines, otherwise())

    def _run(self) -> list[str]:
        """Writes one run. At the loops' edge it stores directly, and at an array's it loads element by
        element.
        """
        block, device, read = self._block, self._device, loaded(self._body)
        inputs = [window for window in self._windows if not window.written]
        firsts = list(map(Poly.of, self._firsts))
        tests = self._live(firsts, [f + (n - 1) for f, n in zip(firsts, self._extents, strict=False)])
        for tile in (window.tile for window in inputs):
            tests += block.contains(tile.array, tile.origin, [(s.stride, s.extent) for s in tile.sides])
        whole = [device.declaration(window.home) for window in self._windows]
        whole += [line for w in self._windows if w.tile.array in read for line in self._moved(w, False)]
        whole += self._unrolled(self._windows, guarded=False)
        whole += [line for w in self._windows if w.written for line in self._moved(w, True)]
        return device.either(list(dict.fromkeys(tests)), whole, self._edge())

    def _edge(self) -> list[str]:
        """Writes an edge run a row at a time, since every thread pays for the registers of the greediest
        branch.
        """
        device, inner, header = self._device, self, None
        if self._axes[1:]:
            inner, first = _Runs(self._block, self._body, 1, "row"), Poly.of(self._firsts[1])
            last = combine("min", [first + (self._extents[1] - 1), self._axes[1].last])
            header = device.header(Range(inner._firsts[1], first, last, 1))
        inputs = [window for window in inner._windows if not window.written]
        lines = []
        for window in inputs:
            tile, loading = window.tile, inner._gathered(window)
            origin = tile.origin.substitute(
                {a: Poly.of(b) for a, b in zip(inner._firsts, self._firsts, strict=True)}
            )
            if any(
                (w.tile.array, w.tile.origin, w.width) == (tile.array, origin, window.width)
                for w in self._windows
            ):
                inside = self._block.contains(
                    tile.array, tile.origin, [(s.stride, s.extent) for s in tile.sides]
                )
                loading = device.either(
                    inside, inner._moved(window, False), loading
                )  # aligned as the run's window is
            lines += [device.declaration(window.home), *loading]
        lines += inner._unrolled(inputs, guarded=True)
        lines = ["#pragma unroll 1", *braced(header, lines)] if header else lines
        return device.when([device.at_most(Poly.of(self._firsts[0]), self._axes[0].last)], lines)

    def _live(self, firsts: Sequence[Poly], lasts: Sequence[Poly]) -> list[str]:
        """The tests that the iterations between these, along x and y, are within the loops."""
        tests = [self._device.at_most(last, axis.last) for axis, last in zip(self._axes, lasts, strict=True)]
        return [self._device.ordered(self._axes[0].first, firsts[0]), *tests] if self._block.shift else tests

    def _alignment(self, window: _Window) -> list[str]:
        """The tests that the windows of all the block's threads are aligned."""
        block, tile = self._block, window.tile
        corner = tile.origin.substitute(dict(zip(self._firsts, block.bases, strict=False)))
        return block.aligned(at(tile.array, corner), window.width, self._row_strides(tile), window.lead)

    def _over(self, tile: Tile, start: int) -> tuple[list[str], Poly, Poly]:
        """The loops over a tile's sides from `start` on, and the element and the cell that they reach."""
        headers, index, cell = [], tile.origin, ZERO
        for number, side in enumerate(tile.sides[start:], start):
            if side.extent > 1:
                counter = self._device.counter(f"lw_side{number}")
                headers.append(self._device.repeat(counter, side.extent))
                index, cell = index + side.stride * counter, cell + Poly.of(counter) * side.pitch
        return headers, index, cell

    def _moved(self, window: _Window, storing: bool) -> list[str]:
        (headers, index, cell), array = self._over(window.tile, 1), window.tile.array
        lines = [
            self._device.move(count, at(window.home, cell + start), at(array, index + start), storing)
            for start, count in window.pieces()
        ]
        return self._device.unrolled(headers, lines)

    def _gathered(self, window: _Window) -> list[str]:
        headers, index, cell = self._over(window.tile, 0)
        value = self._block.guarded(at(window.tile.array, index))
        return self._device.unrolled(headers, [f"{self._device.element(at(window.home, cell))} = {value};"])

    def _unrolled(self, windows: Sequence[_Window], guarded: bool) -> list[str]:
        device = self._device
        cells: Mapping[ir.Expression, ir.Expression] = {
            element: at(window.home, place)
            for window in windows
            for element, place in window.tile.places.items()
        }
        headers, places = [], []
        for axis, copy in zip(self._axes, self._copies, strict=True):
            sweep = self._sweeps[axis.var]
            headers.append(device.repeat(copy, sweep.extent))
            places.append(device.define(axis.var, sweep.origin + copy))
        nodes = ir.rewritten(
            self._body, lambda old: cells.get(old, old) if isinstance(old, ir.Element) else old
        )
        here = [Poly.of(axis.var) for axis in self._axes]
        tests = self._live(here, here) if guarded else []
        return self._device.unrolled(
            headers, define_used(places, device.when(tests, device.block(nodes, self._block.launch.locals)))
        )
