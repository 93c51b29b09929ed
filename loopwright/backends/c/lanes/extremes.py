"""Recognises the minima, maxima and clamps of integers among conditional expressions."""

from dataclasses import dataclass

from loopwright.ir import typed_code as ir


@dataclass(frozen=True, slots=True)
class Extreme:
    kind: str  # min or max
    operands: tuple[ir.Expression, ir.Expression]  # of the type in which they are compared


def as_extreme(value: ir.Expression) -> Extreme | None:
    match _bits(value):
        case ir.Operation("?", (ir.Operation("<" | "<=" | ">" | ">=" as order, (left, right)), yes, no)):
            pass
        case _:
            return None
    if left.type.kind != "int" or left.type.size != value.type.size:
        return None
    same, opposite = ("min", "max") if "<" in order else ("max", "min")
    if _is_same(left, yes) and _is_same(right, no):
        return Extreme(same, (left, right))
    if _is_same(right, yes) and _is_same(left, no):
        return Extreme(opposite, (left, right))
    # `v < 0 ? 0 : min(v, 255)` is `max(0, min(v, 255))`, since 0 is at most 255.
    inner = as_extreme(no) if _is_same(right, yes) else None
    if inner and inner.kind == same and inner.operands[0] == left:
        near, far = _number(right), _number(inner.operands[1])
        if near is not None and far is not None and (near <= far if same == "min" else near >= far):
            return Extreme(opposite, (no if no.type == left.type else ir.Cast(no, left.type), right))
    return None


def _bits(value: ir.Expression) -> ir.Expression:
    """Without the conversions that change only its sign."""
    while isinstance(value, ir.Cast) and value.operand.type.kind == value.type.kind == "int":
        if value.operand.type.size != value.type.size:
            break
        value = value.operand
    return value


def _is_same(one: ir.Expression, other: ir.Expression) -> bool:
    """Whether two values of one size have the same bits."""
    constant = _number(one) is not None and _number(one) == _number(other)
    return constant or _bits(one) == _bits(other)


def _number(value: ir.Expression) -> int | None:
    return int(value.value) if isinstance(value, ir.Constant) and value.type.kind == "int" else None
