"""Sums as balanced trees, and products and quotients in pieces that are small enough to pipeline."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from loopwright.backends.verilog.values import Graph, Span, Value

Term = tuple[int, Value]  # a sign, and what it applies to
_SLICE = 4  # bits of a multiplier's narrower operand; more would not fit in one cycle


def _digits(factor: int) -> Iterator[tuple[int, int]]:
    """The signs and exponents of the fewest powers of two that add up to the factor."""
    exponent = 0
    while factor:
        if factor & 1:
            sign = 2 - (factor & 3)
            yield sign, exponent
            factor -= sign
        factor, exponent = factor >> 1, exponent + 1


class Arithmetic(Graph):
    def total(self, terms: Iterable[Term]) -> Value:
        """Adds the terms in a tree, in which those that are known soonest are added first."""
        terms, order = list(terms), count()
        offset = sum(sign * (value.constant or 0) for sign, value in terms)
        terms = [term for term in terms if term[1].constant is None]
        terms += [(1 if offset > 0 else -1, self.number(abs(offset)))] if offset or not terms else []
        heap = sorted((value.depth, next(order), sign, value) for sign, value in terms)
        while heap[1:]:
            (*_, sign, a), (*_, other, b) = heapq.heappop(heap), heapq.heappop(heap)
            if sign == other:
                value = self.add(a, b)
            else:
                sign, value = 1, self.subtract(a, b) if sign > 0 else self.subtract(b, a)
            heapq.heappush(heap, (value.depth, next(order), sign, value))
        *_, sign, value = heap[0]
        return value if sign > 0 else self.subtract(self.zero, value)

    def scaled(self, value: Value, factor: int) -> list[Term]:
        return [(sign, self.shift("<<", value, exponent)) for sign, exponent in _digits(factor)]

    def multiply(self, a: Value, b: Value) -> Value:
        if a.constant is not None or (b.constant is None and a.span.bits < b.span.bits):
            a, b = b, a
        span = a.span.corners(b.span, int.__mul__)
        if b.constant is not None:
            return self.wrap(self.total(self.scaled(a, b.constant)), span)
        if b.span.bits <= _SLICE:
            return self.make("*", (a, b), span)
        cut = _SLICE * max(-(-b.span.bits // _SLICE) // 2, 1)
        low, high = self.wrap(b, Span.wide(cut)), self.shift(">>", b, cut)
        return self.wrap(self.add(self.multiply(a, low), self.shift("<<", self.multiply(a, high), cut)), span)

    def negated(self, test: Value, value: Value) -> Value:
        return self.select(test, self.subtract(self.zero, value), value)

    def absolute(self, value: Value) -> Value:
        return self.wrap(self.negated(self.less(value, self.zero), value), Span(0, value.span.magnitude))

    def divide(self, operator: str, a: Value, b: Value) -> Value:
        """C's `/` or `%`, which round toward zero."""
        if b is self.zero:
            return b  # undefined, so it is never used
        signs = self.less(a, self.zero), self.less(b, self.zero)
        top, bottom = self.absolute(a), self.absolute(b)
        left = Span(0, min(top.span.high, bottom.span.high - 1))
        if (divisor := bottom.constant) is None:
            bits = top.span.bits
            pair = self.make("/", (top, bottom), Span.wide(bits + bottom.span.bits), (bits, bottom.span.bits))
            quotient, remainder = self.wrap(pair, Span.wide(bits)), self.shift(">>", pair, bits)
        elif divisor & (divisor - 1):
            # The rounded reciprocal errs by less than would change any quotient in the range.
            bits = next(bits for bits in count() if -(1 << bits) % divisor * top.span.high < 1 << bits)
            quotient = self.shift(">>", self.multiply(top, self.number(-(-(1 << bits) // divisor))), bits)
            remainder = self.subtract(top, self.multiply(quotient, bottom))
        elif operator == "/":
            biased = self.add(a, self.select(signs[0], self.number(divisor - 1), self.zero))
            return self.negated(signs[1], self.shift(">>", biased, divisor.bit_length() - 1))
        else:
            return self.negated(signs[0], self.bitwise("&", top, self.number(divisor - 1)))
        if operator == "%":
            return self.negated(signs[0], self.wrap(remainder, left))
        return self.negated(self.bitwise("^", *signs), quotient)

    def joined(self, operator: str, parts: Sequence[Value], span: Span | None = None) -> Value:
        """Joins the parts of a reduction, and wraps the result to `span`."""
        if operator == "+" or not parts[1:]:
            value = self.total((1, part) for part in parts)
        else:
            half = len(parts) // 2
            a, b = self.joined(operator, parts[:half], span), self.joined(operator, parts[half:], span)
            if operator in ("min", "max"):
                value = self.select(self.less(a, b), *((a, b) if operator == "min" else (b, a)))
            else:
                value = self.multiply(a, b) if operator == "*" else self.bitwise(operator, a, b)
        return self.wrap(value, span) if span else value

    def binary(self, operator: str, a: Value, b: Value, bits: int) -> Value:
        """One of C's operators on operands of this size, before the result is wrapped."""
        match operator:
            case "*":
                return self.multiply(a, b)
            case "/" | "%":
                return self.divide(operator, a, b)
            case "<<" | ">>":
                return self.shift(operator, a, self.wrap(b, Span(0, bits - 1)))
            case "&" | "|" | "^":
                return self.bitwise(operator, a, b)
            case "&&" | "||":
                return self.bitwise(operator[0], self.truth(a), self.truth(b))
            case "==" | "!=":
                test = self.equal(a, b)
            case "<" | ">=":
                test = self.less(a, b)
            case _:
                test = self.less(b, a)
        return self.negation(test) if operator in ("!=", ">=", "<=") else test
