"""Finds the statements that mean the same on vectors as on each of their lanes."""

from loopwright.frontend.lower import syntax as s
from loopwright.ir.types import DOUBLE, FLOAT, INT, CType

_OPERATORS = ("+", "-", "*", "/")
_EXACT = 1 << 24  # a float holds every integer up to this


def uniform_value(node: s.Node) -> tuple[s.Expression, CType] | None:
    """The value and the type of an assignment or a declaration that works in one floating-point type.

    Its target, operands and arithmetic must all have that type, since C never promotes a vector.
    """
    match node:
        case s.Assignment(operator, target, value) if operator[:-1] in ("", *_OPERATORS):
            ctype = target.type
        case s.Declaration(variable, _, s.Expression() as value) if variable:
            ctype = variable.type
        case _:
            return None
    alike = ctype in (FLOAT, DOUBLE) and (_small(value) or _alike(value, ctype))
    return (value, ctype.writable()) if alike else None


def is_constant(node: s.Node) -> bool:
    return not any(isinstance(inner, s.Name) for inner in s.descendants(node))


def _alike(node: s.Expression, ctype: CType) -> bool:
    if node.type != ctype:
        return False
    match node:
        case s.Binary(operator, left, right):
            return operator in _OPERATORS and all(
                _small(each) or _alike(each, ctype) for each in (left, right)
            )
        case s.Unary("-" | "+", operand):
            return _alike(operand, ctype)
        case s.Name() | s.Subscript() | s.Member() | s.Dereference():
            return not any(isinstance(inner, s.BlockValue) for inner in s.descendants(node))
    return isinstance(node, s.Literal | s.Conversion) and is_constant(node)


def _small(node: s.Expression) -> bool:
    return (
        isinstance(node, s.Literal) and node.type == INT and node.digits is not None and node.digits <= _EXACT
    )
