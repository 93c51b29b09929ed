"""Bounds on subscripts that are not polynomials: clamped and periodic borders, and look-up tables.

They say nothing about dependences within an array, but let a guard show that two arrays do not overlap.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.syntax import AST, items
from loopwright.frontend.lower.context import Definition, Meaning
from loopwright.ir.poly import ZERO, Poly, combine
from loopwright.ir.types import INT, CType, common_type

if TYPE_CHECKING:
    from loopwright.frontend.lower.affine_expressions import Values

_MAX_STEPS = 200  # for one subscript, since variables may be defined in terms of each other at length
_FAILING = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


@dataclass(frozen=True, slots=True)
class Interval:
    low: Poly | None = None
    high: Poly | None = None
    needs: tuple[Poly, ...] = ()  # it holds where each of these is at least zero

    def hull(self, other: "Interval") -> "Interval":
        low = self.low and other.low and combine("min", [self.low, other.low])
        high = self.high and other.high and combine("max", [self.high, other.high])
        return Interval(low, high, self.needs + other.needs)

    def plus(self, other: "Interval") -> "Interval":
        low = self.low and other.low and self.low + other.low
        high = self.high and other.high and self.high + other.high
        return Interval(low, high, self.needs + other.needs)

    def times(self, factor: Poly) -> "Interval":
        low, high = (end and end * factor for end in (self.low, self.high))
        if factor.constant is not None and factor.offset < 0:
            return Interval(high, low, self.needs)
        return Interval(low, high, (*self.needs, factor))

    def within(self, ctype: CType) -> "Interval":
        """After a conversion or an operation that wraps around outside the type."""
        if ctype.size < INT.size:
            return Interval(Poly.of(ctype.minimum), Poly.of(ctype.maximum))
        if self.low is None or self.high is None:
            return Interval()
        return replace(self, needs=(*self.needs, self.low - ctype.minimum, -self.high + ctype.maximum))


_Arm = Callable[[], Interval | None]


class Intervals:
    """Works out one subscript's interval."""

    def __init__(self, values: "Values") -> None:
        self.values, self.context, self.function = values, values.context, values.function
        self._narrowed: dict[Variable, Interval] = {}  # by the tests around the expression in hand
        self._facts: tuple[Poly, ...] = ()
        self._steps = 0

    def of(self, node: AST) -> Interval:
        ctype = self.function.type_of(node)
        self._steps += 1
        if ctype.kind != "int" or self._steps > _MAX_STEPS:
            return Interval()
        if self.context.origins.cuts_macro(*self.function.syntax.extent(node)):
            return Interval()
        if (exact := self._exact(node)) is not None:
            return exact
        found = self._compound(node, ctype)
        unknown = found.low is None or found.high is None
        return found.within(ctype) if unknown and ctype.size < INT.size else found

    def _exact(self, node: AST) -> Interval | None:
        obligations = self.context.obligations
        pending = len(obligations)
        poly = self.values.exact(node)
        needs = tuple(obligation.poly for obligation in obligations[pending:])
        del obligations[pending:]
        if poly is None:
            return None
        low = combine("min", [self._fixed_end(part, -1) for part in poly.alternatives("min")])
        high = combine("max", [self._fixed_end(part, 1) for part in poly.alternatives("max")])
        return Interval(low, high, needs)

    def _fixed_end(self, poly: Poly, sign: int) -> Poly:
        """An invariant that the tests around put below or above the polynomial, or else itself."""
        ends = (poly, *(poly + fact * sign for fact in self._facts))
        return next((end for end in ends if end.invariant), poly)

    def _compound(self, node: AST, ctype: CType) -> Interval:
        match node:
            case c_ast.ID() if variable := self.function.variables.get(node):
                return self._variable(variable)
            case c_ast.Cast():
                return self._converted(node.expr, ctype)
            case c_ast.TernaryOp():
                yes, no = (partial(self._converted, arm, ctype) for arm in (node.iftrue, node.iffalse))
                return self._either(node.cond, yes, no)
            case c_ast.FuncCall():
                return self._call(node, ctype)
            case c_ast.BinaryOp(op="+" | "-" | "*" | "%" | "&" | ">>"):
                found = self._binary(
                    node.op, self._converted(node.left, ctype), self._converted(node.right, ctype)
                )
                wraps = not ctype.signed or self.context.wraps
                return found.within(ctype) if wraps else found
        return Interval()

    def _either(self, test: AST, yes: _Arm, no: _Arm) -> Interval:
        with self._where(test, True):
            first = yes() or Interval()
        with self._where(test, False):
            return first.hull(no() or Interval())

    def _call(self, node: AST, ctype: CType) -> Interval:
        mark = self.context.mark()
        known = self.values.calls.accesses(node) is not None
        self.context.restore(mark)
        values = self.values.calls.enter(node) if known else None
        if values is None:
            return Interval()
        inner = self._beside(values)
        found = values.calls.returned(partial(inner._converted, ctype=ctype), inner._either)
        self._steps = inner._steps
        return found or Interval()

    def _beside(self, values: "Values") -> "Intervals":
        """For a helper's body, or for its caller's."""
        other = Intervals(values)
        other._facts, other._steps = self._facts, self._steps
        return other

    def _converted(self, node: AST, ctype: CType) -> Interval:
        found, given = self.of(node), self.function.type_of(node)
        if given.kind != "int":
            return Interval()
        if not given.signed and found.low is None:
            found = replace(found, low=ZERO)
        return found if ctype.holds(given) else found.within(ctype)

    @staticmethod
    def _binary(operator: str, left: Interval, right: Interval) -> Interval:
        if operator in ("+", "-"):
            return left.plus(right if operator == "+" else right.times(Poly.of(-1)))
        if operator in ("*", "&") and left.low is not None and left.low == left.high and left.low.invariant:
            left, right = right, left
        fixed = right.low if right.low == right.high else None
        if fixed is None or not fixed.invariant:
            return Interval()
        needs = left.needs + right.needs
        if operator == "*":
            return replace(left, needs=needs).times(fixed)
        if operator == "&":
            return Interval(ZERO, fixed, (*right.needs, fixed))
        if operator == "%" and left.low is not None:
            return Interval(ZERO, fixed - 1, (*needs, left.low, fixed - 1))
        if operator == ">>" and left.low and left.high and fixed.constant in range(8 * INT.size - 1):
            divisor = Poly.of(1 << fixed.offset)
            return Interval(ZERO, combine("div", [left.high, divisor]), (*needs, left.low))
        return Interval()

    @contextmanager
    def _where(self, test: AST, holds: bool) -> Iterator[None]:
        saved = self._narrowed, self._facts
        self._narrowed = self._narrowed | self._narrowing(test, holds)
        self._facts += self.values.implied(test, holds)
        with self.context.under():
            yield
        self._narrowed, self._facts = saved

    def _narrowing(self, test: AST, holds: bool) -> dict[Variable, Interval]:
        """What `v < e` and its kin say of `v`."""
        if not isinstance(test, c_ast.BinaryOp) or test.op not in _FAILING:
            return {}
        variable = self.function.variables.get(test.left)
        compared = common_type(self.function.type_of(test.left), self.function.type_of(test.right))
        if variable not in self.context.definitions or compared.kind != "int":
            return {}
        if variable is None or not compared.holds(variable.type):
            return {}
        operator = test.op if holds else _FAILING[test.op]
        old, limit, strict = (
            self._variable(variable),
            self._converted(test.right, compared),
            "=" not in operator,
        )
        needs = old.needs + limit.needs
        if "<" in operator:
            return {variable: Interval(old.low, limit.high and limit.high - strict, needs)}
        return {variable: Interval(limit.low and limit.low + strict, old.high, needs)}

    def _variable(self, variable: Variable) -> Interval:
        if variable in self._narrowed:
            return self._narrowed[variable]
        definition = self.context.definitions.get(variable)
        if definition is None or self._steps > _MAX_STEPS:
            return Interval()
        with self._at(definition.meanings, definition.earlier):
            return self._after(definition.statement, variable)

    @contextmanager
    def _at(
        self, meanings: dict[Variable, Meaning], definitions: dict[Variable, Definition]
    ) -> Iterator[None]:
        """Goes back to where a definition stands."""
        context = self.context
        saved = context.meanings, context.definitions, self._narrowed
        context.meanings, context.definitions, self._narrowed = meanings, definitions, {}
        try:
            yield
        finally:
            context.meanings, context.definitions, self._narrowed = saved

    def _after(self, statement: AST, variable: Variable) -> Interval:
        """The variable's interval after a statement that assigns it."""
        if (call := self.context.call) and statement is variable.declaration and variable in call.arguments:
            caller, argument = self._beside(call.caller), call.arguments[variable]
            found = caller._converted(argument, variable.type) if caller._pure(argument) else Interval()
            self._steps = caller._steps
            return found
        match items(statement):
            case [None]:
                return self._variable(variable)
            case [c_ast.Decl(init=value) as target] | [c_ast.Assignment(op="=", lvalue=target, rvalue=value)]:
                if self.function.variables.get(target) is variable and self._pure(value):
                    return self._converted(value, variable.type)
            case [c_ast.If() as branch] if self._pure(branch.cond):
                with self._where(branch.cond, True):
                    yes = self._after(branch.iftrue, variable)
                with self._where(branch.cond, False):
                    return yes.hull(self._after(branch.iffalse, variable))
        return Interval()

    def _pure(self, node: AST) -> bool:
        if node is None or isinstance(node, c_ast.InitList):
            return False
        return not self.function.assigned(*self.function.syntax.extent(node))
