"""Recognises the `for` headers that count through an affine range."""

from dataclasses import dataclass, replace

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.function import within
from loopwright.frontend.c.syntax import AST, INCREMENTS, listed
from loopwright.frontend.lower.affine_expressions import Values
from loopwright.frontend.lower.context import Obligation
from loopwright.ir.nest import Range
from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.types import INT

MAX_STEP = 1 << 20


class NotAffine(Exception):
    """With the reason."""


@dataclass(frozen=True, slots=True)
class Header:
    range: Range
    final: Poly | None  # the iterator's value after a loop that ran, where that is simple
    plain: bool  # its bounds are bare names and constants


def counter(values: Values, loop: AST) -> tuple[Variable, AST] | None:
    """The variable that a `for` starts, with its first value."""
    parts = listed(getattr(loop, "init", None))
    running = {values.function.variables[name] for name in values.context.running.values()}
    starts = [
        found for found in (started(values, part) for part in parts) if not found or found[0] not in running
    ]
    return starts[0] if len(starts) == 1 else None


def started(values: Values, node: AST) -> tuple[Variable, AST] | None:
    match node:
        case c_ast.Decl() if node.init is not None:
            first = node.init
        case c_ast.Assignment(op="=", lvalue=c_ast.ID()):
            node, first = node.lvalue, node.rvalue
        case _:
            return None
    variable = values.function.variables.get(node)
    return None if variable is None else (variable, first)


def recognise(values: Values, loop: AST, variable: Variable, start: AST, symbol: Symbol) -> Header:
    """Leaves the variable meaning `symbol`, and the obligations under which the range is the loop's."""
    context, syntax = values.context, values.syntax
    site = ("loop", syntax.position(loop))
    if variable.type.kind != "int":
        raise NotAffine(f"its counter `{variable.name}` is not an integer")
    if not variable.private:
        raise NotAffine(f"its counter `{variable.name}` is global or volatile, or has its address taken")
    if within(variable.writes, syntax.header(loop)[1], syntax.end(loop)):
        raise NotAffine(f"its body changes its counter `{variable.name}`")
    if site in context.demoted or loop.cond is None:
        raise NotAffine(f"its counter `{variable.name}` may wrap around, or its last value is needed")
    first = values.exact(start, variable.type)
    if first is None or not (first := _affine(values, first, site)).affine:
        raise NotAffine(f"its start `{context.spelling(start)}` is not affine, or may change in the nest")
    context.meanings[variable] = symbol
    if loop.next is None:
        return _countdown(values, loop, variable, symbol, first)
    own = [part for part in listed(loop.next) if part not in context.steps]
    step, wraps = _step(values, own[0] if len(own) == 1 else loop.next, variable, site)
    pending = len(context.obligations)
    limits = _limits(values, loop.cond, symbol, first, step, site)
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
    operands = [start, *loop.cond] if isinstance(loop.cond, c_ast.BinaryOp) else [loop.cond]
    plain = all(values.invariants.plain(operand) for operand in operands)
    return Header(bounds, bounds.last + step if abs(step) == 1 else None, plain)


def _affine(values: Values, poly: Poly, site: object) -> Poly:
    return poly if poly.affine else values.pinned(poly, site)


def _is(values: Values, node: AST, variable: Variable) -> bool:
    return isinstance(node, c_ast.ID) and values.function.variables.get(node) is variable


def _countdown(values: Values, loop: AST, variable: Variable, symbol: Symbol, first: Poly) -> Header:
    """`for (i = n; i-- > 0;)` and `for (i = n; i--;)`."""
    test = loop.cond
    compared = isinstance(test, c_ast.BinaryOp) and test.op in (">", "!=")
    limit = values.integer(test.right) if compared else None
    decrement = test.left if compared else test
    counts = (
        isinstance(decrement, c_ast.UnaryOp)
        and decrement.op == "p--"
        and _is(values, decrement.expr, variable)
    )
    if not counts or (compared and (limit is None or limit.poly.constant != 0)):
        raise NotAffine("it has no step")
    values.context.require(first, ("loop", values.syntax.position(loop)))
    return Header(Range(symbol, first - 1, Poly.of(0), -1), None, False)


def _step(values: Values, node: AST, variable: Variable, site: object) -> tuple[int, bool]:
    """The step, and whether taking it may wrap around rather than overflow."""
    wraps = not variable.type.signed or variable.type.size < INT.size or values.context.wraps
    if isinstance(node, c_ast.UnaryOp) and node.op in INCREMENTS and _is(values, node.expr, variable):
        return INCREMENTS[node.op], wraps
    value = None
    if isinstance(node, c_ast.Assignment) and _is(values, node.lvalue, variable):
        value = values.integer(node.rvalue) if node.op in ("=", "+=", "-=") else None
    if value is not None and not (node.op == "=" and value.wrapped and value.type.size < variable.type.size):
        amount = value.poly * (-1 if node.op == "-=" else 1)
        if node.op == "=" and (old := values.integer(node.lvalue)):
            amount -= old.poly
        elif value.wrapped:
            values.unwrap(value, site)
        step = values.pinned(amount, site).constant
        if step and abs(step) <= MAX_STEP:
            return step, wraps or not variable.type.holds(value.type)
    raise NotAffine(f"its step `{values.context.spelling(node)}` does not add a constant to its counter")


def _limits(values: Values, test: AST, symbol: Symbol, first: Poly, step: int, site: object) -> list[Poly]:
    """The last values that the test allows."""
    if isinstance(test, c_ast.BinaryOp) and test.op == "&&":
        limits = _limits(values, test.left, symbol, first, step, site)
        with values.context.under():
            return limits + _limits(values, test.right, symbol, first, step, site)
    sign = 1 if step > 0 else -1
    unequal = isinstance(test, c_ast.BinaryOp) and test.op == "!=" and step == sign
    facts = (
        values.comparison(test, "==" if unequal else test.op) if isinstance(test, c_ast.BinaryOp) else None
    )
    for fact in facts if facts and (unequal or test.op != "==") else ():
        slack = _affine(values, fact, site)
        if slack.affine and slack.coefficient(symbol) == Poly.of(-sign):
            last = (slack + Poly.of(symbol) * sign) * sign
            if unequal:  # it must not start beyond its end
                values.context.require((last - first) * sign, site)
            return [last - sign if unequal else last]
    spelled = values.context.spelling(test)
    raise NotAffine(f"its test `{spelled}` is not an affine bound, or depends on what the nest changes")
