"""Accepting and cancelling a server's jobs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import Connection

from loopwright.errors import InputError
from loopwright.service import policy
from loopwright.service.documents import Json
from loopwright.service.errors import Conflict, TooLarge
from loopwright.service.history import History
from loopwright.service.spec import Spec
from loopwright.store import blobs, claims, jobs, targets
from loopwright.store.database import Database
from loopwright.tuning.request import Options


class Queue(Protocol):
    def wake(self, job_id: str, target: str) -> None:
        """Tells a worker of a committed job. The database owns the job, so the message may be lost."""


@dataclass(frozen=True, slots=True)
class BlobName:
    hash: str


Content = str | BlobName


@dataclass(frozen=True, slots=True)
class Submission:
    name: str
    source: Content
    files: Mapping[str, Content]
    options: Options
    target: str


class Intake:
    def __init__(self, database: Database, queue: Queue) -> None:
        self._database, self._queue = database, queue
        self._history = History(database)

    def upload(self, content: bytes) -> str:
        if len(content) > policy.SOURCE_BYTES:
            raise TooLarge(f"a blob may be at most {policy.SOURCE_BYTES >> 20} MiB")
        with self._database.write() as connection:
            return blobs.put(connection, content)

    def submit(self, submission: Submission) -> Json:
        options = policy.admit_options(submission.options)
        policy.check_names(submission.name, submission.files)
        with self._database.read() as connection:
            targets.require(connection, submission.target)
            contents = _contents(connection, submission)
        with self._database.write() as connection:
            files = {name: blobs.put(connection, content) for name, content in contents.items()}
            spec = Spec(files.pop(submission.name), files, options)
            job_id = jobs.add(connection, "server", submission.target, submission.name, spec.to_json())
        job = self._history.job(job_id)
        self._queue.wake(job_id, submission.target)
        return job

    def cancel(self, job_id: str) -> Json:
        with self._database.write() as connection:
            claims.cancel(connection, job_id)
        job = self._history.job(job_id)
        if job["state"] == "running":
            raise Conflict(f"job {job_id} is run by a `loopwright tune` command; interrupt that instead")
        if job["state"] != "cancelled":
            raise Conflict(f"job {job_id} has already ended: it is {job['state']}")
        return job


def _contents(connection: Connection, submission: Submission) -> dict[str, bytes]:
    contents: dict[str, bytes] = {}
    total = 0
    for name, content in {submission.name: submission.source, **submission.files}.items():
        contents[name] = _bytes(connection, name, content)
        policy.check_content(name, contents[name])
        if (total := total + len(contents[name])) > policy.JOB_BYTES:
            raise TooLarge(f"a job's files may be at most {policy.JOB_BYTES >> 20} MiB together")
    if not contents[submission.name].removeprefix(b"\xef\xbb\xbf").strip():
        raise InputError("the source is empty", submission.name)
    return contents


def _bytes(connection: Connection, name: str, content: Content) -> bytes:
    if isinstance(content, BlobName):
        if (stored := blobs.get(connection, content.hash)) is None:
            raise InputError(f"there is no blob {content.hash}; upload it first", name)
        return stored
    try:
        return content.encode()
    except UnicodeEncodeError as error:
        line = content.count("\n", 0, error.start) + 1
        raise InputError("the text is not valid Unicode; send the file as a blob", name, line) from error
