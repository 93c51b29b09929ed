"""Recognises the updates that threads may do in parts, though no other step may reorder them."""

from dataclasses import replace

from pycparser import c_ast

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.syntax import AST, INCREMENTS, items
from loopwright.ir.memory import Access
from loopwright.ir.types import common_type

_SUMS = {"+": "+", "-": "+", "*": "*"}
_EXTREMES = {f"f{kind}{suffix}": kind for kind in ("min", "max") for suffix in ("", "f")}
Update = tuple[str, int]  # the operator, and how many accesses to the accumulator it takes


def marked(function: Function, node: AST, accesses: list[Access]) -> list[Access]:
    """A statement's accesses, with `gathers` set where it is an integer sum or product, or an extreme."""
    writes = [access for access in accesses if access.writes]
    if len(writes) != 1 or not writes[0].type.is_number or writes[0].reduction:
        return accesses
    update = _sum(function, node) or _extreme(function, node)
    own = [(access.base, access.path) == (writes[0].base, writes[0].path) for access in accesses]
    if update is None or sum(own) != update[1] or _is_constant_macro(function, update[0]):
        return accesses
    return [replace(a, gathers=update[0]) if mine else a for a, mine in zip(accesses, own, strict=True)]


def _sum(function: Function, node: AST) -> Update | None:
    match node:
        case c_ast.UnaryOp() if node.op in INCREMENTS:
            target, operator, operand = node.expr, "+", node.expr
        case c_ast.Assignment(op="=", rvalue=c_ast.BinaryOp()) if _same(node.lvalue, node.rvalue.left):
            target, operator, operand = node.lvalue, node.rvalue.op, node.rvalue.right
        case c_ast.Assignment():
            target, operator, operand = node.lvalue, node.op[:-1], node.rvalue
        case _:
            return None
    ctype = function.type_of(target)
    worked = common_type(ctype, function.type_of(operand))
    # A wider operand would keep the arithmetic signed once the accumulator is unsigned.
    wraps = worked.kind == "int" and worked.size == ctype.promoted.size
    return (_SUMS[operator], 2) if wraps and operator in _SUMS else None


def _extreme(function: Function, node: AST) -> Update | None:
    match node:
        case c_ast.If(iffalse=None) if len(arm := items(node.iftrue)) == 1:
            if not (isinstance(arm[0], c_ast.Assignment) and arm[0].op == "="):
                return None
            kind = _chosen(function, arm[0].lvalue, node.cond, arm[0].rvalue, arm[0].lvalue)
            return (kind, 2) if kind else None
        case c_ast.Assignment(op="=", rvalue=c_ast.TernaryOp() as choice):
            kind = _chosen(function, node.lvalue, choice.cond, choice.iftrue, choice.iffalse)
            return (kind, 3) if kind else None
        case c_ast.Assignment(op="=", rvalue=c_ast.FuncCall(name=c_ast.ID(name=name)) as call):
            given, ctype = list(call.args or ()), function.type_of(node.lvalue)
            alike = ctype.kind == "float" and all(function.type_of(e) == ctype for e in (call, *given))
            if name in _EXTREMES and alike and not function.unit.definition(name):
                return (_EXTREMES[name], 2) if any(_same(node.lvalue, each) for each in given) else None
    return None


def _chosen(function: Function, target: AST, test: AST, yes: AST, no: AST) -> str | None:
    """What `test ? yes : no` takes of the target and another value that the target can hold."""
    if not (isinstance(test, c_ast.BinaryOp) and test.op in ("<", "<=", ">", ">=")):
        return None
    straight = _same(yes, test.left) and _same(no, test.right)
    swapped = _same(yes, test.right) and _same(no, test.left)
    if straight == swapped or _same(target, yes) == _same(target, no):
        return None
    ctype, other = function.type_of(target), function.type_of(no if _same(target, yes) else yes)
    if ctype.kind != other.kind or not (ctype.holds(other) if ctype.kind == "int" else ctype == other):
        return None
    return "min" if test.op.startswith("<") == straight else "max"


def _same(left: AST, right: AST) -> bool:
    """Brackets apart. The statement writes nothing else, so the same expression has the same value."""
    if type(left) is not type(right) or any(getattr(left, a) != getattr(right, a) for a in left.attr_names):
        return False
    mine, theirs = left.children(), right.children()
    named_alike = [name for name, _ in mine] == [name for name, _ in theirs]
    return named_alike and all(_same(a, b) for (_, a), (_, b) in zip(mine, theirs, strict=True))


def _is_constant_macro(function: Function, name: str) -> bool:
    """It would be expanded in a `reduction` clause, where `#define max(a, b)` is not."""
    definitions = (text for _, text in function.unit.macros.history.get(name, ()) if text)
    return any(f"{name}(" not in text.split(None, 2)[1] for text in definitions)
