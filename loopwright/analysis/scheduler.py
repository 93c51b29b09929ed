"""The order that isl's own scheduler would give to a band of loops."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import islpy as isl

from loopwright.analysis.dependences import (
    collide_anywhere,
    collisions,
    matched_subscripts,
    may_conflict,
    placed_accesses,
)
from loopwright.analysis.sets import TooHard, limit_effort
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest

_MOST_ACCESSES = 40
_SIDE = 1000
_IN: Any = isl.dim_type.in_


def isl_schedule(nest: Nest, band: Sequence[Loop], around: Sequence[Loop]) -> list[list[int]]:
    """For each new loop, outermost first, the factors of the old counters. Empty if isl has no answer.

    The answer is only advice. The caller turns it into steps, and each step checks its own legality.
    """
    own = set(band[-1].locals).union(*(loop.locals for loop in tree.loops(band[-1].body)))
    placed = [each for each in placed_accesses(band[0], around) if each[0].base.symbol not in own]
    if len(placed) > _MOST_ACCESSES:
        return []
    pairs = [(a, b) for a in placed for b in placed if may_conflict(nest, a[0], b[0])]
    if not pairs or any(collide_anywhere(nest, a[0], b[0]) for a, b in pairs):
        return []
    try:
        relations = [
            collisions(nest, a, b, matched, around).relation([loop.var for loop in band])
            for a, b in pairs
            if (matched := matched_subscripts(a[0], b[0], around)) is not None
        ]
        with limit_effort():
            return _rows(reduce(lambda a, b: a.union(b), relations), len(band))
    except TooHard:
        return []


def _rows(touching: Any, depth: int) -> list[list[int]]:
    # The sizes have been projected out, and isl can shorten only distances that have a bound.
    counters = [f"x{at}" for at in range(depth)]
    box: Any = isl.Set(f"{{ [{', '.join(counters)}] : 0 <= {', '.join(counters)} < {_SIDE} }}")
    ordered: Any = isl.UnionMap.from_map(touching.intersect(box.lex_lt_set(box)).coalesce())
    constraints: Any = isl.ScheduleConstraints.on_domain(isl.UnionSet.from_set(box))
    schedule = constraints.set_validity(ordered).set_proximity(ordered).compute_schedule()
    function: Any = isl.PwMultiAff.from_map(isl.Map.from_union_map(schedule.get_map())).as_multi_aff()
    rows = [function.get_at(at) for at in range(function.dim(isl.dim_type.out))]
    factors = [[row.get_coefficient_val(_IN, at).to_python() for at in range(depth)] for row in rows]
    return [row for row in factors if any(row)]
