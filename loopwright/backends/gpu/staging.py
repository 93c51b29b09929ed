"""Writes the code by which a block's threads fill a tile together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd

from loopwright.backends.c.typed_code import braced
from loopwright.backends.gpu.block import VECTOR_BYTES, Block
from loopwright.backends.gpu.dialects import define_used, loop_lines
from loopwright.backends.gpu.tiles import Tile
from loopwright.backends.kernel_nodes import at, local_symbol
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol, combine
from loopwright.ir.types import array_of

_UNROLLED_TURNS = 32
_MOST_AHEAD = 32  # registers that may hold the next tiles
# The lines for one piece of a tile, given its first cell, its first element, and its first register.
_Piece = Callable[[Poly, ir.Element, Poly], list[str]]


@dataclass(frozen=True, slots=True)
class Staged:
    """A tile with its place in shared memory. Neighbouring threads fetch neighbouring elements."""

    block: Block
    tile: Tile
    home: Symbol
    halves: int  # 2 where the next tile is fetched while this one is used

    def _width(self, guarded: bool) -> int:
        """How many elements a thread fetches at once."""
        first, *others = self.tile.sides
        if guarded or first.stride != ONE:
            return 1
        most = VECTOR_BYTES // self.home.type.element.size
        constants = (poly.offset for poly in (self.tile.origin, *(side.stride for side in others)))
        return gcd(most, self.block.shape.run, first.extent, *constants)

    def _turns(self, width: int) -> int:
        return -(-self.tile.cells // (self.block.shape.size * width))

    def _ahead(self, guarded: bool) -> Symbol:
        name, width = f"{self.home.name}_next", self._width(guarded)
        return local_symbol(name, array_of(self.home.type.element, self._turns(width) * width))

    def fill(self) -> list[str]:
        def piece(cell: Poly, element: ir.Element, _: Poly) -> list[str]:
            return [f"{self.block.device.element(at(self.home, cell))} = {self.block.guarded(element)};"]

        return self._each({}, 1, piece)

    def tests(self, start: Symbol, ends: Sequence[Poly], step: int) -> list[str]:
        """The tests that the tile may be fetched unguarded, for every `start` from one end to the other."""
        block, tile, width = self.block, self.tile, self._width(guarded=False)
        corners = [tile.origin.substitute({start: end}) for end in ends]
        sides = [(side.stride, side.extent) for side in tile.sides]
        strides = [*(side.stride for side in tile.sides[1:]), (tile.origin.coefficient(start) or ZERO) * step]
        tests = [test for corner in corners for test in block.contains(tile.array, corner, sides)]
        return tests + (block.aligned(at(tile.array, corners[0]), width, strides) if width > 1 else [])

    def registers(self, guarded: bool) -> str:
        ahead = self._ahead(guarded)
        return f"{ahead.type.declare(ahead.name)} = {{0}};"

    def fetch(self, moved: Mapping[Symbol, Poly], guarded: bool) -> list[str]:
        """Loads the tile into registers, with its origin moved."""
        device, ahead, width = self.block.device, self._ahead(guarded), self._width(guarded)
        self.block.vectors |= width > 1

        def piece(_: Poly, element: ir.Element, register: Poly) -> list[str]:
            if guarded:
                return [f"{device.element(at(ahead, register))} = {self.block.guarded(element)};"]
            return [device.move(width, at(ahead, register), element, storing=False)]

        return self._each(moved, width, piece)

    def deposit(self, half: Poly, guarded: bool) -> list[str]:
        device, ahead, width = self.block.device, self._ahead(guarded), self._width(guarded)

        def piece(cell: Poly, _: ir.Element, register: Poly) -> list[str]:
            cells = (cell + half * self.tile.size + n * self.tile.sides[0].pitch for n in range(width))
            return device.block(
                ir.Assign(0, at(self.home, c), at(ahead, register + n)) for n, c in enumerate(cells)
            )

        return self._each({}, width, piece)

    def _each(self, moved: Mapping[Symbol, Poly], width: int, piece: _Piece) -> list[str]:
        block = self.block
        device = self.block.device
        threads = self.block.shape.size
        turns = self._turns(width)
        counter, source = device.counter("lw_part"), device.counter("lw_from")
        header = device.repeat(counter, turns)
        turn = Poly.of(counter) if turns > 1 else ZERO
        index, cell, definitions = self.tile.origin.substitute(moved), ZERO, []
        for number, (side, value) in enumerate(
            zip(self.tile.sides, self._coordinates(turn, width), strict=True)
        ):
            coordinate = device.counter(f"lw_side{number}")
            definitions.append(device.define(coordinate, value * (1 if number else width)))
            index, cell = index + side.stride * coordinate, cell + Poly.of(coordinate) * side.pitch
        definitions.append(device.define(source, index))
        pieces = self.tile.cells // width
        tests = [device.at_most(block.rank + turn * threads, Poly.of(pieces - 1))] if pieces % threads else []
        lines = define_used(
            definitions, device.when(tests, piece(cell, at(self.tile.array, source), turn * width))
        )
        if turns == 1:
            return braced("", lines)
        return loop_lines(header, lines, turns <= _UNROLLED_TURNS)

    def _coordinates(self, turn: Poly, width: int) -> Iterable[Poly]:
        """The digits of a piece's number, with the turn kept out of divisions where it can be."""
        threads, rank, below = self.block.shape.size, self.block.rank, 1
        for number, side in enumerate(self.tile.sides, 1):
            extent = side.extent // (width if number == 1 else 1)
            if threads % below:
                value = combine("div", [rank + turn * threads, Poly.of(below)])
            else:
                value = combine("div", [rank, Poly.of(below)])
                last = number == len(self.tile.sides)
                value += turn * (threads // below) if last or threads % (below * extent) else ZERO
            yield combine("rem", [value, Poly.of(extent)]) if number < len(self.tile.sides) else value
            below *= extent


def stage_tiles(block: Block, tiles: Iterable[Tile], ahead: bool = False) -> list[Staged]:
    """Places the tiles for which there is room. With `ahead` each gets two halves, if all of those fit."""
    tiles, found = list(tiles), []
    needed = sum(2 * tile.size * tile.array.type.element.size + VECTOR_BYTES for tile in tiles)
    registers = sum(-(-tile.cells // block.shape.size) for tile in tiles)
    halves = 2 if ahead and needed <= block.room and registers <= _MOST_AHEAD else 1
    for tile in tiles:
        element = tile.array.type.element
        if halves * tile.size * element.size <= block.room:
            name = f"lw_{tile.array.name}_tile{len(block.shared) + 1}"
            found.append(Staged(block, tile, block.share(name, element, halves * tile.size), halves))
    return found


def read_from_tiles(
    nodes: Sequence[ir.Node], stages: Sequence[Staged], half: Poly = ZERO
) -> tuple[ir.Node, ...]:
    """Rewrites the nodes to read from the tiles."""
    places: dict[ir.Expression, ir.Expression] = {
        element: at(stage.home, place + half * stage.tile.size)
        for stage in stages
        for element, place in stage.tile.places.items()
    }
    return ir.rewritten(nodes, lambda old: places.get(old, old) if isinstance(old, ir.Element) else old)
