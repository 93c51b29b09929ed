"""The types and values of C's literals and constant expressions."""

import ast
import math
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from warnings import catch_warnings

from pycparser import c_ast

from loopwright.frontend.c.syntax import AST
from loopwright.ir.poly import folded
from loopwright.ir.types import DOUBLE, FLOAT, INT, LONG, OPAQUE, UNSIGNED, UNSIGNED_LONG, CType, pointer_to

_FLOATING = re.compile(r"((\d*\.\d*(e[+-]?\d+)?|\d+e[+-]?\d+)|0x[0-9a-f.]+p[+-]?\d+)f?")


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
    if found is None:
        return None, OPAQUE if not _FLOATING.fullmatch(text) else FLOAT if text.endswith("f") else DOUBLE
    digits, suffix = found.groups()
    decimal = digits[0] != "0"
    value = int(digits, 0) if decimal or digits[1:2] in ("x", "b") else int(digits, 8)
    for ctype in (INT, UNSIGNED, LONG, UNSIGNED_LONG):
        allowed = "u" not in suffix if ctype.signed else "u" in suffix or not decimal
        if allowed and value <= ctype.maximum and (ctype.size == LONG.size or "l" not in suffix):
            return value, ctype
    return None, OPAQUE


def literal_value(node: AST) -> int | float | None:
    """The value of an integer, a `float`, a `double` or an ASCII character."""
    (digits, ctype), text = literal(node), node.value.lower().replace("'", "")
    if ctype.kind == "float":
        return _single(text[:-1]) if ctype == FLOAT else _real(text)
    if digits is None and ctype == INT:
        with suppress(ValueError, SyntaxError, TypeError), catch_warnings(action="ignore"):
            code = ord(ast.literal_eval(node.value))
            return code if code < 128 else None
    return digits


def _real(text: str) -> float:
    try:
        return float.fromhex(text) if text.startswith("0x") else float(text)
    except OverflowError:
        return math.inf


def _single(text: str) -> float:
    """The nearest `float`. Going by way of the nearest `double` could round a near tie the wrong way."""
    near = _real(text)
    if 0 < near < math.inf and not text.startswith("0x") and (exact := Fraction(text)) != near:
        odd = struct.pack("<d", near)[0] & 1
        near = near if odd else math.nextafter(near, math.inf if exact > near else -math.inf)
    try:
        return float(struct.unpack("<f", struct.pack("<f", near))[0])
    except OverflowError:
        return math.inf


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
        case c_ast.BinaryOp():
            return folded(node.op, estimate(node.left, named), estimate(node.right, named))
    return None
