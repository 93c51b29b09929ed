"""Folds the clamps, wrap-arounds and tests that the ranges of the loops decide.

In the interior of an image, `in[clamp(x - 1)]` becomes `in[x - 1]`, whose lanes lie side by side. It makes no
difference whether the clamp is a helper, a macro or a few `if` statements.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, count

from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, converted
from loopwright.ir.counting import leaves_early, polynomial
from loopwright.ir.nest import Nest
from loopwright.ir.poly import ONE, ZERO, Atom, Op, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, LONG, UNSIGNED_LONG, CType

_MOST_CHANNELS = 4
_MOST_PERIODS = 3  # that a program adds to keep the operand of `%` from being negative


Term = tuple[Poly | ir.Expression, int]  # a summand and its factor


@dataclass(frozen=True, slots=True)
class Offset:
    """The value of an index such as `row * width + x`, where `row` is no polynomial. Modulo 2 ** 64."""

    start: ir.Variable
    rest: Poly


class Folding:
    """Follows the integer variables whose values are polynomials. Only what depends on `var` is folded."""

    def __init__(self, nest: Nest, ranges: Sequence[Range]) -> None:
        """The last of the ranges is that of the loop whose body is folded."""
        self._wraps, self.var = nest.site.wraps, ranges[-1].var
        self.outer, self.inner = list(ranges), list[Range]()
        self._values: dict[Symbol, Poly | Offset] = {}
        self._varying: set[ir.Expression] = set()  # the variables that are known to depend on `var`
        self._numbers = count()
        # What stands in a loop's bounds is known not to change.
        bounds = (symbol for loop in tree.loops(nest.body) for symbol in loop.range.symbols)
        facts = set(nest.assumptions.layout)
        self._fixed = {
            symbol: Poly.of(-fact.offset)
            for fact in facts
            if -fact in facts and isinstance(symbol := (fact - fact.offset).atom, Symbol)
        }
        self._sizes = {each.name: each for each in (*bounds, *self._fixed) if each.lvalue}

    def moves(self, poly: Poly) -> bool:
        moving = {self.var}
        for bounds in self.inner:
            if not moving.isdisjoint(bounds.symbols):
                moving.add(bounds.var)
        return not moving.isdisjoint(poly.symbols)

    def holds(self, *gaps: Poly) -> bool:
        """Whether all the polynomials are sure to be at least zero."""
        return all(
            gap.offset >= 0 if gap.constant is not None else Facts().imply(gap, [*self.outer, *self.inner])
            for gap in gaps
        )

    def block(self, nodes: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
        found: list[ir.Node] = []
        for node in nodes:
            found += self._statement(node)
            if found and isinstance(found[-1], ir.Break):
                break
        return tuple(found)

    def _statement(self, node: ir.Node) -> Sequence[ir.Node]:
        match node:
            case ir.Assign(_, target, value):
                place, value = self._value(target), self._value(value)
                assert isinstance(place, ir.Place)
                before = self._follow(node.line, place, value) if isinstance(place, ir.Variable) else []
                return [*before, replace(node, target=place, value=value)]
            case ir.If():
                return self._branch(node)
            case ir.For() | ir.Repeat():
                return self._loop(node)
        return [node]

    def _follow(self, line: int, variable: ir.Variable, value: ir.Expression) -> list[ir.Node]:
        """Notes the variable's new value. Gives the assignment of the start, where that is an `Offset`."""
        symbol, poly = variable.symbol, self._poly(value)
        known, unknown = self._sum(value) if value.type.kind == "int" else (ZERO, [])
        shared = not any(self._varies(term) for term, _ in unknown)
        self._values.pop(symbol, None)
        self._varying |= {variable} if self._varies(value) else set()
        if poly is not None:
            self._values[symbol] = poly
        elif unknown and shared and self.moves(known):
            total = _total(unknown)
            key = f"{symbol.key}.start{next(self._numbers)}"
            start = ir.Variable(Symbol(key, f"{symbol.name}_start", total.type, "local", generated=True))
            self._values[symbol] = Offset(start, known)
            return [ir.Assign(line, start, total)]
        return []

    def _varies(self, value: ir.Expression) -> bool:
        parts = list(ir.parts(value))
        steps = (
            e.path if isinstance(e, ir.Lvalue) else [e.poly] if isinstance(e, ir.Affine) else []
            for e in parts
        )
        moving = any(isinstance(step, Poly) and self.moves(step) for step in chain(*steps))
        return moving or not self._varying.isdisjoint(parts)

    def _branch(self, node: ir.If) -> Sequence[ir.Node]:
        if isinstance(test := self._value(node.test), ir.Constant):
            return self.block(node.body if test.value else node.otherwise)
        before = dict(self._values)
        body = self.block(node.body)
        after, self._values = self._values, before
        otherwise = self.block(node.otherwise)
        self._values = {symbol: poly for symbol, poly in after.items() if self._values.get(symbol) == poly}
        return [_as_choice(ir.If(node.line, test, body, otherwise))]

    def _loop(self, loop: ir.For | ir.Repeat) -> Sequence[ir.Node]:
        before = dict(self._values)
        if isinstance(loop, ir.For) and not self.inner and self._stores_channels(loop):
            counted = (loop.range.first + loop.range.step * at for at in range(loop.range.trips or 0))
            return self.block([n for at in counted for n in ir.substituted(loop.body, {loop.var: at})])
        if isinstance(loop, ir.Repeat) and loop.body and isinstance(loop.body[-1], ir.Break):
            once = self.block(loop.body)[:-1]  # a helper with early returns, all of which may fold away
            if not leaves_early(once):
                return once
        targets = {node.target for node, _ in ir.walk(loop.body) if isinstance(node, ir.Assign)}
        kept = {symbol: poly for symbol, poly in before.items() if ir.Variable(symbol) not in targets}
        self._values, outer = dict(kept), self.inner
        if isinstance(loop, ir.For):
            old = loop.range
            bounds = Range(old.var, self._simplest(old.first), self._simplest(old.last), old.step)
            loop, self.inner = replace(loop, range=bounds), [*outer, bounds]
        body = self.block(loop.body)
        self._values, self.inner = kept, outer
        return [replace(loop, body=body)]

    def _stores_channels(self, loop: ir.For) -> bool:
        """Such a loop is unrolled, so that its stores can be joined into whole vectors."""
        targets = (node.target for node in loop.body if isinstance(node, ir.Assign))
        stored = (each.path for each in targets if isinstance(each, ir.Lvalue) and each.base.symbol is None)
        last = (path[-1] for path in stored if path)
        channels = any(isinstance(each, Poly) and each.coefficient(loop.var) == ONE for each in last)
        return channels and 1 < (loop.range.trips or 0) <= _MOST_CHANNELS and not leaves_early(loop.body)

    def _value(self, value: ir.Expression) -> ir.Expression:
        return ir.mapped(value, self._folded)

    def _folded(self, value: ir.Expression) -> ir.Expression:
        match value:
            case ir.Affine(poly):
                poly = self._simplest(poly)
                return (
                    ir.Affine(poly, value.type)
                    if poly.constant is None
                    else ir.Constant(poly.offset, value.type)
                )
            case ir.Lvalue() if (size := self._poly(value)) is not None and size.constant is not None:
                return ir.Constant(size.offset, value.type)
            case ir.Lvalue():
                return replace(value, path=tuple(map(self._subscript, value.path)))
            case ir.Operation("?", (ir.Constant(test), yes, no)):
                return yes if test else no
            case ir.Operation("!", (ir.Constant(test),)):
                return ir.Constant(int(not test), INT)
            case ir.Operation("&&" | "||" as operator, (ir.Constant(test), other)):
                return (
                    _truth(other) if bool(test) == (operator == "&&") else ir.Constant(int(bool(test)), INT)
                )
            case ir.Operation("&&" | "||" as operator, (other, ir.Constant(test))):
                return _truth(other) if bool(test) == (operator == "&&") else value
            case ir.Operation(operator, (left, right)) if operator in ir.COMPARISONS:
                a, b = self._poly(left), self._poly(right)
                outcome = None if a is None or b is None else self._compared(operator, a - b)
                return value if outcome is None else ir.Constant(int(outcome), INT)
        return value

    def _compared(self, operator: str, gap: Poly) -> bool | None:
        """The outcome of `gap OPERATOR 0`, where it is always the same."""
        if not self.moves(gap) and gap.constant is None:  # an unrolled channel's number is a constant
            return None
        if operator in ("==", "!="):
            return operator == "!=" if self.holds(gap - 1) or self.holds(-gap - 1) else None
        gap = (gap if ">" in operator else -gap) - ("=" not in operator)
        return True if self.holds(gap) else False if self.holds(-gap - 1) else None

    def _subscript(self, step: ir.Step) -> ir.Step:
        """A polynomial, or else the sum of what is not known and of a polynomial."""
        if isinstance(step, Poly | str):
            return self._simplest(step) if isinstance(step, Poly) else step
        known, unknown = self._sum(step)
        if not unknown:
            return known
        return converted(binary("+", _total(unknown), ir.Affine(known)), LONG) if self.moves(known) else step

    def _sum(self, value: ir.Expression) -> tuple[Poly, list[tuple[ir.Expression, int]]]:
        terms = list(self._terms(value, 1, modular=True))
        known = sum((term * factor for term, factor in terms if isinstance(term, Poly)), ZERO)
        return self._simplest(known), [(term, factor) for term, factor in terms if not isinstance(term, Poly)]

    def _terms(self, value: ir.Expression, factor: int, modular: bool) -> Iterator[Term]:
        """Summands with their factors. With `modular`, only the low 64 bits of the sum matter."""
        modular &= value.type.size == LONG.size
        exact = modular or (value.type.signed and not self._wraps)
        match self._poly(value), value:
            case Poly() as poly, _:
                yield poly, factor
            case _, ir.Variable(symbol) if isinstance(offset := self._values.get(symbol), Offset) and (
                modular or value.type.size < LONG.size
            ):
                yield from ((offset.start, factor), (offset.rest, factor))
            case _, ir.Cast(operand) if operand.type.kind == "int" and (
                modular or value.type.holds(operand.type)
            ):
                yield from self._terms(operand, factor, modular)
            case _, ir.Operation("+" | "-" as sign, (left, right)) if exact:
                yield from self._terms(left, factor, modular)
                yield from self._terms(right, factor if sign == "+" else -factor, modular)
            case (
                _,
                ir.Operation("*", (ir.Constant(int(times)), other) | (other, ir.Constant(int(times)))),
            ) if exact and abs(factor * times) <= 1 << 16:
                yield from self._terms(other, factor * times, modular)
            case _:
                yield value, factor

    def _poly(self, value: ir.Expression) -> Poly | None:
        ctype = value.type
        if ctype.kind != "int":
            return None
        match value:
            case ir.Variable(symbol):
                return known if isinstance(known := self._values.get(symbol), Poly) else None
            case ir.Lvalue():
                size = self._sizes.get(_spelling(value))
                return Poly.of(size).substitute(self._fixed) if size and size.type == ctype else None
            case ir.Constant() | ir.Affine():
                return polynomial(value)
        polys = [poly for operand in ir.operands(value) if (poly := self._poly(operand)) is not None]
        if len(polys) < len(ir.operands(value)):
            return None
        match value, polys:
            case ir.Cast(operand), [poly]:
                return poly if ctype.holds(operand.type) else self._fitting(poly, ctype)
            case ir.Call("abs"), [poly] if self.moves(poly):
                return poly if self.holds(poly) else -poly if self.holds(-poly) else None
            case ir.Operation("%"), [poly, period]:
                return self._remainder(poly, period)
            case ir.Operation("&"), [poly, mask] if mask.constant and mask.offset & (mask.offset + 1) == 0:
                return self._remainder(poly, mask + 1) if mask.offset > 0 else None
            case ir.Operation("+" | "-" | "*" as operator), [*first, right]:
                left = first[0] if first else ZERO
                poly = left * right if operator == "*" else left + right * (1 if operator == "+" else -1)
                if any(len(monomial) > 2 for monomial in poly.terms):  # its steps might not fit `long`
                    return None
                return poly if ctype.signed and not self._wraps else self._fitting(poly, ctype)
        return None

    def _fitting(self, poly: Poly, ctype: CType) -> Poly | None:
        """The polynomial, if it cannot wrap around."""
        wanted = self.moves(poly) or poly.invariant
        return poly if wanted and self.holds(poly - ctype.minimum, -poly + ctype.maximum) else None

    def _remainder(self, poly: Poly, period: Poly) -> Poly | None:
        rests = (poly - period * whole for whole in range(_MOST_PERIODS) if self.moves(poly))
        return next((rest for rest in rests if self.holds(rest, period - rest - 1)), None)

    def _simplest(self, poly: Poly) -> Poly:
        poly = poly.substitute(self._fixed)
        if not self.moves(poly) or not any(isinstance(atom, Op) for each in poly.terms for atom in each):
            return poly
        total = ZERO
        for monomial, factor in poly.terms.items():
            product = Poly.of(factor)
            for atom in monomial:
                product *= self._atom(atom)
            total += product
        return recombined(total)

    def _atom(self, atom: Atom) -> Poly:
        if isinstance(atom, Symbol) or not self.moves(Poly.of(atom)):
            return Poly.of(atom)
        operands = [self._simplest(operand) for operand in atom.operands]
        if atom.kind == "rem" and (rest := self._remainder(*operands)) is not None:
            return rest
        if atom.kind in ("min", "max"):
            sign = 1 if atom.kind == "max" else -1
            for operand in sorted(operands, key=self.moves):
                if any(other is not operand and self.holds((other - operand) * sign) for other in operands):
                    operands = [other for other in operands if other is not operand]
        return combine(atom.kind, operands)


def recombined(poly: Poly) -> Poly:
    """`3 * (p / 3) + p % 3` is `p`."""
    for monomial, factor in poly.terms.items():
        if isinstance(op := Poly({monomial: 1}).atom, Op) and op.kind == "rem":
            whole, divisor = op.operands
            quotient = Op("div", op.operands)
            if poly.terms.get((quotient,)) == factor * divisor.offset:
                return recombined(poly + (whole - divisor * quotient - ONE * op) * factor)
    return poly


def _as_choice(node: ir.If) -> ir.Node:
    """`if (v > best) best = v;` as one assignment, in which the printer can see a maximum."""
    match node.test, node.body, node.otherwise:
        case ir.Operation("<" | "<=" | ">" | ">=", sides), [ir.Assign(_, ir.Variable() as kept, value)], rest:
            compared = {each.operand if isinstance(each, ir.Cast) else each for each in sides}
            first = rest[0] if rest else ir.Assign(node.line, kept, kept)
            alone = not rest[1:] and kept.type.kind == "int" and compared == {kept, value}
            if alone and isinstance(first, ir.Assign) and first.target == kept:
                return ir.Assign(
                    node.line, kept, ir.Operation("?", (node.test, value, first.value), kept.type)
                )
    return node


def _total(terms: Sequence[tuple[ir.Expression, int]]) -> ir.Expression:
    """In 64 bits, since a part of a sum may overflow where the whole does not."""
    ctype = UNSIGNED_LONG if any(term.type == UNSIGNED_LONG for term, _ in terms) else LONG
    wide = ((converted(term, ctype), factor) for term, factor in terms)
    scaled = (term if factor == 1 else binary("*", term, ir.Constant(factor, LONG)) for term, factor in wide)
    return reduce(partial(binary, "+"), scaled)


def _truth(value: ir.Expression) -> ir.Expression:
    if isinstance(value, ir.Constant):
        return ir.Constant(int(bool(value.value)), INT)
    logical = isinstance(value, ir.Operation) and value.operator in ir.LOGICAL
    return value if logical else binary("!=", value, ir.Constant(0, INT))


def _spelling(value: ir.Lvalue) -> str:
    """As a parameter spells a variable or a field; empty for an element of an array."""
    text, path = value.base.text, value.path
    arrow = value.base.kind == "pointer" and path[:1] == (ZERO,)
    fields = [step for step in path[arrow:] if isinstance(step, str)]
    if value.base.symbol is not None or len(fields) != len(path) - arrow:
        return ""
    return f"{text}->{'.'.join(fields)}" if arrow else ".".join([text, *fields])
