"""Recognises the `for` headers that count through an affine range."""

from dataclasses import dataclass, replace

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Obligation
from loopwright.frontend.lower.expression_reader import ExpressionReader
from loopwright.frontend.lower.variables import Variable, within
from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT

MAX_STEP = 1 << 20


class NotAffine(Exception):
    """A loop does not count through an affine range. The argument says why."""


@dataclass(frozen=True, slots=True)
class Header:
    range: Range
    final: Poly | None  # the iterator's value after a loop that ran, where that is simple
    plain: bool  # the bounds are bare names and constants


def counter(values: ExpressionReader, loop: s.Loop) -> tuple[Variable, s.Expression] | None:
    """The variable that a `for` starts, with its first value."""
    inductions = {name.variable for name in values.context.induction_names.values()}
    starts = [
        found
        for found in map(initialisation, s.listed(loop.start))
        if not found or found[0] not in inductions
    ]
    return starts[0] if len(starts) == 1 else None


def initialisation(node: s.Node) -> tuple[Variable, s.Expression] | None:
    match node:
        case s.Declaration(variable, _, first) | s.Assignment("=", s.Name(_, variable), first):
            return (variable, first) if variable and first else None
    return None


def recognise(
    values: ExpressionReader, loop: s.Loop, variable: Variable, start: s.Expression, symbol: Symbol
) -> Header:
    """Makes the counter stand for `symbol`, and adds the assumptions under which the range is the loop's."""
    context = values.context
    site = ("loop", loop.position)
    if variable.type.kind != "int":
        raise NotAffine(f"its counter `{variable.name}` is not an integer")
    if not variable.private:
        raise NotAffine(f"its counter `{variable.name}` is global or volatile, or has its address taken")
    if within(variable.writes, loop.header[1], loop.last):
        raise NotAffine(f"its body changes its counter `{variable.name}`")
    if site in context.demoted or loop.test is None:
        raise NotAffine(f"its counter `{variable.name}` may wrap around, or its last value is needed")
    first = values.exact(start, variable.type)
    if first is None or not (first := _affine(values, first, site)).affine:
        raise NotAffine(f"its start `{context.spelling(start)}` is not affine, or may change in the nest")
    context.meanings[variable] = symbol
    if loop.advance is None:
        return _countdown(values, loop, variable, symbol, first)
    parts = loop.advance.parts if isinstance(loop.advance, s.Comma) else (loop.advance,)
    own = [part for part in parts if part not in context.steps]
    step, wraps = _step(values, own[0] if len(own) == 1 else loop.advance, variable, site)
    pending = len(context.obligations)
    limits = _limits(values, loop.test, symbol, first, step, site)
    tested = context.obligations[pending:]
    del context.obligations[pending:]
    bounds = Range(symbol, first, combine("min" if step > 0 else "max", limits), step)
    # The test runs on the first value, and on the one after each iteration.
    for obligation in tested:
        if symbol not in obligation.poly.symbols:
            context.obligations.append(obligation)
            continue
        following = obligation.poly.substitute({symbol: Poly.of(symbol) + step})
        context.obligations += [
            replace(obligation, poly=obligation.poly.substitute({symbol: first})),
            Obligation(following, obligation.site, (*context.ranges, bounds), context.conditions),
        ]
    if wraps:
        edge = variable.type.maximum if step > 0 else variable.type.minimum
        with context.under((), True, bounds):
            context.require((-Poly.of(symbol) - step + edge) * bounds.sign, site)
    operands = [start, loop.test.left, loop.test.right] if isinstance(loop.test, s.Binary) else [loop.test]
    plain = all(values.is_plain(operand) for operand in operands)
    return Header(bounds, bounds.last + step if abs(step) == 1 else None, plain)


def _affine(values: ExpressionReader, poly: Poly, site: object) -> Poly:
    return poly if poly.affine else values.pin_macros(poly, site)


def _countdown(
    values: ExpressionReader, loop: s.Loop, variable: Variable, symbol: Symbol, first: Poly
) -> Header:
    """Reads `for (i = n; i-- > 0;)` and `for (i = n; i--;)`."""
    test = loop.test
    if isinstance(test, s.Binary) and test.operator in (">", "!="):
        limit = values.integer(test.right)
        test = test.left if limit and limit.poly.constant == 0 else None
    if not (
        isinstance(test, s.Increment)
        and test.postfix
        and test.step < 0
        and s.variable_of(test.target) is variable
    ):
        raise NotAffine("it has no step")
    values.context.require(first, ("loop", loop.position))
    return Header(Range(symbol, first - 1, Poly.of(0), -1), None, False)


def _step(values: ExpressionReader, node: s.Expression, variable: Variable, site: object) -> tuple[int, bool]:
    """The step, and whether taking it may wrap around rather than overflow."""
    wraps = not variable.type.signed or variable.type.size < INT.size or values.context.wraps
    if isinstance(node, s.Increment) and s.variable_of(node.target) is variable:
        return node.step, wraps
    match node:
        case s.Assignment("=" | "+=" | "-=" as operator, target) if s.variable_of(target) is variable:
            value = values.integer(node.value)
            if value and not (operator == "=" and value.wrapped and value.type.size < variable.type.size):
                amount = -value.poly if operator == "-=" else value.poly
                if operator == "=" and (old := values.integer(target)):
                    amount -= old.poly
                elif value.wrapped:
                    values.unwrap(value, site)
                step = values.pin_macros(amount, site).constant
                if step and abs(step) <= MAX_STEP:
                    return step, wraps or not variable.type.holds(value.type)
    raise NotAffine(f"its step `{values.context.spelling(node)}` does not add a constant to its counter")


def _limits(
    values: ExpressionReader, test: s.Expression, symbol: Symbol, first: Poly, step: int, site: object
) -> list[Poly]:
    """The last values that the test allows."""
    if isinstance(test, s.Binary) and test.operator == "&&":
        limits = _limits(values, test.left, symbol, first, step, site)
        with values.context.under():
            return limits + _limits(values, test.right, symbol, first, step, site)
    sign = 1 if step > 0 else -1
    operator = test.operator if isinstance(test, s.Binary) else None
    unequal = operator == "!=" and step == sign
    facts = (
        values.comparison(test, "==" if unequal else test.operator) if isinstance(test, s.Binary) else None
    )
    for fact in facts if facts and operator != "==" else ():
        slack = _affine(values, fact, site)
        if slack.affine and slack.coefficient(symbol) == Poly.of(-sign):
            last = (slack + Poly.of(symbol) * sign) * sign
            if unequal:  # the counter must not start beyond its end
                values.context.require((last - first) * sign, site)
            return [last - sign if unequal else last]
    spelled = values.context.spelling(test)
    raise NotAffine(f"its test `{spelled}` is not an affine bound, or depends on what the nest changes")
