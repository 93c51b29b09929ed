"""Running a claimed job and recording it: the one path for commands and workers."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection

from loopwright.errors import Cancelled, InputError
from loopwright.sandbox import Runner
from loopwright.store import artifacts, claims, jobs, measurements, targets
from loopwright.store.claims import Claim
from loopwright.store.database import Database, Unavailable
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request
from loopwright.tuning.result import Measurement, Result, Target

Tuner = Callable[[Request, Runner, Observer, Sequence[Measurement]], Result]

# Also how stale the stored progress may be, and how long a cancelled job may run on.
_RENEW_SECONDS = 0.5


def default_tuner(
    request: Request, runner: Runner, observer: Observer, recorded: Sequence[Measurement]
) -> Result:
    # The tuner loads slowly, and most users of this module never tune.
    from loopwright.tuning.tune import tune

    return tune(request, runner, observer, recorded)


def execute(
    database: Database, claim: Claim, request: Request, runner: Runner, observer: Observer, tuner: Tuner
) -> Result:
    """Tunes, resuming from the job's measurements, and stores the result. No child outlives it.

    Raises Cancelled once the claim is lost. If it raises, the caller ends the job.
    """
    recorder = _Recorder(database, claim, runner, observer)
    with database.read() as connection:
        recorded = [stored.measurement for stored in measurements.of_job(connection, claim.job)]
    with recorder.renewing():
        try:
            result = tuner(request, runner, recorder, recorded)
        finally:
            runner.cancel()
        _store_result(database, claim, result)
    return result


def record_failure(database: Database, claim: Claim, error: Exception) -> None:
    reason = str(error)
    if not isinstance(error, InputError):
        reason = f"a fault in Loopwright: {type(error).__name__}: {error}"
    with database.write() as connection:
        claims.end(connection, claim, "failed", error=reason)


def _store_result(database: Database, claim: Claim, result: Result) -> None:
    report = asdict(result)
    files = {
        "patch": report.pop("patch").encode(errors="surrogateescape"),
        "rewritten": report.pop("rewritten"),
    }
    columns = {name: report.pop(name) for name in ("speedup", "machine")}
    with database.write() as connection:
        if not claims.end(connection, claim, "done", progress=1.0, result=report, **columns):
            raise Cancelled
        jobs.add_loops(connection, claim.job, result.loops)
        for name, content in files.items():
            artifacts.add(connection, claim.job, name, content)


class _Recorder(Observer):
    """Stores events while the claim holds, and passes them on."""

    def __init__(self, database: Database, claim: Claim, runner: Runner, observer: Observer) -> None:
        self._database, self._claim, self._runner, self._observer = database, claim, runner, observer
        self._machine: dict[str, Any] | None = None
        self._progress: dict[str, Any] = {}

    def started(self, target: Target) -> None:
        self._machine = asdict(target)
        with self._holding(machine=self._machine) as connection:
            targets.describe(connection, self._claim.target, self._machine)
        self._observer.started(target)

    def progressed(self, fraction: float, activity: str) -> None:
        self._runner.check()
        share = 0.0 if math.isnan(fraction) else min(max(fraction, 0.0), 1.0)
        self._progress = {"progress": share, "activity": activity}  # stored by the next renewal
        self._observer.progressed(fraction, activity)

    def measured(self, measurement: Measurement) -> None:
        with self._holding() as connection:
            measurements.add(connection, self._claim, self._machine, measurement)
        self._observer.measured(measurement)

    @contextlib.contextmanager
    def renewing(self) -> Iterator[None]:
        finished = threading.Event()

        def renew() -> None:
            with contextlib.suppress(Cancelled):
                while not finished.wait(_RENEW_SECONDS):
                    # The lease outlasts a short outage.
                    with contextlib.suppress(Unavailable), self._holding():
                        pass

        thread = threading.Thread(target=renew, name="lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    @contextlib.contextmanager
    def _holding(self, **values: Any) -> Iterator[Connection]:
        with self._database.write() as connection:
            if not claims.renew(connection, self._claim, **self._progress, **values):
                self._runner.cancel()
                raise Cancelled
            yield connection
