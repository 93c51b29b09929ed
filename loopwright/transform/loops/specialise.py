"""Gives a small size, such as a radius or a number of channels, one value."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.transform.step import Step


@dataclass(frozen=True, slots=True)
class Specialise(Step):
    """for x: S(n)  ->  for x: S(3). It is legal since the guard then runs the original unless `n` is 3."""

    name: ClassVar[str] = "specialise"
    usage: ClassVar[str] = "specialise(SIZE,LOOP,VALUE)"
    least: ClassVar[int] = 1
    size: str
    loop: str
    value: int

    @property
    def action(self) -> str:
        return f"specialise {self.loop} for {self.size} = {self.value}"

    def apply(self, nest: Nest) -> Nest:
        loop, _ = self.affine_loop(nest, self.loop)
        size = next((each for each in sizes_in(nest, loop) if each.name == self.size), None)
        if size is None:
            raise self.refusal(loop.line, f"the bounds and subscripts in it have no size `{self.size}`")
        equal = Poly.of(size) - self.value, -Poly.of(size) + self.value
        if size.value not in (None, self.value) or not Facts(nest.assumptions.conditions).allow(equal):
            raise self.refusal(loop.line, f"`{self.size}` cannot be {self.value}")
        # Answers that rest on the new guard must not reach the other rewrites of the nest.
        guarded = replace(nest.assumptions, layout=(*nest.assumptions.layout, *equal), cache={})
        nest = replace(nest, assumptions=guarded, reordered=True)
        return tree.splice(nest, loop.label, [tree.substitute(loop, {size: Poly.of(self.value)})])


def sizes_in(nest: Nest, loop: Loop) -> list[Symbol]:
    """The macros and variables in a loop's bounds and subscripts that a guard may read."""
    polys = [end for each in tree.loops([loop]) for end in (each.range.first, each.range.last)]
    polys += [step for a in tree.accesses([loop]) for step in a.flat_path or a.path if isinstance(step, Poly)]
    guarded = {symbol for fact in nest.assumptions.conditions for symbol in fact.symbols}
    sizes = {symbol for poly in polys for symbol in poly.symbols if symbol.role == "parameter"}
    return sorted((each for each in sizes if each.value is not None or each in guarded), key=lambda s: s.key)
