"""A job's file after rules have made it portable. Results are reported against the user's original."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from loopwright.frontend.c.side_effects import only_here
from loopwright.frontend.source.edits import Edit
from loopwright.frontend.source.tokens import for_display
from loopwright.ir.refusal import Refusal
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.check.callers import Caller, Comparison, Uncallable, compare
from loopwright.measure.platforms import platform_for
from loopwright.measure.platforms.base import Platform
from loopwright.model.strategy.exploration import Cost, Exploration
from loopwright.model.strategy.readiness import group_of
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import LoadedSource, open_request
from loopwright.tuning.observer import Observer
from loopwright.tuning.preparation.rule_choice import Choice, blocked_functions, choose, chosen_strategy
from loopwright.tuning.preparation.stages import Stage
from loopwright.tuning.request import GPUS, KINDS, Request
from loopwright.tuning.result import (
    LoopReport,
    Measurement,
    ModelReport,
    Preparation,
    RefusalReport,
    StepReport,
)
from loopwright.tuning.rules import old_body_for_other_builds
from loopwright.tuning.tasks import TuningTask, tasks_of

_SHARE, _LEAST_SECONDS = 0.25, 20.0  # of the budget, for choosing; a job is wasted if that is cut short
_NOISE = 1.05  # a change of speed within it is not told
_LOGIC = ("logic cells", "LUT")


@dataclass(slots=True)
class _Function:
    choice: Choice
    applied: bool = False
    comparison: Comparison | None = None
    check: str | None = None

    @property
    def slowdown(self) -> float:
        found = self.comparison and self.applied and self.comparison.slowdown
        return found if found and abs(math.log(found)) > math.log(_NOISE) else 1.0


def with_platforms(request: Request, runner: Runner) -> tuple[Request, list[Platform]]:
    """Returns the request's platforms, and the request with one thread unless it is a port to OpenMP."""
    options = request.options
    threads = options.threads if options.threads > 1 else max(2, len(os.sched_getaffinity(0)))
    platforms = [platform_for(name, runner, threads) for name in KINDS[options.to or ""]]
    return request.with_options(threads=threads if options.to == "openmp" else 1), platforms


class PreparedFile:
    def __init__(
        self,
        request: Request,
        opened: LoadedSource,
        platforms: Sequence[Platform],
        runner: Runner,
        tools: Toolchain | None,
    ) -> None:
        """Chooses and applies rules. With `tools`, each changed function is run against the original."""
        self.request, self.opened = request, opened
        self.notes: list[str] = []
        self.model: ModelReport | None = None
        self._functions: dict[str, _Function] = {}
        self._last: Stage | None = None
        if not (names := blocked_functions(request, opened, platforms, runner)):
            return
        self._strategy, self.model, self.notes = chosen_strategy(request)
        deadline = time.monotonic() + max(_SHARE * request.options.seconds, _LEAST_SECONDS)
        for name in names:
            if time.monotonic() > deadline:
                self.notes.append(f"There was no time to look for rules in {name}; --function picks it out.")
                continue
            lines: Sequence[int] | None = self._last.lines if self._last else None
            staged = partial(Stage, self.request.with_options(function=name), runner, lines)
            choice = choose(staged(), platforms, self._strategy, deadline)
            if not choice.gains and request.options.to in GPUS:
                # Rules come first, since what they make affine needs no inspection at run time.
                if not any(map((start := staged(for_gpu=True)).obstacles, platforms)):
                    continue
                choice = choose(start, platforms, self._strategy, deadline)
            self._functions[name] = own = _Function(choice)
            if own.choice.gains and (tools is None or self._agrees(own, tools)):
                own.applied, self._last = True, own.choice.furthest
                self.request = replace(request, source=self._last.request.source)
        if self._last and request.options.line:
            self.opened = LoadedSource(self._last.program, self._last.found)
        elif self._last:
            self.opened = open_request(self.request, runner)

    @property
    def changed(self) -> bool:
        return self._last is not None

    def _agrees(self, own: _Function, tools: Toolchain) -> bool:
        start, end = own.choice.start, own.choice.furthest
        code, name = start.code, start.request.options.function

        try:
            caller = Caller(
                start.program, code.function, {v.name for v in code.globals if only_here(code, v)}
            )
            timed = any(platform.timed for platform in own.choice.platforms)
            own.comparison = found = compare(tools, start.program, caller, end.request.source, timed)
        except Uncallable as reason:
            own.check = f"the steps are proved, but were not run against the original, since {reason}"
            return True
        own.check = f"it agrees with the original on {len(found.seeds)} calls with made-up arguments"
        if not found.same:
            own.check = "it differs from the original"
            bug = "That is a bug in Loopwright."
            self.notes.append(f"The rules for {name} were wrong and are not used. {bug}")
        return found.same

    def tasks(self) -> tuple[list[TuningTask], dict[int, Refusal]]:
        """As `tasks_of`, but an unused `--arg` is only noted, since a rule may change a loop's inputs."""
        tasks, unrunnable = tasks_of(self.opened.found, self.request, strict=not self.changed)
        taken = {name for task in tasks for name in task.generator.names}
        for name in (name for name in self.request.options.args if tasks and name not in taken):
            self.notes.append(
                f"--arg {name} was not used: once prepared, the loops take {', '.join(sorted(taken))}."
            )
        return tasks, unrunnable

    def comparisons(self) -> dict[str, Comparison]:
        return {n: own.comparison for n, own in self._functions.items() if own.applied and own.comparison}

    def restored(self, ported: Sequence[str]) -> list[tuple[bytes, bytes]]:
        """For each function that was prepared but not ported: its prepared text, and the user's."""
        vain = (own.choice for name, own in self._functions.items() if own.applied and name not in ported)
        return [(_text(choice.furthest), _text(choice.start)) for choice in vain]

    def old_bodies(self, ported: Sequence[str]) -> list[Edit]:
        used = (own.choice for name, own in self._functions.items() if own.applied and name in ported)
        return [
            edit for each in used for edit in old_body_for_other_builds(each.start.code, self.opened.program)
        ]

    def _line(self, line: int) -> int:
        return self._last.line(line) if self._last else line

    def _slowdown(self, function: str) -> float:
        return self._functions[function].slowdown if function in self._functions else 1.0

    def report(self, report: LoopReport) -> LoopReport:
        slowdown = self._slowdown(report.function)
        own = self._functions.get(report.function)
        refusals = [replace(each, line=self._line(each.line)) for each in report.refusals]
        if own and not own.applied and not report.candidates:
            first, last = self._line(report.line), self._last_line(report)
            remaining = [each for each in self._obstacles(own, report.platform) if first <= each.line <= last]
            refusals = list(dict.fromkeys([*remaining, *refusals]))
        candidates = (
            replace(c, measured=c.measured and c.measured / slowdown, interval=_over(c.interval, slowdown))
            for c in report.candidates
        )
        return replace(
            report,
            line=self._line(report.line),
            refusals=tuple(refusals),
            candidates=tuple(candidates),
            speedup=report.speedup and report.speedup / slowdown,
            seconds=report.seconds and report.seconds / slowdown,
        )

    def _last_line(self, report: LoopReport) -> int:
        same = (f for f in self.opened.found if (f.function, f.label) == (report.function, report.label))
        return self._line(next((found.last_line for found in same), report.line))

    def observing(self, observer: Observer) -> Observer:
        def restated(each: Measurement) -> Measurement:
            return _moved(each, self._line(each.line), self._slowdown(each.function))

        return _Restating(observer, restated) if self.changed else observer

    def as_timed(self, recorded: Sequence[Measurement], task: TuningTask) -> list[Measurement]:
        """The task's rows, as they were before `observing` restated them."""
        function, line, label = task.place
        own = (each for each in recorded if each.place == (function, self._line(line), label))
        return [_moved(each, line, 1 / self._slowdown(function)) for each in own]

    @staticmethod
    def _obstacles(own: _Function, platform: str | None = None) -> list[RefusalReport]:
        end, platforms = own.choice.furthest, own.choice.platforms
        found = (each for p in platforms if platform in (None, p.name) for _, each in end.obstacles(p))
        return list(dict.fromkeys(RefusalReport(end.line(r.line), r.reason, r.remedy) for r in found))

    def preparations(self, ported: Sequence[str]) -> tuple[Preparation, ...]:
        return tuple(self._preparation(name, own, name in ported) for name, own in self._functions.items())

    def _preparation(self, name: str, own: _Function, ported: bool) -> Preparation:
        path = own.choice.furthest.path
        steps = tuple(
            StepReport(
                str(stage.before[1]) if stage.before else None,
                for_display(_text(stage).decode("latin-1")),
                stage.abstraction._asdict(),
                self._strategy.tree.ready(stage.abstraction),
            )
            for stage in path
        )
        return Preparation(
            name,
            path[0].line(path[0].program.lines(path[0].declaration)[0]),
            "; ".join(step.step for step in steps if step.step),
            own.applied and ported,
            steps,
            tuple(self._obstacles(own)),
            own.check,
            own.comparison.slowdown if own.comparison else None,
        )

    def explorations(self, reports: Sequence[LoopReport]) -> dict[str, Exploration]:
        """The rules that were tried on each function, with what its port turned out to cost."""
        found = {}
        for name, own in self._functions.items():
            choice, platform = own.choice, own.choice.platforms[-1].name
            found[name] = exploration = choice.exploration()
            built = [r for r in reports if (r.function, r.platform) == (name, platform) and r.candidates]
            visit, group = exploration.visits[choice.visited.index(choice.furthest)], group_of(platform)
            if visit.accepted.get(group) and built:
                visit.accepted[group] = any(
                    c.status in ("verified", "slower", "untested") for r in built for c in r.candidates
                )
                visit.costs |= {group: cost} if (cost := cost_of(built)) else {}
        return found


def cost_of(reports: Sequence[LoopReport]) -> Cost | None:
    """The cost of a function's nests on one platform; None unless each has a timed design that passed."""
    best = [r.candidates[0].figures if r.recommended and r.candidates else None for r in reports]
    if not best or not all(figures and figures.seconds for figures in best):
        return None
    areas: list[Mapping[str, int]] = [figures.area or {} for figures in best if figures]
    logic = sum(area.get(name, 0) for area in areas for name in _LOGIC)
    return Cost(sum(figures.seconds or 0 for figures in best if figures), logic or 1)


def _moved(row: Measurement, line: int, slowdown: float) -> Measurement:
    speedup = row.speedup and row.speedup / slowdown
    return replace(row, line=line, speedup=speedup, interval=_over(row.interval, slowdown))


def _over(interval: tuple[float, float] | None, divisor: float) -> tuple[float, float] | None:
    return interval and (interval[0] / divisor, interval[1] / divisor)


def _text(stage: Stage) -> bytes:
    first, last = stage.program.lines(stage.declaration)
    return b"".join(stage.request.source.splitlines(keepends=True)[first - 1 : last])


class _Restating(Observer):
    """Passes measurements on, with their lines and speedups restated for the user's original."""

    def __init__(self, observer: Observer, restated: Callable[[Measurement], Measurement]) -> None:
        self._observer, self._restated = observer, restated

    def measured(self, measurement: Measurement) -> None:
        self._observer.measured(self._restated(measurement))
