"""Proves that loops assign every element in a span of an array, so that a buffer can be stored whole."""

from collections.abc import Iterable, Sequence
from itertools import count

from loopwright.analysis.facts import Facts
from loopwright.backends.stores import certain_stores
from loopwright.ir import kernel as k
from loopwright.ir.nest import Range
from loopwright.ir.poly import ZERO, Poly, Symbol


def assigns_all(nodes: Iterable[k.Node], array: Symbol, low: Poly, high: Poly, facts: Facts) -> bool:
    stores = {(index, tuple(loop.range for loop in around)) for index, around in certain_stores(nodes, array)}
    for index, ranges in stores:
        # Neighbours count as one store, such as those of a pixel's three channels.
        width = next(offset for offset in count(1) if (index + offset, ranges) not in stores)
        span = _dense_span(index, width, ranges, facts)
        if span and facts.imply(low - span[0]) and facts.imply(span[1] - high):
            return True
    return False


def _dense_span(start: Poly, width: int, ranges: Sequence[Range], facts: Facts) -> tuple[Poly, Poly] | None:
    """The first and last element, where each stride equals the length that the smaller strides cover."""
    trips: dict[Poly, Poly] = {}  # by stride
    for each in reversed(ranges):
        stride = start.coefficient(each.var)
        if stride is None or not each.span.invariant or not facts.imply(each.span):
            return None
        if stride != ZERO:
            if abs(each.step) != 1:
                return None
            trips[stride], start = each.span + 1, start.substitute({each.var: each.low})
    length = Poly.of(width)
    while length in trips:
        length *= trips.pop(length)
    return start, start + length - 1
