"""Which loops are pipelined, how often each runs, and what one turn of a pipeline touches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol

GUESSED_TRIPS = 16  # of a loop that is not counted
Trips = Mapping[str, tuple[int, int, int]]  # by label: the fewest, the usual and the most


@dataclass(frozen=True, slots=True)
class Use:
    """One access in the text, or one of its copies in an unrolled body."""

    array: Symbol
    index: Poly | None  # None where it depends on data
    writes: bool


def trips_of(kernel: k.Kernel, sizes: Mapping[Symbol, int]) -> Trips:
    """With the outer counters all at their lowest, in the middle, and at their highest."""
    counts: dict[str, list[int]] = {}
    for share in (0, 1, 2):
        values: dict[Symbol, float] = dict(sizes)
        for loop in k.loops(kernel.body):
            low, high = int(loop.range.low.evaluate(values)), int(loop.range.high.evaluate(values))
            values[loop.var] = low + max(high - low, 0) * share // 2
            counts.setdefault(loop.label, []).append(max((high - low) // abs(loop.range.step) + 1, 0))
    return {label: (min(found), found[1], max(found)) for label, found in counts.items()}


def outermost(nodes: Iterable[k.Node]) -> Iterator[k.For]:
    return (node for node, around in k.walk(nodes) if isinstance(node, k.For) and not around)


def _unrolled_size(nodes: Iterable[k.Node]) -> float:
    """The assignments within loops once those are unrolled; infinite where one cannot be."""
    total = 0.0
    for node, around in k.walk(nodes):
        if isinstance(node, k.Repeat) or (isinstance(node, k.For) and not node.range.trips):
            return float("inf")
        copies = 1
        for loop in around:
            copies *= loop.range.trips or 0
        total += copies * (bool(around) and isinstance(node, k.Assign))
    return total


def pipelined(nodes: Iterable[k.Node], span: int) -> Iterator[k.For]:
    """The outermost loops whose inner loops unroll to at most `span` assignments, as a pipeline's must."""
    for loop in outermost(nodes):
        if _unrolled_size(loop.body) <= span:
            yield loop
        else:
            yield from pipelined(loop.body, span)


def own_uses(node: k.Node) -> Iterator[Use]:
    for part in k.evaluated(node):
        if isinstance(part, k.Element):
            yield Use(part.array, part.flat, False)
    if isinstance(node, k.Assign) and isinstance(node.target, k.Element):
        yield Use(node.target.array, node.target.flat, True)


def turn(loop: k.For, factor: int) -> list[Use]:
    """The accesses of `factor` iterations with their inner loops unrolled, each address once."""

    def visit(nodes: Iterable[k.Node], values: dict[Symbol, Poly]) -> Iterator[Use]:
        for node in nodes:
            for use in own_uses(node):
                yield Use(use.array, use.index and use.index.substitute(values), use.writes)
            if isinstance(node, k.For):
                first = node.range.first.substitute(values)
                for at in range(node.range.trips or 0):
                    yield from visit(node.body, {**values, node.var: first + at * node.range.step})
            else:
                yield from visit(k.children(node), values)

    lanes = (Poly.of(loop.var) + lane * loop.range.step for lane in range(factor))
    uses = [use for lane in lanes for use in visit(loop.body, {loop.var: lane})]
    return [*dict.fromkeys(use for use in uses if use.index), *(use for use in uses if not use.index)]
