"""Keeps the copies of variables that steps make within what a thread's stack can take."""

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.types import CType

MAX_ARRAY_BYTES = 32 << 10
MAX_STACK_BYTES = 64 << 10  # for all copies together; musl gives a thread 128 KiB
_WIDEST_SCALAR = 64  # a vector


def most_bytes(ctype: CType) -> int:
    """A size that the type does not exceed, give or take padding. Where it is not known, it is too large."""
    if ctype.kind == "array":
        return MAX_STACK_BYTES + 1 if ctype.count is None else ctype.count * most_bytes(ctype.element)
    if ctype.kind in ("struct", "union") and ctype.fields:
        return sum(map(most_bytes, ctype.fields.values()))
    return ctype.size or _WIDEST_SCALAR


def added_bytes(nest: Nest) -> int:
    variables = {*nest.locals, *(local for loop in tree.loops(nest.body) for local in loop.locals)}
    return sum(most_bytes(variable.type) for variable in variables if variable.generated)
