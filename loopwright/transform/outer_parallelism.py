"""Brings a nest's parallel loops outward, where a kernel can share them out."""

from collections.abc import Iterator
from contextlib import suppress

from loopwright.analysis.dependences import dependences, independent
from loopwright.analysis.reductions import common_operator
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.refusal import Refusal
from loopwright.transform.loops.absorb import Absorb
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.loops.interchange import Interchange
from loopwright.transform.memory.privatise import Privatise
from loopwright.transform.schedule import Schedule, apply_step
from loopwright.transform.step import Step

_MAX_STEPS, _LOOKAHEAD, _DEPTH = 8, 3, 3


def expose_parallelism(nest: Nest) -> tuple[Schedule, Nest]:
    """Privatises, and then distributes, absorbs and interchanges while a few such steps raise the score."""
    steps: tuple[Step, ...] = ()
    for label in tree.labels(nest.body):
        if private := _privatised(nest, label):
            steps, nest = (*steps, private[0]), private[1]
    while len(steps) < _MAX_STEPS and (better := _better(nest)):
        steps, nest = steps + better[0], better[1]
    return Schedule(steps), nest


def _privatised(nest: Nest, label: str) -> tuple[Step, Nest] | None:
    """The step that makes a loop the outermost parallel one, with as many as possible of those within it."""
    loop, around = tree.find(nest, label)
    if not isinstance(loop, Loop):
        return None
    band = tuple(inner.label for inner in tree.band(loop)[:_DEPTH])
    for depth in range(len(band), 0, -1):
        with suppress(Refusal):
            if any(_only_reduces(nest, each.label) for each in (*around, loop)):
                break
            new = apply_step(step := Privatise(band[:depth]), nest)
            # A kernel cannot allocate a buffer.
            if not new.buffers and all(_only_reduces(new, each) for each in band[:depth]):
                return step, new
    return None


def _only_reduces(nest: Nest, label: str) -> bool:
    loop, around = tree.find(nest, label)
    assert isinstance(loop, Loop)
    ends = ((d.source.access, d.sink.access) for d in dependences(nest, loop, around) if d.carried)
    return all(
        common_operator(pair, in_parts=True) and (nest.reassociate or pair[0].type.kind != "float")
        for pair in ends
    )


def _better(nest: Nest) -> tuple[tuple[Step, ...], Nest] | None:
    frontier: list[tuple[tuple[Step, ...], Nest]] = [((), nest)]
    now = _score(nest)
    for _ in range(_LOOKAHEAD):
        frontier = [((*steps, step), new) for steps, old in frontier[:6] for step, new in _moves(old)]
        best = max(frontier, key=lambda pair: _score(pair[1]), default=None)
        if best and _score(best[1]) > now:
            return best
    return None


def _moves(nest: Nest) -> Iterator[tuple[Step, Nest]]:
    for loop, around in tree.walk(nest.body):
        if not isinstance(loop, Loop) or not tree.loops(loop.body):
            continue
        inner, steps = loop.body[0], list[Step]()
        if loop.body[1:]:
            steps = [Distribute(loop.label), Absorb(loop.label)]
        elif isinstance(inner, Loop) and not independent(nest, loop, around):
            steps = [Interchange((loop.label, inner.label))]
        for step in steps:
            with suppress(Refusal):
                yield step, apply_step(step, nest)


def _score(nest: Nest) -> float:
    """Sums, mainly over the deepest statements, the parallel loops in a band less the loops around it."""
    leaves = tree.leaves(nest.body)
    deepest, total = max((len(leaf.around) for leaf in leaves), default=0), 0.0
    for leaf in leaves:
        free = [independent(nest, loop, leaf.around[:at]) for at, loop in enumerate(leaf.around)]
        if any(free):
            first = free.index(True)
            band = tree.band(leaf.around[first])[:_DEPTH]
            width = next((at for at, _ in enumerate(band) if not free[first + at]), len(band))
            total += (width - 0.75 * first + len(free)) * (1 if len(free) == deepest else 0.01)
    return total
