"""Finds the arguments with which a library's formula is a nest's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import permutations

from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import LONG
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Effect, Factor, Index, Load, Product, Reduce, Scalar, Sum
from loopwright.libraries.learned import Case
from loopwright.libraries.spec.signatures import Signature

RESULT = Scalar(Symbol("&result", "result", LONG, "local"))
_MOST_TERMS = 6


@dataclass(frozen=True, slots=True)
class Solution:
    """What each of the library function's symbols stands for in the nest."""

    integers: dict[Symbol, Poly] = field(default_factory=dict)  # sizes and counters
    arrays: dict[Symbol, tuple[Symbol, Poly]] = field(default_factory=dict)  # each with an offset
    scalars: dict[Symbol, Sum] = field(default_factory=dict)
    loads: tuple[tuple[Load, Load], ...] = ()  # the library's and the nest's, with the store first
    scales: tuple[tuple[Sum, Sum], ...] = ()  # pairs that must be equal
    folds: tuple[Reduce, ...] = ()  # the nest's reductions that were matched
    effect: Effect | None = None  # the nest's, as it was matched
    rest: Sum | None = None  # what is then to be stored, given the call's RESULT; None if that is all


def solutions(signature: Signature, case: Case, effect: Effect) -> Iterator[Solution]:
    if case.effects[1:] or case.effects[0].array.type.element != effect.array.type.element:
        return
    (pattern,) = case.effects
    while len(effect.ranges) > len(pattern.ranges) > 0 and (flat := _flattened(effect)):
        effect = flat
    if len(effect.ranges) != len(pattern.ranges) or _reduces(effect.value) != _reduces(pattern.value):
        return
    # One number is delivered in a variable of its own, unless the function works on its old value.
    apart = not pattern.ranges and pattern.old not in f.loads(pattern.value)
    for part, rest in _parts(effect, apart):
        for ranges in permutations(effect.ranges):
            with suppress(f.Unknown):
                unifier = _Unifier(signature, case, effect)
                yield from (replace(s, effect=effect, rest=rest) for s in unifier.solve(ranges, part, apart))


def _flattened(effect: Effect) -> Effect | None:
    """Merges two loops into one, where every array goes through its rows without a gap."""
    indices = [each.index for each in (effect.old, *f.loads(effect.value))]
    numbers = {each.symbol for each in f.factors(effect.value) if isinstance(each, Scalar)}
    if f.reductions(effect.value):
        return None
    for (outer, rows), (inner, width) in permutations(effect.ranges, 2):
        steps = [
            (each.coefficient(outer), each.coefficient(inner)) for each in indices if isinstance(each, Poly)
        ]
        whole = all(a is not None and b is not None and a == b * width for a, b in steps)
        if whole and rows.invariant and width.invariant and numbers.isdisjoint((outer, inner)):
            ranges = tuple((v, rows * width if v is inner else e) for v, e in effect.ranges if v is not outer)
            return Effect(
                effect.array, effect.index.substitute({outer: ZERO}), ranges, f.at(effect.value, outer, ZERO)
            )
    return None


def _reduces(part: Sum | Factor) -> bool:
    return bool(f.reductions(part))


def _parts(effect: Effect, apart: bool) -> Iterator[tuple[Sum, Sum | None]]:
    """What a call may compute, with what is then left to do: the whole value, or its reductions."""
    value, result = effect.value, f.of(RESULT)
    yield value, result if apart else None
    if not _reduces(value):
        return
    terms = [Sum((term,)) for term in value.terms]
    inner = f.total(term for term in terms if _reduces(term) or (not apart and effect.old in f.loads(term)))
    splits = [(inner, value - inner + result)] if inner != value else []
    folds = set(f.reductions(value))
    # What is left must have no reduction, so the part holds them all.
    for each in dict.fromkeys(each for each in f.factors(value) if folds <= set(f.factors(each))):
        with suppress(f.Unknown):
            splits.append((f.of(each), f.replace(value, {each: result})))
    for part, rest in splits:
        # An expanded square would cancel badly, and a call into the output loses its old value.
        products = (own for whole in f.sums(rest) for own, _ in whole.terms)
        squared = any(power > 1 and each == RESULT for own in products for each, power in own)
        stale = not apart and any(load.array is effect.array for load in f.loads(rest))
        if not (_reduces(rest) or squared or stale) and RESULT in f.factors(rest) and part != value:
            yield part, rest


def _by_unknown(value: Sum, unknown: Scalar) -> dict[Product, Sum]:
    return f.by_core(value, lambda each: unknown in f.factors(each))


class _Unifier:
    def __init__(self, signature: Signature, case: Case, effect: Effect) -> None:
        self._signature, self._case, self._effect, self._pattern = signature, case, effect, case.effects[0]
        self._sizes = set(signature.size_symbols)

    def solve(self, ranges: Sequence[tuple[Symbol, Poly]], value: Sum, apart: bool) -> Iterator[Solution]:
        pattern, pairs = self._pattern, list(zip(self._pattern.ranges, ranges, strict=True))
        found: Solution | None = Solution({var: Poly.of(own) for (var, _), (own, _) in pairs})
        for (_, extent), (_, own) in pairs:
            found = found and self._equal(extent, own, found)
        found = found and replace(found, loads=() if apart else ((pattern.old, self._effect.old),))
        for whole in self._sum(pattern.value, value, found) if found else ():
            placed: Solution | None = whole
            for load, theirs in whole.loads:
                placed = placed and self._placed(load, theirs, placed)
            if solved := placed and self._scaled(placed):
                yield solved

    def _equal(self, pattern: Poly, own: Poly, found: Solution) -> Solution | None:
        """Unifies two polynomials, which may give one size its value."""
        unknown = [symbol for symbol in pattern.symbols if symbol not in found.integers]
        if not unknown:
            return found if pattern.substitute(found.integers) == own else None
        step = (pattern.coefficient(unknown[0]) or ZERO).constant
        rest = own - pattern.substitute({**found.integers, unknown[0]: ZERO})
        if unknown[1:] or not step or not rest.invariant or any(c % step for c in rest.terms.values()):
            return None
        value = Poly({monomial: factor // step for monomial, factor in rest.terms.items()})
        return replace(found, integers={**found.integers, unknown[0]: value})

    def _placed(self, load: Load, own: Load, found: Solution | None) -> Solution | None:
        """Finds strides from the steps of a load's subscript. The rest of the subscript moves the pointer."""
        index, theirs, offset = load.index, own.index, ZERO
        if found is None or isinstance(index, Poly) != isinstance(theirs, Poly):
            return None
        if isinstance(index, Poly) and isinstance(theirs, Poly):
            for var in (symbol for symbol in index.symbols if symbol.role == "iterator"):
                counter = found.integers[var].atom
                assert isinstance(counter, Symbol)
                step, other = index.coefficient(var), theirs.coefficient(counter)
                if step is None or other is None or (found := self._equal(step, other, found)) is None:
                    return None
            offset = theirs - index.substitute(found.integers)
            if not index.symbols <= found.integers.keys():
                return None
        place, alike = (own.array, offset), load.array.type.element == own.array.type.element
        if not (alike and offset.invariant) or found.arrays.get(load.array, place) != place:
            return None
        return replace(found, arrays={**found.arrays, load.array: place})

    def _index(self, pattern: Index, own: Index, found: Solution | None) -> Solution | None:
        """Unifies two indices. A load's subscript is only noted, until all extents are known."""
        if found and isinstance(pattern, Load) and isinstance(own, Load):
            found = replace(found, loads=(*found.loads, (pattern, own)))
            return self._index(pattern.index, own.index, found) if isinstance(pattern.index, Load) else found
        if found and isinstance(pattern, Poly) and isinstance(own, Poly):
            return self._equal(pattern, own, found)
        return None

    def _sum(self, pattern: Sum, own: Sum, found: Solution) -> Iterator[Solution]:
        wanted = list(f.by_core(pattern, lambda each: f.varies(each) or bool(f.loads(each))).items())
        given = f.by_core(own)
        if len(given) <= len(wanted) <= _MOST_TERMS:
            yield from self._terms(wanted, given, found)

    def _terms(
        self, wanted: Sequence[tuple[Product, Sum]], given: dict[Product, Sum], found: Solution
    ) -> Iterator[Solution]:
        if not wanted:
            if not given:
                yield found
            return
        (core, scale), *others = wanted
        for own, theirs in given.items():
            left = {key: value for key, value in given.items() if key != own}
            for more in self._product(core, own, replace(found, scales=(*found.scales, (scale, theirs)))):
                yield from self._terms(others, left, more)
        # A term may vanish if it is a plain number, or the old output where the function then ignores that.
        names = {symbol.name for symbol in f.free(scale)}
        if not core or (core == ((self._pattern.old, 1),) and not names.isdisjoint(self._case.discards)):
            yield from self._terms(others, given, replace(found, scales=(*found.scales, (scale, Sum()))))

    def _product(self, pattern: Product, own: Product, found: Solution) -> Iterator[Solution]:
        """Unifies two products. A square may stand for two factors, as in a vector's product with itself."""
        if not pattern:
            if not own:
                yield found
            return
        (factor, power), *others = pattern
        for at, (theirs, times) in enumerate(own):
            if times * power > 0 and abs(times) >= abs(power):
                remainder = [] if times == power else [(theirs, times - power)]
                left = (*own[:at], *remainder, *own[at + 1 :])
                for more in self._factor(factor, theirs, found):
                    yield from self._product(tuple(others), left, more)

    def _factor(self, pattern: Factor, own: Factor, found: Solution) -> Iterator[Solution]:
        if isinstance(pattern, Load) and isinstance(own, Load):
            yield from filter(None, [self._index(pattern, own, found)])
        elif isinstance(pattern, Scalar) and isinstance(own, Scalar):
            if found.integers.get(pattern.symbol) == Poly.of(own.symbol):
                yield found
        elif isinstance(pattern, Apply) and isinstance(own, Apply) and pattern.name == own.name:
            for operands in permutations(own.operands) if own.name in ("max", "min") else [own.operands]:
                yield from self._operands(pattern.operands, operands, found)
        elif isinstance(pattern, Reduce) and isinstance(own, Reduce) and pattern.name == own.name:
            inside = replace(
                found, integers={**found.integers, pattern.var: Poly.of(own.var)}, folds=(*found.folds, own)
            )
            bounded = self._index(pattern.high, own.high, self._index(pattern.low, own.low, inside))
            # A sum that the user keeps from overflowing needs a function that does so too.
            if bounded and (pattern.shifted or not own.shifted):
                yield from self._sum(pattern.body, own.body, bounded)

    def _operands(self, pattern: Sequence[Sum], own: Sequence[Sum], found: Solution) -> Iterator[Solution]:
        if not pattern:
            yield found
            return
        for more in self._sum(pattern[0], own[0], found):
            yield from self._operands(pattern[1:], own[1:], more)

    def _scaled(self, found: Solution) -> Solution | None:
        """Solves for the scalars, one at a time."""
        sizes = {symbol for scale, _ in found.scales for symbol in f.free(scale) & self._sizes}
        if not sizes <= found.integers.keys():
            return None
        known: dict[Factor, Sum] = {Scalar(symbol): f.of_poly(found.integers[symbol]) for symbol in sizes}
        scalars = [each.symbol for each in self._signature.scalars]  # in order, which the guard's tests keep
        for _ in scalars:
            for scale, own in sorted(found.scales, key=lambda pair: len(pair[0].terms)):
                unknown = [
                    Scalar(each) for each in scalars if each in f.free(scale) and Scalar(each) not in known
                ]
                parts = _by_unknown(f.replace(scale, known), unknown[0]) if len(unknown) == 1 else {}
                for power in (1, -1):
                    step = parts.get(((unknown[0], power),)) if parts else None
                    if step and len(step.terms) == 1 and len(parts.keys() - {()}) == 1:
                        known[unknown[0]] = ((own - parts.get((), Sum())) * step**-1) ** power
        pairs = ((f.expand(f.replace(scale, known)), f.expand(own)) for scale, own in found.scales)
        if not all(ours.terms == theirs.terms for ours, theirs in pairs):
            return None
        values = {symbol: known.get(Scalar(symbol), f.number(1)) for symbol in scalars}
        kind = self._pattern.array.type.element.kind
        if any(symbol.type.kind != kind and Scalar(symbol) in known for symbol in scalars):
            return None
        return replace(found, scalars=values)
