"""Schedules as candidates: a search proposes them, and each is printed as C."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from loopwright.backends.c.rewrite import Rewrite, render
from loopwright.ir.refusal import Refusal
from loopwright.measure.bench import Bench, Variant
from loopwright.measure.build.toolchain import OutOfTime
from loopwright.measure.harness import RunFailed
from loopwright.measure.verdict import Verdict
from loopwright.search.strategy import Search
from loopwright.transform.schedule import Schedule
from loopwright.transform.vector.unfuse import unfusings
from loopwright.tuning.candidates.rewrites import Rewrites
from loopwright.tuning.request import Options
from loopwright.tuning.result import Measurement

_STARTING_SECONDS = 30.0  # for timing a first call, at most
BuildError = Callable[[Rewrite], str | None]  # what the user's compiler says against their file with it


class ScheduleCode:
    """The C of a search's schedules, and whether the user's flags accept it."""

    def __init__(self, search: Search, build_error: BuildError | None) -> None:
        self._search, self._build_error = search, build_error
        self._rewrites: dict[Schedule, Rewrite] = {}
        self._rejected: dict[Schedule, str] = {}

    def __getitem__(self, schedule: Schedule) -> Rewrite:
        if schedule not in self._rewrites:
            self._rewrites[schedule] = render(self._search.space.nest(schedule))
        return self._rewrites[schedule]

    def writable(self, schedule: Schedule) -> bool:
        try:
            self[schedule]
        except Refusal:
            self._search.discard(schedule)
            return False
        return True

    def rejection(self, schedule: Schedule) -> str | None:
        if self._build_error and (error := self._build_error(self[schedule])):
            self._rejected[schedule] = error
        return self._rejected.get(schedule)

    def hopeless(self, schedule: Schedule) -> bool:
        """Whether the compiler has rejected two schedules with the same kinds of step."""
        return Counter(map(_kinds, self._rejected))[_kinds(schedule)] >= 2


def _kinds(schedule: Schedule) -> frozenset[str]:
    return frozenset(step.name for step in schedule.steps)


class Schedules(Rewrites):
    def __init__(
        self, bench: Bench, search: Search, printed: ScheduleCode, options: Options, model: str | None
    ) -> None:
        super().__init__(bench, options.seconds)
        self.search, self.printed, self._mode, self._model = search, printed, options.mode, model
        self.most = options.top_k if options.mode == "dynamic" else self.most
        self.in_program = False  # the winner is confirmed in the program, which has time of its own
        self.program_seconds = 0.0  # that the program spends in the nest, where that is known
        self.startup_seconds = 0.0  # by which the first call of the last winner is slower than later ones
        self._schedules: dict[str, Schedule] = {}
        self._fusing_known = False

    def schedule(self, name: str) -> Schedule:
        if name not in self._schedules:
            self._schedules[name] = Schedule.parse(name)
        return self._schedules[name]

    def names(self, schedules: Iterable[Schedule]) -> list[str]:
        named = {str(schedule): schedule for schedule in schedules}
        self._schedules |= named
        return list(named)

    def propose(self, count: int, deadline: float) -> list[str]:
        return self.names(self.search.propose(count, deadline))

    def learn(self, result: Measurement) -> bool:
        return self.search.observe(result)

    def predicted(self, name: str) -> float | None:
        return self.search.predicted.get(self.schedule(name))

    def completed(self, result: Measurement) -> Measurement:
        return replace(result, model=self._model)

    def writable(self, name: str) -> bool:
        return self.printed.writable(self.schedule(name))

    def rewrite(self, name: str) -> Rewrite:
        return self.printed[self.schedule(name)]

    def variant(self, name: str) -> Variant:
        return Variant.of(self.rewrite(name), self.search.space.nest(self.schedule(name)).reassociated)

    def eligible(self, ranked: Sequence[str]) -> Iterable[str]:
        return (name for name in ranked if not self.printed.hopeless(self.schedule(name)))

    def rejection(self, name: str) -> str | None:
        return self.printed.rejection(self.schedule(name))

    def confirming_seconds(self, finalists: float) -> float:
        return 2 * self.bench.timer.sample_cost if self.in_program else super().confirming_seconds(finalists)

    def amortised(self, name: str, verdict: Verdict, deadline: float) -> Verdict:
        """Adds the time to start threads and fill new buffers, which only the first call pays."""
        self.startup_seconds, total = 0.0, self.program_seconds
        if self.rewrite(name).threaded or self.search.space.nest(self.schedule(name)).buffers:
            with suppress(RunFailed, OutOfTime):
                limit = max(deadline, time.monotonic() + _STARTING_SECONDS)
                self.startup_seconds = self.bench.first_call_seconds(self.variant(name), limit)
        if not (total and verdict.speedup and verdict.interval):
            return verdict
        speedup, low, high = (
            total / (total / r + self.startup_seconds) for r in (verdict.speedup, *verdict.interval)
        )
        return replace(verdict, speedup=speedup, interval=(low, high))

    def retries(self, inexact: Sequence[str], deadline: float) -> list[str]:
        """Returns the schedules again, leaving unfused each sum that the compiler leaves so in the original.

        A sum is known to be unfused in the original if `unfuse` alone changes none of its results.
        """
        search = self.search
        if not inexact or self._mode not in ("search", "dynamic"):
            return []
        if not self._fusing_known and not search.space.root.reassociate:
            self._fusing_known = True
            for step in unfusings(search.space.root):
                (probe,) = self.names([Schedule((*search.prefix, step))])
                if self.writable(probe) and self.bench.rounds_alike(self.variant(probe), deadline):
                    search.prefix = self.schedule(probe).steps
        return self.names(search.prefixed(map(self.schedule, inexact)))
