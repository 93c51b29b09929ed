"""Chooses the inner loops that the compiler should unroll, so that a filter's weights become constants."""

from collections.abc import Sequence

from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Symbol

_MOST_TRIPS, _MOST_STATEMENTS = 17, 400


def unrolled_copies(loop: ir.For | ir.Repeat) -> int | None:
    """A macro is taken to have its value of this build, since a wrong number costs speed alone."""
    if not isinstance(loop, ir.For):
        return None
    span = loop.range.span
    values: dict[Symbol, float] = {each: each.value for each in span.symbols if each.value is not None}
    if len(values) < len(span.symbols):
        return None
    trips, size = int(span.evaluate(values)) // abs(loop.range.step) + 1, _statements(loop.body)
    return trips if 1 < trips <= _MOST_TRIPS and trips * size <= _MOST_STATEMENTS else None


def _statements(nodes: Sequence[ir.Node]) -> float:
    """After unrolling; infinite where some loop stays."""
    total: float = 0
    for node in nodes:
        if isinstance(node, ir.For | ir.Repeat):
            copies = unrolled_copies(node)
            total += copies * _statements(node.body) if copies else float("inf")
        else:
            total += 1 + _statements(ir.children(node))
    return total
