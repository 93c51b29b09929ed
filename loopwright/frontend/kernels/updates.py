"""Recognises the assignments whose order does not matter."""

from dataclasses import replace

from loopwright.ir import kernel as k

_COMMUTATIVE = ("+", "*", "&", "|", "^")


def with_update(node: k.Assign | k.If, sums: bool) -> k.Node:
    """`sums` says that floating-point updates count too. `if (v > m) m = v;` becomes an assignment."""
    match node:
        case k.If(body=(k.Assign() as only,), otherwise=()):
            choice = k.Operation("?", (node.test, only.value, only.target), only.target.type)
            update = _update(only.target, choice, sums)
            return k.Assign(node.line, only.target, choice, update) if update else node
        case k.Assign():
            return replace(node, update=_update(node.target, node.value, sums))
    return node


def _update(target: k.Variable | k.Element, value: k.Expression, sums: bool) -> k.Update | None:
    if target.type.kind == "float" and not sums:
        return None
    worked = value.operand if isinstance(value, k.Cast) and value.type.kind == "int" else value
    update = _extreme(target, _widened(worked)) or _arithmetic(target, worked)
    if update is None:
        return None
    read = (part for part in k.parts(update.operand) if isinstance(part, k.Variable | k.Element))
    return None if any(k.symbol_of(part) is k.symbol_of(target) for part in read) else update


def _widened(value: k.Expression) -> k.Expression:
    """Without the conversions that change no integer."""
    while isinstance(value, k.Cast) and value.type.kind == value.operand.type.kind == "int":
        if not value.type.holds(value.operand.type):
            break
        value = value.operand
    return value


def _arithmetic(target: k.Variable | k.Element, value: k.Expression) -> k.Update | None:
    """Integers may be worked in a wider type, since the low bits of a result depend on no higher ones."""
    ctype = target.type
    if not isinstance(value, k.Operation) or len(value.operands) != 2:
        return None
    if value.type != ctype and not (value.type.kind == ctype.kind == "int" and value.type.size >= ctype.size):
        return None
    own = (target, k.Cast(target, value.type))
    left, right = value.operands
    if value.operator == "-" and left in own:
        if ctype.kind == "float":
            return k.Update("+", k.Operation("-", (right,), ctype))
        wrapping = k.NUMBERS[replace(value.type, signed=False)]
        return k.Update("+", k.Cast(k.Operation("-", (k.Cast(right, wrapping),), wrapping), ctype))
    if value.operator not in _COMMUTATIVE or not (left in own or right in own):
        return None
    operand = right if left in own else left
    return k.Update(value.operator, operand if operand.type == ctype else k.Cast(operand, ctype))


def _extreme(target: k.Variable | k.Element, value: k.Expression) -> k.Update | None:
    match value:
        case k.Operation("?", (k.Operation("<" | "<=" | ">" | ">=" as order, compared), *arms)):
            (left, right), (yes, no) = map(_widened, compared), map(_widened, arms)
        case k.Call("fmin" | "fmax" as name, (left, right)):
            order, yes, no = "<" if name == "fmin" else ">", left, right
        case _:
            return None
    if (yes, no) not in ((left, right), (right, left)) or target not in (yes, no):
        return None
    operand, ctype = no if yes == target else yes, target.type
    if operand.type != ctype and not (ctype.kind == operand.type.kind == "int" and ctype.holds(operand.type)):
        return None
    least = order.startswith("<") == (yes == left)
    return k.Update("min" if least else "max", operand if operand.type == ctype else k.Cast(operand, ctype))
