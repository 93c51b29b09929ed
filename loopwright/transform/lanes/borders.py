"""Sets apart the iterations in which a stencil meets the border of its image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.transform.lanes.folding import Folding
from loopwright.transform.lanes.lane_code import typed_body
from loopwright.transform.loops.split import find_splittable, with_edges
from loopwright.transform.step import LoopStep

# Guesses that tell the interior from a border. A wrong one costs speed alone.
_RADIUS, _SIZE, _OTHER_SIZE = 2, 1000, 100_000


@dataclass(frozen=True, slots=True)
class Borders(LoopStep):
    """for x: S  ->  for x.edge: S; for x: S; for x.edge2: S. The order stays, so it is always legal.

    The middle loop has the iterations in which no subscript is clamped, mirrored or wrapped around, and no
    test for a border succeeds. `lanes` proves that from the new bounds, and leaves those tests out.
    """

    name: ClassVar[str] = "borders"
    usage: ClassVar[str] = "borders(LOOP)"

    @property
    def action(self) -> str:
        return f"split the borders off {self.loop}"

    def apply(self, nest: Nest) -> Nest:
        loop, around = find_splittable(self, nest, self.loop, 2)
        interior = _Interior(nest, [each.range for each in (*around, loop)])
        try:
            interior.block(typed_body(nest, loop)[0])
        except Refusal as refusal:
            raise self.refusal(refusal.line, refusal.reason, refusal.remedy) from None
        if not interior.lows[1:] and not interior.highs[1:]:
            raise self.refusal(loop.line, "nothing in it tests for the ends of its range")
        low, high = combine("max", interior.lows), combine("min", interior.highs)
        return with_edges(self, nest, loop, around, low, high)


class _Interior(Folding):
    """Takes for granted whatever holds in the middle of the loop, and gathers the bounds that ensure it."""

    def __init__(self, nest: Nest, ranges: Sequence[Range]) -> None:
        super().__init__(nest, ranges)
        self._range, self._sizes_of_loop = ranges[-1], _rising(ranges[-1].span)
        self.lows, self.highs = [self._range.low], [self._range.high]
        self._known = {symbol for loop in tree.loops(nest.body) for symbol in loop.range.symbols}

    def holds(self, *gaps: Poly) -> bool:
        proves = super().holds
        least = [self._least(gap) for gap in gaps if not proves(gap)]
        wanted = [gap for gap in least if gap is not None and self._is_usual(gap)]
        if len(wanted) < len(least):
            return False
        for gap in wanted:
            factor = gap.terms[self.var,]
            rest, size = gap - Poly.of(self.var) * factor, Poly.of(abs(factor))
            if factor > 0:
                self.lows.append(combine("div", [size - rest - 1, size]))
            else:
                self.highs.append(combine("div", [rest + size, size]) - 1)
        return True

    def _least(self, gap: Poly) -> Poly | None:
        """Over the inner loops, as a multiple of the loop's counter plus an invariant."""
        for bounds in reversed(self.inner):
            if (factor := gap.coefficient(bounds.var)) is None or factor.constant is None:
                return None
            gap = gap.substitute({bounds.var: bounds.low if factor.offset > 0 else bounds.high})
        factor = gap.coefficient(self.var)
        return gap if factor and factor.constant and (gap - factor * self.var).invariant else None

    def _is_usual(self, gap: Poly) -> bool:
        """Whether it is at least zero in the middle half of the loop, for likely sizes."""

        def guess(symbol: Symbol) -> int:
            if symbol.value is not None:
                return symbol.value
            if symbol in self._sizes_of_loop:
                return _SIZE
            alone = symbol not in self._known and self._sizes_of_loop.isdisjoint(gap.symbols)
            return _OTHER_SIZE if alone else _RADIUS

        values: dict[Symbol, float] = {each: guess(each) for each in gap.symbols | self._range.symbols}
        low, span = self._range.low.evaluate(values), self._range.span.evaluate(values)
        return all(gap.evaluate(values | {self.var: low + span * part}) >= 0 for part in (0.25, 0.75))


def _rising(span: Poly) -> frozenset[Symbol]:
    """The symbols that make a loop longer."""
    return Poly({monomial: factor for monomial, factor in span.terms.items() if factor > 0}).symbols
