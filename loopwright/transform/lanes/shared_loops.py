"""Gives the inner loops bounds that are the same for all lanes."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.ir import kernel as k
from loopwright.ir.builder import binary
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.transform.lanes.folding import recombined


def _shared(loop: k.For, lanes: Range) -> k.For:
    """The loop runs over all of its lanes' iterations, and a test keeps each lane within its own bounds.

    A window that moves with the lane, or a loop with long steps, is counted from its start instead.
    """
    old, lane, body = loop.range, lanes.var, loop.body
    if lane in old.first.symbols and (abs(old.step) != 1 or lane not in old.span.symbols):
        body = _substituted(body, {old.var: old.first + old.var}, lanes)
        old = Range(old.var, ZERO, old.last - old.first, old.step)
    ends = []
    for end, order in ((old.low, ">="), (old.high, "<=")):
        if lane in end.symbols:
            if not _is_monotonic(end, lane):
                raise Refusal(loop.line, f"the lanes cannot share the counter of loop {loop.label}")
            body = (k.If(loop.line, binary(order, k.Affine(Poly.of(old.var)), k.Affine(end)), body),)
            outermost = [end.substitute({lane: at}) for at in (lanes.first, lanes.last)]
            end = combine("min" if order == ">=" else "max", outermost)
        ends.append(end)
    first, last = ends if old.step > 0 else reversed(ends)
    return replace(loop, range=Range(old.var, first, last, old.step), body=body)


def _is_monotonic(bound: Poly, lane: Symbol) -> bool:
    """Whether the first and the last lane have the least and the greatest value of a bound."""
    factor = bound.coefficient(lane)
    return factor is not None and lane not in factor.symbols


def _substituted(nodes: Sequence[k.Node], values: dict[Symbol, Poly], lanes: Range) -> tuple[k.Node, ...]:
    def poly(old: Poly) -> Poly:
        return recombined(old.substitute(values))

    def change(old: k.Expression) -> k.Expression:
        if isinstance(old, k.Lvalue):
            return replace(old, path=tuple(poly(e) if isinstance(e, Poly) else e for e in old.path))
        return k.Affine(poly(old.poly), old.type) if isinstance(old, k.Affine) else old

    # The bounds of the loops within may now depend on the lane.
    return with_shared_loops(k.rewritten(nodes, change), lanes)


def with_shared_loops(nodes: Sequence[k.Node], lanes: Range) -> tuple[k.Node, ...]:
    return k.transformed(nodes, lambda node: _shared(node, lanes) if isinstance(node, k.For) else node)
