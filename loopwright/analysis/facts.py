"""What a guard establishes about the parameters, and bounds on polynomials over a loop's iterations."""

from collections.abc import Iterable, Sequence
from typing import Literal

from loopwright.analysis.sets import System
from loopwright.ir.poly import ZERO, Op, Poly, Symbol, combine, is_invariant
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT

# A guard computes in `long`. So that it cannot overflow, it first checks each operand against a limit.
LIMITS = (INT.maximum, 1_000_000_000, 100_000_000, 1_000_000)
_HUGE = INT.maximum // 2


class Facts:
    """A conjunction of polynomials in the parameters, each at least zero, in the order of evaluation."""

    def __init__(self, known: Iterable[Poly] = ()) -> None:
        self.known = list(known)

    def _related(self, polys: Iterable[Poly]) -> list[Poly]:
        symbols = {symbol for poly in polys for symbol in poly.symbols}
        direct = {
            symbol for fact in self.known if not symbols.isdisjoint(fact.symbols) for symbol in fact.symbols
        }
        return [fact for fact in self.known if not direct.isdisjoint(fact.symbols)]

    def allow(self, polys: Sequence[Poly], ranges: Sequence[Range] = ()) -> bool:
        """Whether the facts allow all the polynomials to be at least zero at some point of the ranges."""
        related = self._related([*polys, *(bound for r in ranges for bound in (r.first, r.last))])
        return System().inside(ranges).require([*polys, *related]).typed().feasible()

    def imply(self, poly: Poly, ranges: Sequence[Range] = (), conditions: Sequence[Poly] = ()) -> bool:
        """Whether `poly` is proved to be at least zero wherever the ranges and conditions hold."""
        if poly.constant is not None and (poly.offset >= 0 or not ranges):
            return poly.offset >= 0
        if any(poly.shape == fact.shape and poly.offset >= fact.offset for fact in self.known):
            return True
        if self._rises_from_floors(poly):
            return True
        return poly.affine and not self.allow([-poly - 1, *conditions], ranges)

    def _rises_from_floors(self, poly: Poly) -> bool:
        """Proves a product, which isl cannot: `h * w` is positive if `h` and `w` are."""
        if all(len(monomial) < 2 for monomial in poly.terms):
            return False
        # Each symbol now stands for its distance from its least value.
        floors = {
            s: fact - 2 * fact.offset
            for fact in self.known
            if isinstance(s := (fact - fact.offset).atom, Symbol)
        }
        known = all(atom in floors for monomial in poly.terms for atom in monomial)
        return known and all(factor > 0 for factor in poly.substitute(floors).terms.values())

    def add(self, poly: Poly) -> bool:
        """Adds `poly >= 0`. If that contradicts the facts, it adds nothing and returns False."""
        if poly.constant is not None:
            return poly.offset >= 0
        saved = list(self.known)
        for part in poly.alternatives("min"):
            if self.imply(part):
                continue
            simple = (part - part.offset).atom or (-part + part.offset).atom
            if not isinstance(simple, Symbol):
                self.limit(part.symbols)
            if not self.allow([part]):
                self.known = saved
                return False
            self._keep(part)
        return True

    def _keep(self, poly: Poly) -> None:
        weaker = next((at for at, fact in enumerate(self.known) if poly.shape == fact.shape), None)
        if weaker is None:
            self.known.append(poly)
        else:
            self.known[weaker] = poly

    def limit(self, symbols: Iterable[Symbol], limit: int = INT.maximum) -> None:
        """Adds that each parameter of a wider type lies between `-limit - 1` and `limit`."""
        wide = {symbol for symbol in symbols if symbol.type.maximum > limit}
        for symbol in sorted(wide, key=lambda symbol: symbol.key):
            for fact in (Poly.of(symbol) + limit + 1, -Poly.of(symbol) + limit):
                if symbol.role == "parameter" and not self.imply(fact):
                    self._keep(fact)

    def ensure(self, poly: Poly, ranges: Sequence[Range] = (), conditions: Sequence[Poly] = ()) -> bool:
        """Adds facts that make `poly` at least zero throughout the ranges. Returns False if it finds none."""
        if self.imply(poly, ranges, conditions):
            return True
        saved = list(self.known)
        lowest = self.extreme(poly, "min", ranges, conditions)
        if lowest is not None and lowest.offset > _HUGE:
            # The condition only prevents an overflow. A round limit reads better, and may prevent others.
            for limit in LIMITS:
                self.limit(lowest.symbols, limit)
                if self.imply(poly, ranges, conditions):
                    return True
                self.known = list(saved)
            lowest = self.extreme(poly, "min", ranges, conditions)
        if lowest is not None and self.add(lowest):
            return True
        self.known = saved
        return False

    def extreme(
        self,
        poly: Poly,
        kind: Literal["min", "max"],
        ranges: Sequence[Range],
        conditions: Sequence[Poly] = (),
    ) -> Poly | None:
        """An invariant bound on `poly` over the ranges. It may add a stride's sign as a fact."""
        for condition in conditions:
            if not poly.invariant and (bound := poly + condition * (1 if kind == "max" else -1)).invariant:
                return bound
        for depth in reversed(range(len(ranges))):
            if poly.invariant:
                break
            flat = self._without_ops(poly, kind, ranges[: depth + 1], conditions)
            factor = flat and flat.coefficient(ranges[depth].var)
            if flat is None or factor is None or not factor.invariant:
                return None
            if factor != ZERO:
                rising = next(iter(factor.terms.values())) > 0
                if not self.add(factor if rising else -factor):
                    return None
                edge = ranges[depth].high if rising == (kind == "max") else ranges[depth].low
                flat = flat.substitute({ranges[depth].var: edge})
            poly = flat
        return poly if poly.invariant else None

    def _without_ops(
        self, poly: Poly, kind: Literal["min", "max"], ranges: Sequence[Range], conditions: Sequence[Poly]
    ) -> Poly | None:
        for monomial, factor in poly.terms.items():
            varying = [atom for atom in monomial if not is_invariant(atom)]
            if len(varying) != 1 or not isinstance(op := varying[0], Op):
                continue
            scale = Poly({tuple(atom for atom in monomial if atom is not op): 1})
            bound = self._bound(op, kind if factor > 0 else _opposite(kind), ranges, conditions)
            if bound is None or not self.add(scale):
                return None
            poly = poly - Poly({monomial: factor}) + bound * scale * factor
        return poly

    def _bound(
        self, op: Op, kind: Literal["min", "max"], ranges: Sequence[Range], conditions: Sequence[Poly]
    ) -> Poly | None:
        if op.kind == "rem":
            most = op.operands[1] - 1
            return (
                most if kind == "max" else ZERO if self.imply(op.operands[0], ranges, conditions) else -most
            )
        if op.kind == _opposite(kind) and (fixed := [o for o in op.operands if o.invariant]):
            return fixed[0]
        bounds = [self.extreme(operand, kind, ranges, conditions) for operand in op.operands]
        known = [bound for bound in bounds if bound is not None]
        return combine(op.kind, known) if len(known) == len(bounds) else None

    def hull(self, kind: Literal["min", "max"], polys: Iterable[Poly], ranges: Sequence[Range] = ()) -> Poly:
        """The `min` or `max` of the polynomials, without those that never decide it within the ranges."""
        kept = list(combine(kind, dict.fromkeys(polys)).alternatives(kind))
        sign = 1 if kind == "max" else -1
        for poly in list(kept):
            if any(other is not poly and self.imply((other - poly) * sign, ranges) for other in kept):
                kept.remove(poly)
        return combine(kind, kept)


def _opposite(kind: Literal["min", "max"]) -> Literal["min", "max"]:
    return "max" if kind == "min" else "min"
