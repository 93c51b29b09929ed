"""Has the driver port one nest to one platform, and says what that comes to."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from loopwright.backends.c.patch import rewritten
from loopwright.backends.c.rewrite import Rewrite
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.folder import Host, Region
from loopwright.measure.inputs.recipe import Recipe
from loopwright.measure.platforms.base import Platform
from loopwright.measure.target import Target
from loopwright.tuning import payoff
from loopwright.tuning.batch_dispatch import Dispatcher
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.candidates.kind import Kind
from loopwright.tuning.distributed import Batch, Crew
from loopwright.tuning.driver import Decision, Driver
from loopwright.tuning.inputs import Unmeasurable
from loopwright.tuning.nest import decided, untuned
from loopwright.tuning.observer import Observer
from loopwright.tuning.payoff import Start
from loopwright.tuning.porting.sizing import Sized
from loopwright.tuning.request import Request
from loopwright.tuning.result import Guarantee, LoopReport, Measurement
from loopwright.tuning.tasks import Subject

FIRST_SECONDS = 900.0  # a job is wasted without one design, so the first may run over the budget
_GRACE, _GRACE_RUNS = 10.0, 8  # seconds, and runs of the original, for which confirming may


@dataclass(frozen=True, slots=True)
class Setting:
    """What the nests of a job share on one platform."""

    request: Request
    platform: Platform
    toolchain: Toolchain  # it starts the harness as the platform needs
    host: Host
    target: Target
    observer: Observer
    progress: Callable[[str], None]
    check: BuildCheck  # of the file as the user wrote it, before any rules
    recorded: Callable[[Subject], Sequence[Measurement]]  # by an earlier attempt
    crew: Crew
    batch: Batch | None = None  # all that is to be measured, for the worker that leads the job

    def build_error(self, rewrite: Rewrite) -> str | None:
        """What the user's compiler, with their flags, says against the file with this in it."""
        return self.check.error(rewritten(self.host.source, [rewrite]))


@dataclass(frozen=True, slots=True)
class Ported:
    report: LoopReport
    region: Region | None = None  # None where the nest stays as it is
    start: Start = field(default_factory=Start)


def start_of(ported: Sequence[Ported]) -> Start:
    """The loops share the dearest."""
    starts = [each.start for each in ported if each.region]
    dearest = max(starts, key=lambda start: start.seconds, default=Start())
    return replace(dearest, in_program=any(start.in_program for start in starts))


def verdict(ported: Sequence[Ported]) -> list[str]:
    return payoff.verdict([each.report for each in ported if each.region], start_of(ported))


def unported(subject: Subject, setting: Setting, failure: Exception) -> Ported:
    reason = str(failure) or "one call of the original takes too long"
    report = untuned(
        subject.found, reason, failure.remedy if isinstance(failure, Unmeasurable) else None
    ).report
    return Ported(replace(report, platform=setting.platform.name))


def driven(
    kind: Kind,
    subject: Subject,
    setting: Setting,
    inputs: Sized,
    times: tuple[float, float],
    guarantee: Callable[[str], Guarantee],
) -> LoopReport:
    """Searches the designs. `times` are when setting the nest up began, and the deadline."""
    if setting.request.options.mode == "dynamic":
        kind.most = min(kind.most, setting.request.options.top_k)
    (started, deadline), track, now = times, inputs.bench.track, time.monotonic()
    # Helpers would only simulate what has to be built here again for its figures.
    dispatcher = Dispatcher(setting.crew if kind.timed else Crew(), subject.place, Recipe(), now - started)
    driver = Driver(
        kind, subject.place, setting.observer, setting.progress, setting.recorded(subject), dispatcher
    )
    decision = Decision()
    if setting.batch:
        for name, _ in setting.batch.schedules:
            driver.measure([name], deadline)
    else:
        # Running the original is not the search's to pay for, where that would leave it nothing.
        decision = driver.run(
            max(deadline, now + (deadline - started) / 2), _GRACE + _GRACE_RUNS * track.sample_cost
        )
    report = replace(
        untuned(subject.found, "no design could be tried").report,
        candidates=tuple(driver.candidates(decision.winner, guarantee)),
        inputs=inputs.origin,
        seconds=program_seconds(subject, setting) or track.seconds,
        platform=setting.platform.name,
    )
    return decided(report, decision)


def program_seconds(subject: Subject, setting: Setting) -> float:
    """Those of all the program's calls, where the port is timed on them; otherwise 0."""
    return subject.profile.seconds if setting.platform.timed and subject.profile.calls else 0.0
