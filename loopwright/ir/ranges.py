"""The values that a loop's counter takes."""

from dataclasses import dataclass
from functools import cached_property

from loopwright.ir.poly import Poly, Symbol, combine


@dataclass(frozen=True)
class Range:
    """`var` starts at `first` and moves by `step` for as long as it has not passed `last`."""

    var: Symbol
    first: Poly
    last: Poly
    step: int

    @property
    def sign(self) -> int:
        return 1 if self.step > 0 else -1

    @property
    def low(self) -> Poly:
        return self.first if self.step > 0 else self.last

    @property
    def high(self) -> Poly:
        return self.last if self.step > 0 else self.first

    @cached_property
    def key(self) -> str:
        return f"{self.var.key}={self.first.key}..{self.last.key}/{self.step}"

    @cached_property
    def gaps(self) -> tuple[Poly, ...]:
        """The counter's distances from its bounds. Each is at least zero within the range."""
        return (*(-self.low + self.var).alternatives("min"), *(self.high - self.var).alternatives("min"))

    @cached_property
    def travelled(self) -> Poly:
        return -self.first + self.var

    @cached_property
    def span(self) -> Poly:
        return self.high - self.low

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return self.first.symbols | self.last.symbols

    @cached_property
    def tight(self) -> "Range":
        """The same iterations, with `last` the very last of them; unless there are none."""
        if all(factor % self.step == 0 for factor in self.span.terms.values()):
            return self
        steps = combine("div", [self.span, Poly.of(abs(self.step))])
        return Range(self.var, self.first, self.first + steps * self.step, self.step)

    @property
    def trips(self) -> int | None:
        span = self.span.constant
        return None if span is None else max(0, span // abs(self.step) + 1)

    @cached_property
    def most_trips(self) -> int | None:
        """A constant that the number of iterations cannot exceed, as in a tile."""
        lows, highs = self.low.alternatives("max"), self.high.alternatives("min")
        spans = [(high - low).constant for high in highs for low in lows]
        return min((max(0, span // abs(self.step) + 1) for span in spans if span is not None), default=None)
