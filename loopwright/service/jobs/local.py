"""A job that a command runs itself, on the user's own code.

The user is waiting for the result, and the history is only a record. So if the database fails, the job goes
on, and a note in the result says that it was not saved.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from loopwright.errors import Cancelled
from loopwright.sandbox import Runner, private_runner
from loopwright.service.access.policy import SOURCE_BYTES
from loopwright.service.database import connect
from loopwright.service.fleet.process_identity import this_process
from loopwright.service.history import documents
from loopwright.service.history.lookup import describe_by_id
from loopwright.service.jobs.execution import (
    Tuner,
    default_tuner,
    record_failure,
    store_result,
    with_stored_models,
)
from loopwright.service.jobs.recording import Recorder
from loopwright.service.settings import Settings
from loopwright.store import blobs, claims, jobs, targets
from loopwright.store.claims import Claim
from loopwright.store.database import Database, DatabaseUnavailable
from loopwright.store.job_spec import Spec
from loopwright.tuning.distributed import Peers
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request
from loopwright.tuning.result import Result


class _CommandRecorder(Recorder):
    """Treats every failure of the database as an outage, so that the job goes on."""

    def _renew(self, connection: Connection) -> bool:
        # Nobody may cancel a command's job, so this is a lease that ended while the database was away.
        if not super()._renew(connection):
            raise DatabaseUnavailable("the database no longer lists this job as running")
        return True

    @contextlib.contextmanager
    def _holding(self) -> Iterator[Connection]:
        try:
            with super()._holding() as connection:
                yield connection
        except DBAPIError as error:  # such as a table that was dropped, or a privilege that was revoked
            raise DatabaseUnavailable(f"cannot use the database: {error.orig}".partition("\n")[0]) from error


def run_locally(
    request: Request,
    observer: Observer,
    target: str = targets.LOCAL,
    *,
    settings: Settings | None = None,
    tuner: Tuner = default_tuner,
) -> tuple[dict[str, Any], Result]:
    """Runs and records a job in this thread, in a private view. Returns its document and its result."""
    started, settings = time.time(), settings or Settings()
    request = replace(request, confinement=settings.confinement)

    def unsaved(result: Result, error: DatabaseUnavailable) -> tuple[dict[str, Any], Result]:
        noted = replace(result, notes=(*result.notes, f"This job was not saved in the history: {error}."))
        return documents.unsaved_document(request, target, started, noted), noted

    with contextlib.ExitStack() as stack:
        runner = Runner(request.view) if request.view else stack.enter_context(private_runner())
        stack.callback(runner.cancel)
        try:
            database = stack.enter_context(connect(settings))
            recorder = _CommandRecorder(database, _begin(database, request, target), runner, observer)
            stack.enter_context(recorder.keep_lease())
            with _recording_failure(recorder):
                request = with_stored_models(recorder, request)
        except DatabaseUnavailable as error:
            if request.options.library:
                raise  # learned libraries are kept in the database
            return unsaved(tuner(request, runner, observer, (), Peers()), error)
        with _recording_failure(recorder):
            result = tuner(request, runner, recorder, (), Peers())
        try:
            with _recording_failure(recorder):
                document = recorder.write(_finish, recorder.claim, result)
        except DatabaseUnavailable as error:
            return unsaved(result, error)
        return document, result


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


def _finish(connection: Connection, claim: Claim, result: Result) -> dict[str, Any]:
    store_result(connection, claim, result)
    targets.describe(connection, claim.target, asdict(result.machine))
    return describe_by_id(connection, claim.job)


@contextlib.contextmanager
def _recording_failure(recorder: Recorder) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # The first error is the one to report; a job left running fails when this process ends.
        with contextlib.suppress(DatabaseUnavailable, Cancelled):
            if isinstance(error, Exception) and not isinstance(error, Cancelled):
                record_failure(recorder, error)
            else:
                recorder.write(claims.end, recorder.claim, "cancelled")
        raise
