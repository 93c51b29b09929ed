"""The spaces of schedules: stages of moves, of which a schedule takes at most one from each."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations
from typing import TypeVar

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.ir.refusal import Refusal
from loopwright.search import moves
from loopwright.search.moves import Move, Perhaps
from loopwright.search.schedule_builder import Outcomes
from loopwright.search.seeds import SEEDS, Steps, add_threads
from loopwright.transform.schedule import STEPS, Schedule, apply_step
from loopwright.transform.step import MAX_FACTOR, Step
from loopwright.transform.vector.jam import Jam

_REMEMBERED = 1500
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Stage:
    name: str
    moves: Callable[[Nest], Iterable[Move]]
    shapes: bool = False  # it may be worth nothing until a later stage has built on it


def stages(name: str) -> tuple[Stage, ...]:
    if name == "looplearner":
        return (
            Stage("interchange", moves.interchanges, shapes=True),
            Stage("jam or tile", lambda nest: chain(moves.proposed(nest, [Jam]), moves.paper_tilings(nest))),
            Stage("distribute", moves.paper_distributions),
            Stage("unroll", moves.unrollings),
        )
    return (
        _default_stage("distribute", moves.distributions, shapes=True),
        _default_stage("order", moves.interchanges, moves.sinkings, shapes=True),
        _default_stage("tile", moves.tilings, moves.paper_tilings),
        _default_stage("block", moves.blockings),
        _default_stage("split", moves.inner_distributions, moves.trimmings),
        _default_stage("unroll", moves.unrollings),
    )


def _default_stage(name: str, *sources: Callable[[Nest], Iterable[Move]], shapes: bool = False) -> Stage:
    """The moves of the sources, and then the proposals of each registered step that names this stage."""
    kinds = [kind for kind in STEPS.values() if kind.stage == name]
    return Stage(
        name, lambda nest: chain(*(each(nest) for each in sources), moves.proposed(nest, kinds)), shapes
    )


class Space:
    """The legal schedules of one nest. It remembers recent nests, since schedules share their beginnings."""

    def __init__(self, nest: Nest, name: str) -> None:
        self.root, self.stages = nest, stages(name)
        self.closed = name == "looplearner"  # a search may not step outside the stages
        self._first: dict[int, Schedule] = {}
        self._nests: OrderedDict[tuple[Step, ...], Nest | Refusal] = OrderedDict()
        self.is_new(Schedule())

    def outcome(self, steps: tuple[Step, ...]) -> Nest | Refusal:
        if not steps:
            return self.root
        found = self._nests.get(steps)
        if found is None:
            found = self.outcome(steps[:-1])
            try:
                found = apply_step(steps[-1], found) if isinstance(found, Nest) else found
            except Refusal as refusal:
                found = refusal.with_traceback(None)
            self._nests[steps] = found
            if len(self._nests) > _REMEMBERED:
                self._nests.popitem(last=False)
        self._nests.move_to_end(steps)
        return found

    def nest(self, schedule: Schedule) -> Nest:
        found = self.outcome(schedule.steps)
        if isinstance(found, Refusal):
            raise found
        return found

    def is_new(self, schedule: Schedule) -> bool:
        """False where another schedule has given the same loops and accesses."""
        nest = self.nest(schedule)
        outline = tuple(
            (node.range.key, node.pragma)
            if isinstance(node, Loop)
            else getattr(node, "copies", None) or (len(around), _paths(node))
            for node, around in tree.walk(nest.body)
        )
        skips = tuple(leaf.statement.skips for leaf in tree.leaves(nest.body))
        return self._first.setdefault(hash((outline, skips, len(nest.held))), schedule) == schedule

    def extended(self, schedule: Schedule, move: Iterable[Step | Perhaps]) -> Schedule | None:
        """The schedule with a move added; None if a required step is refused, or no step is taken."""
        steps = schedule.steps
        for item in move:
            longer = (*steps, _step_of(item))
            if isinstance(self.outcome(longer), Nest):
                steps = longer
            elif not isinstance(item, Perhaps):
                return None
        return Schedule(steps) if steps != schedule.steps else None

    def children(self, schedule: Schedule, stage: Stage) -> Iterator[Schedule]:
        return filter(None, (self.extended(schedule, move) for move in stage.moves(self.nest(schedule))))

    def seeds(self) -> dict[str, Iterator[Schedule]]:
        """The schedules to start from, lazily, by family; within each, the likeliest first."""

        def legal(seeds: Callable[[Outcomes], Iterator[Steps]]) -> Iterator[Schedule]:
            return (Schedule(s) for s in seeds(self.outcome) if isinstance(self.outcome(s), Nest) and s)

        return {} if self.closed else {family: legal(seeds) for family, seeds in SEEDS.items()}

    def threaded(self, schedule: Schedule) -> Schedule:
        """The schedule with its outermost parallel loops shared among threads."""
        return Schedule(add_threads(self.outcome, schedule.steps))

    def by_kind(self) -> list[Iterator[Schedule]]:
        """The whole space, lazily, in one stream for each choice of stages and each family of seeds."""

        def stream(schedule: Schedule, chosen: tuple[Stage, ...]) -> Iterator[Schedule]:
            if not chosen:
                yield schedule
            else:
                children = self.children(schedule, chosen[0])
                yield from interleave(stream(child, chosen[1:]) for child in children)

        counts = range(1, len(self.stages) + 1)
        staged = [stream(Schedule(), chosen) for n in counts for chosen in combinations(self.stages, n)]
        return [*staged[: len(self.stages)], *self.seeds().values(), *staged[len(self.stages) :]]

    def everything(self) -> Iterator[Schedule]:
        seen: set[Schedule] = set()
        for schedule in chain.from_iterable(self.by_kind()):
            if schedule not in seen and self.is_new(schedule):
                seen.add(schedule)
                yield schedule

    def _edited(self, schedule: Schedule, at: int, move: Move, resume: int) -> Schedule | None:
        """The schedule with a move in place of the steps from `at` up to `resume`."""
        start, rest = Schedule(schedule.steps[:at]), (*move, *schedule.steps[resume:])
        return self.extended(start, rest) if rest else start if at else None

    def resizings(self, schedule: Schedule) -> Iterator[Schedule]:
        """The same steps, with one number changed."""
        changes = ((at, other) for at, step in enumerate(schedule.steps) for other in _resized(step))
        return filter(None, (self._edited(schedule, at, (other,), at + 1) for at, other in changes))

    def neighbours(self, schedule: Schedule) -> Iterator[Schedule]:
        """Schedules with a step less, or with a move more."""
        done = {(step.name, step.names) for step in schedule.steps}

        def inserted(at: int, stage: Stage) -> Iterator[Schedule | None]:
            for move in stage.moves(self.nest(Schedule(schedule.steps[:at]))):
                again = [item for item in move if ((step := _step_of(item)).name, step.names) in done]
                if not any(_step_of(item).numbers for item in again):
                    yield self._edited(schedule, at, tuple(item for item in move if item not in again), at)

        shorter = (self._edited(schedule, at, (), at + 1) for at in range(len(schedule.steps)))
        longer = (inserted(at, stage) for at, stage in self._openings(schedule))
        return filter(None, interleave(chain([shorter], longer)))

    def _openings(self, schedule: Schedule) -> Iterator[tuple[int, Stage]]:
        """Orders and tiles go in before the first step that copies statements, and anything may go last."""
        copying = ("jam", "vectorize", "lanes", "unroll", "replace", "reuse", "accumulate", "parallel")
        if any(step.name == "skip" for step in schedule.steps):  # the loop that is left hardly runs
            return
        end = len(schedule.steps)
        first = next((at for at, step in enumerate(schedule.steps) if step.name in copying), end)
        for stage in self.stages:
            early = stage.shapes or stage.name == "tile"
            yield first if early else end, stage


def _step_of(item: Step | Perhaps) -> Step:
    return item.step if isinstance(item, Perhaps) else item


def _paths(node: Node) -> tuple[object, ...]:
    statement = tree.own_statement(node)
    if statement is None:
        return ()
    return statement.line, statement.operations, *(access.subscripts for access in statement.accesses)


def _resized(step: Step) -> Iterator[Step]:
    small = step.name in ("jam", "unroll")
    for at, number in enumerate(sizes := getattr(step, "sizes", step.numbers)):
        others = (number + 1, number - 1, number * 2) if small else (number * 2, number // 2)
        if step.name == "vectorize" and number % 3 == 0:  # from three or six vectors to two or four
            others = (number * 2 // 3, number * 4 // 3)
        elif step.name == "vectorize":
            others = (number * 3 // 2, number // 2, number * 2)
        for other in others:
            if 1 < other <= (16 if small else MAX_FACTOR):
                yield step.of(step.names, (*sizes[:at], other, *sizes[at + 1 :]))


def interleave(streams: Iterable[Iterator[T]]) -> Iterator[T]:
    """One from each stream in turn. A stream is not started before its first turn."""
    while streams:
        unfinished = []
        for stream in streams:
            for item in stream:
                unfinished.append(stream)
                yield item
                break
        streams = unfinished
