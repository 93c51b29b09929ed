"""Lets a group of iterations share inner loops whose bounds depend on the iteration, as in a triangle."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.transform.loops.bounds import edges, simplify_loops, with_bounds
from loopwright.transform.naming import Namer
from loopwright.transform.step import FactorStep
from loopwright.transform.vector.groups import Lockstep

_LEAST_TRIPS = 32  # a shorter loop would consist mostly of its edges


def plan_lockstep(
    step: FactorStep, nest: Nest, loop: Loop, around: tuple[Loop, ...]
) -> tuple[Nest, Lockstep, Namer, dict[Symbol, Poly]]:
    """Checks that groups of the loop's iterations may run side by side.

    An inner loop whose bounds use the counter is cut into the range that the whole group has in common, and
    edges that each iteration runs alone. The new bounds use a symbol for the group's first iteration, the
    corner. The caller substitutes the returned value for it after copying the body.
    """
    first: Refusal | None = None
    for chosen in _choices(loop):
        namer = Namer(nest)
        try:
            if not chosen:
                lockstep = Lockstep(nest, loop, branches=True)
                return step.check_if_parallel(lockstep.check(step, around), loop, around), lockstep, namer, {}
            old, corner = loop.range, namer.symbol("corner", loop.var.type.promoted, "iterator")
            reach = old.step * (step.factor - 1)
            groups = Range(corner, old.first, old.last - reach, old.step * step.factor)
            group = Range(loop.var, Poly.of(corner), Poly.of(corner) + reach, old.step)
            ranges = [*(outer.range for outer in around), groups, group]
            body = tuple(_cut(loop.body, group, chosen, ranges, namer))
            lockstep = Lockstep(nest, replace(loop, range=group, body=body), branches=True)
            checked = lockstep.check(step, (*around, Loop("", loop.line, groups, ())))
            return step.check_if_parallel(checked, loop, around), lockstep, namer, {corner: Poly.of(loop.var)}
        except Refusal as refusal:
            first = first or refusal
    assert first is not None
    raise first


def _choices(loop: Loop) -> Iterator[tuple[str, ...]]:
    """Sets of child loops to cut, largest first. Cutting a shallow child gains little, and may be illegal."""
    moving = [
        node
        for node in loop.body
        if isinstance(node, Loop) and any(_moves(inner, loop.var) for inner in tree.loops([node]))
    ]
    deepest = [node for node in moving if tree.depth(node) == max(map(tree.depth, moving))]
    choices: tuple[list[Loop], ...] = (moving, deepest, deepest[:1], [])
    return iter(dict.fromkeys(tuple(node.label for node in nodes) for nodes in choices))


def _moves(loop: Loop, var: Symbol) -> bool:
    bounds = loop.range
    short = bounds.most_trips is not None and bounds.most_trips < _LEAST_TRIPS
    if var not in bounds.symbols or abs(bounds.step) > 1 or loop.pragma or short:
        return False
    factors = (gap.coefficient(var) for gap in bounds.gaps)
    return all(factor is not None and factor.constant is not None for factor in factors)


def _cut(
    nodes: Sequence[Node], group: Range, chosen: Collection[str] | None, ranges: list[Range], namer: Namer
) -> Iterator[Node]:
    for node in nodes:
        if not isinstance(node, Loop) or (chosen is not None and node.label not in chosen):
            yield node
        elif group.var not in node.range.symbols:
            yield replace(node, body=tuple(_cut(node.body, group, None, [*ranges, node.range], namer)))
        elif not _moves(node, group.var):
            yield node
        else:
            low, high = _common(node.range.low, "max", group), _common(node.range.high, "min", group)
            before, after = (simplify_loops([end], ranges, deep=False) for end in edges(node, low, high))
            yield from (namer.copy(end, "edge") for end in before)
            yield from _cut([with_bounds(node, low, high)], group, None, ranges, namer)
            yield from (namer.copy(end, "edge") for end in after)


def _common(bound: Poly, kind: Literal["min", "max"], group: Range) -> Poly:
    """The bound for the whole group. Each alternative is linear, so the group's two ends decide."""
    parts = bound.alternatives(kind)
    return combine(
        kind, [part.substitute({group.var: end}) for part in parts for end in (group.low, group.high)]
    )
