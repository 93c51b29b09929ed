"""Cuts loops into blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly, combine
from loopwright.ir.ranges import Range
from loopwright.transform.loops.bounds import nest_loops
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step


@dataclass(frozen=True, slots=True)
class Tile(Step):
    """for i: for j: S  ->  for i.outer: for j.outer: for i: for j: S

    It is legal if no dependence runs backward in any of the loops, which makes them fully permutable.
    """

    name: ClassVar[str] = "tile"
    usage: ClassVar[str] = "tile(LOOP,...,SIZE), or with one size a loop"
    loops: tuple[str, ...]
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        if not names or len(numbers) not in (1, len(names)):
            raise ValueError
        return cls(tuple(names), tuple(numbers) * (len(names) // len(numbers)))

    @property
    def numbers(self) -> tuple[int, ...]:
        return self.sizes[:1] if len(set(self.sizes)) == 1 else self.sizes

    def apply(self, nest: Nest) -> Nest:
        outer, around = self.affine_loop(nest, self.loops[0])
        band = tree.band(outer)[: len(self.loops)]
        if tuple(loop.label for loop in band) != self.loops:
            raise self.refusal(
                outer.line, "they are not perfectly nested in that order", "distribute them first"
            )
        if len(band) > 1:
            nest = self.check_dependences(nest, outer, around, lambda d: ">" in d.direction[: len(band)])
        nest = self.check_if_parallel(nest, outer, around)
        namer = Namer(nest)
        tiles: list[Loop] = []
        points: list[Loop] = []
        for loop, size in zip(band, self.sizes, strict=True):
            old = loop.range
            near: Literal["min", "max"] = "min" if old.step > 0 else "max"
            far: Literal["min", "max"] = "max" if old.step > 0 else "min"
            first, last = self._over_tile(old.first, near, points), self._over_tile(old.last, far, points)
            if abs(old.step) > 1 and first != old.first:
                raise self.refusal(loop.line, f"{loop.label} has a step, and a start that moves")
            corner = namer.symbol(f"{loop.var.name}_tile", loop.var.type.promoted, "iterator")
            start = Poly.of(corner) if first == old.first else combine(far, [Poly.of(corner), old.first])
            end = Poly.of(corner) + old.step * (size - 1)
            if old.trips is None or old.trips % size or first != old.first:
                end = combine(near, [end, old.last])
            label = namer.label(loop.label, "outer")
            across, within = (
                Range(corner, first, last, old.step * size),
                Range(loop.var, start, end, old.step),
            )
            tiles.append(Loop(label, loop.line, across, (), pragma=loop.pragma, threaded=loop.threaded))
            points.append(replace(loop, range=within, header=None, pragma=None, threaded=False))
        return tree.splice(nest, outer.label, [nest_loops(tiles + points)])

    def _over_tile(self, bound: Poly, kind: Literal["min", "max"], points: list[Loop]) -> Poly:
        """The least or greatest value of a bound, while the loops outside it run through one tile."""
        for loop in reversed(points):
            for outer_kind in ("min", "max"):
                parts = bound.alternatives(outer_kind)
                if bound.coefficient(loop.var) is None and len(parts) > 1:
                    return combine(outer_kind, [self._over_tile(part, kind, points) for part in parts])
            factor = bound.coefficient(loop.var)
            if factor is None or factor.constant is None:
                raise self.refusal(loop.line, f"a bound depends on {loop.label} in a way that is not linear")
            rising = (factor.offset > 0) == (kind == "max")
            bound = bound.substitute({loop.var: loop.range.high if rising else loop.range.low})
        return bound


@dataclass(frozen=True, slots=True)
class Strip(Tile):
    """for i: S  ->  for i.outer: for i: S. The order stays, so it is always legal."""

    name: ClassVar[str] = "strip"
    usage: ClassVar[str] = "strip(LOOP,SIZE)"

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (loop,), (size,) = names, numbers
        return cls((loop,), (size,))
