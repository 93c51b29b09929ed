"""Bounds for the parts of a subscript that are not linear in its counters."""

from collections.abc import Mapping

from loopwright.backends.kernel_nodes import counter_symbol
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Atom, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT

Interval = tuple[Poly, Poly]


def interval(poly: Poly, ranges: Mapping[Symbol, Range]) -> Interval | None:
    """Bounds that are free of these counters; None where a counter has a factor of unknown sign."""
    low = high = ZERO
    for monomial, factor in poly.terms.items():
        term = Poly({monomial: factor})
        if term.symbols.isdisjoint(ranges):
            low, high = low + term, high + term
        elif len(monomial) == 1 and (ends := _atom(monomial[0], ranges)):
            low, high = low + ends[factor < 0] * factor, high + ends[factor > 0] * factor
        else:
            return None
    return low, high


def _atom(atom: Atom, ranges: Mapping[Symbol, Range]) -> Interval | None:
    polys = (ranges[atom].low, ranges[atom].high) if isinstance(atom, Symbol) else atom.operands
    found = [ends for poly in polys if (ends := interval(poly, ranges))]
    if len(found) < len(polys):
        return None
    lows, highs = [low for low, _ in found], [high for _, high in found]
    if isinstance(atom, Symbol):
        return lows[0], highs[1]
    if atom.kind != "rem":
        return combine(atom.kind, lows), combine(atom.kind, highs)
    largest = polys[1] - 1
    low, high = combine("min", [lows[0], ZERO]), combine("max", [highs[0], ZERO])
    return combine("max", [low, -largest]), combine("min", [high, largest])


class Spreader:
    """Stands new counters in for values of which only the range is known."""

    def __init__(self) -> None:
        self.ranges: list[Range] = []

    def between(self, low: Poly, high: Poly) -> Poly:
        name = f"lw_any{len(self.ranges)}"
        self.ranges.append(Range(counter_symbol(name), low, high, 1))
        return Poly.of(self.ranges[-1].var)

    def index(self, index: ir.Expression) -> Poly | None:
        """An index as a polynomial, such as a row's start plus any byte; None where it may be anything."""
        before = len(self.ranges)
        if (found := self._arithmetic(index)) is not None:
            return found
        del self.ranges[before:]
        match index:
            case ir.Operation("&", (_, ir.Constant(int(mask)))) if mask >= 0:
                return self.between(ZERO, Poly.of(mask))
            case ir.Operation("%", (dividend, ir.Constant(int(divisor)))) if divisor > 0:
                return self.between(Poly.of(0 if _natural(dividend) else 1 - divisor), Poly.of(divisor - 1))
        if index.type.size < INT.size:
            return self.between(Poly.of(index.type.minimum), Poly.of(index.type.maximum))
        return None

    def _arithmetic(self, index: ir.Expression) -> Poly | None:
        match index:
            case ir.Affine():
                return index.poly
            case ir.Constant(int(value)):
                return Poly.of(value)
            case ir.Cast(operand) if operand.type.kind == "int" and index.type.holds(operand.type):
                return self.index(operand)
            # Unsigned arithmetic may wrap around.
            case ir.Operation("+" | "-" | "*", (first, second)) if index.type.signed:
                left, right = self.index(first), self.index(second)
                if left is not None and right is not None:
                    return {"+": left + right, "-": left - right, "*": left * right}[index.operator]
        return None


def _natural(value: ir.Expression) -> bool:
    """Whether the value's type, or the type that it was widened from, is unsigned."""
    if value.type.signed and isinstance(value, ir.Cast) and value.operand.type.kind == "int":
        return value.type.size > value.operand.type.size and _natural(value.operand)
    return not value.type.signed
