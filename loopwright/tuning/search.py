"""Chooses what to measure next. A search proposes a batch and observes its results, and can start from old ones."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from loopwright.errors import InputError
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.model.analytic import AnalyticRanker
from loopwright.model.refit import Refit
from loopwright.transform.schedule import Schedule
from loopwright.transform.space import Space, interleaved
from loopwright.tuning.request import Options
from loopwright.tuning.result import Measurement

_SHAPES = 5  # orders of the loops that the later stages build on
_BEAM = 4
_LEADERS, _NEIGHBOURS = 2, 70
_PATIENCE, _PROGRESS = 5, 1.03  # batches without that much gain, before a search ends
_FAILED = 0.1  # what a variant that failed counts as


def _kind(schedule: Schedule) -> tuple[object, ...]:
    """What a schedule does to which of the user's loops, leaving out the numbers and the preparations."""
    shaping = (
        step
        for step in schedule.steps
        if step.name not in ("unroll", "reuse", "replace", "expand", "distribute")
    )
    return tuple((step.name, *(name.partition(".")[0] for name in step.names)) for step in shaping)


def _orders(nest: Nest) -> frozenset[tuple[str, ...]]:
    """The order of the user's loops around each statement."""
    return frozenset(
        tuple(loop.origin for loop in leaf.around if loop.origin) for leaf in tree.leaves(nest.body)
    )


class Search:
    def __init__(self, space: Space, ranker: AnalyticRanker, options: Options) -> None:
        self.space, self._ranker, self._options = space, ranker, options
        self.predicted: dict[Schedule, float] = {}
        self.results: dict[Schedule, Measurement] = {}
        self._proposed: set[Schedule] = set()
        self._neighbours: dict[Schedule, Iterator[Schedule]] = {}
        self._crossed: set[tuple[Schedule, Schedule]] = set()
        self._near: set[Schedule] = set()
        self._best, self._stale = 1.0, 0
        self._longest = 40 + 10 * len(tree.leaves(space.root.body))
        self._rest = space.everything()

    def _score(self, schedules: Iterable[Schedule], deadline: float) -> list[Schedule]:
        """Ranks as many as there is time for, the best first."""
        found = []
        for schedule in schedules:
            if schedule not in self.predicted and self._worthwhile(schedule):
                self.predicted[schedule] = self._ranker.speedup(self.space.nest(schedule))
            found += [schedule] * (schedule in self.predicted)
            if time.monotonic() > deadline:
                break
        return sorted(dict.fromkeys(found), key=lambda schedule: -self.predicted[schedule])

    def _worthwhile(self, schedule: Schedule) -> bool:
        """Short of measuring everything, very long code is left out: it builds slowly and nobody would commit it."""
        if self._options.mode != "exhaustive" and not self.space.closed:
            idle = any(step.name == "tile" and not step.names[1:] for step in schedule.steps)
            if idle or len(tree.leaves(self.space.nest(schedule).body)) > self._longest:
                return False
        return self.space.is_new(schedule)

    def survey(self, deadline: float) -> None:
        """A beam search on the ranker alone: many orders of the loops, then the other stages on the best."""
        space = self.space
        if space.closed:
            self._score(space.everything(), deadline)
            return
        shapes = [Schedule()]
        halfway = (time.monotonic() + deadline) / 2
        for stage in (stage for stage in space.stages if stage.shapes):
            shapes += self._score(interleaved([space.children(shape, stage) for shape in shapes]), halfway)
            kinds = {
                _orders(space.nest(shape)): shape
                for shape in sorted(shapes[1:], key=self.predicted.__getitem__)
            }
            shapes = [Schedule(), *sorted(kinds.values(), key=lambda shape: -self.predicted[shape])[:_SHAPES]]
        block = next(stage for stage in space.stages if stage.name == "block")
        left = deadline - time.monotonic()
        self._score(interleaved([space.children(shape, block) for shape in shapes]), deadline - 0.3 * left)
        later = [
            space.children(shape, stage)
            for shape in shapes[:3]
            for stage in space.stages[2:]
            if stage is not block
        ]
        leaders = self._diverse(self.ranking(), _BEAM, 1)
        self._score(
            interleaved([*later, *(islice(space.neighbours(leader), _NEIGHBOURS) for leader in leaders)]),
            deadline,
        )

    def ranking(self) -> list[Schedule]:
        return sorted(self.predicted, key=lambda schedule: (-self.predicted[schedule], len(schedule.steps)))

    def leaders(self) -> list[Schedule]:
        """The verified schedules, the fastest first."""
        good = [
            schedule
            for schedule, result in self.results.items()
            if result.status == "verified" and result.speedup
        ]
        return sorted(good, key=lambda schedule: -(self.results[schedule].speedup or 0))

    def observe(self, measurements: Iterable[Measurement]) -> None:
        for measurement in measurements:
            try:
                schedule = Schedule.parse(measurement.schedule)
                self.space.nest(schedule)
            except (InputError, Refusal):
                continue  # recorded for other code, or by another version
            self.results[schedule] = measurement
            self.predicted.setdefault(schedule, measurement.predicted)
            self._proposed.add(schedule)

    def discard(self, schedule: Schedule) -> None:
        """It is legal, but cannot be written as C."""
        self.predicted.pop(schedule, None)
        self._proposed.add(schedule)

    def propose(self, count: int, deadline: float) -> list[Schedule]:
        """Up to `count` schedules that have not been proposed; none once the mode has nothing more to ask."""
        waiting = [schedule for schedule in self.ranking() if schedule not in self._proposed]
        if self._options.mode == "dynamic":
            advantageous = [
                schedule for schedule in waiting if self.predicted[schedule] > self._options.threshold
            ]
            batch = advantageous[: max(0, min(count, self._options.top_k - len(self.results)))]
        elif self._options.mode == "exhaustive":
            unseen = (schedule for schedule in self._rest if schedule not in self._proposed)
            batch = self._score(islice(unseen, count), math.inf)
        else:
            batch = self._refined(count, deadline)
        self._proposed.update(batch)
        return batch

    def _refined(self, count: int, deadline: float) -> list[Schedule]:
        leaders = self.leaders()
        best = (self.results[leaders[0]].speedup or 0) if leaders else 0
        self._stale = 0 if best > self._best * _PROGRESS or not self.results else self._stale + 1
        self._best = max(self._best, best) if not self._stale else self._best
        if self._stale >= _PATIENCE:
            return []
        near = (
            set()
            if self.space.closed
            else self._explore(self._diverse(leaders, _LEADERS, 1), leaders[:6], deadline)
        )
        observed = [
            (schedule, self.predicted[schedule], result.speedup or _FAILED)
            for schedule, result in self.results.items()
        ]
        refit = Refit(observed)
        waiting = [schedule for schedule in self.predicted if schedule not in self._proposed]
        waiting.sort(key=lambda schedule: -refit.promise(schedule, self.predicted[schedule]))
        # Half of a batch refines the leaders, and the rest tries the kinds that have been tried least.
        close = self._diverse([schedule for schedule in waiting if schedule in near], count // 2, 2)
        tried = Counter(map(_kind, self._proposed))
        others = [schedule for schedule in waiting if schedule not in close]
        fresh = sorted(others[: 12 * count], key=lambda schedule: min(tried[_kind(schedule)], 2))
        return close + self._diverse(fresh + others, count - len(close), 1)

    def _explore(self, leaders: list[Schedule], partners: list[Schedule], deadline: float) -> set[Schedule]:
        """Schedules next to the leaders, and those that join a leader with another good one."""
        space = self.space
        pairs = [(a, b) for a in leaders for b in partners if a != b and (a, b) not in self._crossed]
        self._crossed.update(pairs)
        touched = {a: {name for step in a.steps for name in step.names} for a in leaders}
        joined = (
            space.extended(a, [step for step in b.steps if touched[a].isdisjoint(step.names)])
            for a, b in pairs
        )
        streams = [islice(self._neighbours.setdefault(a, space.neighbours(a)), _NEIGHBOURS) for a in leaders]
        self._near.update(self._score(interleaved([filter(None, joined), *streams]), deadline))
        return self._near

    @staticmethod
    def _diverse(schedules: Iterable[Schedule], count: int, each: int) -> list[Schedule]:
        """The first of them, but at most `each` of one kind for as long as there are others."""
        kinds: Counter[object] = Counter()
        chosen: list[Schedule] = []
        spare: list[Schedule] = []
        for schedule in dict.fromkeys(schedules):
            if len(chosen) == count:
                break
            kinds[_kind(schedule)] += 1
            (chosen if kinds[_kind(schedule)] <= each else spare).append(schedule)
        return (chosen + spare)[:count]
