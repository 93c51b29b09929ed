"""Changes the order of perfectly nested loops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.ranges import Range
from loopwright.transform.loops.bounds import derive_bounds, nest_loops
from loopwright.transform.step import Step, leading_direction


@dataclass(frozen=True, slots=True)
class Reorder(Step):
    """for i: for j: for k: S  ->  for k: for i: for j: S, for `reorder(k,i,j)`

    Loops that are not named keep their places. It is legal if no permuted direction vector leads with ">",
    since each source then still precedes its sink.
    """

    name: ClassVar[str] = "reorder"
    usage: ClassVar[str] = "reorder(LOOP,LOOP,...)"
    loops: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        if numbers or len(set(names)) != len(names) or not names[1:]:
            raise ValueError
        return cls(tuple(names))

    def _wanted(self, present: list[str]) -> list[str]:
        return list(self.loops)

    def apply(self, nest: Nest) -> Nest:
        outer, around = min((self.affine_loop(nest, label) for label in self.loops), key=lambda f: len(f[1]))
        band = tree.band(outer)
        places = [at for at, loop in enumerate(band) if loop.label in self.loops]
        if len(places) < len(self.loops):
            remedy = f"distribute {band[-1].label} first, after expanding its scalars; or sink it"
            raise self.refusal(outer.line, "they are not perfectly nested", remedy)
        band = band[: places[-1] + 1]
        order = list(range(len(band)))
        for place, label in zip(places, self._wanted([band[at].label for at in places]), strict=True):
            order[place] = next(at for at in places if band[at].label == label)
        if outer.pragma and order[0] != 0:
            raise self.refusal(outer.line, f"the OpenMP pragma keeps {outer.label} outermost")
        nest = self.check_dependences(
            nest, outer, around, lambda d: leading_direction([d.direction[at] for at in order]) == ">"
        )
        moved = self._with_valid_bounds([band[at] for at in order], [loop.range for loop in around])
        if moved[0].range != outer.range:
            nest = self.check_if_parallel(nest, outer, around)
        innermost = replace(moved[-1], body=band[-1].body, locals=band[-1].locals)
        outside = [replace(loop, locals=()) for loop in moved[:-1]]
        return tree.splice(nest, outer.label, [nest_loops([*outside, innermost])])

    def _with_valid_bounds(self, loops: list[Loop], around: list[Range]) -> list[Loop]:
        """Derives all the bounds again if one of them uses a counter that is now further in."""
        if all(inner.var not in loop.range.symbols for at, loop in enumerate(loops) for inner in loops[at:]):
            return loops
        return derive_bounds(self, loops, len(loops), around)[0]


@dataclass(frozen=True, slots=True)
class Interchange(Reorder):
    """for i: for j: S  ->  for j: for i: S. It is legal unless a dependence would be reversed."""

    name: ClassVar[str] = "interchange"
    usage: ClassVar[str] = "interchange(LOOP,LOOP)"

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (first, second), () = names, numbers
        if first == second:
            raise ValueError
        return cls((first, second))

    def _wanted(self, present: list[str]) -> list[str]:
        return present[::-1]
