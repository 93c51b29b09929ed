"""The search strategy: it proposes a batch of schedules, learns from their results, and can resume."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice

from loopwright.errors import InputError
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.ir.time_limits import time_limit
from loopwright.measure.verdict import Measurement
from loopwright.model.ranker import Ranker
from loopwright.model.refit import Refit
from loopwright.search.openmp_strategy import OpenMPStrategy
from loopwright.search.options import SearchOptions
from loopwright.search.space import Space, interleave
from loopwright.transform.openmp.clauses import SETTINGS
from loopwright.transform.schedule import Schedule
from loopwright.transform.step import Step

_SHAPES = 5  # orders of the loops that the later stages build on
_BEAM = 4
_FIRST_SEEDS = _LANE_SEEDS = 3
_HOPELESS = 0.3  # of the best, predicted or measured
_REPEAT = 0.25  # what a kind that has been tried gives up of its log speedup
_LEADERS, _PARTNERS, _NEIGHBOURS = 2, 6, 60
_PATIENCE, _PROGRESS = 5, 1.03  # batches without that much gain, before a search ends
_OVERRUN, _OVERRUN_SHARE = 0.5, 0.15  # in seconds; and of the budget, where variants are measured
_FAILED = 0.1  # the speedup that a failed variant counts as
_PREPARATIONS = ("unroll", "reuse", "replace", "expand", "distribute", "absorb", "hoist", "separate", "peel")


def _kind(schedule: Schedule) -> tuple[object, ...]:
    """What a schedule does to which of the user's loops, leaving out the numbers and the preparations."""
    shaping = (s for s in schedule.steps if s.name not in _PREPARATIONS and not isinstance(s, SETTINGS))
    return tuple((step.name, *(name.partition(".")[0] for name in step.names)) for step in shaping)


def diverse(schedules: Iterable[Schedule], count: int) -> list[Schedule]:
    """The first `count` schedules, but only one of each kind for as long as other kinds remain."""
    kinds: Counter[object] = Counter()
    chosen: list[Schedule] = []
    spare: list[Schedule] = []
    for schedule in dict.fromkeys(schedules):
        if len(chosen) >= count:
            break
        kinds[_kind(schedule)] += 1
        (chosen if kinds[_kind(schedule)] == 1 else spare).append(schedule)
    return (chosen + spare)[: max(count, 0)]


def _orders(nest: Nest) -> frozenset[tuple[str, ...]]:
    """The order of the user's loops around each statement."""
    return frozenset(
        tuple(loop.origin for loop in leaf.around if loop.origin) for leaf in tree.leaves(nest.body)
    )


class Search:
    def __init__(self, space: Space, ranker: Ranker, options: SearchOptions) -> None:
        self.space, self._ranker, self._options = space, ranker, options
        self.predicted: dict[Schedule, float] = {}
        self.chances: dict[Schedule, float | None] = {}  # of being a gain
        self.results: dict[Schedule, Measurement] = {}
        self._proposed: set[Schedule] = set()
        self._neighbours: dict[Schedule, Iterator[Schedule]] = {}
        self._crossed: set[tuple[Schedule, Schedule]] = set()
        self._near: set[Schedule] = set()
        self._best, self._stale = 1.0, 0
        self._listed: list[Schedule] = []  # what sample mode measures
        self._suggested: list[Schedule] = []
        self._seeds = space.seeds()
        # No ranker has learned from masked lanes, so only a search, which measures them, proposes them.
        self._lane_seeds = self._seeds.pop("lanes", iter(()))
        self.families: dict[Schedule, str] = {}
        self._longest = 100 + 25 * len(tree.leaves(space.root.body))
        self._rest = space.everything()
        self.openmp = OpenMPStrategy(space, options)
        self.prefix: tuple[Step, ...] = ()  # every schedule that is proposed from now on starts with these

    def score(self, schedules: Iterable[Schedule], deadline: float) -> list[Schedule]:
        """Predicts as many of the schedules as there is time for, and returns those, the best first."""
        found: dict[Schedule, None] = {}
        try:
            for schedule in self.openmp.with_twins(schedules):
                if schedule in self.predicted:
                    found[schedule] = None
                elif self._worthwhile(schedule):
                    self._ranker.encode(schedule, self.space.nest(schedule))
                    found[schedule] = None
                if time.monotonic() > deadline:
                    break
        finally:  # `_until` may stop it, and what it has found by then counts
            self._predict([schedule for schedule in found if schedule not in self.predicted])
        return sorted(found, key=lambda schedule: -self.predicted[schedule])

    def enlist(self, schedules: list[Schedule]) -> None:
        """Sets the schedules that sample mode measures.

        A resumed job's results count towards their number.
        """
        for schedule in schedules:
            self._ranker.encode(schedule, self.space.nest(schedule))
        self._predict([schedule for schedule in schedules if schedule not in self.predicted])
        new = [schedule for schedule in schedules if schedule not in self.results]
        self._listed = new[: max(0, len(schedules) - len(self.results))]

    def _predict(self, schedules: list[Schedule]) -> None:
        for schedule, prediction in zip(schedules, self._ranker.predict(schedules), strict=True):
            self.predicted[schedule], self.chances[schedule] = prediction.speedup, prediction.chance

    def _begin(self, rounds: int, deadline: float) -> None:
        """Ranks the next few seeds of each family."""
        for family, stream in [*self._seeds.items()] * rounds:
            if time.monotonic() > deadline and self.predicted:
                return
            new = (found for start in stream if (found := self.score([start], deadline)))
            self.families |= dict.fromkeys(next(new, ()), family)

    def _worthwhile(self, schedule: Schedule) -> bool:
        """Short of measuring everything, very long code is left out: nobody would commit it."""
        if self._options.mode != "exhaustive" and not self.space.closed:
            idle = any(step.name == "tile" and not step.names[1:] for step in schedule.steps)
            if idle or len(tree.leaves(self.space.nest(schedule).body)) > self._longest:
                return False
        return bool(schedule.steps) and self.openmp.allow(schedule) and self.space.is_new(schedule)

    def suggest(self, schedules: Iterable[Schedule]) -> None:
        """Puts schedules that won elsewhere first in line, if they are legal here."""
        for schedule in () if self.space.closed else schedules:
            threads = any(step.name == "parallel" for step in schedule.steps)
            legal = isinstance(self.space.outcome(schedule.steps), Nest)
            if legal and (self._options.threads > 1 or not threads):
                self._suggested += self.score([schedule], math.inf)[:1]

    def _until(self, deadline: float) -> AbstractContextManager[None]:
        """Gives up a schedule that takes long past the deadline to work out, unless none is ranked yet."""
        options = self._options
        overrun = _OVERRUN if options.mode == "static" else max(_OVERRUN, _OVERRUN_SHARE * options.seconds)
        return time_limit(max(deadline - time.monotonic(), 0) + overrun, lambda: bool(self.predicted))

    def survey(self, deadline: float) -> None:
        with self._until(deadline):
            self._survey(deadline)

    def _survey(self, deadline: float) -> None:
        """A beam search on the ranker alone: many orders of the loops, then the other stages on the best."""
        space = self.space
        if space.closed:
            self.score(space.everything(), deadline)
            return
        self.score([Schedule()], deadline)
        self._begin(_FIRST_SEEDS, (time.monotonic() + deadline) / 2)
        shapes = [Schedule()]
        halfway = (time.monotonic() + deadline) / 2
        for stage in (stage for stage in space.stages if stage.shapes):
            ranked = self.score(interleave([space.children(shape, stage) for shape in shapes]), halfway)
            shapes += [shape for shape in ranked if shape.steps[-1].name != "parallel"]
        # The best of each order of the loops goes on; expanding scalars is no use unless that order changes.
        usual = _orders(space.root)
        orders: dict[object, Schedule] = {}
        for shape in sorted(shapes[1:], key=lambda shape: -self.predicted[shape]):
            order = _orders(space.nest(shape))
            if order != usual or all(step.name != "expand" for step in shape.steps):
                orders.setdefault(order, shape)
        shapes = [Schedule(), *islice(orders.values(), _SHAPES)]
        block = next(stage for stage in space.stages if stage.name == "block")
        left = deadline - time.monotonic()
        self.score(interleave([space.children(shape, block) for shape in shapes]), deadline - 0.3 * left)
        stages = [stage for stage in space.stages[2:] if stage is not block]
        later = [space.children(shape, stage) for shape in shapes[:3] for stage in stages]
        near = (islice(space.neighbours(leader), _NEIGHBOURS) for leader in diverse(self.ranking(), _BEAM))
        self.score(interleave([*later, *near]), deadline)

    def ranking(self) -> list[Schedule]:
        return sorted(self.predicted, key=lambda schedule: (-self.predicted[schedule], len(schedule.steps)))

    def measured(self, schedule: Schedule) -> float:
        return self.results[schedule].speedup or 0.0

    @property
    def best(self) -> float:
        return max([1.0, *map(self.measured, self.leaders()[:1])])

    def leaders(self) -> list[Schedule]:
        """The verified schedules, the fastest first."""
        good = [s for s, result in self.results.items() if result.status == "verified" and result.speedup]
        return sorted(good, key=lambda schedule: (-self.measured(schedule), len(schedule.steps)))

    def observe(self, measurement: Measurement) -> bool:
        """Takes in a measurement. False if it was recorded for other code, or by another version."""
        try:
            schedule = Schedule.parse(measurement.schedule)
            self.space.nest(schedule)
        except (InputError, Refusal):
            return False
        self.results[schedule] = measurement
        self.predicted.setdefault(schedule, measurement.predicted or 1.0)
        self._proposed.add(schedule)
        return True

    def discard(self, schedule: Schedule) -> None:
        """Drops a schedule that is legal, but must not be proposed, as when it cannot be written as C."""
        self.predicted.pop(schedule, None)
        self._proposed.add(schedule)

    def propose(self, count: int, deadline: float) -> list[Schedule]:
        """Up to `count` schedules that have not been proposed; none once the mode has nothing more to ask."""
        if self._options.mode == "dynamic":
            # A model's errors are alike for schedules of one kind, so several kinds find more.
            advantageous = (s for s in self.ranking() if self.predicted[s] > self._options.threshold)
            chosen = diverse(advantageous, self._options.top_k + len(self._proposed - self.results.keys()))
            new = [schedule for schedule in chosen if schedule not in self._proposed]
            batch = new[: max(0, min(count, self._options.top_k - len(self.results)))]
        elif self._options.mode == "sample":
            batch = [schedule for schedule in self._listed if schedule not in self._proposed][:count]
        elif self._options.mode == "exhaustive":
            unseen = (schedule for schedule in self._rest if schedule not in self._proposed)
            batch = self.score(islice(unseen, count), math.inf)
        else:
            batch = self._refined(count, deadline)
        self._proposed.update(batch)
        return self.prefixed(batch) if self.prefix else batch

    def prefixed(self, schedules: Iterable[Schedule]) -> list[Schedule]:
        """Proposes each schedule again with the steps of `prefix` first, keeping its prediction."""
        found = []
        for old in schedules:
            new = Schedule((*self.prefix, *(step for step in old.steps if step not in self.prefix)))
            if isinstance(nest := self.space.outcome(new.steps), Nest) and new not in self.results:
                self._ranker.encode(new, nest)
                self.predicted[new], self.chances[new] = self.predicted[old], self.chances.get(old)
                found.append(new)
        self._proposed.update(found)
        return list(dict.fromkeys(found))

    def _refined(self, count: int, deadline: float) -> list[Schedule]:
        leaders = self.leaders()
        if self.best > self._best * _PROGRESS or not self.results:
            self._best, self._stale = self.best, 0
        else:
            self._stale += 1
        # A ranker knows little of threads, so it is not asked whether these are worth measuring.
        owed = self.untried(
            [*self._next_lanes(min(_LANE_SEEDS, count // 2)), *self.openmp.owed(leaders)], count
        )
        if self._stale >= _PATIENCE:
            return owed
        resized: list[Schedule] = []
        if not self.space.closed:
            chosen = diverse(leaders, _LEADERS)
            with self._until(deadline):
                resized = self.score(interleave([self.space.resizings(s) for s in chosen]), deadline)
                self._begin(1, (time.monotonic() + deadline) / 2)
                self._explore(chosen, leaders[:_PARTNERS], deadline)
        refit = Refit(
            [(s, result.predicted or 1.0, result.speedup or _FAILED) for s, result in self.results.items()]
        )
        open_to = (s for s in self.predicted if s not in self._proposed and self.openmp.wanted(s))
        promise = {schedule: refit.promise(schedule, self.predicted[schedule]) for schedule in open_to}
        waiting = sorted(promise, key=lambda schedule: -promise[schedule])
        batch = list(dict.fromkeys(owed + self.untried(self.openmp.settings(leaders), count // 4)))[:count]

        def fill(schedules: Iterable[Schedule], size: int) -> None:
            batch.extend(diverse((s for s in schedules if s not in batch), size - len(batch)))

        # Half of a batch refines the leaders, and the rest tries the kinds that have been tried least.
        fill((schedule for schedule in self._suggested if schedule in promise), count)
        batch += [s for s in waiting if s in resized and s not in batch][: max(0, count // 4 - len(batch))]
        fill((schedule for schedule in waiting if schedule in self._near), count // 2)
        fill(self._untried_families(waiting, batch), count - count // 4)
        tried, floor = Counter(map(_kind, self._proposed)), math.log(_HOPELESS * self.best)
        hopeful = [schedule for schedule in waiting[: 12 * count] if promise[schedule] > floor]
        fill(sorted(hopeful, key=lambda s: min(tried[_kind(s)], 2) * _REPEAT - promise[s]), count)
        return list(dict.fromkeys(self.openmp.preferred(batch, leaders, promise)))

    def untried(self, schedules: Iterable[Schedule], count: int) -> list[Schedule]:
        """The first `count` schedules that are worth measuring and not yet proposed, whatever their rank."""
        new = (s for s in schedules if s not in self._proposed and s not in self.results)
        return list(dict.fromkeys(islice((s for s in new if s in self.score([s], math.inf)), count)))

    def _next_lanes(self, count: int) -> list[Schedule]:
        """Some seeds that run in lanes, for as long as those that have been measured keep near the best."""
        tried = [self.measured(each) for each in self.results if any(s.name == "lanes" for s in each.steps)]
        if len(tried) >= _LANE_SEEDS and max(tried) < max(_PROGRESS, _HOPELESS * self.best):
            return []
        scored = (self.score([seed], math.inf) for seed in self._lane_seeds if seed not in self.results)
        return [found[0] for found in islice(filter(None, scored), count)]

    def _untried_families(self, waiting: list[Schedule], batch: list[Schedule]) -> list[Schedule]:
        """The best schedule of each untried family, since the ranker's errors may hide a whole family."""
        tried = {self.families.get(schedule) for schedule in (*self._proposed, *batch)}
        floor = _HOPELESS * max(self.predicted.values(), default=0)
        best: dict[str, Schedule] = {}
        for schedule in waiting:
            family = self.families.get(schedule)
            if family and family not in tried and self.predicted[schedule] > floor:
                best.setdefault(family, schedule)
        return list(best.values())

    def _explore(self, leaders: list[Schedule], partners: list[Schedule], deadline: float) -> None:
        """Ranks schedules next to the leaders, and those that join a leader with another good one."""
        pairs = [(a, b) for a in leaders for b in partners if a != b and (a, b) not in self._crossed]
        self._crossed.update(pairs)
        streams: list[Iterator[Schedule]] = [filter(None, (self._joined(*pair) for pair in pairs))]
        for leader in leaders:
            untried = self._neighbours.setdefault(leader, self.space.neighbours(leader))
            streams.append(islice(untried, _NEIGHBOURS))
        self._near.update(self.score(interleave(streams), deadline))

    def _joined(self, leader: Schedule, partner: Schedule) -> Schedule | None:
        """Adds to the leader the partner's steps on the loops that the leader leaves alone."""
        touched = {name for step in leader.steps for name in step.names}
        return self.space.extended(leader, [step for step in partner.steps if touched.isdisjoint(step.names)])
