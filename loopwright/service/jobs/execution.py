"""Running a claimed job and storing its answer. Commands and workers share these steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from loopwright.errors import InputError
from loopwright.folders import PORTED, pack_archive
from loopwright.sandbox import Runner
from loopwright.service.history.documents import result_columns
from loopwright.service.jobs.recording import Recorder
from loopwright.service.models import libraries
from loopwright.store import artifacts, claims, jobs, models
from loopwright.store.claims import Claim
from loopwright.store.tables import STRATEGY
from loopwright.tuning.distributed import Peers
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request
from loopwright.tuning.result import REORDERED, Measurement, Result

Tuner = Callable[[Request, Runner, Observer, Sequence[Measurement], Peers], Result]


def default_tuner(
    request: Request, runner: Runner, observer: Observer, recorded: Sequence[Measurement], peers: Peers
) -> Result:
    # The tuner loads slowly, and most users of this module never tune.
    from loopwright.tuning.jobs.port import port
    from loopwright.tuning.jobs.tune import tune

    if request.options.to:
        return port(request, runner, observer, recorded, peers)
    return tune(request, runner, observer, recorded, peers)


def execute(recorder: Recorder, request: Request, tuner: Tuner, peers: Peers) -> Result:
    """Tunes, resuming from the job's measurements, and stores the result.

    Raises Cancelled once the claim is lost. After any other exception, the caller must end the job.
    """
    request = with_stored_models(recorder, request)
    result = tuner(request, recorder.runner, recorder, recorder.recorded(), peers)
    recorder.write(store_result, recorder.claim, result)
    return result


def with_stored_models(recorder: Recorder, request: Request) -> Request:
    """Adds the target's ranker and strategy, and the learned libraries, from the database."""
    if request.options.ranker == "learned":
        request = replace(request, weights=recorder.read(models.serving_content, recorder.claim.target))
    if request.options.library:
        recorder.read(libraries.require, request.options.library)
        request = replace(request, libraries=tuple(recorder.read(libraries.documents).values()))
    if request.options.to:
        recorder.collects_training_data = False
        stored = recorder.read(models.serving_content, recorder.claim.target, STRATEGY)
        request = replace(request, strategy=stored)
    return request


def record_failure(recorder: Recorder, error: Exception) -> None:
    reason = str(error)
    if not isinstance(error, InputError):
        reason = f"a fault in Loopwright: {type(error).__name__}: {error}"
    recorder.write(claims.end, recorder.claim, "failed", error=reason)


def store_result(connection: Connection, claim: Claim, result: Result) -> None:
    files = {"patch": result.patch.encode(errors="surrogateescape"), "rewritten": result.rewritten}
    if result.folder:
        files[PORTED] = pack_archive(result.folder)
    if result.assembly:
        files[REORDERED] = result.assembly
    claims.end(connection, claim, "done", **result_columns(result))
    jobs.add_loops(connection, claim.job, result.loops)
    for name, content in files.items():
        artifacts.add(connection, claim.job, name, content)
