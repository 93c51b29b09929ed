"""Writes the code by which a block's threads fill a tile together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from loopwright.backends.gpu.block import Block
from loopwright.backends.gpu.dialects import defined
from loopwright.backends.gpu.nests import at
from loopwright.backends.gpu.tiles import Tile
from loopwright.backends.kernel_c import braced
from loopwright.ir import kernel as k
from loopwright.ir.nest import Range
from loopwright.ir.poly import ZERO, Poly, Symbol, combine

_UNROLLED_TURNS = 32


@dataclass(frozen=True, slots=True)
class Staged:
    """A tile with its place in shared memory. Neighbouring threads fetch neighbouring elements."""

    block: Block
    tile: Tile
    home: Symbol

    @property
    def turns(self) -> int:
        """Cells for each thread."""
        return -(-self.tile.cells // self.block.shape.size)

    @property
    def _ahead(self) -> str:
        return f"{self.home.name}_next"

    def fill(self) -> list[str]:
        return self._each({}, lambda cell, value, _: f"{cell} = {value};")

    def registers(self) -> str:
        return f"{self.home.type.element.name} {self._ahead}[{self.turns}] = {{0}};"

    def fetch(self, moved: Mapping[Symbol, Poly]) -> list[str]:
        """Into registers, with the tile's origin moved."""
        return self._each(moved, lambda _, value, turn: f"{self._ahead}[{turn}] = {value};")

    def deposit(self) -> list[str]:
        return self._each({}, lambda cell, _, turn: f"{cell} = {self._ahead}[{turn}];")

    def _each(self, moved: Mapping[Symbol, Poly], statement: Callable[[str, str, str], str]) -> list[str]:
        block, device, threads = self.block, self.block.device, self.block.shape.size
        counter, source = device.counter("lw_part"), device.counter("lw_from")
        header = device.counting(Range(counter, ZERO, Poly.of(self.turns - 1), 1))
        turn = Poly.of(counter) if self.turns > 1 else ZERO
        index, cell, definitions = self.tile.origin.substitute(moved), ZERO, []
        for number, (side, value) in enumerate(zip(self.tile.sides, self._coordinates(turn), strict=True)):
            coordinate = device.counter(f"lw_side{number}")
            definitions.append(device.define(coordinate, value))
            index, cell = index + side.stride * coordinate, cell + Poly.of(coordinate) * side.pitch
        definitions.append(device.define(source, index))
        element = at(self.tile.array, source)
        value_text = f"{' && '.join(block.inside(element))} ? {device.element(element)} : 0"
        line = statement(device.element(at(self.home, cell)), value_text, device.poly(turn))
        spare = self.tile.cells % threads
        tests = [device.at_most(block.rank + turn * threads, Poly.of(self.tile.cells - 1))] if spare else []
        lines = defined(definitions, device.when(tests, [line]))
        if self.turns == 1:
            return braced("", lines)
        return ["#pragma unroll"] * (self.turns <= _UNROLLED_TURNS) + braced(header, lines)

    def _coordinates(self, turn: Poly) -> Iterable[Poly]:
        """The digits of a cell's number, with the turn kept out of divisions where it can be."""
        threads, rank, below = self.block.shape.size, self.block.rank, 1
        for number, side in enumerate(self.tile.sides, 1):
            if threads % below:
                value = combine("div", [rank + turn * threads, Poly.of(below)])
            else:
                value = combine("div", [rank, Poly.of(below)])
                last = number == len(self.tile.sides)
                value += turn * (threads // below) if last or threads % (below * side.extent) else ZERO
            yield combine("rem", [value, Poly.of(side.extent)]) if number < len(self.tile.sides) else value
            below *= side.extent


def staged(block: Block, tiles: Iterable[Tile]) -> list[Staged]:
    """Those for which there is room."""
    found = []
    for tile in tiles:
        element = tile.array.type.element
        if tile.size * element.size <= block.room:
            name = f"lw_{tile.array.name}_tile{len(block.shared) + 1}"
            found.append(Staged(block, tile, block.share(name, element, tile.size)))
    return found


def reading(nodes: Sequence[k.Node], stages: Sequence[Staged]) -> tuple[k.Node, ...]:
    """The nodes, reading from the tiles."""
    places: dict[k.Expression, k.Expression] = {
        element: at(stage.home, place) for stage in stages for element, place in stage.tile.places.items()
    }
    return k.rewritten(nodes, lambda old: places.get(old, old) if isinstance(old, k.Element) else old)
