"""Ports one nest to OpenMP: searches its parallel schedules, then the ways to share out the best."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import asdict, replace
from itertools import chain, islice
from statistics import median

from loopwright.analysis.annotations import assumed, guarantee_of
from loopwright.backends.c import Rewrite, render
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.measure import units
from loopwright.measure.bench import Variant
from loopwright.measure.folder import Region
from loopwright.measure.harness import RunFailed
from loopwright.measure.outputs import TOLERANCES, has_floating_point, written_kinds
from loopwright.measure.race import CONFIRMING, PLAYOFF
from loopwright.measure.toolchain import FLAGS, BuildFailed, OutOfTime, Toolchain
from loopwright.measure.verdict import Figures, Verdict
from loopwright.model.ranker import Ranker
from loopwright.transform.distribute import Distribute
from loopwright.transform.exposing import exposed
from loopwright.transform.parallel import Parallel
from loopwright.transform.schedule import Schedule, apply_step
from loopwright.transform.space import Space, interleaved
from loopwright.transform.teams import main_loops, placements, serial
from loopwright.tuning.build_check import unbuildable
from loopwright.tuning.disk_reserve import until_disk_is_full
from loopwright.tuning.inputs import Unmeasurable
from loopwright.tuning.models import chosen_model
from loopwright.tuning.nest import FINALISTS, untuned
from loopwright.tuning.porting.outcome import Ported, Setting
from loopwright.tuning.porting.sizing import Sized, sized
from loopwright.tuning.result import Candidate, Measurement
from loopwright.tuning.search import Search
from loopwright.tuning.subjects import Subject

_BATCH, _SEEDS = 8, 6
_FIRST_SECONDS = 900.0  # a job is wasted without one design, so the first may run over the budget
_SURVEY, _SEARCHING, _SETTING = 0.1, 0.6, 0.8  # of the time, when each ends; the rest is for the finalists
_SURVEY_SECONDS, _EXPLORE_SECONDS = 3.0, 0.4
_TIE = 1.03  # the shortest schedule this close to the best wins
_INTEGER_TOLERANCE = 1e-2  # a rounded value may fall on the other side of a whole number
_PRAGMA = re.compile(r"^([ \t]*#pragma omp parallel .*?)(?: if (\(.*\)))?$", re.MULTILINE)
_SPY = """\
void loopwright_note(const char *, double);
static int loopwright_forks(int many) { loopwright_note(many ? "forked" : "reached", 1); return many; }
"""


def check_threadable(subject: Subject) -> None:
    """Raises Refusal, with what stops its outermost loop, where no form of the nest has a parallel one."""
    nest = subject.nest
    if next(_seeds(Space(nest, "default")), None) is None:
        for label in tree.labels(nest.body):
            render(apply_step(Parallel(label), nest))
        raise Refusal(nest.site.line, "it has no loop that threads could share")


def _seeds(space: Space) -> Iterator[Schedule]:
    """Parallel schedules that can be written, the plainest first."""

    def forms() -> Iterator[Schedule]:
        yield Schedule()
        with suppress(Refusal):
            yield exposed(space.root)[0]
        for label in tree.labels(space.root.body):
            yield from filter(None, [space.extended(Schedule(), [Distribute(label)])])
        shaping = (space.children(Schedule(), stage) for stage in space.stages if stage.shapes)
        yield from islice(interleaved([*shaping, space.starts().get("isl", iter(()))]), 2 * _SEEDS)

    for form in forms():
        for schedule in chain([space.threaded(form)], islice(placements(space, form), 1)):
            with suppress(Refusal):
                if main_loops(nest := space.nest(schedule)):
                    render(nest)
                    yield schedule


def port_threads(subject: Subject, name: str, setting: Setting, deadline: float) -> Ported:
    started, toolchain = time.monotonic(), copy(setting.toolchain)
    try:
        inputs = sized(toolchain, subject, setting.platform)
        with closing(inputs.bench):
            # The original has been built as the user builds it; designs are built as the folder builds them.
            flags = (*toolchain.compiler.code_flags, *(() if setting.host.reassociate else FLAGS["exact"]))
            toolchain.compiler = replace(toolchain.compiler, code_flags=flags)
            inputs.bench.unfused = not setting.host.reassociate
            porter = _Porter(subject, setting, toolchain, inputs)
            porter.search(max(deadline, time.monotonic() + (deadline - started) / 2))
            return porter.outcome(name)
    except (Unmeasurable, BuildFailed, RunFailed, OutOfTime) as reason:
        why = str(reason) or "one call of the original takes too long"
        return Ported(replace(untuned(subject.found, why).report, platform=setting.platform.name))


class _Porter:
    def __init__(self, subject: Subject, setting: Setting, toolchain: Toolchain, inputs: Sized) -> None:
        self._subject, self._setting, self._toolchain, self._inputs = subject, setting, toolchain, inputs
        options = replace(setting.request.options, mode="search", space="default")
        model, self._bench, self._threads = chosen_model(setting.request)[0], inputs.bench, options.threads
        self._ranker = Ranker(model, subject.nest, inputs.values, setting.target, options.threads)
        self._search = Search(Space(subject.nest, options.space), self._ranker, options)
        self._rewrites: dict[Schedule, Rewrite] = {}
        self._notes: dict[Schedule, dict[str, float]] = {}
        self._winner: Schedule | None = None
        self._gain: float | None = None  # the winner's, over its own loops on one thread

    def search(self, deadline: float) -> None:
        search, started = self._search, time.monotonic()
        surveyed, searched, shared = (
            started + (deadline - started) * s for s in (_SURVEY, _SEARCHING, _SETTING)
        )
        seeds = list(islice(_seeds(search.space), _SEEDS))
        for seed in seeds:
            self._measure(search.untried([seed], 1), time.monotonic() + _FIRST_SECONDS)
            if self._passed():
                break
        else:
            return
        if not self._observed(self._passed()[0]):
            checked = "; ".join(self._rewrites[self._passed()[0]].guards)
            raise Unmeasurable(f"its inputs fail the port's guard, so the original would run: {checked}")
        search.suggest(seeds)
        search.survey(min(surveyed, time.monotonic() + _SURVEY_SECONDS))
        with until_disk_is_full(self._bench.folder, lambda: bool(self._passed())):
            while (now := time.monotonic()) < searched:
                if not self._measure(search.propose(_BATCH, min(now + _EXPLORE_SECONDS, searched)), searched):
                    break
            while time.monotonic() < shared:
                if not self._measure(
                    search.untried(search.teams.settings(self._passed()), _BATCH // 2), shared
                ):
                    break
        self._setting.progress("comparing the best designs")
        self._settle(deadline)

    def _nest(self, schedule: Schedule) -> Nest:
        return self._search.space.nest(schedule)

    def _variant(self, schedule: Schedule) -> Variant:
        if schedule not in self._rewrites:
            self._rewrites[schedule] = render(self._nest(schedule))
        return Variant(self._rewrites[schedule].text, self._nest(schedule).reassociated)

    def _measure(self, batch: Sequence[Schedule], deadline: float) -> bool:
        """False where there was nothing to measure, or no time."""
        self._setting.progress(f"{len(self._search.results)} designs tried")
        variants = {}
        for schedule in batch:
            try:
                variants[schedule] = self._variant(schedule)
            except Refusal:
                self._search.discard(schedule)
        verdicts = self._bench.measure(list(variants.values()), deadline)
        self._record(list(variants), verdicts)
        return bool(batch) and None not in verdicts

    def _record(
        self, batch: Sequence[Schedule], verdicts: Sequence[Verdict | None], last: bool = False
    ) -> None:
        for schedule, verdict in zip(batch, verdicts, strict=True):
            if verdict:
                device = f"CPU, with {self._threads} threads"
                figures = Figures("measured", device, median(verdict.samples)) if verdict.samples else None
                if verdict.samples and not self._setting.host.reassociate:
                    # The bench compares with the user's own build, which may fuse multiplies and adds.
                    verdict = replace(verdict, max_error=0.0 if last else None)
                measurement = Measurement(
                    *self._subject.place,
                    str(schedule),
                    predicted=self._search.predicted[schedule],
                    confirmation=last,
                    figures=figures,
                    **asdict(verdict),
                )
                self._search.observe([measurement])
                self._setting.observer.measured(measurement)

    def _passed(self) -> list[Schedule]:
        """Those that were checked and timed, slower than the original or not; the fastest first."""
        search = self._search
        timed = (schedule for schedule, result in search.results.items() if result.samples)
        return sorted(filter(search.teams.is_parallel, timed), key=lambda s: -search.measured(s))

    def _observed(self, schedule: Schedule) -> dict[str, float]:
        """Whether the timed call gets past the guard to a parallel loop, and has the work for threads."""
        if schedule not in self._notes:
            text = self._rewrites[schedule].text
            text = _PRAGMA.sub(lambda found: f"{found[1]} if (loopwright_forks({found[2] or 1}))", text)
            limit, harness = time.monotonic() + _FIRST_SECONDS, self._bench.track.harnesses[0]
            library = self._toolchain.library(
                _SPY + units.nest_unit(self._subject.outline, text), "quick", limit
            )
            harness.time(library, 1, _FIRST_SECONDS, limit)
            self._notes[schedule] = harness.notes(limit)
        return self._notes[schedule]

    def _finalists(self) -> list[Schedule]:
        """A design that never starts a thread in the timed call is one only where all are like it."""
        search, passed = self._search, self._passed()
        close = (s for s in passed if search.measured(s) * _TIE**3 >= search.measured(passed[0]))
        ranked = list(dict.fromkeys([passed[0], min(close, key=lambda s: len(s.steps)), *passed]))
        tried = dict.fromkeys(
            [*ranked[: 2 * FINALISTS], *(s for s in search.results if s in passed)][: 3 * FINALISTS]
        )
        for needed in ("forked", "reached"):
            if found := list(islice((s for s in tried if needed in self._observed(s)), FINALISTS)):
                return found
        return []

    def _settle(self, deadline: float) -> None:
        bench, search, finalists = self._bench, self._search, self._finalists()
        if finalists[1:]:
            halfway = (time.monotonic() + deadline) / 2
            self._record(finalists, bench.retime(list(map(self._variant, finalists)), PLAYOFF, halfway))
        best = max(map(search.measured, finalists), default=0)
        finalists.sort(
            key=lambda s: (
                len(s.steps) if search.measured(s) * _TIE >= best else math.inf,
                -search.measured(s),
            )
        )
        rejected = self._setting.build_error
        if finalists and all(rejected(self._rewrites[each]) for each in finalists):
            others = (s for s in self._passed() if s not in finalists and self._observed(s))
            finalists += islice((s for s in others if not rejected(self._rewrites[s])), 1)
        for schedule in finalists:
            if error := rejected(self._rewrites[schedule]):
                self._record(
                    [schedule], [Verdict("compile_error", detail=unbuildable("it", error))], last=True
                )
                continue
            failure = bench.verify(self._variant(schedule), time.monotonic() + _FIRST_SECONDS)
            verdict = failure or self._confirm(schedule, deadline)
            self._record([schedule], [verdict], last=True)
            if verdict and verdict.samples:
                self._winner = schedule
                return

    def _confirm(self, schedule: Schedule, deadline: float) -> Verdict | None:
        """Times it afresh, beside the same loops without threads."""
        variants = [self._variant(schedule)]
        with suppress(Refusal):
            alone = serial(schedule)
            variants.append(self._variant(alone) if alone.steps else Variant(self._subject.nest.site.text))
            self._bench.measure(variants[1:], time.monotonic() + _FIRST_SECONDS)
        verdict, *others = self._bench.retime(variants, CONFIRMING, deadline, _FIRST_SECONDS)
        if verdict and verdict.speedup and others and others[0] and others[0].samples:
            self._gain = verdict.speedup / (others[0].speedup or 1)
        return verdict

    def _reason(self, winner: Schedule) -> str:
        labels = " and ".join(loop.label for loop in main_loops(self._nest(winner)))
        if "forked" not in self._observed(winner):
            return f"threads would share {labels}, but at these sizes there is too little work to start them"
        gain = (
            f", at {self._gain:.2f} times the speed of the same loops without threads" if self._gain else ""
        )
        return f"threads share {labels}{gain}"

    def outcome(self, name: str) -> Ported:
        subject, search, winner = self._subject, self._search, self._winner
        ordered = sorted(
            search.results, key=lambda schedule: (schedule != winner, -search.measured(schedule))
        )
        report = replace(
            untuned(subject.found, "").report,
            candidates=tuple(
                _candidate(rank, search.results[s], subject.nest) for rank, s in enumerate(ordered, 1)
            ),
            inputs=self._inputs.origin,
            seconds=(subject.profile.calls and subject.profile.seconds) or self._bench.track.seconds,
            platform=self._setting.platform.name,
        )
        if winner is None:
            detail = next((search.results[s].detail for s in ordered), None) or "none could be timed"
            return Ported(replace(report, reason=f"no design passed: {detail}"))
        rewrite, kinds = self._rewrites[winner], written_kinds(subject.nest, subject.outline)
        allowed = (
            _tolerance(kinds) if self._setting.host.reassociate and has_floating_point(subject.nest) else 0.0
        )
        region = Region(
            name,
            subject.outline,
            rewrite,
            None,
            allowed,
            kinds,
            subject.generator.source,
            self._inputs.checks,
        )
        report = replace(
            report, speedup=search.measured(winner), guards=rewrite.guards, assumed=assumed(subject.nest)
        )
        return Ported(replace(report, recommended=str(winner), reason=self._reason(winner)), region)


def _tolerance(kinds: str) -> float:
    """For a nest whose sums may be reordered, and whose multiplies and adds may be fused."""
    return max(math.sqrt(TOLERANCES[kind]) if kind in TOLERANCES else _INTEGER_TOLERANCE for kind in kinds)


def _candidate(rank: int, result: Measurement, nest: Nest) -> Candidate:
    outcome = result.predicted, result.speedup, result.interval, result.status, guarantee_of(nest)
    return Candidate(rank, result.schedule, *outcome, result.max_error, result.detail, None, result.figures)
