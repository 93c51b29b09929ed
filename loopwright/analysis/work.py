"""A low estimate of the original nest's cost. A guard may cost only a small part of it."""

from collections import Counter
from collections.abc import Sequence

from loopwright.analysis.reductions import common_operator
from loopwright.ir import tree
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Node, Statement
from loopwright.ir.poly import ONE, ZERO, Poly, combine
from loopwright.ir.ranges import Range

LANES = 16  # accesses that a vectorised loop makes in the time of one scalar access


def estimate_work(body: Sequence[Node], certain: Sequence[tuple[Range, ...]]) -> Poly:
    """Counts in accesses of a vectorised loop. A loop that is not `certain` to run counts nothing."""
    costs = []
    for loop, around in tree.walk(body):
        if isinstance(loop, Loop) and (ranges := (*(outer.range for outer in around), loop.range)) in certain:
            costs.append(iterations(ranges) * _iteration_cost(loop))
    # Beside `n * m`, `n` matters little. A loop is left out as a whole, since a part of it may be negative.
    terms = [Counter(monomial) for monomial in sum(costs, ZERO).terms]

    def is_minor(cost: Poly) -> bool:
        return all(any(Counter(monomial) < term for term in terms) for monomial in cost.terms)

    return sum((cost for cost in costs if not is_minor(cost)), ZERO)


def iterations(ranges: Sequence[Range]) -> Poly:
    """A triangle is taken to be as wide as its middle row."""
    count = ONE
    for bounds in reversed(ranges):
        middle = combine("div", [bounds.low + bounds.high, Poly.of(2)])
        trips = bounds.span + 1 if bounds.span.constant is not None else bounds.span - bounds.span.offset
        count = count.substitute({bounds.var: middle}) * combine("div", [trips, Poly.of(abs(bounds.step))])
    return count


def _iteration_cost(loop: Loop) -> int:
    own = [access for node in loop.body if isinstance(node, Statement) for access in node.accesses]
    elements = [access for access in own if access.path and access.always and access.type.kind != "pointer"]
    vectorisable = tree.is_innermost(loop) and all(_vectorisable(access, loop) for access in own)
    return max(len(elements), 1) * (1 if vectorisable else LANES)


def _vectorisable(access: Access, loop: Loop) -> bool:
    if access.moves_with(loop.var):
        return access.in_order(loop.var)
    return access.exact and not (common_operator([access]) and access.type.kind == "float")
