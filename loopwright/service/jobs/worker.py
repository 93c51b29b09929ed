"""The work of every kind of worker: taking a queue's jobs and batches, and running them in the sandbox."""

import contextlib
import logging
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection

from loopwright.errors import Cancelled, InputError
from loopwright.sandbox import Runner, Sandbox
from loopwright.service import logs
from loopwright.service.access.policy import MAX_BUDGET
from loopwright.service.fleet import enrolment
from loopwright.service.fleet.enrolment import Enrolment
from loopwright.service.fleet.process_identity import this_process
from loopwright.service.fleet.workspace import Workspace, unpack
from loopwright.service.jobs import overrun
from loopwright.service.jobs.batch_sharing import TargetPeers
from loopwright.service.jobs.execution import Tuner, execute, record_failure
from loopwright.service.jobs.recording import Recorder
from loopwright.service.models import libraries
from loopwright.service.settings import Settings
from loopwright.store import batches, claims, workers
from loopwright.store.batches import BatchClaim
from loopwright.store.claims import Claim
from loopwright.store.database import Database, DatabaseUnavailable
from loopwright.store.jobs import STATIC_QUEUE
from loopwright.tuning.distributed import Batch
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request

_OUTAGE_SECONDS = 900.0  # how long a finished result waits for the database
_LOCK_SECONDS = 1.0  # while waiting for the measuring lock, the queue is checked this often

_log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


class Worker:
    """Runs one job or batch at a time: of the target that it is enrolled in, or else of the static queue.

    Other threads call `beat`, `is_stuck` and `stop`. `watchdog` is told in how many seconds to kill the
    process if the job has not returned; 0 disarms it.
    """

    def __init__(
        self,
        database: Database,
        workspace: Workspace,
        enrolled: Enrolment | None,
        settings: Settings,
        *,
        tuner: Tuner,
        wake: Callable[[str, str], None],
        watchdog: Callable[[float], object] = lambda _seconds: None,
    ) -> None:
        self._database, self._workspace, self._enrolled = database, workspace, enrolled
        self._lease, self._grace = settings.lease_seconds, settings.grace_seconds
        self._tuner, self._wake, self._watchdog = tuner, wake, watchdog
        self._stuck_at = math.inf
        self._lock_holder: str | None = None  # who holds the measuring lock, while this worker waits
        self.name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self.queue = enrolled.target if enrolled else STATIC_QUEUE
        self.beat_seconds = min(self._lease / 4, 5.0)
        self._lock = threading.Lock()
        self._stopped = False
        self._claim: Claim | BatchClaim | None = None
        self._runner: Runner | None = None

    def beat(self) -> None:
        """Records a heartbeat. Raises Mismatch once the target has been redefined as another machine."""
        enrolled = self._enrolled
        lock_name, noise = (enrolled.lock.name, enrolled.noise) if enrolled else (self.name, None)
        row = workers.Registration(
            self.name, self.queue, this_process(), lock_name, self._workspace.sandbox_name, noise
        )
        with self._lock:
            if not (self._stopped or self.is_stuck()):
                with self._database.write() as connection:
                    self._require_fit(connection)
                    readable = self._workspace.grants.readable
                    installed = libraries.installed(connection, readable) if enrolled else []
                    row = replace(row, libraries=installed, lock_holder=self._lock_holder)
                    workers.beat(connection, row, self._lease)

    def is_stuck(self) -> bool:
        """Whether a job has passed its hard deadline and still occupies the thread."""
        return time.monotonic() > self._stuck_at

    def work(self) -> None:
        """Runs jobs and batches until the queue is empty. A needless call does no harm."""
        lock = self._enrolled.lock if self._enrolled else None
        with logs.with_fields(worker=self.name):
            self._workspace.sweep()
            while not self._stopped and self._has_work():
                with lock.hold(_LOCK_SECONDS) if lock else contextlib.nullcontext(True) as free:
                    self._wait_for(lock.holder() if lock and not free else None)
                    if free and (claim := self._take()):
                        self._run(claim)
            self._wait_for(None)

    def stop(self) -> None:
        """Hands the current job back without using up an attempt, kills its processes, and takes no more."""
        with self._lock:
            if self._stopped:
                return
            self._stopped = True
            try:
                with self._database.write() as connection:
                    if isinstance(self._claim, BatchClaim):
                        batches.end(connection, self._claim)
                    elif self._claim and claims.requeue(connection, self._claim, lost=False):
                        _log.info("handed back", extra={"job": self._claim.job, "worker": self.name})
                    workers.leave(connection, self.name)
            except DatabaseUnavailable as error:
                _log.warning("leaving without notice: %s", error, extra={"worker": self.name})
            finally:
                if self._runner:
                    self._runner.cancel()

    def _wait_for(self, lock_holder: str | None) -> None:
        """Tells the log, and the jobs that are queued, when the measuring lock's holder changes."""
        if lock_holder != self._lock_holder:
            self._lock_holder = lock_holder
            if lock_holder:
                _log.info("waiting for the measuring lock held by %s", lock_holder)
            self.beat()

    def _has_work(self) -> bool:
        with self._database.read() as connection:
            return claims.any_queued(connection, self.queue) or self.queue in batches.count_offers(connection)

    def _take(self) -> Claim | BatchClaim | None:
        with self._lock:
            if self._stopped:
                return None
            with self._database.write() as connection:
                self._require_fit(connection)
                # Whole jobs first: a batch's job is being served already.
                terms = connection, self.queue, this_process(), self._lease
                claim = claims.take_next(*terms) or batches.take(*terms)
            self._claim = claim
            return claim

    def _require_fit(self, connection: Connection) -> None:
        if self._enrolled:
            enrolment.require_match(connection, self._enrolled.target, self._enrolled.machine)

    def _run(self, claim: Claim | BatchClaim) -> None:
        job, part = (claim.leader, {"batch": claim.number}) if isinstance(claim, BatchClaim) else (claim, {})
        with logs.with_fields(job=job.job, attempt=job.attempt, **part):
            _log.info("started")
            try:
                with self._workspace.job_folder(job) as (folder, runner):
                    self._attempt(claim, folder, runner)
            except Cancelled:
                _log.info("stopped")  # whoever stopped the job has set its state
            except (SystemExit, KeyboardInterrupt):
                self.stop()
                raise
            finally:
                with self._lock:
                    self._claim = self._runner = None

    def _attempt(self, claim: Claim | BatchClaim, folder: Path, runner: Sandbox) -> None:
        with self._lock:
            if self._stopped:
                raise Cancelled
            self._runner = runner
        recorder = Recorder(
            self._database, claim, runner, Observer(), worker=self.name, patience=_OUTAGE_SECONDS
        )
        with recorder.keep_lease():
            try:
                request = recorder.read(unpack, recorder.claim, folder)
                if request.options.to or request.options.library:
                    runner.grant(self._workspace.grants)
                terms = claim, recorder, request.options
                if isinstance(claim, BatchClaim):
                    batch = Batch.from_json(claim.batch)
                    self._with_deadline(*terms, _measure_batch, recorder, request, batch)
                else:
                    tuner = partial(self._with_deadline, *terms, self._tuner)
                    execute(recorder, request, tuner, TargetPeers(recorder, self._wake))
                _log.info("done")
            except (Cancelled, DatabaseUnavailable):
                raise  # an outage is not the job's fault, so the job is retried when its lease ends
            except Exception as error:
                _log.warning("failed: %s", error, exc_info=not isinstance(error, InputError))
                # A failed batch does not fail its job: the leader measures the rest, and may fail itself.
                if isinstance(claim, Claim):
                    record_failure(recorder, error)
            if isinstance(claim, BatchClaim):
                recorder.write(batches.end, claim)

    def _with_deadline(
        self,
        claim: Claim | BatchClaim,
        recorder: Recorder,
        options: Options,
        tune: Callable[..., Answer],
        *arguments: object,
    ) -> Answer:
        """The deadline covers only the tuning, since a finished result may wait long for the database."""
        budget = min(options.seconds, MAX_BUDGET)
        seconds = overrun.allowed_seconds(budget, self._grace, porting=options.to is not None)

        def end(connection: Connection) -> None:
            if isinstance(claim, BatchClaim):
                batches.end(connection, claim)
            else:
                error = f"gave up after {seconds:.0f} s, far beyond its budget of {budget:g} s"
                error += f" (last seen at: {recorder.activity})" if recorder.activity else ""
                claims.end(connection, claim, "failed", error=error)

        def give_up() -> None:
            with contextlib.suppress(Cancelled, DatabaseUnavailable):
                recorder.write(end)
            recorder.runner.cancel()

        # After its deadline, the job gets one more lease to return before the worker counts as stuck.
        self._stuck_at = time.monotonic() + seconds + self._lease
        self._watchdog(seconds + self._lease)
        try:
            return overrun.run_with_deadline(partial(tune, *arguments), seconds, give_up)
        finally:
            self._watchdog(0)
            self._stuck_at = math.inf


def load_tuner() -> None:
    """Imports the tuner ahead of the first job."""
    import loopwright.model.learned
    import loopwright.tuning.jobs.tune  # noqa: F401


def _measure_batch(recorder: Recorder, request: Request, batch: Batch) -> None:
    from loopwright.tuning.jobs.batch import measure_batch

    measure_batch(request, batch, recorder.runner, recorder, skip=recorder.recorded())
