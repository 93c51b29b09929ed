"""Whole schedules of different structure for a search to start from. No single step of them need gain."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from loopwright.analysis.dependences import dependences
from loopwright.analysis.scheduler import isl_schedule
from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Loop, Nest, Node
from loopwright.ir.poly import Poly
from loopwright.ir.refusal import Refusal
from loopwright.search.lane_seeds import lane_seeds
from loopwright.search.moves import bands
from loopwright.search.register_blocks import FAMILIES, register_blocks
from loopwright.search.schedule_builder import Outcomes, ScheduleBuilder, hottest, summed_over
from loopwright.transform.loops.fuse import Fuse
from loopwright.transform.loops.interchange import Interchange, Reorder
from loopwright.transform.loops.skew import Skew
from loopwright.transform.loops.split import Split
from loopwright.transform.loops.tile import Tile
from loopwright.transform.loops.wavefront import Wavefront
from loopwright.transform.memory.hold import Hold
from loopwright.transform.memory.replace import Hoist, Replace, Reuse
from loopwright.transform.openmp.parallel import Parallel
from loopwright.transform.searches.plan import surroundings
from loopwright.transform.searches.step import Skip
from loopwright.transform.step import Step
from loopwright.transform.vector.accumulate import Accumulate
from loopwright.transform.vector.jam import Jam

Steps = tuple[Step, ...]
_FEW = 8  # iterations, to share among threads
# Steps at a time, and the sides of a block, for grids of one, two and three or more dimensions.
_WAVES = (
    ((32, 1024), (128, 512)),
    ((8, 2), (16, 32, 256), (4, 2)),
    ((4, 4, 16), (2, 2), (8, 8, 8)),
)


def _wavefronts(outcome: Outcomes) -> Iterator[Steps]:
    for loop in tree.loops(ScheduleBuilder(outcome).nest.body):
        depth = tree.depth(loop)
        deepest = [leaf for leaf in tree.leaves([loop]) if len(leaf.around) == depth]
        subscripts = [s for leaf in deepest for access in leaf.statement.accesses for s in access.subscripts]
        repeats = subscripts and not any(loop.var in subscript.symbols for subscript in subscripts)
        dimensions = min(depth - 1, len(_WAVES))
        for steps, *blocks in _WAVES[dimensions - 1] if repeats and dimensions else ():
            yield (Wavefront(loop.label, steps, tuple(blocks)),)


def _recurs(nest: Nest, leaf: tree.Leaf) -> bool:
    """Whether the innermost loop waits for what it has just stored in an array."""
    try:
        found = dependences(nest, leaf.around[-1], leaf.around[:-1])
    except Refusal:
        return False
    moving = (d for d in found if d.sink.access.moves_with(leaf.around[-1].var))
    return any(d.carried and d.kind == "flow" and d.proven for d in moving)


def _pipelines(outcome: Outcomes) -> Iterator[Steps]:
    """Several rows of a recurrence at once, each a little behind the one before."""
    nest = ScheduleBuilder(outcome).nest
    perfect = (leaf for leaf in hottest(nest) if leaf.around[1:] and not leaf.around[-2].body[1:])
    pairs = [leaf.around[-2:] for leaf in perfect if _recurs(nest, leaf)]
    for rows, factor in ((4, 2), (8, 2), (4, 1), (8, 3)):
        for swapped in (False, True):
            builder = ScheduleBuilder(outcome)
            for pair in pairs:
                outer, inner = (loop.label for loop in pair[:: -1 if swapped else 1])
                swap = [Interchange((outer, inner))] if swapped else []
                builder.take(*swap, Skew(outer, inner, factor), Jam(outer, rows))
            yield builder.steps


def _pivots(outcome: Outcomes) -> Iterator[Steps]:
    """A loop that reads `a[i][k]` while it writes `a[i][j]` has no dependence on either side of k."""
    builder = ScheduleBuilder(outcome)
    for leaf in hottest(builder.nest):
        inner, accesses = leaf.around[-1], tree.accesses(leaf.around[-1].body)
        for outer in leaf.around[:-1]:
            met = (
                (store.base, tuple(s.substitute({inner.var: Poly.of(outer.var)}) for s in store.subscripts))
                for store in accesses
                if store.writes and store.moves_with(inner.var)
            )
            if not {(a.base, a.subscripts) for a in accesses}.isdisjoint(met):
                builder.take(Split(inner.label, outer.label))
    yield builder.steps
    for loop in tree.loops(builder.nest.body) if builder.steps else ():
        if tree.is_innermost(loop) and loop.range.most_trips is None:
            builder.take(Hoist(loop.label))
    yield builder.steps


def _held_loads(outcome: Outcomes) -> Iterator[Steps]:
    builder = ScheduleBuilder(outcome)
    for node in builder.nest.body:
        if isinstance(node, Loop):
            builder.take(Hold(node.label))
    yield builder.steps


def _skipped_blocks(outcome: Outcomes) -> Iterator[Steps]:
    places = list(surroundings(ScheduleBuilder(outcome).nest.body))
    loops = (p.node if isinstance(p.node, IrregularLoop) else p.around[-1] for p in places)
    labels = dict.fromkeys(loop.label for loop in loops)
    for block in (256, 64):
        builder = ScheduleBuilder(outcome)
        for label in labels:
            builder.take(Skip(label, block))
        yield builder.steps


def _fusions(outcome: Outcomes) -> Iterator[Steps]:
    """Neighbouring loops of equal depth, from the outside in, one level more each time."""
    builder = ScheduleBuilder(outcome)

    def fuse_one(depth: int) -> bool:
        nest = builder.nest
        inner = (n for n, around in tree.walk(nest.body) if isinstance(n, Loop) and len(around) == depth - 1)
        blocks = [loop.body for loop in inner if not tree.is_leftover(loop)] if depth else [nest.body]
        return any(
            builder.take(Fuse(a.label, b.label))
            for block in blocks
            for a, b in pairwise(block)
            if isinstance(a, Loop) and isinstance(b, Loop) and tree.depth(a) == tree.depth(b)
            if not (tree.is_leftover(a) or tree.is_leftover(b))
        )

    for depth in range(max(map(tree.depth, builder.nest.body))):
        while fuse_one(depth):
            pass
        yield builder.steps
    for leaf in hottest(builder.nest) if builder.steps else ():
        builder.take(Reuse(leaf.around[-1].label))
    yield builder.steps


def _split_sums(outcome: Outcomes) -> Iterator[Steps]:
    nest = ScheduleBuilder(outcome).nest
    sums = [leaf for leaf in hottest(nest) if leaf.around[-1] in summed_over(leaf)]
    for vectors, rows in ((1, 4), (4, 1), (1, 8)):
        builder = ScheduleBuilder(outcome)
        for leaf in sums:
            saved, label = builder.steps, leaf.around[-1].label
            size = max(access.type.size for access in leaf.statement.accesses if access.writes) or 8
            builder.take(Replace(label))
            if not builder.take(Accumulate(label, max(2, vectors * nest.site.vector_bytes // size))):
                builder.steps = saved
            elif rows > 1 and leaf.around[1:]:
                builder.take(Jam(leaf.around[-2].label, rows))
        yield builder.steps


def _from_isl(outcome: Outcomes) -> Iterator[Steps]:
    """isl's schedule for each band, as skews and a reordering; then the same tiled, as Pluto does."""
    builder, ordered = ScheduleBuilder(outcome), []
    for band in bands(builder.nest):
        if band[1:] and all(loop.range.step == 1 for loop in band):
            nest = ScheduleBuilder(outcome).nest
            rows = isl_schedule(nest, band, tree.find(nest, band[0].label)[1])
            spelled = _spelled(rows, [loop.label for loop in band])
            if spelled and builder.take(*spelled[0]):
                ordered.append(spelled[1])
    yield builder.steps
    for labels in ordered:
        builder.take(Tile(labels, (*(32,) * (len(labels) - 1), 256)))
    yield builder.steps


def _spelled(rows: list[list[int]], labels: list[str]) -> tuple[Steps, tuple[str, ...]] | None:
    """Turns isl's schedule into skews and a reordering, and also returns the new order of the loops.

    None unless each new counter is an old one plus multiples of those outside it.
    """
    own = [max(at for at, factor in enumerate(row) if factor) for row in rows]
    if sorted(own) != list(range(len(labels))):
        return None
    if any(row[at] != 1 or min(row) < 0 for row, at in zip(rows, own, strict=True)):
        return None
    # The innermost is skewed first, while the counters outside it are still the old ones.
    skews: Steps = tuple(
        Skew(labels[outer], labels[at], factor)
        for at, row in sorted(zip(own, rows, strict=True), reverse=True)
        for outer, factor in enumerate(row[:at])
        if factor
    )
    order = tuple(labels[at] for at in own)
    return skews if own == sorted(own) else (*skews, Reorder(order)), order


SEEDS: dict[str, Callable[[Outcomes], Iterator[Steps]]] = {
    **{name: partial(register_blocks, shapes=shapes) for name, shapes in FAMILIES.items()},
    "lanes": lane_seeds,
    "hold": _held_loads,
    "skip": _skipped_blocks,
    "wavefront": _wavefronts,
    "pipeline": _pipelines,
    "pivot": _pivots,
    "split sums": _split_sums,
    "fusion": _fusions,
    "isl": _from_isl,
}


def add_threads(outcome: Outcomes, steps: Steps) -> Steps:
    """Adds `parallel` to each main part of the nest, at the outermost loop that allows it."""
    builder = ScheduleBuilder(outcome, steps)

    def take(loop: Loop) -> bool:
        """Where each thread would need its own copy of a whole grid, they had better share one."""
        new = outcome((*builder.steps, Parallel(loop.label)))
        added = new.buffers[len(builder.nest.buffers) :] if isinstance(new, Nest) else ()
        grids = any(sum(extent.constant is None for extent in buffer.extents) > 1 for buffer in added)
        return not grids and builder.take(Parallel(loop.label))

    def share(nodes: tuple[Node, ...]) -> None:
        for loop in (node for node in nodes if isinstance(node, Loop) and not node.pragma):
            short = (loop.range.most_trips or _FEW) < _FEW
            if ".pack" in loop.label and nodes is top and tree.depth(loop) > 2:  # a whole operand
                builder.take(Parallel(loop.label))
            elif not tree.is_leftover(loop) and (short or not take(loop)):
                share(loop.body)

    top = builder.nest.body
    share(top)
    return builder.steps
