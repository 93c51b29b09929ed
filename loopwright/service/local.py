"""A job that a command runs itself, on the user's own code."""

import contextlib
from dataclasses import asdict
from typing import Any

from loopwright.errors import Cancelled
from loopwright.sandbox import Runner
from loopwright.service.database import connect
from loopwright.service.execution import Tuner, default_tuner, execute, record_failure
from loopwright.service.history import History
from loopwright.service.holder import this_process
from loopwright.service.policy import SOURCE_BYTES
from loopwright.service.recording import Recorder
from loopwright.service.settings import Settings
from loopwright.service.spec import Spec
from loopwright.store import blobs, claims, jobs, targets
from loopwright.store.claims import Claim
from loopwright.store.database import Database, Unavailable
from loopwright.tuning.crew import Crew
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request
from loopwright.tuning.result import Result


def run_locally(
    request: Request,
    observer: Observer,
    target: str = targets.LOCAL,
    *,
    settings: Settings | None = None,
    tuner: Tuner = default_tuner,
) -> tuple[dict[str, Any], Result]:
    """Runs and records a job in this thread, unconfined. Returns its document and its result."""
    with connect(settings) as database:
        claim = _begin(database, request, target)
        recorder = Recorder(database, claim, Runner(), observer)
        try:
            with recorder.renewing():
                result = execute(recorder, request, tuner, Crew())
        except BaseException as error:
            _record_end(recorder, error)
            raise
        finally:
            recorder.runner.cancel()
        with database.write() as connection:
            targets.describe(connection, target, asdict(result.machine))
        return History(database).job(claim.job), result


def _begin(database: Database, request: Request, target: str) -> Claim:
    # One transaction, so that the job is never seen queued.
    with database.write() as connection:
        targets.require(connection, target)
        source = blobs.put(connection, request.source) if len(request.source) <= SOURCE_BYTES else None
        spec = Spec(source, {}, request.options)
        job_id = jobs.add(connection, "command", target, request.name, spec.to_json())
        claim = claims.take(connection, job_id, "command", this_process())
    assert claim is not None
    return claim


def _record_end(recorder: Recorder, error: BaseException) -> None:
    # The first error is the one to report; a job left running fails when this process ends.
    with contextlib.suppress(Unavailable, Cancelled):
        if isinstance(error, Exception) and not isinstance(error, Cancelled):
            record_failure(recorder, error)
        else:
            recorder.insist(lambda connection: claims.end(connection, recorder.claim, "cancelled"))
