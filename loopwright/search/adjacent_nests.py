"""Schedules for a run: nests that follow each other, read as one so that they can be fused."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from loopwright.ir import tree
from loopwright.ir.memory import Access, Base
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.search.schedule_builder import Outcomes, ScheduleBuilder
from loopwright.search.seeds import SEEDS, Steps
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.loops.fuse import Fuse
from loopwright.transform.loops.interchange import Interchange
from loopwright.transform.memory.replace import Replace, Reuse
from loopwright.transform.vector.jam import Jam

_BLOCKS = 2  # of vectors


def streams(nodes: Sequence[Node]) -> list[tuple[Access, tuple[Loop, ...]]]:
    """The accesses of the deepest statements that reach a new element in every iteration."""
    deepest = max(map(tree.depth, nodes))
    return [
        (access, leaf.around)
        for leaf in tree.leaves(nodes)
        if len(leaf.around) == deepest
        for access in leaf.statement.accesses
        if access.base.kind != "local"
        and all(any(loop.var in subscript.symbols for subscript in access.subscripts) for loop in leaf.around)
    ]


def shared_streams(earlier: Sequence[Node], later: Sequence[Node]) -> set[Base]:
    """The arrays that both go through just once, so that only fusing them can reuse an element."""
    return {access.base for access, _ in streams(earlier)} & {access.base for access, _ in streams(later)}


def reused_arrays(run: Nest) -> set[Base]:
    parts = run.body
    return {base for at in range(1, len(parts)) for base in shared_streams(parts[:at], parts[at : at + 1])}


def _leaders(root: Loop, arrays: Collection[Base]) -> list[tuple[str, Steps]]:
    """The loops that might be outermost, those over rows first, each with the step that moves it there."""
    accesses = [access for access in tree.accesses([root]) if access.base in arrays]

    def axis(loop: Loop) -> int:
        axes = (at for a in accesses for at, each in enumerate(a.subscripts) if loop.var in each.symbols)
        return min(axes, default=len(accesses))

    ranked = sorted(tree.band(root), key=axis) if accesses else tree.band(root)
    return [(loop.label, () if loop is root else (Interchange((root.label, loop.label)),)) for loop in ranked]


def outer_fusions(outcome: Outcomes) -> Iterator[tuple[str, Steps]]:
    """Ways to give the whole run one outermost loop, with that loop's label."""
    nest = ScheduleBuilder(outcome).nest
    first, *later = (node for node in nest.body if isinstance(node, Loop))
    arrays = reused_arrays(nest)
    for head, turn in _leaders(first, arrays):
        builder = ScheduleBuilder(outcome)
        if builder.take(*turn) and all(
            any(builder.take(*steps, Fuse(head, label)) for label, steps in _leaders(root, arrays))
            for root in later
        ):
            yield head, builder.steps


def _after(outcome: Outcomes, steps: Steps, family: str) -> Iterator[Steps]:
    """A family's seeds for the nest that these steps leave."""
    found = (steps + more for more in SEEDS[family](lambda more: outcome(steps + more)))
    return (longer for longer in found if isinstance(outcome(longer), Nest))


def fusions(outcome: Outcomes) -> Iterator[tuple[str, Steps]]:
    """Each outer fusion, and then the same with the loops inside fused too."""
    for head, steps in outer_fusions(outcome):
        for deeper in dict.fromkeys([steps, *_after(outcome, steps, "fusion")]):
            yield head, deeper


def _jammed(outcome: Outcomes, head: str, steps: Steps, rows: int) -> Steps:
    builder = ScheduleBuilder(outcome, steps)
    main = [loop for loop in tree.loops(builder.nest.body) if not tree.is_leftover(loop)]
    inner = [loop.label for loop in main if tree.is_innermost(loop) and loop.label != head]
    for label in inner:
        builder.take(Replace(label))
    if not inner or not builder.take(Jam(head, rows)):
        return steps
    for label in inner:
        builder.take(Reuse(label))
    return builder.steps


def fusion_seeds(outcome: Outcomes) -> Iterator[Steps]:
    """Seeds for a run: the deepest fusion, then that with several rows at once, then the others."""
    found = list(fusions(outcome))
    likeliest = [(head, steps) for head, steps in reversed(found) if head == found[0][0]]
    plain = [(head, steps) for head, steps in likeliest if not isinstance(steps[-1], Reuse)]
    yield from (steps for _, steps in likeliest[:1])
    yield from (_jammed(outcome, head, steps, rows) for rows in (4, 8) for head, steps in plain)
    for head, outer in plain[-1:]:
        blocks = _after(outcome, outer, "lanes")
        yield from islice((steps for steps in blocks if Distribute(head) not in steps), _BLOCKS)
    yield from (steps for _, steps in found)
