"""Undoes the hoisting of scalars, which keeps two loops from being swapped or tiled."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import dependences
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Statement
from loopwright.transform.step import DependenceViolation, LoopStep


@dataclass(frozen=True, slots=True)
class Absorb(LoopStep):
    """for k: {t = a[k]; for j: S(t)}  ->  for k: for j: {t = a[k]; S(t)}

    It is legal if the moved statements set only the loop's own variables, and S changes neither those
    variables nor what the statements read. Every repetition then computes the same values.
    """

    name: ClassVar[str] = "absorb"
    usage: ClassVar[str] = "absorb(LOOP)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        *first, inner = loop.body or (None,)
        scalars = [node for node in first if isinstance(node, Statement)]
        if not (isinstance(inner, Loop) and first and scalars == first) or inner.pragma:
            raise self.refusal(loop.line, "its body is not some statements and then one loop")
        if any(a.writes and a.base.symbol not in loop.locals for a in tree.accesses(scalars)):
            raise self.refusal(
                loop.line, "the statements before its inner loop do more than set its variables"
            )
        if any(a.writes and a.base.symbol in loop.locals for a in tree.accesses([inner])):
            raise self.refusal(loop.line, f"{inner.label} changes one of its variables")
        for found in dependences(nest, loop, around):
            if (
                not found.carried
                and found.source.leaf < len(scalars) <= found.sink.leaf
                and found.kind != "flow"
            ):
                raise DependenceViolation(self, loop.line, found, "would change what they read")
        joined = replace(inner, body=(*scalars, *inner.body), locals=loop.locals + inner.locals)
        return tree.splice(
            replace(nest, reordered=True), loop.label, [replace(loop, body=(joined,), locals=())]
        )
