"""Reads integer expressions as polynomials, and tests as facts about them."""

from collections.abc import Hashable
from functools import partial
from typing import Literal

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.configurable_macros import is_part_of_setting, require_whole_settings
from loopwright.frontend.lower.context import Temporary, Value
from loopwright.frontend.lower.reader import Arm, Reader
from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.typed_code import COMPARISONS
from loopwright.ir.types import CType, common_type

_MAX_TERMS = 64
NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class AffineExpressions(Reader):
    def integer(self, node: s.Expression) -> Value | None:
        ctype = node.type
        if ctype.kind != "int" or ctype.volatile or not self.context.reads_integers:
            return None
        extent = node.extent
        if extent in self.context.demoted or self.context.origins.cuts_macro(*extent):
            return None
        if self.context.may_be_macro(node) or is_part_of_setting(self.context, node):
            return None
        named = self.macro(node)
        if named and self.context.call and not self.function.names_variable(*extent):
            return self._parameter(node, named)  # never its value, which another build may change
        value = (self._parameter(node, named) if named else None) or self._polynomial(node, ctype)
        return value if value and len(value.poly.terms) <= _MAX_TERMS else self._parameter(node, None)

    def _parameter(self, node: s.Expression, macro: str | None) -> Value | None:
        if (symbol := self.invariant_symbol(node, macro)) is None:
            return None
        self.context.parameters[symbol.key] = symbol
        require_whole_settings(self.context, node)
        return Value(Poly.of(symbol), symbol.type)

    def exact(self, node: s.Expression, ctype: CType | None = None) -> Poly | None:
        value = self.integer(node)
        site = node.extent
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

    def pin_macros(self, poly: Poly, site: Hashable) -> Poly:
        """The polynomial with each macro replaced by its value in this build, which the guard then checks."""
        values = {symbol: Poly.of(symbol.value) for symbol in poly.symbols if symbol.value is not None}
        for symbol in sorted(values, key=lambda symbol: symbol.key):
            self.context.require(values[symbol] - symbol, site)
            self.context.require(-values[symbol] + symbol, site)
        return poly.substitute(values)

    def _polynomial(self, node: s.Expression, ctype: CType) -> Value | None:
        site = node.extent
        match node:
            case s.Literal() if node.digits is not None:
                return Value(Poly.of(node.digits), ctype)
            case s.Name() if variable := node.variable:
                meaning = self.context.meanings.get(variable)
                if isinstance(meaning, Symbol) and meaning.role == "iterator":
                    return Value(Poly.of(meaning), ctype)
                if isinstance(meaning, Temporary) and isinstance(meaning.value, Value):
                    return meaning.value
            case s.Increment() if node in self.context.steps:
                return self.integer(node.target)
            case s.Conversion() if operand := self.integer(node.operand):
                return self.convert(operand, ctype, site)
            case s.Unary(operator="-" | "+") if operand := self._operand(node.operand, ctype, site):
                return self._result(-operand.poly if node.operator == "-" else operand.poly, ctype, operand)
            case s.Binary(operator="+" | "-" | "*"):
                left, right = (self._operand(side, ctype, site) for side in (node.left, node.right))
                if left and right:
                    a, b = left.poly, right.poly
                    poly = a + b if node.operator == "+" else a - b if node.operator == "-" else a * b
                    return self._result(poly, ctype, left, right)
            case s.Binary(operator="/" | "%" | "<<" | ">>"):
                return self._scaled(node, ctype)
            case s.Conditional():
                yes, no = (partial(self.exact, arm, ctype) for arm in (node.yes, node.no))
                return self.extreme(node.test, yes, no, ctype)
            case s.Call():
                return self.returned_integer(node)
        return None

    def _operand(self, node: s.Expression, ctype: CType, site: Hashable) -> Value | None:
        value = self.integer(node)
        return value and self.convert(value, ctype, site)

    def _result(self, poly: Poly, ctype: CType, *operands: Value) -> Value:
        wraps = not ctype.signed or self.context.wraps or any(operand.wrapped for operand in operands)
        return self.convert(Value(poly, ctype, wraps), ctype, None)

    def _scaled(self, node: s.Binary, ctype: CType) -> Value | None:
        site = node.extent
        left, right = self._operand(node.left, ctype, site), self.integer(node.right)
        if left is None or right is None or (left.poly.invariant and right.poly.constant is None):
            return None
        if any(symbol.value is None for symbol in right.poly.symbols):
            return None
        amount = self.pin_macros(self.unwrap(right, site), site).offset
        if node.operator in ("<<", ">>") and 0 <= amount < 8 * ctype.size - 1:
            amount = 1 << amount
        elif node.operator in ("<<", ">>") or not 0 < amount <= ctype.maximum:
            return None
        if node.operator == "<<":
            return self._result(left.poly * amount, ctype, left)
        dividend = self.unwrap(left, site)
        if node.operator == ">>":  # it rounds down, where `/` rounds toward zero
            self.context.require(dividend, site)
        return Value(combine("rem" if node.operator == "%" else "div", [dividend, Poly.of(amount)]), ctype)

    def extreme(self, test: s.Expression, yes: Arm[Poly], no: Arm[Poly], ctype: CType) -> Value | None:
        """Reads a choice such as `a < b ? a : b` as a minimum or a maximum."""
        if not isinstance(test, s.Binary) or test.operator not in ("<", "<=", ">", ">="):
            return None
        compared = common_type(test.left.type, test.right.type)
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

    def _choice(self, test: s.Binary, gap: Poly, yes: Poly, no: Poly) -> Poly | None:
        """A clamp counts too: `v < lo ? lo : min(v, hi)` is `max(lo, min(v, hi))` where `lo <= hi`."""
        for sign in (1, -1):
            least = (test.operator in ("<", "<=")) == (sign == 1)
            kind: Literal["min", "max"] = "min" if least else "max"
            # The test may be off by one, for where the two are equal either will do.
            slacks = (0, 1 if test.operator in ("<", ">=") else -1)
            if ((yes - no) * sign - gap).constant in slacks:
                return combine(kind, [yes, no])
            parts = no.alternatives("max" if least else "min")
            ends = [part for part in parts if ((yes - part) * sign - gap).constant not in slacks]
            if len(ends) == len(parts) - 1 and all(end.invariant for end in (yes, *ends)):
                for end in ends:
                    self.context.require(yes - end if least else end - yes, test.left.extent)
                return combine(kind, [yes, no])
        return None

    def implied(self, test: s.Expression, holds: bool) -> tuple[Poly, ...]:
        match test:
            case s.Unary(operator="!"):
                return self.implied(test.operand, not holds)
            case s.Binary(operator="&&" | "||") if (test.operator == "&&") == holds:
                first = self.implied(test.left, holds)
                with self.context.under(first):
                    return first + self.implied(test.right, holds)
            case s.Binary() if test.operator in COMPARISONS:
                pending = len(self.context.obligations)
                facts = self.comparison(test, test.operator if holds else NEGATED[test.operator])
                # A fact only sharpens the analysis, so one that would need a guard is dropped.
                if facts and pending == len(self.context.obligations) and all(f.affine for f in facts):
                    return facts
                del self.context.obligations[pending:]
        return ()

    def comparison(self, test: s.Binary, operator: str) -> tuple[Poly, ...] | None:
        """The polynomials that are at least zero where the test's operands compare by `operator`."""
        ctype = common_type(test.left.type, test.right.type)
        if ctype.kind != "int":
            return None
        left, right = self.exact(test.left, ctype), self.exact(test.right, ctype)
        if left is None or right is None:
            return None
        gap = right - left
        facts = {"<": (gap - 1,), "<=": (gap,), ">": (-gap - 1,), ">=": (-gap,), "==": (gap, -gap)}
        return facts.get(operator)
