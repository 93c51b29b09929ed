"""OpenMP ports as candidates: a nest's parallel schedules, then the ways to share out the best."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from itertools import chain, islice
from statistics import median

from loopwright.analysis.annotations import describe_claims, guarantee_of
from loopwright.backends.c.rewrite import render
from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.measure.bench import Variant
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import FLAGS, BuildFailed, OutOfTime, Toolchain
from loopwright.measure.check.outputs import INTEGER_TOLERANCE, TOLERANCES, has_floating_point, written_kinds
from loopwright.measure.harness import RunFailed
from loopwright.measure.platforms.port_folder import Region
from loopwright.measure.timing.rounds import PLAYOFF
from loopwright.measure.verdict import Figures
from loopwright.model.ranker import Ranker
from loopwright.search.openmp_variants import main_loops, placements, serial
from loopwright.search.space import Space, interleave
from loopwright.search.strategy import Search
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.openmp.parallel import Parallel
from loopwright.transform.outer_parallelism import expose_parallelism
from loopwright.transform.schedule import Schedule, apply_step
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.candidates.ports.outcome import (
    FIRST_SECONDS,
    PortContext,
    Ported,
    program_seconds,
    report_failure,
    search_designs,
)
from loopwright.tuning.candidates.ports.sizing import PortInputs, choose_port_inputs
from loopwright.tuning.candidates.schedules import ScheduleCode, Schedules
from loopwright.tuning.inputs import Unmeasurable
from loopwright.tuning.models import chosen_model
from loopwright.tuning.payoff import Startup
from loopwright.tuning.result import Measurement
from loopwright.tuning.tasks import TuningTask

_SEEDS = 6
_SURVEY, _SEARCHING = 0.1, 0.6  # of the time, when each ends; then come the settings of the best
_SURVEY_SECONDS = 3.0
_SPIED = 12  # designs that are run to see whether they start threads
_PRAGMA = re.compile(r"^([ \t]*#pragma omp parallel\b.*?)(?: if (\(.*\)))?$", re.MULTILINE)
_SPY = """\
void loopwright_note(const char *, double);
static int loopwright_forks(int many) { loopwright_note(many ? "forked" : "reached", 1); return many; }
"""


def check_threadable(task: TuningTask) -> None:
    """Raises Refusal if no form of the nest has a parallel loop, naming what blocks the outermost one."""
    nest = task.nest
    if next(_seeds(Space(nest, "default")), None) is None:
        for label in tree.labels(nest.body):
            render(apply_step(Parallel(label), nest))
        raise Refusal(nest.site.line, "it has no loop that threads could share")


def _seeds(space: Space) -> Iterator[Schedule]:
    """Parallel schedules that can be written, the plainest first."""

    def forms() -> Iterator[Schedule]:
        yield Schedule()
        with suppress(Refusal):
            yield expose_parallelism(space.root)[0]
        for label in tree.labels(space.root.body):
            yield from filter(None, [space.extended(Schedule(), [Distribute(label)])])
        shaping = (space.children(Schedule(), stage) for stage in space.stages if stage.shapes)
        yield from islice(interleave([*shaping, space.seeds().get("isl", iter(()))]), 2 * _SEEDS)

    for form in forms():
        for schedule in chain([space.threaded(form)], islice(placements(space, form), 1)):
            with suppress(Refusal):
                if main_loops(nest := space.nest(schedule)):
                    render(nest)
                    yield schedule


def port_threads(task: TuningTask, name: str, setting: PortContext, deadline: float) -> Ported:
    started, toolchain, exact = time.monotonic(), copy(setting.toolchain), not setting.host.reassociate
    try:
        inputs = choose_port_inputs(toolchain, task, setting.platform)
        with closing(inputs.bench):
            # The original has been built as the user builds it; designs are built as the folder builds them.
            flags = (*toolchain.compiler.code_flags, *(FLAGS["exact"] if exact else ()))
            toolchain.compiler = replace(toolchain.compiler, code_flags=flags)
            inputs.bench.unfused = exact
            kind = _ParallelSchedules(task, setting, toolchain, inputs, deadline)
            guarantee = guarantee_of(task.nest)
            report = search_designs(kind, task, setting, inputs, (started, deadline), lambda _: guarantee)
            if report.recommended is None:
                return Ported(report)
            rewrite, reason = kind.rewrite(report.recommended), kind.reason(report.recommended)
    except (Unmeasurable, BuildFailed, RunFailed, OutOfTime) as failure:
        return report_failure(task, setting, failure)
    kinds = written_kinds(task.nest, task.outline)
    allowed = _tolerance(kinds) if not exact and has_floating_point(task.nest) else 0.0
    region = Region(name, task.outline, rewrite, None, allowed, kinds, task.generator.source, inputs.checks)
    start = Startup(kind.startup_seconds, "start its threads", bool(program_seconds(task, setting)))
    report = replace(report, reason=reason, guards=rewrite.guards, assumed=describe_claims(task.nest))
    return Ported(report, region, start)


class _ParallelSchedules(Schedules):
    noun, must_gain, first_seconds = "design", False, FIRST_SECONDS

    def __init__(
        self,
        task: TuningTask,
        setting: PortContext,
        toolchain: Toolchain,
        inputs: PortInputs,
        deadline: float,
    ) -> None:
        options = replace(setting.request.options, space="default")
        if options.mode == "dynamic":  # a ranker knows little of threads, so search picks the designs
            options = replace(options, mode="search")
        model, *_ = chosen_model(setting.request)
        ranker = Ranker(model, task.nest, inputs.values, setting.target, options.threads)
        search = Search(Space(task.nest, options.space), ranker, options)
        super().__init__(inputs.bench, search, ScheduleCode(search, setting.build_error), options, None)
        self._task, self._toolchain, self._threads = task, toolchain, options.threads
        self._started, self._deadline = time.monotonic(), deadline
        self._seeds = list(islice(_seeds(search.space), _SEEDS))
        self._surveyed = False
        self._notes: dict[str, dict[str, float]] = {}

    def _after(self, share: float) -> float:
        return self._started + share * (self._deadline - self._started)

    def _timed(self) -> list[Schedule]:
        """The parallel schedules that were timed, even if slower than the original; the fastest first."""
        search = self.search
        timed = (schedule for schedule, result in search.results.items() if result.samples)
        return sorted(filter(search.openmp.is_parallel, timed), key=lambda s: -search.measured(s))

    def propose(self, count: int, deadline: float) -> list[str]:
        search = self.search
        if not self._timed():
            return self.names(search.untried(self._seeds, count))
        if not self._surveyed:
            self._surveyed = True
            search.suggest(self._seeds)
            search.survey(min(self._after(_SURVEY), time.monotonic() + _SURVEY_SECONDS))
        proposed = super().propose(count, deadline) if time.monotonic() < self._after(_SEARCHING) else []
        if proposed:
            return proposed
        settings = search.openmp.settings(self._timed())
        return self.names(search.untried(settings, min(count, self.batch // 2)))

    def retries(self, inexact: Sequence[str], deadline: float) -> list[str]:
        return []

    def kept_back(self, best: float, each: float, allowed: float) -> float:
        return allowed / 5

    def playoff_seconds(self, left: float) -> float:
        return Kind.playoff_seconds(self, left)

    def completed(self, result: Measurement) -> Measurement:
        if not result.samples:
            return result
        figures = Figures("measured", f"CPU, with {self._threads} threads", median(result.samples))
        if self.bench.unfused:  # the bench's errors are against the user's build, which may fuse arithmetic
            result = replace(result, max_error=0.0 if result.confirmation else None)
        return replace(result, figures=figures)

    def eligible(self, ranked: Sequence[str]) -> Iterable[str]:
        """A design that starts no thread in the timed call is a finalist only if none of the others does."""
        parallel = [name for name in ranked if self.search.openmp.is_parallel(self.schedule(name))]
        plainest = sorted(parallel, key=self.length)[: self.finalists]
        tried = [name for name in parallel if name in parallel[: _SPIED - self.finalists] or name in plainest]
        forking = list(islice((name for name in tried if "forked" in self._observed(name)), self.finalists))
        builds = not all(map(self.rejection, forking))
        return forking if builds else super().eligible(parallel)

    def _observed(self, name: str) -> dict[str, float]:
        """Runs a design to see whether the timed call reaches a parallel loop, and starts threads there."""
        if name not in self._notes:
            text = self.rewrite(name).text
            text = _PRAGMA.sub(lambda found: f"{found[1]} if (loopwright_forks({found[2] or 1}))", text)
            limit, harness = time.monotonic() + FIRST_SECONDS, self.bench.timer.harnesses[0]
            unit = _SPY + units.nest_unit(self._task.outline, text)
            harness.time(self._toolchain.library(unit, "quick", limit), 1, FIRST_SECONDS, limit)
            self._notes[name] = harness.notes(limit)
        return self._notes[name]

    def reason(self, name: str) -> str:
        labels = " and ".join(loop.label for loop in main_loops(self.search.space.nest(self.schedule(name))))
        if "forked" not in self._observed(name):
            return f"threads would share {labels}, but at these sizes there is too little work to start them"
        with suppress(Refusal):
            (alone,) = self.names([serial(self.schedule(name))])
            unthreaded = self.variant(alone) if alone else Variant(self._task.nest.site.text)
            limit = time.monotonic() + FIRST_SECONDS
            new, old = self.bench.retime([self.variant(name), unthreaded], PLAYOFF, limit)
            if new and old and new.speedup and old.speedup:
                gain = f"{new.speedup / old.speedup:.2f} times the speed of the same loops without threads"
                return f"threads share {labels}, at {gain}"
        return f"threads share {labels}"


def _tolerance(kinds: str) -> float:
    """The allowed error of a nest whose sums may be reordered, and whose multiplies and adds may be fused."""
    return max(math.sqrt(TOLERANCES[kind]) if kind in TOLERANCES else INTEGER_TOLERANCE for kind in kinds)
