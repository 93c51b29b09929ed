"""Finds the statements that mean the same on vectors as on each of their lanes."""

from pycparser import c_ast

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.ir.types import DOUBLE, FLOAT, INT, CType

_OPERATORS = ("+", "-", "*", "/")
_EXACT = 1 << 24  # a float holds every integer up to this


def assignment_type(function: Function, node: AST) -> CType | None:
    """The one floating-point type of an assignment's target, operands and arithmetic."""
    if not isinstance(node, c_ast.Assignment) or node.op.removesuffix("=") not in ("", *_OPERATORS):
        return None
    return value_type(function, node.rvalue, function.type_of(node.lvalue))


def value_type(function: Function, node: AST, ctype: CType) -> CType | None:
    """`ctype`, if the value is worked out in it alone. A vector is never promoted as a scalar is."""
    alike = ctype in (FLOAT, DOUBLE) and (_small(node) or _alike(function, node, ctype))
    return ctype.writable() if alike else None


def _alike(function: Function, node: AST, ctype: CType) -> bool:
    if function.type_of(node) != ctype:
        return False
    match node:
        case c_ast.BinaryOp():
            operands = (node.left, node.right)
            return node.op in _OPERATORS and all(_small(o) or _alike(function, o, ctype) for o in operands)
        case c_ast.UnaryOp(op="-" | "+"):
            return _alike(function, node.expr, ctype)
        case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
            return not any(isinstance(inner, c_ast.Compound) for inner in descendants(node))
    return isinstance(node, c_ast.Constant | c_ast.Cast) and not any(
        isinstance(inner, c_ast.ID) for inner in descendants(node)
    )


def _small(node: AST) -> bool:
    value, ctype = literal(node) if isinstance(node, c_ast.Constant) else (None, None)
    return ctype == INT and value is not None and value <= _EXACT
