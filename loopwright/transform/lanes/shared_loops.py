"""Gives the inner loops bounds that are the same for all lanes."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.transform.lanes.folding import recombined


def _shared(loop: ir.For, lanes: Range) -> ir.For:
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
            body = (ir.If(loop.line, binary(order, ir.Affine(Poly.of(old.var)), ir.Affine(end)), body),)
            outermost = [end.substitute({lane: at}) for at in (lanes.first, lanes.last)]
            end = combine("min" if order == ">=" else "max", outermost)
        ends.append(end)
    first, last = ends if old.step > 0 else reversed(ends)
    return replace(loop, range=Range(old.var, first, last, old.step), body=body)


def _is_monotonic(bound: Poly, lane: Symbol) -> bool:
    """Whether the first and the last lane have the least and the greatest value of a bound."""
    factor = bound.coefficient(lane)
    return factor is not None and lane not in factor.symbols


def _substituted(nodes: Sequence[ir.Node], values: dict[Symbol, Poly], lanes: Range) -> tuple[ir.Node, ...]:
    def poly(old: Poly) -> Poly:
        return recombined(old.substitute(values))

    def change(old: ir.Expression) -> ir.Expression:
        if isinstance(old, ir.Lvalue):
            return replace(old, path=tuple(poly(e) if isinstance(e, Poly) else e for e in old.path))
        return ir.Affine(poly(old.poly), old.type) if isinstance(old, ir.Affine) else old

    # The bounds of the loops within may now depend on the lane.
    return with_shared_loops(ir.rewritten(nodes, change), lanes)


def with_shared_loops(nodes: Sequence[ir.Node], lanes: Range) -> tuple[ir.Node, ...]:
    return ir.transformed(nodes, lambda node: _shared(node, lanes) if isinstance(node, ir.For) else node)
