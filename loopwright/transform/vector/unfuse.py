"""Keeps the compiler from fusing the multiply and the add of a sum of products."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node, Statement
from loopwright.ir.text import Adds, Assigns, Derived, Ends, Text
from loopwright.ir.types import CType
from loopwright.transform.step import LoopStep


@dataclass(frozen=True, slots=True)
class Unfuse(LoopStep):
    """for k: s += a[k] * b[k]  ->  for k: s += a[k] * b[k] * one

    The compiler cannot see that `one` is 1. If it fuses anything, it fuses that multiply, which is exact, so
    `a[k] * b[k]` is rounded before it is added. gcc leaves many sums unfused as they are written, and fuses
    them once their loops are reordered; this step makes the reordered loops round as the original did.
    """

    name: ClassVar[str] = "unfuse"
    usage: ClassVar[str] = "unfuse(LOOP)"

    def apply(self, nest: Nest) -> Nest:
        loop, _ = self.affine_loop(nest, self.loop)
        body = tuple(_unfused(node, loop) or node for node in loop.body)
        if all(new is old for new, old in zip(body, loop.body, strict=True)):
            raise self.refusal(loop.line, "it has no floating-point sum of products")
        return tree.splice(nest, loop.label, [replace(loop, body=body)])


def unfusings(nest: Nest) -> list[Unfuse]:
    """One step for each loop that sums products."""
    summing = (loop for loop in tree.loops(nest.body) if any(_unfused(node, loop) for node in loop.body))
    return [Unfuse(loop.label) for loop in summing]


def _unfused(node: Node, loop: Loop) -> Statement | None:
    """All its operands have one floating-point type, so multiplying any of them by 1 changes no value."""
    if not isinstance(node, Statement) or node.uniform is None or "*" not in node.operations:
        return None
    read = {(access.base, access.path) for access in node.accesses if not access.writes}
    sums = [a for a in node.accesses if a.writes and (a.base, a.path) in read and not a.moves_with(loop.var)]
    pieces = node.text.pieces
    if not (sums and any(isinstance(piece, Assigns) for piece in pieces) and isinstance(pieces[-1], Ends)):
        return None
    first, last = (getattr(piece, "text", piece) for piece in (pieces[0], pieces[-2]))
    at = -3 if isinstance(pieces[-3], Adds) and first == last else -1  # `s = a * b + s` ends with its sum
    text = replace(node.text, pieces=(*pieces[:at], " * ", _hidden_one(node.uniform), *pieces[at:]))
    return replace(node, text=text, operations=(*node.operations, "*"))


def _hidden_one(ctype: CType) -> Derived:
    """It is read from a volatile variable once, before the loops."""
    hidden = Derived("hidden_one", replace(ctype, name=f"volatile {ctype.name}"), Text(("1",)), frozenset())
    return Derived("one", replace(ctype, const=True), Text((hidden,)), frozenset())
