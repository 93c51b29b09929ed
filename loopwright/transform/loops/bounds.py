"""New bounds for loops that are reordered or cut, and their simplest form."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Node
from loopwright.ir.poly import ONE, ZERO, Poly, combine
from loopwright.ir.ranges import Range
from loopwright.transform.step import Step


def derive_bounds(
    step: Step, loops: Sequence[Loop], kept: int, around: Sequence[Range]
) -> tuple[list[Loop], list[Poly]]:
    """Derives bounds for the first `kept` loops in this order, by Fourier-Motzkin elimination.

    Also returns conditions, each a polynomial that must be at least zero. If they hold, the new loops visit
    only the values for which the remaining loops have an iteration.
    """
    pending = [gap for loop in loops for gap in loop.range.gaps]
    limits: list[tuple[list[Poly], list[Poly]]] = []
    for loop in reversed(loops):
        factors = [poly.coefficient(loop.var) for poly in pending]
        if any(factor not in (ZERO, ONE, -ONE) for factor in factors):
            raise step.refusal(loop.line, f"the bounds of {loop.label} would need a division")
        lows = [-poly + loop.var for poly, factor in zip(pending, factors, strict=True) if factor == ONE]
        highs = [poly + loop.var for poly, factor in zip(pending, factors, strict=True) if factor == -ONE]
        pending = [poly for poly in pending if loop.var not in poly.symbols]
        pending = list(dict.fromkeys(pending + [high - low for high in highs for low in lows]))
        limits.insert(0, (lows, highs))
    result, outer = [], list(around)
    for loop, (lows, highs) in zip(loops[:kept], limits, strict=False):
        new = with_bounds(loop, Facts().hull("max", lows, outer), Facts().hull("min", highs, outer))
        if abs(new.range.step) > 1 and new.range.first != loop.range.first:
            raise step.refusal(loop.line, f"{loop.label} has a step, and its start would change")
        outer.append(new.range)
        result.append(new)
    return result, pending


def with_bounds(loop: Loop, low: Poly, high: Poly) -> Loop:
    old = loop.range
    new = Range(loop.var, *((low, high) if old.step > 0 else (high, low)), old.step)
    return loop if new == old else replace(loop, range=new, header=None)


def clip(loop: Loop, low: Poly | None, high: Poly | None) -> Loop:
    """The iterations from `low` to `high` of a loop whose step is 1 or -1. None leaves that end as it is."""
    old = loop.range
    return with_bounds(
        loop,
        old.low if low is None else combine("max", [old.low, low]),
        old.high if high is None else combine("min", [old.high, high]),
    )


def edges(loop: Loop, low: Poly, high: Poly) -> list[Loop]:
    """The iterations that run before those from `low` to `high`, and the iterations that run after them."""
    return [clip(loop, None, low - 1), clip(loop, combine("max", [high + 1, low]), None)][:: loop.range.sign]


def nest_loops(loops: Sequence[Loop]) -> Loop:
    """Puts each loop around the next. The last loop keeps its body."""
    return replace(loops[0], body=(nest_loops(loops[1:]),)) if loops[1:] else loops[0]


def simplify_loops(nodes: Sequence[Node], around: Sequence[Range], deep: bool = True) -> list[Node]:
    """Drops the loops that cannot run within the ranges, and the operands of bounds that never decide."""
    result: list[Node] = []
    for node in nodes:
        if not isinstance(node, Loop):
            result.append(node)
            continue
        old = node.range
        if old.span.affine and not Facts().allow([], [*around, old]):
            continue
        loop = with_bounds(
            node, Facts().hull("max", [old.low], around), Facts().hull("min", [old.high], around)
        )
        if deep and tree.loops(loop.body):
            body = tuple(simplify_loops(loop.body, [*around, loop.range]))
            # A compiler would warn of a variable whose only reader had gone.
            read = _reads(loop.body).intersection(loop.locals)
            if tree.symbols(body).issuperset(loop.locals) and _reads(body) >= read:
                loop = replace(loop, body=body)
        if loop.body or not node.body:
            result.append(loop)
    return result


def _reads(nodes: Sequence[Node]) -> set[object]:
    return {access.base.symbol for access in tree.accesses(nodes) if not access.writes}
