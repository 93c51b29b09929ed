"""Keeps the compiler from fusing the multiply and the add of a sum of products."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node, Statement
from loopwright.ir.text import Derived, Hole, Text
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
    *pieces, ending = node.text.pieces
    spelled_out = any(isinstance(piece, str) and "=" in piece for piece in pieces)
    if not (sums and spelled_out and isinstance(ending, str) and ending.endswith(";")):
        return None
    factor: list[str | Hole] = [" * ", _hidden_one(node.uniform)]
    if (
        ending == ";"
        and isinstance(before := pieces[-2], str)
        and before.strip() == "+"
        and _ends_with_sum(node)
    ):
        pieces[-2:] = [*factor, *pieces[-2:], ending]  # s = a * b + s
    else:
        pieces += [ending.removesuffix(";"), *factor, ";"]
    text = replace(node.text, pieces=tuple(pieces))
    return replace(node, text=text, operations=(*node.operations, "*"), reading=None)


def _ends_with_sum(statement: Statement) -> bool:
    first, *_, last, _ = statement.text.pieces
    return getattr(first, "text", first) == getattr(last, "text", last)


def _hidden_one(ctype: CType) -> Derived:
    """It is read from a volatile variable once, before the loops."""
    hidden = Derived("hidden_one", replace(ctype, name=f"volatile {ctype.name}"), Text(("1",)), frozenset())
    return Derived("one", replace(ctype, const=True), Text((hidden,)), frozenset())
