"""Runs the driver on one nest's designs for one platform, and reports the result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.inputs.recipe import Recipe
from loopwright.measure.platforms.base import Platform
from loopwright.measure.platforms.port_folder import Host, Region
from loopwright.measure.target import Target
from loopwright.tuning import payoff
from loopwright.tuning.batch_dispatch import Dispatcher
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.candidates.ports.sizing import PortInputs
from loopwright.tuning.distributed import Batch, Peers
from loopwright.tuning.driver import Decision, Driver
from loopwright.tuning.inputs import Unmeasurable
from loopwright.tuning.observer import Observer
from loopwright.tuning.payoff import Startup
from loopwright.tuning.reports import apply_decision, bare_report
from loopwright.tuning.request import Request
from loopwright.tuning.result import Guarantee, LoopReport, Measurement
from loopwright.tuning.tasks import TuningTask

FIRST_SECONDS = 900.0  # a job is wasted without one design, so the first may run over the budget
_GRACE, _GRACE_RUNS = 10.0, 8  # seconds, and runs of the original, by which confirming may overrun


@dataclass(frozen=True, slots=True)
class PortContext:
    """What the nests of a job share on one platform."""

    request: Request
    platform: Platform
    toolchain: Toolchain  # it starts the harness as the platform needs
    host: Host
    target: Target
    observer: Observer
    progress: Callable[[str], None]
    check: BuildCheck  # of the file as the user wrote it, before any rules
    recorded: Callable[[TuningTask], Sequence[Measurement]]  # by an earlier attempt
    peers: Peers
    batch: Batch | None = None  # all that is to be measured, for the worker that leads the job

    def build_error(self, rewrite: Rewrite) -> str | None:
        """What the user's compiler, with their flags, says against the file with this in it."""
        return self.check.error(apply_rewrites(self.host.source, [rewrite]))


@dataclass(frozen=True, slots=True)
class Ported:
    report: LoopReport
    region: Region | None = None  # None where the nest stays as it is
    start: Startup = field(default_factory=Startup)


def start_of(ported: Sequence[Ported]) -> Startup:
    """The loops share one start, which takes as long as the slowest of theirs."""
    starts = [each.start for each in ported if each.region]
    dearest = max(starts, key=lambda start: start.seconds, default=Startup())
    return replace(dearest, in_program=any(start.in_program for start in starts))


def verdict(ported: Sequence[Ported]) -> list[str]:
    return payoff.verdict([each.report for each in ported if each.region], start_of(ported))


def report_failure(task: TuningTask, setting: PortContext, failure: Exception) -> Ported:
    reason = str(failure) or "one call of the original takes too long"
    remedy = failure.remedy if isinstance(failure, Unmeasurable) else None
    return Ported(bare_report(task.found, reason, remedy, platform=setting.platform.name))


def search_designs(
    kind: Kind,
    task: TuningTask,
    setting: PortContext,
    inputs: PortInputs,
    times: tuple[float, float],
    guarantee: Callable[[str], Guarantee],
) -> LoopReport:
    """Searches the designs. `times` are when setting the nest up began, and the deadline."""
    if setting.request.options.mode == "dynamic":
        kind.most = min(kind.most, setting.request.options.top_k)
    (started, deadline), timer, now = times, inputs.bench.timer, time.monotonic()
    # Helpers would only simulate what has to be built here again for its figures.
    dispatcher = Dispatcher(setting.peers if kind.timed else Peers(), task.place, Recipe(), now - started)
    driver = Driver(kind, task.place, setting.observer, setting.progress, setting.recorded(task), dispatcher)
    decision = Decision()
    if setting.batch:
        for name, _ in setting.batch.schedules:
            driver.measure([name], deadline)
    else:
        # Running the original is not the search's to pay for, where that would leave it nothing.
        deadline = max(deadline, now + (deadline - started) / 2)
        decision = driver.run(deadline, _GRACE + _GRACE_RUNS * timer.sample_cost)
    report = bare_report(task.found, "no design could be tried", platform=setting.platform.name)
    candidates = tuple(driver.candidates(decision.winner, guarantee))
    seconds = program_seconds(task, setting) or timer.seconds
    report = replace(report, candidates=candidates, inputs=inputs.origin, seconds=seconds)
    return apply_decision(report, decision)


def program_seconds(task: TuningTask, setting: PortContext) -> float:
    """The seconds of all the program's calls, if the port is timed on those calls; otherwise 0."""
    return task.profile.seconds if setting.platform.timed and task.profile.calls else 0.0
