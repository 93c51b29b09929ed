"""A graph of operations on whole numbers of any size, each with the range of its result.

Nothing overflows in it: C's conversions are `wrap` operations, which vanish where a range fits.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from loopwright.ir.types import CType


@dataclass(frozen=True, slots=True)
class Span:
    low: int
    high: int

    @staticmethod
    def of(ctype: CType) -> "Span":
        return Span(ctype.minimum, ctype.maximum)

    @staticmethod
    def wide(bits: int, signed: bool = False) -> "Span":
        return Span(-(1 << bits - 1), (1 << bits - 1) - 1) if signed else Span(0, (1 << bits) - 1)

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def bits(self) -> int:
        return max(max(self.high, ~self.low, 0).bit_length() + self.signed, 1)

    @property
    def magnitude(self) -> int:
        return max(self.high, -self.low)

    def holds(self, other: "Span") -> bool:
        return self.low <= other.low and other.high <= self.high

    def corners(self, other: "Span", apply: Callable[[int, int], int]) -> "Span":
        """The range of an operation that is monotonic in each operand."""
        found = [apply(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        return Span(min(found), max(found))

    def __or__(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


BIT = Span(0, 1)


@dataclass(eq=False, slots=True)
class Register:
    """What outlives an iteration: a variable, a counter, or an input of the module."""

    name: str
    span: Span
    family: Hashable = None  # registers that feed each other, and so belong in one stage
    late: bool = False  # may be on a recurrence, and so should join a sum last


@dataclass(eq=False, slots=True)
class Value:
    operator: str
    operands: "tuple[Value, ...]"
    span: Span
    detail: Any = None  # the register of a `get` or a `set`, or the offset of a `lane`
    depth: int = 0  # roughly how late it is known
    name: str | None = None  # such as a variable that it was assigned to

    @property
    def constant(self) -> int | None:
        return self.span.low if self.operator == "constant" else None


def named(value: Value, name: str) -> Value:
    """Names a value for the reader of the Verilog, unless it has a name already."""
    value.name = value.name or name
    if value.operator == "wrap":
        named(value.operands[0], name)
    return value


def in_order(
    roots: Iterable[Value], after: Callable[[Value], Iterable[Value]] = lambda value: ()
) -> list[Value]:
    """The roots and all that they need, operands first."""
    needs: dict[Value, tuple[Value, ...]] = {}
    waiting = list(roots)[::-1]
    while waiting:
        if (value := waiting.pop()) not in needs:
            needs[value] = value.operands
            waiting += value.operands[::-1]
    full = {value: (*own, *(v for v in after(value) if v in needs)) for value, own in needs.items()}
    return list(TopologicalSorter(full).static_order())


class Graph:
    """Makes each distinct value once, and folds what ranges decide."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Value] = {}
        self.zero, self.one = self.number(0), self.number(1)

    def make(self, operator: str, operands: tuple[Value, ...], span: Span, detail: Hashable = None) -> Value:
        if span.low == span.high:
            operator, operands, detail = "constant", (), None
        key = operator, operands, span, detail
        if key not in self._made:
            depth = max((operand.depth for operand in operands), default=0)
            depth += (operator not in ("constant", "get", "wrap")) + 2 * (operator == "*")
            late = isinstance(detail, Register) and detail.late
            self._made[key] = Value(operator, operands, span, detail, 100 if late else depth)
        return self._made[key]

    def number(self, value: int) -> Value:
        return self.make("constant", (), Span(value, value))

    def get(self, register: Register) -> Value:
        """A register's value at the start of the iteration."""
        return self.make("get", (), register.span, register)

    def wrap(self, value: Value, span: Span) -> Value:
        """Keeps the low bits, for the span of a type. For any other span, the value must be known to lie in
        it.
        """
        if span.holds(value.span):
            return value
        if value.constant is not None:
            return self.number((value.constant - span.low) % (1 << span.bits) + span.low)
        return self.make("wrap", (value,), span)

    def add(self, a: Value, b: Value) -> Value:
        if a.constant is not None and b.constant is None:
            a, b = b, a
        if b.constant is not None and b.constant <= 0:
            return self.subtract(a, self.number(-b.constant))
        return self.make("+", (a, b), a.span.corners(b.span, int.__add__))

    def subtract(self, a: Value, b: Value) -> Value:
        return a if b is self.zero else self.make("-", (a, b), a.span.corners(b.span, int.__sub__))

    def shift(self, operator: str, value: Value, by: Value | int) -> Value:
        """`<<`, or `>>`, which rounds down. The count is never negative."""
        count = self.number(by) if isinstance(by, int) else by
        if count is self.zero:
            return value
        span = value.span.corners(count.span, int.__lshift__ if operator == "<<" else int.__rshift__)
        return self.make(operator, (value, count), span)

    def bitwise(self, operator: str, a: Value, b: Value) -> Value:
        if a.constant is not None and b.constant is not None:
            x, y = a.constant, b.constant
            return self.number({"&": x & y, "|": x | y, "^": x ^ y}[operator])
        if a.constant is not None:
            a, b = b, a
        if b is self.zero:
            return b if operator == "&" else a
        if b is self.one and BIT.holds(a.span):
            return {"&": a, "|": b}.get(operator) or self.negation(a)
        if a is b:
            return self.zero if operator == "^" else a
        if operator == "|" and a.span == b.span == BIT and self.negation(a) is b:
            return self.one
        whole, unsigned = a.span | b.span, [each.span.high for each in (a, b) if not each.span.signed]
        span = Span(0, min(unsigned)) if operator == "&" and unsigned else Span.wide(whole.bits, whole.signed)
        return self.make(operator, (a, b), span)

    def negation(self, bit: Value) -> Value:
        if bit.constant is not None:
            return self.number(1 - bit.constant)
        return bit.operands[0] if bit.operator == "!" else self.make("!", (bit,), BIT)

    def both(self, *bits: Value) -> Value:
        result = self.one
        for bit in bits:
            result = self.bitwise("&", result, bit)
        return result

    def less(self, a: Value, b: Value) -> Value:
        if a.span.high < b.span.low or a.span.low >= b.span.high:
            return self.number(int(a.span.high < b.span.low))
        return self.make("sign", (a,), BIT) if b is self.zero else self.make("<", (a, b), BIT)

    def equal(self, a: Value, b: Value) -> Value:
        if a is b or a.span.high < b.span.low or b.span.high < a.span.low:
            return self.number(int(a is b))
        return self.make("==", (a, b), BIT)

    def truth(self, value: Value) -> Value:
        return value if BIT.holds(value.span) else self.negation(self.equal(value, self.zero))

    def select(self, test: Value, yes: Value, no: Value) -> Value:
        if test.constant is not None or yes is no:
            return no if test is self.zero else yes
        if test.operator == "!":
            return self.select(test.operands[0], no, yes)
        if yes is self.one and no is self.zero:
            return test
        spans = [yes.span, no.span]
        if test.operator in ("<", "sign"):
            # A clamp's range is what its test leaves of its arms.
            a, b = (*test.operands, self.zero)[:2]
            if yes is a:
                spans[0] = Span(a.span.low, min(a.span.high, b.span.high - 1))
            elif yes is b:
                spans[0] = Span(max(b.span.low, a.span.low + 1), b.span.high)
            if no is a:
                spans[1] = Span(max(a.span.low, b.span.low), a.span.high)
            elif no is b:
                spans[1] = Span(b.span.low, min(b.span.high, a.span.high))
        return self.make("?", (test, yes, no), spans[0] | spans[1])
