"""The other ways to share a schedule's loops among threads, for a search to try around its leaders."""

from collections.abc import Iterable, Iterator

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.search.schedule_builder import ScheduleBuilder
from loopwright.search.space import Space, interleave
from loopwright.transform.openmp.clauses import SETTINGS, Coalesce, Dealing, Dynamic, Guided, Static, Threads
from loopwright.transform.openmp.parallel import Parallel, shared_loops
from loopwright.transform.schedule import Schedule
from loopwright.transform.step import Step

_LEVELS = 3
# Iterations that a thread takes at a time: of a loop with others inside it, and of an innermost one.
_OUTER_CHUNKS, _INNER_CHUNKS = (1, 8), (4096, 32768)


def main_loops(nest: Nest) -> list[Loop]:
    """The parallel loops, except remainders and loops that fill buffers."""
    return [loop for loop in tree.loops(nest.body) if loop.threaded and not tree.is_leftover(loop)]


def serial(schedule: Schedule) -> Schedule:
    return Schedule(tuple(step for step in schedule.steps if not isinstance(step, (Parallel, *SETTINGS))))


def placements(space: Space, schedule: Schedule) -> Iterator[Schedule]:
    """Puts threads on the outermost loops that allow them, however short, and then further in."""
    steps = serial(schedule).steps
    if not isinstance(space.outcome(steps), Nest):
        return

    def share(nodes: Iterable[Node], skipped: int) -> None:
        for node in nodes:
            if not isinstance(node, Loop):
                share(tree.children(node), skipped)
            elif not tree.is_leftover(node):
                legal = isinstance(space.outcome((*builder.steps, Parallel(node.label))), Nest)
                if skipped or not builder.take(Parallel(node.label)):
                    share(node.body, max(skipped - legal, 0))

    for level in range(_LEVELS):
        builder = ScheduleBuilder(space.outcome, steps)
        share(builder.nest.body, level)
        if builder.steps == steps:
            return
        yield Schedule(builder.steps)


def settings(space: Space, schedule: Schedule, threads: int) -> Iterator[Schedule]:
    """Changes one OpenMP setting on all the schedule's parallel loops, each kind of setting in turn."""
    loops = main_loops(space.nest(schedule))

    def changed(kind: type[Step], steps: Iterable[Step]) -> Schedule | None:
        others = tuple(step for step in schedule.steps if not isinstance(step, kind))
        builder = ScheduleBuilder(space.outcome, others)
        return Schedule(builder.steps) if [step for step in steps if builder.take(step)] else None

    def chunk(loop: Loop, size: int) -> int | None:
        count = (_INNER_CHUNKS if tree.is_innermost(shared_loops(loop)[-1]) else _OUTER_CHUNKS)[size]
        return count if count > 1 else None

    def dealings() -> Iterator[Schedule | None]:
        yield changed(Dealing, (Dynamic(loop.label, chunk(loop, 0)) for loop in loops))
        yield changed(Dealing, (Guided(loop.label, chunk(loop, 0)) for loop in loops))
        yield changed(Dealing, (Dynamic(loop.label, chunk(loop, 1)) for loop in loops))
        # Blocks are what a loop gets by default, but for a triangle, whose rows are dealt out in turn.
        turns = (None if _in_turns(loop) else chunk(loop, 0) or 1 for loop in loops)
        yield changed(Dealing, map(Static, (loop.label for loop in loops), turns))

    bands = [tuple(inner.label for inner in tree.band(loop)) for loop in loops]
    depths = (
        changed(Coalesce, (Coalesce(band[:depth]) for band in bands if len(band) >= depth))
        for depth in range(2, _LEVELS + 1)
    )
    counts = dict.fromkeys(n for n in (threads // 2, threads * 3 // 4, threads // 4) if n > 1)
    fewer = (changed(Threads, (Threads(loop.label, count) for loop in loops)) for count in counts)
    kinds = [dealings(), depths, fewer, placements(space, schedule)] if loops else []
    return interleave([filter(None, kind) for kind in kinds])


def _in_turns(loop: Loop) -> bool:
    return loop.pragma is not None and (loop.pragma.dealing, loop.pragma.chunk) == ("static", 1)
