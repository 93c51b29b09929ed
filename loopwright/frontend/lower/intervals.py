"""Bounds on subscripts that are not polynomials: clamped and periodic borders, and look-up tables.

The bounds say nothing about dependences within an array, but let a guard show that two arrays are apart.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.affine_expressions import NEGATED
from loopwright.frontend.lower.context import Definition, Meaning
from loopwright.frontend.lower.reader import Arm, Reader
from loopwright.frontend.lower.routine import Routine
from loopwright.frontend.lower.variables import Variable
from loopwright.ir.poly import ZERO, Poly, combine
from loopwright.ir.types import INT, CType, common_type

_MAX_STEPS = 200  # for one subscript, since variables may be defined in terms of each other at length


@dataclass(frozen=True, slots=True)
class Interval:
    low: Poly | None = None
    high: Poly | None = None
    needs: tuple[Poly, ...] = ()  # the bounds hold where each of these is at least zero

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
        """The interval after a conversion, or after an operation that wraps around outside the type."""
        if ctype.size < INT.size:
            return Interval(Poly.of(ctype.minimum), Poly.of(ctype.maximum))
        if self.low is None or self.high is None:
            return Interval()
        return replace(self, needs=(*self.needs, self.low - ctype.minimum, -self.high + ctype.maximum))


class Intervals:
    """Works out one subscript's interval."""

    def __init__(self, values: Reader, counters: bool) -> None:
        """With `counters`, the counter of a loop that is not affine is known to stay within its bounds."""
        self._counters = counters
        self.values, self.context, self.function = values, values.context, values.function
        self._narrowed: dict[Variable, Interval] = {}  # by the tests around the expression in hand
        self._facts: tuple[Poly, ...] = ()
        self._steps = 0

    def of(self, node: s.Expression) -> Interval:
        ctype = node.type
        self._steps += 1
        if ctype.kind != "int" or self._steps > _MAX_STEPS:
            return Interval()
        if self.context.origins.cuts_macro(*node.extent):
            return Interval()
        if (exact := self._exact(node)) is not None:
            return exact
        found = self._compound(node, ctype)
        unknown = found.low is None or found.high is None
        return found.within(ctype) if unknown and ctype.size < INT.size else found

    def _exact(self, node: s.Expression) -> Interval | None:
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
        """An invariant that the enclosing tests put below or above the polynomial; or else the polynomial."""
        ends = (poly, *(poly + fact * sign for fact in self._facts))
        return next((end for end in ends if end.invariant), poly)

    def _compound(self, node: s.Expression, ctype: CType) -> Interval:
        match node:
            case s.Name() if variable := s.variable_of(node):
                return self._variable(variable)
            case s.Conversion():
                return self._converted(node.operand, ctype)
            case s.Conditional():
                yes, no = (partial(self._converted, arm, ctype) for arm in (node.yes, node.no))
                return self._either(node.test, yes, no)
            case s.Call():
                return self._call(node, ctype)
            case s.Binary(operator="+" | "-" | "*" | "%" | "&" | ">>"):
                found = self._binary(
                    node.operator, self._converted(node.left, ctype), self._converted(node.right, ctype)
                )
                wraps = not ctype.signed or self.context.wraps
                return found.within(ctype) if wraps else found
        return Interval()

    def _either(self, test: s.Expression, yes: Arm[Interval], no: Arm[Interval]) -> Interval:
        with self._where(test, True):
            first = yes() or Interval()
        with self._where(test, False):
            return first.hull(no() or Interval())

    def _call(self, node: s.Call, ctype: CType) -> Interval:
        mark = self.context.mark()
        known = self.values.call_accesses(node) is not None
        self.context.restore(mark)
        values = self.values.enter(node) if known else None
        if values is None:
            return Interval()
        inner = self._beside(values)
        found = values.returned(partial(inner._converted, ctype=ctype), inner._either)
        self._steps = inner._steps
        return found or Interval()

    def _beside(self, values: Reader) -> "Intervals":
        """Goes on with the same facts and budget in a helper's body, or in its caller's."""
        other = Intervals(values, self._counters)
        other._facts, other._steps = self._facts, self._steps
        return other

    def _converted(self, node: s.Expression, ctype: CType) -> Interval:
        found, given = self.of(node), node.type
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
        if operator == "%":
            return Interval(-fixed + 1, fixed - 1, (*right.needs, fixed - 1))
        if operator == ">>" and left.low and left.high and fixed.constant in range(8 * INT.size - 1):
            divisor = Poly.of(1 << fixed.offset)
            return Interval(ZERO, combine("div", [left.high, divisor]), (*needs, left.low))
        return Interval()

    @contextmanager
    def _where(self, test: s.Expression, holds: bool) -> Iterator[None]:
        saved = self._narrowed, self._facts
        self._narrowed = self._narrowed | self._narrowing(test, holds)
        self._facts += self.values.implied(test, holds)
        with self.context.under():
            yield
        self._narrowed, self._facts = saved

    def _narrowing(self, test: s.Expression, holds: bool) -> dict[Variable, Interval]:
        """The interval that a test such as `v < e` gives to `v`."""
        if not isinstance(test, s.Binary) or test.operator not in ("<", "<=", ">", ">="):
            return {}
        variable = s.variable_of(test.left)
        compared = common_type(test.left.type, test.right.type)
        if variable not in self.context.definitions or compared.kind != "int":
            return {}
        if variable is None or not compared.holds(variable.type):
            return {}
        operator = test.operator if holds else NEGATED[test.operator]
        old, limit = self._variable(variable), self._converted(test.right, compared)
        needs, strict = old.needs + limit.needs, "=" not in operator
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
        """Gives names the meanings that they had where a definition stands."""
        context = self.context
        saved = context.meanings, context.definitions, self._narrowed
        context.meanings, context.definitions, self._narrowed = meanings, definitions, {}
        try:
            yield
        finally:
            context.meanings, context.definitions, self._narrowed = saved

    def _after(self, statement: s.Node | None, variable: Variable) -> Interval:
        """The variable's interval after a statement that assigns it."""
        call, declaration = self.context.call, self.function.tree.declarations.get(variable)
        if call and statement is declaration and variable in call.arguments:
            caller, argument = self._beside(self.values.within(call.caller)), call.arguments[variable]
            found = caller._converted(argument, variable.type) if caller._pure(argument) else Interval()
            self._steps = caller._steps
            return found
        if statement is None:
            return self._variable(variable)
        if isinstance(loop := statement.parent, s.Loop) and statement is loop.test:
            return self._counted(loop, variable) if self._counters else Interval()
        match s.items(statement):
            case [s.Declaration(assigned, _, value)] | [s.Assignment("=", s.Name(_, assigned), value)]:
                if assigned is variable and value and self._pure(value):
                    return self._converted(value, variable.type)
            case [s.If() as branch] if self._pure(branch.test):
                with self._where(branch.test, True):
                    yes = self._after(branch.yes, variable)
                with self._where(branch.test, False):
                    return yes.hull(self._after(branch.no, variable))
        return Interval()

    def _counted(self, loop: s.Loop, variable: Variable) -> Interval:
        """The interval of a loop's counter within the body. See `rising_counter`."""
        assert isinstance(loop.test, s.Binary)
        start, bound = self._after(loop.start and s.listed(loop.start)[0], variable), self.of(loop.test.right)
        return Interval(start.low, bound.high and bound.high - 1, start.needs + bound.needs)

    def _pure(self, node: s.Expression | None) -> bool:
        if node is None or isinstance(node, s.Aggregate):
            return False
        return not self.function.assigned(*node.extent)


def rising_counter(loop: s.Loop, function: Routine) -> Variable | None:
    """The `k` of `for (k = a; k < b; k++)`, where only the header changes it, and it cannot wrap around."""
    match s.listed(loop.start), loop.test, loop.advance:
        case (
            [s.Declaration(counter) | s.Assignment("=", s.Name(_, counter))],
            s.Binary("<", s.Name(_, tested), bound),
            s.Increment(s.Name(_, advanced), 1),
        ) if counter and counter is tested is advanced and counter.private:
            fits = counter.type.kind == bound.type.kind == "int" and counter.type.holds(bound.type)
            changed = function.assigned(loop.header[1], loop.last) | function.assigned(*bound.extent)
            return counter if fits and counter.type.size >= INT.size and counter not in changed else None
    return None
