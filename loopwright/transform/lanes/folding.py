"""Folds the clamps, wrap-arounds and tests that the ranges of the loops decide.

In the interior of an image, `in[clamp(x - 1)]` becomes `in[x - 1]`, whose lanes lie side by side. It makes no
difference whether the clamp is a helper, a macro or a few `if` statements.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, count

from loopwright.analysis.facts import Facts
from loopwright.ir import kernel as k
from loopwright.ir import tree
from loopwright.ir.builder import binary, converted
from loopwright.ir.counting import leaves_early, polynomial
from loopwright.ir.nest import Nest
from loopwright.ir.poly import ONE, ZERO, Atom, Op, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, LONG, UNSIGNED_LONG, CType

_MOST_CHANNELS = 4
_MOST_PERIODS = 3  # that a program adds to keep the operand of `%` from being negative


Term = tuple[Poly | k.Expression, int]  # a summand and its factor


@dataclass(frozen=True, slots=True)
class Offset:
    """The value of an index such as `row * width + x`, where `row` is no polynomial. Modulo 2 ** 64."""

    start: k.Variable
    rest: Poly


class Folding:
    """Follows the integer variables whose values are polynomials. Only what depends on `var` is folded."""

    def __init__(self, nest: Nest, ranges: Sequence[Range]) -> None:
        """The last of the ranges is that of the loop whose body is folded."""
        self._wraps, self.var = nest.site.wraps, ranges[-1].var
        self.outer, self.inner = list(ranges), list[Range]()
        self._values: dict[Symbol, Poly | Offset] = {}
        self._varying: set[k.Expression] = set()  # the variables that are known to depend on `var`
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

    def block(self, nodes: Sequence[k.Node]) -> tuple[k.Node, ...]:
        found: list[k.Node] = []
        for node in nodes:
            found += self._statement(node)
            if found and isinstance(found[-1], k.Break):
                break
        return tuple(found)

    def _statement(self, node: k.Node) -> Sequence[k.Node]:
        match node:
            case k.Assign(_, target, value):
                place, value = self._value(target), self._value(value)
                assert isinstance(place, k.Place)
                before = self._follow(node.line, place, value) if isinstance(place, k.Variable) else []
                return [*before, replace(node, target=place, value=value)]
            case k.If():
                return self._branch(node)
            case k.For() | k.Repeat():
                return self._loop(node)
        return [node]

    def _follow(self, line: int, variable: k.Variable, value: k.Expression) -> list[k.Node]:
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
            start = k.Variable(Symbol(key, f"{symbol.name}_start", total.type, "local", generated=True))
            self._values[symbol] = Offset(start, known)
            return [k.Assign(line, start, total)]
        return []

    def _varies(self, value: k.Expression) -> bool:
        parts = list(k.parts(value))
        steps = (
            e.path if isinstance(e, k.Lvalue) else [e.poly] if isinstance(e, k.Affine) else [] for e in parts
        )
        moving = any(isinstance(step, Poly) and self.moves(step) for step in chain(*steps))
        return moving or not self._varying.isdisjoint(parts)

    def _branch(self, node: k.If) -> Sequence[k.Node]:
        if isinstance(test := self._value(node.test), k.Constant):
            return self.block(node.body if test.value else node.otherwise)
        before = dict(self._values)
        body = self.block(node.body)
        after, self._values = self._values, before
        otherwise = self.block(node.otherwise)
        self._values = {symbol: poly for symbol, poly in after.items() if self._values.get(symbol) == poly}
        return [_as_choice(k.If(node.line, test, body, otherwise))]

    def _loop(self, loop: k.For | k.Repeat) -> Sequence[k.Node]:
        before = dict(self._values)
        if isinstance(loop, k.For) and not self.inner and self._stores_channels(loop):
            counted = (loop.range.first + loop.range.step * at for at in range(loop.range.trips or 0))
            return self.block([n for at in counted for n in k.substituted(loop.body, {loop.var: at})])
        if isinstance(loop, k.Repeat) and loop.body and isinstance(loop.body[-1], k.Break):
            once = self.block(loop.body)[:-1]  # a helper with early returns, all of which may fold away
            if not leaves_early(once):
                return once
        targets = {node.target for node, _ in k.walk(loop.body) if isinstance(node, k.Assign)}
        kept = {symbol: poly for symbol, poly in before.items() if k.Variable(symbol) not in targets}
        self._values, outer = dict(kept), self.inner
        if isinstance(loop, k.For):
            old = loop.range
            bounds = Range(old.var, self._simplest(old.first), self._simplest(old.last), old.step)
            loop, self.inner = replace(loop, range=bounds), [*outer, bounds]
        body = self.block(loop.body)
        self._values, self.inner = kept, outer
        return [replace(loop, body=body)]

    def _stores_channels(self, loop: k.For) -> bool:
        """Such a loop is unrolled, so that its stores can be joined into whole vectors."""
        targets = (node.target for node in loop.body if isinstance(node, k.Assign))
        stored = (each.path for each in targets if isinstance(each, k.Lvalue) and each.base.symbol is None)
        last = (path[-1] for path in stored if path)
        channels = any(isinstance(each, Poly) and each.coefficient(loop.var) == ONE for each in last)
        return channels and 1 < (loop.range.trips or 0) <= _MOST_CHANNELS and not leaves_early(loop.body)

    def _value(self, value: k.Expression) -> k.Expression:
        return k.mapped(value, self._folded)

    def _folded(self, value: k.Expression) -> k.Expression:
        match value:
            case k.Affine(poly):
                poly = self._simplest(poly)
                return (
                    k.Affine(poly, value.type)
                    if poly.constant is None
                    else k.Constant(poly.offset, value.type)
                )
            case k.Lvalue() if (size := self._poly(value)) is not None and size.constant is not None:
                return k.Constant(size.offset, value.type)
            case k.Lvalue():
                return replace(value, path=tuple(map(self._subscript, value.path)))
            case k.Operation("?", (k.Constant(test), yes, no)):
                return yes if test else no
            case k.Operation("!", (k.Constant(test),)):
                return k.Constant(int(not test), INT)
            case k.Operation("&&" | "||" as operator, (k.Constant(test), other)):
                return _truth(other) if bool(test) == (operator == "&&") else k.Constant(int(bool(test)), INT)
            case k.Operation("&&" | "||" as operator, (other, k.Constant(test))):
                return _truth(other) if bool(test) == (operator == "&&") else value
            case k.Operation(operator, (left, right)) if operator in k.COMPARISONS:
                a, b = self._poly(left), self._poly(right)
                outcome = None if a is None or b is None else self._compared(operator, a - b)
                return value if outcome is None else k.Constant(int(outcome), INT)
        return value

    def _compared(self, operator: str, gap: Poly) -> bool | None:
        """The outcome of `gap OPERATOR 0`, where it is always the same."""
        if not self.moves(gap) and gap.constant is None:  # an unrolled channel's number is a constant
            return None
        if operator in ("==", "!="):
            return operator == "!=" if self.holds(gap - 1) or self.holds(-gap - 1) else None
        gap = (gap if ">" in operator else -gap) - ("=" not in operator)
        return True if self.holds(gap) else False if self.holds(-gap - 1) else None

    def _subscript(self, step: k.Step) -> k.Step:
        """A polynomial, or else the sum of what is not known and of a polynomial."""
        if isinstance(step, Poly | str):
            return self._simplest(step) if isinstance(step, Poly) else step
        known, unknown = self._sum(step)
        if not unknown:
            return known
        return converted(binary("+", _total(unknown), k.Affine(known)), LONG) if self.moves(known) else step

    def _sum(self, value: k.Expression) -> tuple[Poly, list[tuple[k.Expression, int]]]:
        terms = list(self._terms(value, 1, modular=True))
        known = sum((term * factor for term, factor in terms if isinstance(term, Poly)), ZERO)
        return self._simplest(known), [(term, factor) for term, factor in terms if not isinstance(term, Poly)]

    def _terms(self, value: k.Expression, factor: int, modular: bool) -> Iterator[Term]:
        """Summands with their factors. With `modular`, only the low 64 bits of the sum matter."""
        modular &= value.type.size == LONG.size
        exact = modular or (value.type.signed and not self._wraps)
        match self._poly(value), value:
            case Poly() as poly, _:
                yield poly, factor
            case _, k.Variable(symbol) if isinstance(offset := self._values.get(symbol), Offset) and (
                modular or value.type.size < LONG.size
            ):
                yield from ((offset.start, factor), (offset.rest, factor))
            case _, k.Cast(operand) if operand.type.kind == "int" and (
                modular or value.type.holds(operand.type)
            ):
                yield from self._terms(operand, factor, modular)
            case _, k.Operation("+" | "-" as sign, (left, right)) if exact:
                yield from self._terms(left, factor, modular)
                yield from self._terms(right, factor if sign == "+" else -factor, modular)
            case (_, k.Operation("*", (k.Constant(int(times)), other) | (other, k.Constant(int(times))))) if (
                exact and abs(factor * times) <= 1 << 16
            ):
                yield from self._terms(other, factor * times, modular)
            case _:
                yield value, factor

    def _poly(self, value: k.Expression) -> Poly | None:
        ctype = value.type
        if ctype.kind != "int":
            return None
        match value:
            case k.Variable(symbol):
                return known if isinstance(known := self._values.get(symbol), Poly) else None
            case k.Lvalue():
                size = self._sizes.get(_spelling(value))
                return Poly.of(size).substitute(self._fixed) if size and size.type == ctype else None
            case k.Constant() | k.Affine():
                return polynomial(value)
        polys = [poly for operand in k.operands(value) if (poly := self._poly(operand)) is not None]
        if len(polys) < len(k.operands(value)):
            return None
        match value, polys:
            case k.Cast(operand), [poly]:
                return poly if ctype.holds(operand.type) else self._fitting(poly, ctype)
            case k.Call("abs"), [poly] if self.moves(poly):
                return poly if self.holds(poly) else -poly if self.holds(-poly) else None
            case k.Operation("%"), [poly, period]:
                return self._remainder(poly, period)
            case k.Operation("&"), [poly, mask] if mask.constant and mask.offset & (mask.offset + 1) == 0:
                return self._remainder(poly, mask + 1) if mask.offset > 0 else None
            case k.Operation("+" | "-" | "*" as operator), [*first, right]:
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


def _as_choice(node: k.If) -> k.Node:
    """`if (v > best) best = v;` as one assignment, in which the printer can see a maximum."""
    match node.test, node.body, node.otherwise:
        case k.Operation("<" | "<=" | ">" | ">=", sides), [k.Assign(_, k.Variable() as kept, value)], rest:
            compared = {each.operand if isinstance(each, k.Cast) else each for each in sides}
            first = rest[0] if rest else k.Assign(node.line, kept, kept)
            alone = not rest[1:] and kept.type.kind == "int" and compared == {kept, value}
            if alone and isinstance(first, k.Assign) and first.target == kept:
                return k.Assign(node.line, kept, k.Operation("?", (node.test, value, first.value), kept.type))
    return node


def _total(terms: Sequence[tuple[k.Expression, int]]) -> k.Expression:
    """In 64 bits, since a part of a sum may overflow where the whole does not."""
    ctype = UNSIGNED_LONG if any(term.type == UNSIGNED_LONG for term, _ in terms) else LONG
    wide = ((converted(term, ctype), factor) for term, factor in terms)
    scaled = (term if factor == 1 else binary("*", term, k.Constant(factor, LONG)) for term, factor in wide)
    return reduce(partial(binary, "+"), scaled)


def _truth(value: k.Expression) -> k.Expression:
    if isinstance(value, k.Constant):
        return k.Constant(int(bool(value.value)), INT)
    logical = isinstance(value, k.Operation) and value.operator in k.LOGICAL
    return value if logical else binary("!=", value, k.Constant(0, INT))


def _spelling(value: k.Lvalue) -> str:
    """As a parameter spells a variable or a field; empty for an element of an array."""
    text, path = value.base.text, value.path
    arrow = value.base.kind == "pointer" and path[:1] == (ZERO,)
    fields = [step for step in path[arrow:] if isinstance(step, str)]
    if value.base.symbol is not None or len(fields) != len(path) - arrow:
        return ""
    return f"{text}->{'.'.join(fields)}" if arrow else ".".join([text, *fields])
