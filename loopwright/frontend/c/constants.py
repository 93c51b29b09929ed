"""The types and values of C's literals and constant expressions."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache

from pycparser import c_ast

from loopwright.frontend.c.syntax import AST
from loopwright.ir.poly import truncated
from loopwright.ir.types import DOUBLE, FLOAT, INT, LONG, OPAQUE, UNSIGNED, UNSIGNED_LONG, CType, pointer_to

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": truncated,
    "%": lambda a, b: a - b * truncated(a, b),
    "<<": lambda a, b: a << min(b, 64),
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


def literal(node: AST) -> tuple[int | None, CType]:
    """A literal's type, and its value where it is an integer that is written in digits."""
    return _literal(node.value.lower())


@lru_cache(maxsize=4096)
def _literal(text: str) -> tuple[int | None, CType]:
    if text.endswith('"'):
        return None, pointer_to(OPAQUE)
    if text.endswith("'"):
        return None, INT if text.startswith("'") else OPAQUE
    text = text.replace("'", "")
    found = re.fullmatch(r"(0x[0-9a-f]+|0b[01]+|[0-9]+)([ul]*)", text)
    if found is None and not re.fullmatch(r"[0-9a-fx]*(\.|[ep][+-]?[0-9])[0-9a-fp+-]*l?", text):
        return None, OPAQUE
    if found is None:
        return None, FLOAT if text.endswith("f") else OPAQUE if text.endswith("l") else DOUBLE
    digits, suffix = found.groups()
    decimal = digits[0] != "0"
    value = int(digits, 0) if decimal or digits[1:2] in ("x", "b") else int(digits, 8)
    for ctype in (INT, UNSIGNED, LONG, UNSIGNED_LONG):
        allowed = "u" not in suffix if ctype.signed else "u" in suffix or not decimal
        if allowed and value <= ctype.maximum and (ctype.size == LONG.size or "l" not in suffix):
            return value, ctype
    return None, OPAQUE


def estimate(node: AST, named: Callable[[AST], int | None]) -> int | None:
    """An integer expression's value, ignoring wrap-around: fit for a hint, or to be checked by a guard."""
    match node:
        case c_ast.Constant():
            return literal(node)[0]
        case c_ast.ID():
            return named(node)
        case c_ast.Cast():
            return estimate(node.expr, named)
        case c_ast.UnaryOp(op="-" | "+"):
            value = estimate(node.expr, named)
            return None if value is None else -value if node.op == "-" else value
        case c_ast.BinaryOp() if node.op in _OPERATORS:
            left, right = estimate(node.left, named), estimate(node.right, named)
            try:
                return None if left is None or right is None else _OPERATORS[node.op](left, right)
            except (ZeroDivisionError, ValueError):
                return None
    return None
