"""Which loops are pipelined, and what one turn of a pipeline touches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly, Symbol

GUESSED_TRIPS = 16  # of a loop that is not counted


@dataclass(frozen=True, slots=True)
class Use:
    """One access in the text, or one of its copies in an unrolled body."""

    array: Symbol
    index: Poly | None  # None where it depends on data
    writes: bool


def outermost(nodes: Iterable[ir.Node]) -> Iterator[ir.For]:
    return (node for node, around in ir.walk(nodes) if isinstance(node, ir.For) and not around)


def _unrolled_size(nodes: Iterable[ir.Node]) -> float:
    """The assignments within loops once those are unrolled; infinite where one cannot be."""
    total = 0.0
    for node, around in ir.walk(nodes):
        if isinstance(node, ir.Repeat) or (isinstance(node, ir.For) and not node.range.trips):
            return float("inf")
        if around and isinstance(node, ir.Assign):
            total += prod(loop.range.trips or 0 for loop in around)
    return total


def loops_to_pipeline(nodes: Iterable[ir.Node], span: int) -> Iterator[ir.For]:
    """The outermost loops whose inner loops unroll to at most `span` assignments, as a pipeline's must."""
    for loop in outermost(nodes):
        if _unrolled_size(loop.body) <= span:
            yield loop
        else:
            yield from loops_to_pipeline(loop.body, span)


def own_uses(node: ir.Node) -> Iterator[Use]:
    for part in ir.evaluated(node):
        if isinstance(part, ir.Element):
            yield Use(part.array, part.flat, False)
    if isinstance(node, ir.Assign) and isinstance(node.target, ir.Element):
        yield Use(node.target.array, node.target.flat, True)


def turn(loop: ir.For, factor: int) -> list[Use]:
    """The accesses of `factor` iterations with their inner loops unrolled, each address once."""

    def visit(nodes: Iterable[ir.Node], values: dict[Symbol, Poly]) -> Iterator[Use]:
        for node in nodes:
            for use in own_uses(node):
                yield Use(use.array, use.index and use.index.substitute(values), use.writes)
            if isinstance(node, ir.For):
                first = node.range.first.substitute(values)
                for at in range(node.range.trips or 0):
                    yield from visit(node.body, {**values, node.var: first + at * node.range.step})
            else:
                yield from visit(ir.children(node), values)

    lanes = (Poly.of(loop.var) + lane * loop.range.step for lane in range(factor))
    uses = [use for lane in lanes for use in visit(loop.body, {loop.var: lane})]
    return [*dict.fromkeys(use for use in uses if use.index), *(use for use in uses if not use.index)]
