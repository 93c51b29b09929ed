"""Proves that a kernel really accesses an element, so that memory is allocated at least that far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Literal

from loopwright.analysis.facts import Facts
from loopwright.ir import typed_code as ir
from loopwright.ir.counting import leaves_early
from loopwright.ir.poly import ZERO, Atom, Poly, Symbol
from loopwright.ir.ranges import Range

_MOST_POINTS = 1024  # iterations that are tried for one access
Condition = tuple[ir.Expression, bool]  # a test, and the outcome on which the access happens
Point = dict[Symbol, Poly]  # an iteration: the value of each counter, in the parameters


@dataclass(frozen=True, slots=True)
class _Access:
    element: ir.Element
    ranges: tuple[Range, ...]
    conditions: tuple[Condition, ...]


class AccessProver:
    """Looks among the first, middle and last iterations for one that is sure to make an access."""

    def __init__(self, body: Sequence[ir.Node], facts: Facts) -> None:
        self._accesses, self._facts = list(dict.fromkeys(_accesses(body, (), ()))), facts
        self._choices: dict[Atom, Poly] = {}

    def as_far_as(self, array: Symbol, end: Poly, sign: int, width: Symbol | None = None) -> bool:
        """Whether some access is at `end` or beyond it: above for a `sign` of 1, below for -1.

        With the `width` of a table, `end` is a row.
        """
        own = ((each, each.element.flat) for each in self._accesses if each.element.array is array)
        indices = [(each, flat.coefficient(width) if width else flat) for each, flat in own if flat]
        return all(
            any(self._passes(access, (index - part) * sign) for access, index in indices if index)
            for part in end.alternatives("max" if sign > 0 else "min")
        )

    def _passes(self, access: _Access, margin: Poly) -> bool:
        """Whether the access surely happens with `margin >= 0`. Only constant margins count: isl would be
        slow.
        """
        for point in islice(_points(access.ranges, {}), _MOST_POINTS):
            constants = (
                each.constant for each in self._decided(margin.substitute(point)).alternatives("max")
            )
            if any(each is not None and each >= 0 for each in constants) and self._happens(access, point):
                return True
        return False

    def _decided(self, poly: Poly) -> Poly:
        """The polynomial without the operands of a `min` or `max` that the facts rule out."""
        terms = (prod(map(self._decided_atom, atoms), start=Poly.of(f)) for atoms, f in poly.terms.items())
        return sum(terms, ZERO)

    def _decided_atom(self, atom: Atom) -> Poly:
        if isinstance(atom, Symbol) or atom.kind not in ("min", "max"):
            return Poly.of(atom)
        if atom not in self._choices:
            kind: Literal["min", "max"] = "min" if atom.kind == "min" else "max"
            self._choices[atom] = self._facts.hull(kind, map(self._decided, atom.operands))
        return self._choices[atom]

    def _happens(self, access: _Access, point: Point) -> bool:
        inside = (gap.substitute(point) for bounds in access.ranges for gap in bounds.gaps)
        return all(map(self._facts.imply, inside)) and all(
            self._goes(test, outcome, point) for test, outcome in access.conditions
        )

    def _goes(self, test: ir.Expression, outcome: bool, point: Point) -> bool:
        """Whether the test is sure to have that outcome in this iteration."""
        match test:
            case ir.Operation("!", (operand,)):
                return self._goes(operand, not outcome, point)
            case ir.Operation("&&" | "||" as operator, operands):
                decide = all if (operator == "&&") == outcome else any
                return decide(self._goes(operand, outcome, point) for operand in operands)
            case ir.Operation("<" | "<=" | ">" | ">=" | "==" | "!=" as operator, operands):
                left, right = map(_polynomial, operands)
                if left is None or right is None:
                    return False
                gap, holds = (left - right).substitute(point), self._facts.imply
                if operator in ("==", "!="):
                    equal = (operator == "==") == outcome
                    return holds(gap) and holds(-gap) if equal else holds(gap - 1) or holds(-gap - 1)
                margin = (gap if ">" in operator else -gap) - ("=" not in operator)
                return holds(margin if outcome else -margin - 1)
        return False


def _polynomial(value: ir.Expression) -> Poly | None:
    """None for a value that depends on data."""
    match value:
        case ir.Affine():
            return value.poly
        case ir.Constant(int() as number) if value.type.kind == "int":
            return Poly.of(number)
        case ir.Variable(symbol) if symbol.role == "parameter" and symbol.type.kind == "int":
            return Poly.of(symbol)
        case ir.Cast(operand) if value.type.kind == operand.type.kind == "int" and value.type.holds(
            operand.type
        ):
            return _polynomial(operand)
        case ir.Operation("+" | "-" as operator, (first, second)) if (
            value.type.kind == "int" and value.type.signed
        ):
            left, right = _polynomial(first), _polynomial(second)
            return None if left is None or right is None else left + right * (1 if operator == "+" else -1)
    return None


def _points(ranges: Sequence[Range], outer: Point) -> Iterator[Point]:
    """Iterations with each counter at an end or in the middle, where a window lies on its own centre."""
    if not ranges:
        yield outer
        return
    bounds = ranges[0].tight
    values = [bounds.last, bounds.first]
    if abs(bounds.step) == 1 and (bounds.low + bounds.high) == ZERO:
        values.append(ZERO)
    elif abs(bounds.step) == 1 and bounds.trips and bounds.low.constant is not None:
        values.append(bounds.low + bounds.trips // 2)
    for value in dict.fromkeys(each.substitute(outer) for each in values):
        yield from _points(ranges[1:], outer | {bounds.var: value})


def _accesses(
    nodes: Sequence[ir.Node], ranges: tuple[Range, ...], conditions: tuple[Condition, ...]
) -> Iterator[_Access]:
    """The accesses with their loops and conditions. In a `Repeat`, only those up to the first exit count."""
    for node in nodes:
        match node:
            case ir.For():
                yield from _accesses(node.body, (*ranges, node.range), conditions)
            case ir.Repeat():  # it surely gets as far as its first test
                test = next((at for at, each in enumerate(node.body) if leaves_early([each])), len(node.body))
                yield from _accesses(node.body[:test], ranges, conditions)
                if node.body[test:] and isinstance(leaving := node.body[test], ir.If):
                    yield from _within(leaving.test, ranges, conditions)
            case ir.Assign():
                for expression in (node.target, node.value):
                    yield from _within(expression, ranges, conditions)
            case ir.If():
                yield from _within(node.test, ranges, conditions)
                yes, no = (dict.fromkeys(_accesses(arm, ranges, ())) for arm in (node.body, node.otherwise))
                for arm, other, outcome in ((yes, no, True), (no, yes, False)):
                    for each in arm:
                        own = () if each in other else ((node.test, outcome),)
                        yield replace(each, conditions=(*conditions, *own, *each.conditions))


def _within(
    expression: ir.Expression, ranges: tuple[Range, ...], conditions: tuple[Condition, ...]
) -> Iterator[_Access]:
    if isinstance(expression, ir.Element):
        yield _Access(expression, ranges, conditions)
    operands = ir.operands(expression)
    operator = expression.operator if isinstance(expression, ir.Operation) else ""
    outcomes = {"?": (True, False), "&&": (True,), "||": (False,)}.get(operator, ())
    for at, operand in enumerate(operands):
        own = ((operands[0], outcomes[at - 1]),) if at and outcomes else ()
        yield from _within(operand, ranges, conditions + own)
