"""Looking up jobs, their files, targets and measurements, as one user may see them."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import TypeVar

from sqlalchemy import Connection

from loopwright.errors import InputError
from loopwright.folders import PORTED
from loopwright.service.access.users import OPERATOR, User
from loopwright.service.errors import NotFound
from loopwright.service.fleet import targets as fleet
from loopwright.service.fleet.recovery import fail_dead_commands
from loopwright.service.history import documents
from loopwright.service.json_values import Json
from loopwright.store import artifacts, blobs, jobs, measurements, targets
from loopwright.store.artifacts import Artifact
from loopwright.store.database import Database
from loopwright.store.job_spec import Spec
from loopwright.store.jobs import Job, JobHead, State
from loopwright.store.selection import Cursor, Selection

LARGEST_PAGE = 500

Found = TypeVar("Found", bound=JobHead)
Answer = TypeVar("Answer")


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Json]
    before: str | None = None  # the cursor of the next page; None on the last page


@dataclass(frozen=True, slots=True)
class Download:
    file: str  # a name to save it under
    media_type: str
    size: int
    chunks: Iterator[bytes]


@dataclass(frozen=True, slots=True)
class Updates:
    """A job's progress, and the measurements that an event stream has not yet sent."""

    progress: Json
    measured: list[tuple[str, int, Json]]  # each with its job and its number


class History:
    """Another user's job is answered exactly like one that does not exist."""

    def __init__(self, database: Database, user: User = OPERATOR) -> None:
        self._database, self._owner = database, user.confined_to

    def job(self, job_id: str) -> Json:
        # No transaction is needed: what is read after a job's row is either final, or only grows.
        return self._find(jobs.get, job_id, describe)

    def head(self, job_id: str) -> JobHead:
        """The job's state and progress, cheap enough to poll."""
        return self._find(jobs.head, job_id, lambda _connection, job: job)

    def family(self, job_id: str) -> list[str]:
        """A parent's children, or else the job itself."""
        return self._find(jobs.head, job_id, jobs.family)

    def updates(self, job_id: str, seen: Mapping[str, int]) -> Updates:
        """`seen` maps each job of the family to the number of the last measurement that was sent."""

        # The job is read first, so that no measurement can come after the end.
        def look(connection: Connection, job: JobHead) -> Updates:
            waiting = _waiting(connection, job)
            measured = [
                (member, stored.number, documents.measurement_document(stored))
                for member, after in seen.items()
                for stored in measurements.of_job(connection, member, after)
            ]
            return Updates(documents.progress_document(job, waiting), measured)

        return self._find(jobs.head, job_id, look)

    def resolve(self, prefix: str) -> str:
        """The id of the only job whose id starts with `prefix`."""
        with self._database.read() as connection:
            found = jobs.ids_starting(connection, prefix, self._owner, limit=2) if is_id(prefix) else []
        return only_match(prefix, found)

    def jobs(
        self,
        *,
        limit: int,
        before: str | None = None,
        function: str | None = None,
        state: State | None = None,
    ) -> Page:
        """A page of job summaries, newest first."""
        fail_dead_commands(self._database)
        number = None if before is None else int(before)
        with self._database.read() as connection:
            found = jobs.newest(
                connection, owner=self._owner, limit=limit + 1, before=number, function=function, state=state
            )
            loops = jobs.loops_of(connection, [job.id for job in found])
        items = [documents.job_summary(job, loops[job.id]) for job in found[:limit]]
        return Page(items, str(found[limit - 1].number) if len(found) > limit else None)

    def artifacts(self, job_id: str) -> list[Artifact]:
        return self._find(jobs.head, job_id, lambda connection, job: artifacts.of_job(connection, job.id))

    def artifact(self, job_id: str, name: str) -> Download:
        job = self.head(job_id)
        for artifact in self._database.ask(artifacts.of_job, job.id):
            if artifact.name == name:
                file = _saved_as(PurePosixPath(job.file), name)
                media_type = "application/gzip" if name == PORTED else "application/octet-stream"
                return Download(file, media_type, artifact.size, self._chunks(artifact.sha256))
        if job.queue is None:
            raise NotFound(f"job {job_id} compares targets: its children have the artifacts")
        raise NotFound(f"job {job_id}, which is {job.state}, has no artifact '{name}'")

    def spec(self, job_id: str) -> Spec:
        """The job's options, and the hashes of its files."""
        return self._find(jobs.get, job_id, lambda _connection, job: Spec.from_json(job.spec))

    def source(self, job_id: str, name: str | None = None) -> bytes | None:
        """The job's source, or one of its other files. None if no such file was kept."""

        def read(connection: Connection, job: Job) -> bytes | None:
            blob = job.spec["source"] if name in (None, job.file) else job.spec["files"].get(name)
            return blobs.get(connection, blob) if blob else None

        return self._find(jobs.get, job_id, read)

    def files(self, job_id: str) -> dict[str, bytes]:
        """The other files that were submitted with the job's source."""

        def read(connection: Connection, job: Job) -> dict[str, bytes]:
            return {name: blobs.get(connection, blob) or b"" for name, blob in job.spec["files"].items()}

        return self._find(jobs.get, job_id, read)

    def targets(self) -> list[Json]:
        with self._database.read() as connection:
            return fleet.targets(connection)

    def measurements(self, selection: Selection, *, limit: int, before: str | None = None) -> Page:
        """Newest first. Other users' rows are left out whole, since even a schedule names their variables."""
        with self._database.read() as connection:
            require_target(connection, selection.target)
            found = measurements.search(
                connection, selection, self._owner, limit=limit + 1, before=parse_cursor(before)
            )
        items = [documents.measurement_document(stored) for stored in found[:limit]]
        if len(found) <= limit:
            return Page(items)
        return Page(items, format_cursor((found[limit - 1].created, found[limit - 1].number)))

    def every_page(
        self, selection: Selection, limit: int | None, before: str | None = None
    ) -> Iterator[list[Json]]:
        found = pages(lambda size, at: self.measurements(selection, limit=size, before=at), limit, before)
        # The first page is fetched now, so that an error comes before an export has begun.
        return itertools.chain([next(found)], found)

    def _find(
        self,
        query: Callable[[Connection, str], Found | None],
        job_id: str,
        then: Callable[[Connection, Found], Answer],
    ) -> Answer:
        """Finds a job that the user may see, and reads on with `then`. Fails a dead command's job first."""

        def look(connection: Connection) -> tuple[Found, Answer]:
            job = query(connection, job_id) if is_id(job_id) else None
            if job is None or self._owner not in (None, job.owner):
                raise _no_such_job(job_id)
            return job, then(connection, job)

        job, answer = self._database.ask(look)
        if (job.origin, job.state) != ("command", "running"):
            return answer
        fail_dead_commands(self._database)
        return self._database.ask(look)[1]

    def _chunks(self, blob: str) -> Iterator[bytes]:
        """Holds no connection between chunks, since a client may download slowly."""
        for position in itertools.count():
            with self._database.read() as connection:
                chunk = blobs.chunk(connection, blob, position)
            if chunk is None:
                return
            yield chunk


def describe(connection: Connection, job: Job) -> Json:
    """The job's document."""
    if job.queue is None:
        children = [(child, _waiting(connection, child)) for child in jobs.children(connection, job.id)]
        return documents.parent_document(job, children)
    patch = artifacts.content(connection, job.id, "patch") if job.state == "done" else None
    so_far = _ranking(connection, job) if job.attempt and not job.result else []
    return documents.job_document(job, patch or b"", so_far, _waiting(connection, job))


def describe_by_id(connection: Connection, job_id: str) -> Json:
    return describe(connection, jobs.require(connection, job_id))


def _ranking(connection: Connection, job: Job) -> list[Json]:
    """A job is polled more often than it measures, so its ranking is rebuilt only after a new measurement."""
    cached, latest = _ranking_cache(job.id), measurements.latest(connection, job.id)
    built_at, ranking = cached[0]
    if built_at != latest:
        measured = [stored.measurement for stored in measurements.of_job(connection, job.id)]
        ranking = documents.ranking(measured, job.spec["options"].get("to"))
        cached[0] = latest, ranking
    return ranking


@lru_cache(maxsize=64)
def _ranking_cache(_job_id: str) -> list[tuple[int | None, list[Json]]]:
    """One slot for each recently polled job: the number of its last measurement, and its ranking then."""
    return [(None, [])]


def pages(
    fetch: Callable[[int, str | None], Page], limit: int | None, before: str | None = None
) -> Iterator[list[Json]]:
    """Yields pages until the list ends or `limit` items were seen. `fetch` takes a size and a cursor."""
    while limit is None or limit > 0:
        page = fetch(min(limit or LARGEST_PAGE, LARGEST_PAGE), before)
        yield page.items
        if (before := page.before) is None:
            return
        limit = limit and limit - len(page.items)


def only_match(prefix: str, found: list[str]) -> str:
    if not found:
        raise _no_such_job(prefix)
    if len(found) > 1:
        raise InputError(f"several jobs' ids start with '{prefix}'; give more of the id")
    return found[0]


def require_target(connection: Connection, name: str) -> None:
    if name not in (known := targets.names(connection)):
        raise NotFound(f"there is no target '{name}'; choose from {', '.join(known)}")


def parse_cursor(before: str | None) -> Cursor | None:
    if before is None:
        return None
    created, _, number = before.partition("_")
    return float(created), int(number)


def format_cursor(cursor: Cursor | None) -> str | None:
    return cursor and f"{cursor[0]!r}_{cursor[1]}"


def _saved_as(source: PurePosixPath, artifact: str) -> str:
    named = {"patch": f"{source.name}.patch", "rewritten": source.name}
    return named.get(artifact, f"{source.stem}-{artifact}")


def _waiting(connection: Connection, job: JobHead) -> str | None:
    if job.queue is None:
        reasons = {child.target: _waiting(connection, child) for child in jobs.children(connection, job.id)}
        return documents.by_target(reasons)
    return fleet.why_waiting(connection, job.queue) if job.state == "queued" else None


def is_id(text: str) -> bool:
    """Other text is kept from the database, which may refuse it."""
    return text.isascii() and text.isalnum()


def _no_such_job(job_id: str) -> NotFound:
    return NotFound(f"there is no job '{job_id}'")
