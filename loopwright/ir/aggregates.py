"""Writes the assignment of a whole struct or array as assignments of its numbers."""

from collections.abc import Iterator

from loopwright.ir import typed_code as ir
from loopwright.ir.builder import converted
from loopwright.ir.poly import Poly
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT

_MAX_MEMBERS = 256


def by_member(line: int, target: ir.Lvalue, value: ir.Expression) -> list[ir.Assign]:
    """Raises Refusal."""
    sides = (target, value) if isinstance(value, ir.Lvalue) else ()
    read = (part for side in sides for subscript in ir.operands(side) for part in ir.parts(subscript))
    if any(isinstance(part, ir.Lvalue) and part.base == target.base for part in read):
        raise Refusal(line, "this copy of a struct may change its own subscripts")
    return list(_members(line, target, value))


def _members(line: int, target: ir.Lvalue, value: ir.Expression | None) -> Iterator[ir.Assign]:
    """Without a value, every member is set to zero."""
    ctype = target.type
    if ctype in ir.NUMBERS:
        yield ir.Assign(line, target, converted(value or ir.Constant(0, INT), ctype))
        return
    if ctype.kind not in ("array", "struct"):
        # Typed code never reads a local pointer: the analysis has followed it, or its use is opaque.
        if target.base.kind != "local":
            raise target.refusal()
        return
    if ctype.kind == "array" and (ctype.count is None or ctype.count > _MAX_MEMBERS):
        raise Refusal(line, "it initialises or copies a large array")
    steps: list[Poly | str] = [*ctype.fields, *map(Poly.of, range(ctype.count or 0))]
    given: list[ir.Expression]
    match value:
        case None:
            given = []
        case ir.Lvalue() if value.type.kind == ctype.kind:
            given = [value.member(step) for step in steps]
        case ir.Operation("{}", items) if len(items) <= len(steps):
            given = list(items)
        case _:
            raise value.refusal() if isinstance(value, ir.Opaque) else Refusal(line, *ir.UNBRACED)
    for at, step in enumerate(steps):
        yield from _members(line, target.member(step), given[at] if at < len(given) else None)
