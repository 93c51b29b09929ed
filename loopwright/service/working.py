"""Taking a server's job and running it in the sandbox: what every kind of worker does."""

import logging
import threading

from loopwright.errors import Cancelled, InputError
from loopwright.sandbox import Runner
from loopwright.service.execution import Tuner, execute, record_failure
from loopwright.service.holder import this_process
from loopwright.service.recovery import requeue_lost_jobs
from loopwright.service.workspace import Workspace
from loopwright.store import claims
from loopwright.store.claims import Claim
from loopwright.store.database import Database, Unavailable
from loopwright.tuning.observer import Observer

_log = logging.getLogger(__name__)


class JobRunner:
    """Runs one job at a time. Another thread may `stop` it."""

    def __init__(self, database: Database, workspace: Workspace, tuner: Tuner) -> None:
        self._database, self._workspace, self._tuner = database, workspace, tuner
        self._lock = threading.Lock()
        self._stopped = False
        self._claim: Claim | None = None
        self._runner: Runner | None = None

    def next_job(self, target: str) -> str | None:
        """The oldest waiting job, after recovering those of lost workers."""
        requeue_lost_jobs(self._database)
        self._workspace.sweep()
        with self._database.read() as connection:
            return claims.next_queued(connection, target)

    def run(self, job_id: str) -> None:
        """Does nothing unless the job is still waiting, so it is safe to be told of a job twice."""
        with self._lock:
            if self._stopped:
                return
            with self._database.write() as connection:
                claim = self._claim = claims.take(connection, job_id, "server", this_process())
        if claim is None:
            return
        _log.info("job %s: attempt %d started", job_id, claim.attempt)
        try:
            self._attempt(claim)
            _log.info("job %s: done", job_id)
        except Cancelled:
            _log.info("job %s: stopped", job_id)  # whoever stopped it has set its state
        except Unavailable:
            raise  # not the job's fault: it is retried when its lease ends
        except Exception as error:
            _log.warning("job %s: failed: %s", job_id, error, exc_info=not isinstance(error, InputError))
            record_failure(self._database, claim, error)
        finally:
            with self._lock:
                self._claim = self._runner = None

    def stop(self) -> None:
        """Hands the running job back to the queue, kills its processes, and takes no other."""
        with self._lock:
            self._stopped = True
            try:
                if self._claim:
                    with self._database.write() as connection:
                        claims.requeue(connection, self._claim, lost=False)
            finally:
                if self._runner:
                    self._runner.cancel()

    def _attempt(self, claim: Claim) -> None:
        with self._workspace.prepared(claim) as (request, sandbox):
            with self._lock:
                if self._stopped:
                    raise Cancelled
                self._runner = sandbox
            execute(self._database, claim, request, sandbox, Observer(), self._tuner)
