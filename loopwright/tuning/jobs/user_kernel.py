"""Tunes a CUDA or OpenCL kernel that the user wrote."""

import os
import platform
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from statistics import median
from typing import Any

from threadpoolctl import threadpool_limits

from loopwright.errors import InputError
from loopwright.measure import hardware
from loopwright.measure.verdict import TIMED_IN
from loopwright.tuning.candidates.kernel_settings import KernelSettings, relative_time
from loopwright.tuning.driver import Driver
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Mode, Request
from loopwright.tuning.result import (
    KERNEL_COMPILERS,
    Candidate,
    LoopReport,
    Measurement,
    Place,
    Result,
    Target,
)
from loopwright.user_kernels import t4
from loopwright.user_kernels.bench import open_bench
from loopwright.user_kernels.failures import KINDS
from loopwright.user_kernels.space import Setting
from loopwright.user_kernels.spec import Spec
from loopwright.user_kernels.strategy import History, Timings, sensitivities

MODES: tuple[Mode, ...] = ("static", "dynamic", "search", "exhaustive")
_GRACE = 10.0  # seconds past the budget for confirming a winner
_EARLIER_RUNS = 6
_LEAST_FOR_CHART = 12  # timed settings


@dataclass(frozen=True, slots=True)
class KernelAnswer:
    result: Result  # as the history keeps it
    setting: Setting | None  # the winner, or else the default; None where nothing was timed or predicted
    device: str | None = None
    rows: Sequence[t4.Row] = ()
    sensitivities: Mapping[str, float] = field(default_factory=dict)

    def t4(self, spec: Spec) -> dict[str, Any]:
        return t4.document(spec.space, self.rows, {"kernel_name": spec.name, "device_name": self.device})


def place_of(spec: Spec) -> Place:
    """A kernel's place in records. The label identifies the kernel's code, and then its problem."""
    return spec.name, 1, f"{spec.kernel_digest}/{spec.problem_digest}"


def earlier_runs(spec: Spec, rows: Sequence[Measurement]) -> list[Timings]:
    """This kernel's timings for each device and problem, from `rows`, which have the newest first."""
    runs: dict[tuple[str, str], dict[str, float | None]] = {}
    for row in rows:
        if row.nest.startswith(f"{spec.kernel_digest}/") and row.figures:
            runs.setdefault((row.nest, row.figures.device), {}).setdefault(row.schedule, relative_time(row))
    matched = (
        spec.space.match([(spec.space.parse(name), seconds) for name, seconds in run.items()])
        for run in runs.values()
    )
    return list(islice((run for run in matched if any(run.values())), _EARLIER_RUNS))


def tune_kernel(
    spec: Spec,
    request: Request,
    observer: Observer,
    earlier: Sequence[Timings] = (),
    recorded: Sequence[Measurement] = (),
) -> KernelAnswer:
    started, options = time.monotonic() - request.spent, request.options
    with threadpool_limits(1):  # numpy's idle threads spin, which would disturb a timing
        history = History(spec, earlier)
        if options.mode in ("static", "dynamic") and not history.ranked:
            raise InputError(
                f"{options.mode} mode answers from this kernel's earlier runs, and there are none; "
                "use --mode search, or give a T4 file with --history"
            )
        observer.started(_target(spec))
        notes = [*spec.notes]
        if count := len(history.runs):
            notes.append(f"The history has {count} earlier run{'s' if count > 1 else ''} of this kernel.")
        if options.mode == "static":
            return _predicted(spec, request, history, notes)
        seconds = options.seconds
        if options.budget is None and options.mode == "search" and spec.budget:
            seconds = spec.budget.get("TuningDuration", float("inf"))
        return _measured(spec, request, observer, history, recorded, notes, started, seconds)


def _target(spec: Spec) -> Target:
    compiler = KERNEL_COMPILERS[spec.language]
    cores, flags = len(os.sched_getaffinity(0)), shlex.join(spec.options)
    return Target(
        hardware.cpu_name(), platform.machine(), cores, hardware.caches(), 0, compiler, "", flags, ""
    )


def _result(spec: Spec, request: Request, report: LoopReport, notes: Sequence[str]) -> Result:
    return Result(report.speedup, "", (report,), _target(spec), request.source, tuple(notes))


def _predicted(spec: Spec, request: Request, history: History, notes: Sequence[str]) -> KernelAnswer:
    best = list(islice(history.ranked, request.options.top_k))
    candidates = tuple(
        Candidate.unmeasured(rank, spec.space.label(each), history.speedup(each), "tested")
        for rank, each in enumerate(best, 1)
    )
    reason = "it was the fastest on average in earlier runs; nothing was compiled or run now"
    report = LoopReport(*place_of(spec), (), candidates, candidates[0].schedule, reason=reason)
    return KernelAnswer(_result(spec, request, report, notes), best[0])


class _Stamping(Observer):
    """Notes when each setting was first measured."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.times: dict[str, str] = {}

    def measured(self, measurement: Measurement) -> None:
        self.times.setdefault(measurement.schedule, str(datetime.now(UTC)))
        self._observer.measured(measurement)


def _measured(
    spec: Spec,
    request: Request,
    observer: Observer,
    history: History,
    recorded: Sequence[Measurement],
    notes: list[str],
    started: float,
    seconds: float,
) -> KernelAnswer:
    def progress(activity: str) -> None:
        total = min(kind.most, len(spec.space.listed or ()) or spec.space.combinations)
        shares = (time.monotonic() - started) / seconds, len(driver.results) / total
        observer.progressed(min(max(shares), 0.99), activity)

    observer.progressed(0.0, "building and running the default setting")
    with open_bench(spec, request.confinement) as bench:
        kind, stamping = KernelSettings(bench, history, request.options), _Stamping(observer)
        driver = Driver(kind, place_of(spec), stamping, progress, recorded)
        if bench.device is None:
            driver.search(started + seconds)
            reason = f"settings were compiled and none was run, since {bench.no_device}"
            candidates = tuple(driver.candidates(None))
            report = LoopReport(*place_of(spec), (), candidates, reason=reason, remedy="use an NVIDIA GPU")
        else:
            decision = driver.run(started + seconds, _GRACE)
            confirmed = decision.confirmed
            report = LoopReport(
                *place_of(spec),
                candidates=tuple(driver.candidates(decision.winner)),
                recommended=decision.winner,
                speedup=confirmed.speedup if confirmed else 1.0 if decision.measured else None,
                reason=decision.reason.replace(TIMED_IN["nest"], "timed afresh"),
                inputs=f"the spec's arguments, on {bench.device.name}",
                seconds=median(confirmed.baseline_samples) if confirmed else bench.default_seconds,
                remedy=decision.remedy,
            )
    rows = [
        t4.Row(
            setting,
            next((kind for kind in KINDS if kind == row.status), None),
            row.detail,
            row.samples,
            bench.compile_seconds.get(setting, 0.0),
            stamping.times.get(name, ""),
        )
        for name, row in driver.results.items()
        if (setting := spec.space.named(name)) is not None
    ]
    best = None
    if report.speedup is not None:
        best = spec.space.named(report.recommended) if report.recommended else spec.default
    enough = best is not None and sum(map(bool, kind.timings.values())) >= _LEAST_FOR_CHART
    chart = sensitivities(spec, kind.timings, best) if enough and best is not None else {}
    device = bench.device.name if bench.device else None
    return KernelAnswer(_result(spec, request, report, notes), best, device, rows, chart)
