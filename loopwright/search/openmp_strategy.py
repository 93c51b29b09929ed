"""The search's choices about threads. With one thread, they change nothing."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from loopwright.search.openmp_variants import main_loops, settings
from loopwright.search.options import SearchOptions
from loopwright.search.space import Space
from loopwright.transform.openmp.clauses import Threads
from loopwright.transform.schedule import Schedule

_OWED = 3  # of the best serial schedules, whose parallel forms are measured


class OpenMPStrategy:
    """A serial schedule's twin is the same with `parallel` at its outermost loops that allow it."""

    def __init__(self, space: Space, options: SearchOptions) -> None:
        self._space, self._threads = space, options.threads
        self._used = options.threads > 1 and not space.closed
        self._needed = options.to == "openmp"  # a serial design is no port
        self._parallel: dict[Schedule, bool] = {}

    def is_parallel(self, schedule: Schedule) -> bool:
        if schedule not in self._parallel:
            self._parallel[schedule] = bool(main_loops(self._space.nest(schedule)))
        return self._parallel[schedule]

    def with_twins(self, schedules: Iterable[Schedule]) -> Iterator[Schedule]:
        for schedule in schedules:
            for each in (schedule, self._space.threaded(schedule)) if self._used else (schedule,):
                if self._used:
                    self.is_parallel(each)  # while the space still remembers its nest
                yield each

    def allow(self, schedule: Schedule) -> bool:
        """Rejects a thread count that is not below the job's, which a loop gets by default."""
        return all(step.factor < self._threads for step in schedule.steps if isinstance(step, Threads))

    def wanted(self, schedule: Schedule) -> bool:
        return not self._needed or self.is_parallel(schedule)

    def owed(self, leaders: Sequence[Schedule]) -> Iterator[Schedule]:
        """The twins of the best serial leaders, and of the original."""
        if self._used:
            serial = [leader for leader in leaders if not self.is_parallel(leader)]
            yield from filter(self.is_parallel, map(self._space.threaded, (*serial[:_OWED], Schedule())))

    def settings(self, leaders: Sequence[Schedule]) -> Iterator[Schedule]:
        """The best parallel leader, shared out in other ways."""
        best = next(filter(self.is_parallel, leaders), None) if self._used else None
        return settings(self._space, best, self._threads) if best else iter(())

    def preferred(
        self, batch: Iterable[Schedule], leaders: Sequence[Schedule], untried: Collection[Schedule]
    ) -> Iterator[Schedule]:
        """Once threads lead, a twin takes its schedule's place: there may be no later batch for it."""
        leading = self._used and any(map(self.is_parallel, leaders[:1]))
        for schedule in batch:
            twin = self._space.threaded(schedule) if leading and not self.is_parallel(schedule) else schedule
            yield twin if twin in untried else schedule
