"""Joins two loops that follow each other."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

from loopwright.analysis.distances import MaxDistance, max_distance
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.ir.poly import Poly, combine
from loopwright.transform.loops.bounds import clip, simplify_loops, with_bounds
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step, invalidate_buffers

MAX_SHIFT = 64


def require_shiftable(step: Step, line: int, found: MaxDistance) -> float:
    """Returns the dependence distance, and refuses one that is too long to make up for with a shift."""
    if found.distance <= MAX_SHIFT:
        return found.distance
    assert found.source is not None
    assert found.sink is not None
    ends = " to ".join(f"`{for_display(access.text)}`" for access in (found.source, found.sink))
    far = "any distance" if found.distance == math.inf else f"{found.distance:g} iterations"
    raise step.refusal(line, f"the dependence from {ends} may reach back by {far}")


@dataclass(frozen=True, slots=True)
class Fuse(Step):
    """for i: S(i); for j: T(j)  ->  for i: {S(i); T(i - 1)}, with the leftover iterations in edge loops.

    T is delayed by the greatest distance of its dependences on S, so each source still runs before its sink.
    It is legal if that distance has a small constant bound.
    """

    name: ClassVar[str] = "fuse"
    usage: ClassVar[str] = "fuse(LOOP,NEXT)"
    first: str
    second: str

    def apply(self, nest: Nest) -> Nest:
        (a, around), (b, _) = self.affine_loop(nest, self.first), self.affine_loop(nest, self.second)
        block = tree.siblings(nest, a.label)
        if not any(one is a and other is b for one, other in pairwise(block)):
            raise self.refusal(a.line, f"{b.label} does not follow {a.label} directly")
        if a.range.step != b.range.step or abs(a.range.step) > 1:
            raise self.refusal(a.line, "their steps are not both 1, or both -1")
        if any(loop.pragma or loop.lanes for loop in (a, b)):
            raise self.refusal(a.line, "one of them is parallel")
        inner = {inner.var for inner in tree.loops(b.body)}
        if a.var in inner or not set(a.locals).isdisjoint(b.locals):
            raise self.refusal(a.line, "they are copies of one loop")
        self.limit_growth(nest, a, 2)
        sign = a.range.sign
        found = max_distance(nest, around, (a, Poly.of(a.var) * sign), (b, Poly.of(b.var) * sign))
        shift = sign * int(max(0, require_shiftable(self, a.line, found)))
        parts = _fused(a, b, shift, Namer(nest))
        kept = simplify_loops(parts, [outer.range for outer in around], deep=False)
        nest = replace(invalidate_buffers(nest), reordered=True)
        return tree.splice(tree.splice(nest, b.label, []), a.label, kept)


def _fused(a: Loop, b: Loop, shift: int, namer: Namer) -> list[Node]:
    low = combine("max", [a.range.low, b.range.low + shift])
    high = combine("min", [a.range.high, b.range.high + shift])
    beyond = combine("max", [high + 1, low])
    values = {b.var: Poly.of(a.var) - shift}
    moved = tuple(tree.pinned(tree.substitute(node, values), [b.origin], a.origin) for node in b.body)
    both = replace(with_bounds(a, low, high), body=a.body + moved, locals=a.locals + b.locals)
    below = [clip(a, None, low - 1), clip(b, None, low - shift - 1)]
    above = [clip(a, beyond, None), clip(b, beyond - shift, None)]
    before, after = ([namer.copy(end, "edge") for end in ends] for ends in (below, above)[:: a.range.sign])
    return [*before, both, *after]
