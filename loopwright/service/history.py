"""Looking up jobs, their files, targets and measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from sqlalchemy import Connection

from loopwright.errors import InputError
from loopwright.service import documents
from loopwright.service.database import connect
from loopwright.service.documents import Json
from loopwright.service.errors import NotFound
from loopwright.service.recovery import fail_dead_commands
from loopwright.service.settings import Settings
from loopwright.store import artifacts, jobs, measurements, targets
from loopwright.store.artifacts import Artifact
from loopwright.store.database import Database
from loopwright.store.jobs import JobHead, State
from loopwright.store.measurements import Stored

_LARGEST_PAGE = 500


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Json]
    before: int | None  # continues the list; None at its end


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def job(self, job_id: str) -> Json:
        fail_dead_commands(self._database)
        with self._database.read() as connection:
            if (job := jobs.get(connection, job_id)) is None:
                raise _no_such_job(job_id)
            patch = artifacts.content(connection, job_id, "patch") or b""
            so_far = [] if job.result else measurements.of_job(connection, job_id)
        return documents.job_document(job, patch, [stored.measurement for stored in so_far])

    def head(self, job_id: str) -> JobHead:
        """The job's state and progress, cheap enough to poll."""
        fail_dead_commands(self._database)
        with self._database.read() as connection:
            return _head(connection, job_id)

    def resolve(self, prefix: str) -> str:
        """The id of the only job whose id starts so."""
        with self._database.read() as connection:
            found = jobs.ids_starting(connection, prefix, limit=2) if prefix.isalnum() else []
        if not found:
            raise _no_such_job(prefix)
        if len(found) > 1:
            raise InputError(f"several jobs' ids start with '{prefix}'; give more of the id")
        return found[0]

    def jobs(
        self,
        *,
        limit: int,
        before: int | None = None,
        function: str | None = None,
        state: State | None = None,
    ) -> Page:
        """Summaries, newest first."""
        fail_dead_commands(self._database)
        with self._database.read() as connection:
            found = jobs.newest(
                connection, owner=None, limit=limit + 1, before=before, function=function, state=state
            )
            loops = jobs.loops_of(connection, [job.id for job in found])
        items = [documents.job_summary(job, loops[job.id]) for job in found[:limit]]
        return Page(items, _continuation(found, limit))

    def measured_since(self, job_id: str, after: int) -> list[tuple[int, Json]]:
        """The job's measurements with a number above `after`, oldest first, with their numbers."""
        with self._database.read() as connection:
            found = measurements.of_job(connection, job_id, after)
        return [(stored.number, documents.measurement_document(stored)) for stored in found]

    def artifacts(self, job_id: str) -> list[Artifact]:
        with self._database.read() as connection:
            return artifacts.of_job(connection, _head(connection, job_id).id)

    def artifact(self, job_id: str, name: str) -> tuple[str, bytes]:
        """A name to save it under, and its bytes."""
        with self._database.read() as connection:
            job = _head(connection, job_id)
            content = artifacts.content(connection, job_id, name)
        if content is None:
            raise NotFound(f"job {job_id}, which is {job.state}, has no artifact '{name}'")
        file = PurePosixPath(job.file).name
        return f"{file}.patch" if name == "patch" else file, content

    def targets(self) -> list[Json]:
        with self._database.read() as connection:
            return [documents.target_document(*target) for target in targets.machines(connection).items()]

    def measurements(
        self, target: str, *, limit: int, before: int | None = None, function: str | None = None
    ) -> Page:
        """What was measured on a target, newest first."""
        with self._database.read() as connection:
            if target not in (known := targets.machines(connection)):
                raise NotFound(f"there is no target '{target}'; choose from {', '.join(known)}")
            found = measurements.of_target(
                connection, target, limit=limit + 1, before=before, function=function
            )
        items = [documents.measurement_document(stored) for stored in found[:limit]]
        return Page(items, _continuation(found, limit))


def list_jobs(
    limit: int = 20, function: str | None = None, *, settings: Settings | None = None
) -> list[Json]:
    """Summaries of the latest jobs, newest first."""
    if limit < 1:
        raise InputError(f"limit must be a positive number, not {limit}")
    found: list[Json] = []
    before = None
    with connect(settings) as database:
        while True:
            size = min(limit - len(found), _LARGEST_PAGE)
            page = History(database).jobs(limit=size, before=before, function=function)
            found += page.items
            if (before := page.before) is None or len(found) == limit:
                return found


def get_job(job_id: str, *, settings: Settings | None = None) -> Json:
    """The document of the job with this id, or with this unique start of one."""
    with connect(settings) as database:
        history = History(database)
        return history.job(history.resolve(job_id))


def _head(connection: Connection, job_id: str) -> JobHead:
    if (job := jobs.head(connection, job_id)) is None:
        raise _no_such_job(job_id)
    return job


def _no_such_job(job_id: str) -> NotFound:
    return NotFound(f"there is no job '{job_id}'")


def _continuation(found: Sequence[JobHead | Stored], limit: int) -> int | None:
    return found[limit - 1].number if len(found) > limit else None
