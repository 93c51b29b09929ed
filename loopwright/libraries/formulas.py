"""What code computes, in a normal form: sums of products, in which neither order nor temporaries show.

Formulas follow the algebra of real numbers, so code with equal formulas may round differently.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from math import prod

from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import LONG

_MAX_TERMS = 400
_counters = count()


class Unknown(Exception):
    """The code has no formula."""


class _Keyed:
    key: str

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(_Keyed):
    """A parameter, or a counter taken as a number."""

    symbol: Symbol

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        return f"<{self.symbol.key}>"


@dataclass(frozen=True, eq=False, repr=False)
class Load(_Keyed):
    """An element, as it was before the code ran. A variable that the code assigns has the one element 0."""

    array: Symbol
    index: "Index" = ZERO

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        return f"[{self.array.key}:{self.index.key}]"


@dataclass(frozen=True, eq=False, repr=False)
class Apply(_Keyed):
    """A function of `math.h`; `max` or `min`; `gt`, which is 1 or 0; or `group`, a sum that divides.

    Or `whole`: a sum of the user's that is known before the loops. Multiplied out, it might cancel badly.
    """

    name: str
    operands: "tuple[Sum, ...]"

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        return f"{self.name}({','.join(each.key for each in self.operands)})"


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(_Keyed):
    """The `sum`, `product`, `max` or `min` of the body, from `low` up to but without `high`."""

    name: str
    var: Symbol  # no other reduction or loop has this counter
    low: "Index"
    high: "Index"
    body: "Sum"
    shifted: bool = False  # a sum of exponentials that is worked out relative to the largest
    scaled: bool = False  # a factor of each of its terms has been moved in front of it

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        depth = len(reductions(self.body))
        body = self.body.key.replace(self.var.key, f"#{depth}")
        return f"~{self.name}({self.low.key}..{self.high.key}:{body})"


Index = Poly | Load
Factor = Scalar | Load | Apply | Reduce
Product = tuple[tuple[Factor, int], ...]  # each with its exponent


@dataclass(frozen=True, eq=False, repr=False)
class Sum(_Keyed):
    terms: tuple[tuple[Product, float], ...] = ()

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        return "+".join(f"{factor:.7g}{_product_key(product)}" for product, factor in self.terms)

    @property
    def constant(self) -> float | None:
        return None if any(product for product, _ in self.terms) else sum(f for _, f in self.terms)

    @property
    def factor(self) -> Factor | None:
        """The one factor that the sum consists of, if it is no more than that."""
        match self.terms:
            case ((((factor, 1),), 1),):
                return factor
        return None

    def __add__(self, other: "Sum") -> "Sum":
        return total([self, other])

    def __neg__(self) -> "Sum":
        return self * number(-1)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + -other

    def __mul__(self, other: "Sum") -> "Sum":
        if len(self.terms) * len(other.terms) > _MAX_TERMS:
            raise Unknown
        return total(product((*p, *q), a * b) for p, a in self.terms for q, b in other.terms)

    def __pow__(self, exponent: int) -> "Sum":
        if exponent >= 0:
            return self * self ** (exponent - 1) if exponent else number(1)
        if not self.terms:
            raise Unknown
        if self.terms[1:]:
            return Sum(((((Apply("group", (self,)), exponent),), 1.0),))
        ((own, factor),) = self.terms
        return product(((each, power * exponent) for each, power in own), factor**exponent)


@dataclass(frozen=True, slots=True)
class Effect:
    """`array[index] = value` at every point of the ranges, where each counter runs from 0 to its extent."""

    array: Symbol
    index: Poly
    ranges: tuple[tuple[Symbol, Poly], ...]
    value: Sum

    @property
    def old(self) -> Load:
        return Load(self.array, self.index)


def counter(name: str) -> Symbol:
    return Symbol(f"@{next(_counters):010};", name, LONG, "iterator")


def _product_key(own: Product) -> str:
    return "".join(f"*{each.key}^{power}" for each, power in own)


def number(value: float) -> Sum:
    return Sum((((), float(value)),) if value else ())


def of(factor: Factor) -> Sum:
    return Sum(((((factor, 1),), 1.0),))


def of_poly(poly: Poly) -> Sum:
    if not all(isinstance(atom, Symbol) for monomial in poly.terms for atom in monomial):
        raise Unknown
    return total(
        product(((Scalar(s), 1) for s in m if isinstance(s, Symbol)), c) for m, c in poly.terms.items()
    )


def as_index(value: Sum) -> Index:
    if isinstance(found := value.factor, Load):
        return found
    whole = ZERO
    for own, factor in value.terms:
        symbols = [each.symbol for each, power in own if isinstance(each, Scalar) for _ in range(power)]
        if len(symbols) != sum(abs(power) for _, power in own) or not factor.is_integer():
            raise Unknown
        whole += prod(map(Poly.of, symbols), start=Poly.of(int(factor)))
    return whole


def total(parts: Iterable[Sum]) -> Sum:
    found: dict[Product, float] = {}
    for own, factor in (term for part in parts for term in part.terms):
        before = found.get(own, 0.0)
        found[own] = before + factor if abs(before + factor) > 1e-12 * abs(factor) else 0.0
    return Sum(tuple(sorted((term for term in found.items() if term[1]), key=lambda t: _product_key(t[0]))))


def product(parts: Iterable[tuple[Factor, int]], factor: float = 1.0) -> Sum:
    """Multiplies factors. Exponentials merge into one, and `x * gt(x, 0)` becomes `max(x, 0)`."""
    powers: dict[Factor, int] = {}
    exponents, groups = [], []
    for each, power in parts:
        if isinstance(each, Apply) and each.name == "exp":
            exponents.append(each.operands[0] * number(power))
        else:
            powers[each] = powers.get(each, 0) + power
    for each, power in list(powers.items()):
        if isinstance(each, Apply) and each.name == "group" and power > 0:
            groups.append(each.operands[0] ** powers.pop(each))
        elif isinstance(each, Apply) and each.name == "gt" and power > 0 and Sum() in each.operands:
            high, low = each.operands
            if (tested := (high + low).factor) and powers.get(tested) == 1:
                del powers[each], powers[tested]
                groups.append(apply("max" if high.terms else "min", high, low))
    if (exponent := total(exponents)).terms:
        powers[Apply("exp", (exponent,))] = 1
    own = tuple(sorted((pair for pair in powers.items() if pair[1]), key=lambda pair: pair[0].key))
    found = Sum(((own, factor),) if factor else ())
    for group in groups:
        found *= group
    return found


def apply(name: str, *operands: Sum) -> Sum:
    first = operands[0]
    if name == "group":
        return first
    if name == "exp":
        return product([(Apply(name, operands), 1)])
    if name == "pow" and (exponent := operands[1].constant) in (-2, -1, 0.5, 1, 2, 3, 4):
        return apply("sqrt", first) if exponent == 0.5 else first ** int(exponent or 0)
    if name == "log" and len(first.terms) == 1:
        own, factor = first.terms[0]
        if found := next((each for each, _ in own if isinstance(each, Apply) and each.name == "exp"), None):
            return found.operands[0] + apply(name, product((p for p in own if p[0] != found), factor))
    if name == "min" and Sum() in operands:
        return total(operands) - apply("max", *operands)
    if name == "max" and Sum() in operands and len((only := total(operands)).terms) == 1:
        ((own, factor),) = only.terms
        if own and factor not in (1, -1):
            return apply(name, Sum(((own, factor / abs(factor)),)), Sum()) * number(abs(factor))
    if name == "fabs" and first.terms and first.terms[0][1] < 0:
        operands = (-first,)
    if name in ("max", "min"):
        if whole := _absorbed(name, *operands) or _absorbed(name, *reversed(operands)):
            return whole
        operands = tuple(sorted(operands, key=lambda each: each.key, reverse=True))
    return of(Apply(name, operands))


def _absorbed(name: str, start: Sum, rest: Sum) -> Sum | None:
    """Merges into a maximum or minimum a start that is its first element, or is beyond all others."""
    found = rest.factor
    if not isinstance(found, Reduce) or found.name != name or not isinstance(found.high, Poly):
        return None
    neutral = (start.constant or 0) * (1 if name == "min" else -1) > 3e38
    if neutral or start == at(found.body, found.var, ZERO):
        return rest
    if found.low == ZERO and start == at(found.body, found.var, Poly.of(-1)):
        return reduce(
            name, found.var, ZERO, found.high + 1, at(found.body, found.var, Poly.of(found.var) - 1)
        )
    return None


def reduce(
    name: str, var: Symbol, low: Index, high: Index, body: Sum, shifted: bool = False, scaled: bool = False
) -> Sum:
    """Builds a reduction. A sum is taken term by term, with the factors that do not vary in front."""
    fresh = counter(var.name)
    body = at(body, var, Poly.of(fresh))
    if name != "sum":
        return of(Reduce(name, fresh, low, high, body))
    parts = []
    for own, factor in body.terms:
        inside, outside, moved = [], [], shifted
        for each, power in own:
            if isinstance(each, Apply) and each.name == "exp" and fresh in free(each):
                steady = Sum(
                    tuple(term for term in each.operands[0].terms if fresh not in free(Sum((term,))))
                )
                inside.append((Apply("exp", (each.operands[0] - steady,)), 1))
                outside.append((Apply("exp", (steady,)), 1))
                moved |= bool(steady.terms)
            else:
                (inside if fresh in free(each) else outside).append((each, power))  # type: ignore[arg-type]
        if not inside and isinstance(low, Poly) and isinstance(high, Poly):
            parts.append(product(outside, factor) * of_poly(high - low))
        else:
            taken_out = abs(factor) != 1 or any(getattr(e, "name", "") != "exp" for e, _ in outside)
            fold = Reduce(name, fresh, low, high, product(inside), moved, scaled or taken_out)
            parts.append(product([*outside, (fold, 1)], factor))
    return total(parts)


def children(factor: Factor) -> "list[Sum | Index]":
    match factor:
        case Load():
            return [factor.index]
        case Apply():
            return list(factor.operands)
        case Reduce():
            return [factor.low, factor.high, factor.body]
    return []


def factors(part: Sum | Index | Factor) -> Iterator[Factor]:
    """The factors at any depth, each before those within it."""
    if isinstance(part, Sum):
        yield from (inner for own, _ in part.terms for each, _ in own for inner in factors(each))
    elif not isinstance(part, Poly):
        yield part
        yield from (inner for child in children(part) for inner in factors(child))


def sums(value: Sum) -> list[Sum]:
    """The value itself, and the operands of its functions."""
    return [value, *(part for each in factors(value) if isinstance(each, Apply) for part in each.operands)]


def loads(part: Sum | Factor) -> list[Load]:
    return [each for each in factors(part) if isinstance(each, Load)]


def reductions(part: Sum | Factor) -> list[Reduce]:
    return [each for each in factors(part) if isinstance(each, Reduce)]


def calls(part: Sum | Factor, *names: str) -> list[Apply]:
    """The uses of these functions, at any depth."""
    return [each for each in factors(part) if isinstance(each, Apply) and each.name in names]


def free(part: Sum | Index | Factor) -> frozenset[Symbol]:
    """The parameters that a formula names, and the counters that it does not run over itself."""
    match part:
        case Poly():
            return part.symbols
        case Scalar():
            return frozenset([part.symbol])
        case Sum():
            return frozenset().union(*(free(each) for own, _ in part.terms for each, _ in own))
    found = frozenset[Symbol]().union(*map(free, children(part)))
    return found - {part.var} if isinstance(part, Reduce) else found


def rebuild(
    value: Sum, change: Callable[[Factor], Sum | None], index: Callable[[Index], Index] = lambda same: same
) -> Sum:
    """Rebuilds a formula. `change` gives what a factor becomes, or None to look inside that factor."""

    def each(factor: Factor) -> Sum:
        if (new := change(factor)) is not None:
            return new
        match factor:
            case Load():
                return of(Load(factor.array, index(factor.index)))
            case Apply():
                return apply(factor.name, *(rebuild(operand, change, index) for operand in factor.operands))
            case Reduce():
                ends, body = (index(factor.low), index(factor.high)), rebuild(factor.body, change, index)
                return reduce(factor.name, factor.var, *ends, body, factor.shifted, factor.scaled)
        return of(factor)

    parts = []
    for own, factor in value.terms:
        part = number(factor)
        for inner, power in own:
            part *= each(inner) ** power
        parts.append(part)
    return total(parts)


def replace(value: Sum, new: Mapping[Factor, Sum]) -> Sum:
    return rebuild(value, new.get)


def expand(value: Sum) -> Sum:
    """Multiplies out the sums that were kept whole."""

    def change(factor: Factor) -> Sum | None:
        return expand(factor.operands[0]) if isinstance(factor, Apply) and factor.name == "whole" else None

    return rebuild(value, change) if calls(value, "whole") else value


def substitute(value: Sum, values: Mapping[Symbol, Poly]) -> Sum:
    def index(old: Index) -> Index:
        return old.substitute(values) if isinstance(old, Poly) else Load(old.array, index(old.index))

    def change(factor: Factor) -> Sum | None:
        if values.keys().isdisjoint(free(factor)):
            return of(factor)
        return of_poly(values[factor.symbol]) if isinstance(factor, Scalar) else None

    return rebuild(value, change, index)


def at(value: Sum, var: Symbol, poly: Poly) -> Sum:
    return substitute(value, {var: poly})


def varies(factor: Factor) -> bool:
    """Whether a factor is part of the loops' work, and not a number that is known before them."""
    return bool(reductions(factor)) or any(symbol.role == "iterator" for symbol in free(factor))


def by_core(value: Sum, own: Callable[[Factor], bool] = varies) -> dict[Product, Sum]:
    """Groups the terms by their product of the factors that are `own`, and gives what multiplies each."""
    found: dict[Product, Sum] = {}
    for whole, factor in value.terms:
        core, rest = (tuple(pair for pair in whole if own(pair[0]) is wanted) for wanted in (True, False))
        found[core] = found.get(core, Sum()) + Sum(((rest, factor),))
    return found
