"""Shifts an inner loop's counter by a multiple of an outer one."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.poly import Poly
from loopwright.transform.loops.bounds import with_bounds
from loopwright.transform.step import Step


@dataclass(frozen=True, slots=True)
class Skew(Step):
    """for i: for j: S(j)  ->  for i: for j from 2i on: S(j - 2i). The order stays, so it is always legal.

    Dependences that ran backward in j then run forward, so that the loops can be jammed, tiled or swapped.
    """

    name: ClassVar[str] = "skew"
    usage: ClassVar[str] = "skew(OUTER,INNER), or skew(OUTER,INNER,FACTOR)"
    outer: str
    inner: str
    factor: int = 1

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.inner)
        outer = next((outer for outer in around if outer.label == self.outer), None)
        if outer is None:
            raise self.refusal(loop.line, f"{self.outer} is not a loop around {self.inner}")
        if loop.lanes:
            raise self.refusal(loop.line, f"{self.inner} runs over lanes")
        shift = Poly.of(outer.var) * (self.factor * outer.range.sign * loop.range.sign)
        body = tuple(tree.substitute(node, {loop.var: -shift + loop.var}) for node in loop.body)
        moved = with_bounds(loop, loop.range.low + shift, loop.range.high + shift)
        return tree.splice(nest, loop.label, [replace(moved, body=body)])
