"""Reads integer expressions as polynomials, and tests as facts about them."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Literal

from pycparser import c_ast

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.function import COMPARISONS
from loopwright.frontend.c.syntax import AST
from loopwright.frontend.lower.configurable_macros import Settings
from loopwright.frontend.lower.context import Context, Temporary, Value
from loopwright.frontend.lower.inlining import Calls
from loopwright.frontend.lower.invariants import Invariants
from loopwright.frontend.lower.lvalues import Places
from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.types import CType, common_type

_Arm = Callable[[], Poly | None]
_MAX_TERMS = 64
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class Values:
    def __init__(self, context: Context) -> None:
        self.context, self.function, self.syntax = context, context.function, context.function.syntax
        self.places, self.invariants, self.calls = Places(self), Invariants(self), Calls(self)
        self.settings = Settings(context)

    def integer(self, node: AST) -> Value | None:
        ctype = self.function.type_of(node)
        if ctype.kind != "int" or ctype.volatile:
            return None
        extent = self.syntax.extent(node)
        if extent in self.context.demoted or self.context.origins.cuts_macro(*extent):
            return None
        if self.context.may_be_macro(node) or self.settings.is_part(node):
            return None
        named = self.invariants.macro(node)
        if named and self.context.call and not self.function.varies(node):
            return self._parameter(node, named)  # never its value, which another build may change
        value = (self._parameter(node, named) if named else None) or self._polynomial(node, ctype)
        return value if value and len(value.poly.terms) <= _MAX_TERMS else self._parameter(node, None)

    def _parameter(self, node: AST, macro: str | None) -> Value | None:
        if value := self.invariants.parameter(node, macro):
            self.settings.require_whole(node)
        return value

    def exact(self, node: AST, ctype: CType | None = None) -> Poly | None:
        """The value, converted to a type if one is given; that nothing wraps becomes an obligation."""
        value = self.integer(node)
        site = self.syntax.extent(node)
        if value is None:
            return None
        return self.unwrap(self.convert(value, ctype, site) if ctype else value, site)

    def unwrap(self, value: Value, site: Hashable) -> Poly:
        if value.wrapped:
            self.context.require(value.poly - value.type.minimum, site)
            self.context.require(-value.poly + value.type.maximum, site)
        return value.poly

    def convert(self, value: Value, ctype: CType, site: Hashable) -> Value:
        if value.wrapped and ctype.size > value.type.size:
            value = Value(self.unwrap(value, site), value.type)
        constant = value.poly.constant
        fits = constant is not None and ctype.minimum <= constant <= ctype.maximum
        return Value(value.poly, ctype, not fits and (value.wrapped or not ctype.holds(value.type)))

    def pinned(self, poly: Poly, site: Hashable) -> Poly:
        """With macros at their values in this build, which the guard then checks."""
        values = {symbol: Poly.of(symbol.value) for symbol in poly.symbols if symbol.value is not None}
        for symbol in sorted(values, key=lambda symbol: symbol.key):
            self.context.require(values[symbol] - symbol, site)
            self.context.require(-values[symbol] + symbol, site)
        return poly.substitute(values)

    def _polynomial(self, node: AST, ctype: CType) -> Value | None:
        site = self.syntax.extent(node)
        match node:
            case c_ast.Constant() if (constant := literal(node)[0]) is not None:
                return Value(Poly.of(constant), ctype)
            case c_ast.ID() if variable := self.function.variables.get(node):
                meaning = self.context.meanings.get(variable)
                if isinstance(meaning, Symbol) and meaning.role == "iterator":
                    return Value(Poly.of(meaning), ctype)
                if isinstance(meaning, Temporary) and isinstance(meaning.value, Value):
                    return meaning.value
            case c_ast.UnaryOp() if node in self.context.steps:
                return self.integer(node.expr)
            case c_ast.Cast() if operand := self.integer(node.expr):
                return self.convert(operand, ctype, site)
            case c_ast.UnaryOp(op="-" | "+") if operand := self._operand(node.expr, ctype, site):
                return self._result(-operand.poly if node.op == "-" else operand.poly, ctype, operand)
            case c_ast.BinaryOp(op="+" | "-" | "*"):
                left, right = (self._operand(side, ctype, site) for side in (node.left, node.right))
                if left and right:
                    a, b = left.poly, right.poly
                    poly = a + b if node.op == "+" else a - b if node.op == "-" else a * b
                    return self._result(poly, ctype, left, right)
            case c_ast.BinaryOp(op="/" | "%" | "<<" | ">>"):
                return self._scaled(node, ctype)
            case c_ast.TernaryOp():
                yes, no = (partial(self.exact, arm, ctype) for arm in (node.iftrue, node.iffalse))
                return self.extreme(node.cond, yes, no, ctype)
            case c_ast.FuncCall():
                return self.calls.integer(node)
        return None

    def _operand(self, node: AST, ctype: CType, site: Hashable) -> Value | None:
        value = self.integer(node)
        return value and self.convert(value, ctype, site)

    def _result(self, poly: Poly, ctype: CType, *operands: Value) -> Value:
        wraps = not ctype.signed or self.context.wraps or any(operand.wrapped for operand in operands)
        return self.convert(Value(poly, ctype, wraps), ctype, None)

    def _scaled(self, node: AST, ctype: CType) -> Value | None:
        site = self.syntax.extent(node)
        left, right = self._operand(node.left, ctype, site), self.integer(node.right)
        if left is None or right is None or (left.poly.invariant and right.poly.constant is None):
            return None
        if any(symbol.value is None for symbol in right.poly.symbols):
            return None
        amount = self.pinned(self.unwrap(right, site), site).offset
        if node.op in ("<<", ">>") and 0 <= amount < 8 * ctype.size - 1:
            amount = 1 << amount
        elif node.op in ("<<", ">>") or not 0 < amount <= ctype.maximum:
            return None
        if node.op == "<<":
            return self._result(left.poly * amount, ctype, left)
        dividend = self.unwrap(left, site)
        if node.op == ">>":  # it rounds down, where `/` rounds toward zero
            self.context.require(dividend, site)
        return Value(combine("rem" if node.op == "%" else "div", [dividend, Poly.of(amount)]), ctype)

    def extreme(self, test: AST, yes: _Arm, no: _Arm, ctype: CType) -> Value | None:
        """`a < b ? a : b` and its kin."""
        if not isinstance(test, c_ast.BinaryOp) or test.op not in ("<", "<=", ">", ">="):
            return None
        compared = common_type(self.function.type_of(test.left), self.function.type_of(test.right))
        if compared.kind != "int":
            return None
        pending = len(self.context.obligations)
        left, right = self.exact(test.left, compared), self.exact(test.right, compared)
        with self.context.under():
            first, second = (yes(), no()) if left and right else (None, None)
        if left and right and first and second and (poly := self._choice(test, left - right, first, second)):
            return Value(poly, ctype)
        del self.context.obligations[pending:]
        return None

    def _choice(self, test: AST, gap: Poly, yes: Poly, no: Poly) -> Poly | None:
        """Also a clamp: `v < lo ? lo : min(v, hi)` is `max(lo, min(v, hi))`, provided that `lo <= hi`."""
        for sign in (1, -1):
            least = (test.op in ("<", "<=")) == (sign == 1)
            kind: Literal["min", "max"] = "min" if least else "max"
            # The test may be off by one, for where the two are equal either will do.
            slacks = (0, 1 if test.op in ("<", ">=") else -1)
            if ((yes - no) * sign - gap).constant in slacks:
                return combine(kind, [yes, no])
            parts = no.alternatives("max" if least else "min")
            ends = [part for part in parts if ((yes - part) * sign - gap).constant not in slacks]
            if len(ends) == len(parts) - 1 and all(end.invariant for end in (yes, *ends)):
                for end in ends:
                    self.context.require(yes - end if least else end - yes, self.syntax.extent(test.left))
                return combine(kind, [yes, no])
        return None

    def implied(self, test: AST, holds: bool) -> tuple[Poly, ...]:
        """Affine facts, each at least zero, that follow where a test holds or fails."""
        match test:
            case c_ast.UnaryOp(op="!"):
                return self.implied(test.expr, not holds)
            case c_ast.BinaryOp(op="&&" | "||") if (test.op == "&&") == holds:
                first = self.implied(test.left, holds)
                with self.context.under(first):
                    return first + self.implied(test.right, holds)
            case c_ast.BinaryOp() if test.op in COMPARISONS:
                pending = len(self.context.obligations)
                facts = self.comparison(test, test.op if holds else _NEGATED[test.op])
                # A fact is a luxury, not worth a guard.
                if facts and pending == len(self.context.obligations) and all(f.affine for f in facts):
                    return facts
                del self.context.obligations[pending:]
        return ()

    def comparison(self, test: AST, operator: str) -> tuple[Poly, ...] | None:
        ctype = common_type(self.function.type_of(test.left), self.function.type_of(test.right))
        if ctype.kind != "int":
            return None
        left, right = self.exact(test.left, ctype), self.exact(test.right, ctype)
        if left is None or right is None:
            return None
        gap = right - left
        return {"<": (gap - 1,), "<=": (gap,), ">": (-gap - 1,), ">=": (-gap,), "==": (gap, -gap)}.get(
            operator
        )
