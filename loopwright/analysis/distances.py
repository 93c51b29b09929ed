"""How far back a dependence can reach, which says how much a loop must be shifted or skewed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopwright.analysis.dependences import (
    MAX_PAIRS,
    collide_anywhere,
    collisions,
    matched_subscripts,
    may_conflict,
    placed_accesses,
)
from loopwright.analysis.sets import TooHard
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly


@dataclass(frozen=True, slots=True)
class MaxDistance:
    distance: float  # infinite where it has no constant bound; minus infinity where nothing depends
    source: Access | None = None
    sink: Access | None = None


def max_distance(
    nest: Nest,
    around: Sequence[Loop],
    source: tuple[Loop, Poly],
    sink: tuple[Loop, Poly],
    carrier: Loop | None = None,
    ignored: Callable[[Access], bool] = lambda _: False,
) -> MaxDistance:
    """The greatest value of the source's position less the sink's, over instances that touch the same memory.

    `source` and `sink` are each a loop and a position in it. Both instances are in one iteration of the loops
    `around`. A `carrier` is a loop between those and the two loops; the sink is then in a later iteration of
    the carrier than the source.
    """
    outer = (*around, carrier) if carrier else tuple(around)
    first, second = (
        [
            (access, loops)
            for access, loops in placed_accesses(loop, outer)
            if not ignored(access)
            and not any(access.base.symbol in inner.locals for inner in loops[len(outer) :])
        ]
        for loop, _ in (source, sink)
    )
    if len(first) * len(second) > MAX_PAIRS:
        raise TooHard
    found = MaxDistance(-math.inf)
    for a, b in ((a, b) for a in first for b in second if may_conflict(nest, a[0], b[0])):
        matched = [] if collide_anywhere(nest, a[0], b[0]) else matched_subscripts(a[0], b[0], around)
        if matched is None:
            continue
        system = collisions(nest, a, b, matched, around)
        if carrier:
            system.precede(carrier.var, carrier.range.sign)
        if (distance := system.most(source[1], sink[1])) > found.distance:
            found = MaxDistance(distance, a[0], b[0])
            if distance == math.inf:
                break
    return found
