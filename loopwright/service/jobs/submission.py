"""Accepting and cancelling a server's jobs."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import IO

from sqlalchemy import Connection

import loopwright
from loopwright.errors import InputError
from loopwright.measure import records
from loopwright.service.access import policy
from loopwright.service.access.users import User
from loopwright.service.errors import Backlogged, Conflict, TooLarge
from loopwright.service.fleet.target_kinds import Capabilities
from loopwright.service.history.lookup import History, describe_by_id
from loopwright.service.json_values import Json
from loopwright.service.models import libraries
from loopwright.service.queue import Queue
from loopwright.store import blobs, claims, idempotency_keys, jobs, models, targets, uploads
from loopwright.store.columns import json_digest, lock
from loopwright.store.database import Database, DatabaseUnavailable
from loopwright.store.idempotency_keys import KeyUse
from loopwright.store.job_spec import Spec
from loopwright.store.tables import RANKER, STRATEGY
from loopwright.tuning.request import Options

_log = logging.getLogger(__name__)

# Within this many jobs of the user's cap, submissions take a lock, so that the count is exact.
_NEAR_CAP = 500
# Counting a long backlog is slow. So far from the cap, one count is trusted for this many jobs and seconds.
_UNCOUNTED_JOBS, _UNCOUNTED_SECONDS = 32, 1.0
_KEY_IN_USE = "this Idempotency-Key was already used for a different request"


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
    target: str | tuple[str, ...]  # a tuple makes a parent, with a child for each
    inputs: str | None = None  # a blob
    fresh: bool = False


@dataclass(frozen=True, slots=True)
class Accepted:
    job: Json
    replayed: bool  # an earlier request with the same key made the job


class Intake:
    def __init__(self, database: Database, queue: Queue, max_unfinished: int) -> None:
        self._database, self._queue, self._max_unfinished = database, queue, max_unfinished
        self._targets: list[str] = []  # a cache; targets are never removed, so only a new name is looked up
        self._capabilities: dict[
            str, tuple[str | None, Capabilities | None]
        ] = {}  # by target, with the fingerprint
        self._uncounted: dict[str, tuple[int, float]] = {}  # by user: how many more jobs, and until when

    def upload(self, user: User, name: str, size: int, file: IO[bytes]) -> None:
        """`name` is the SHA-256 of the file."""
        with self._database.write() as connection:
            uploads.add(connection, user.name, name, size, file)
            if uploads.total_bytes(connection, user.name) > policy.UPLOAD_BYTES:
                most = policy.UPLOAD_BYTES >> 30
                raise TooLarge(
                    f"your uploads may total at most {most} GiB; old ones expire as they go unused"
                )

    def submit(self, user: User, submission: Submission, key: str | None = None) -> Accepted:
        """With a key, a request that is sent again gives the job that it made the first time."""
        files = _Files(submission)
        spec = files.spec(policy.admit_options(submission.options))
        digest = _digest(submission.name, spec.to_json(), submission.target, submission.fresh)
        queued: dict[str, str] = {}
        try:
            with self._database.write() as connection:
                self._check_targets(connection, submission.target)
                files.store(connection, user.name)
                job_id = _add_jobs(connection, user.name, submission, spec, queued, self._target_definition)
                if queued:
                    self._check_backlog(connection, user.name, len(queued))
                if key and not idempotency_keys.add(connection, user.name, key, KeyUse(digest, job_id)):
                    raise InputError(_KEY_IN_USE)
                job = describe_by_id(connection, job_id)
        except DatabaseUnavailable:
            raise
        except InputError:
            # Retries are rare, so the key is looked up only now. A retry succeeds where a new job may not.
            if key and (earlier := self._earlier_job(user.name, key, digest)):
                return Accepted(earlier, replayed=True)
            raise
        _log.info("accepted from %s", user.name, extra={"job": job_id})
        for waiting in queued.items():
            self._queue.wake(*waiting)
        return Accepted(job, replayed=False)

    def cancel(self, user: User, job_id: str) -> Json:
        history = History(self._database, user)
        family = history.family(job_id)
        with self._database.write() as connection:
            for member in family:
                claims.cancel(connection, member)
        job = history.job(job_id)
        if job["state"] == "running":
            raise Conflict(f"job {job_id} is run by a `loopwright` command; interrupt that instead")
        if job["state"] != "cancelled":
            raise Conflict(f"job {job_id} has already ended: it is {job['state']}")
        return job

    def _earlier_job(self, owner: str, key: str, digest: str) -> Json | None:
        with self._database.read() as connection:
            if (earlier := idempotency_keys.find(connection, owner, key)) is None:
                return None
            if earlier.digest != digest:
                raise InputError(_KEY_IN_USE)
            return describe_by_id(connection, earlier.job)

    def _check_targets(self, connection: Connection, asked: str | tuple[str, ...]) -> None:
        names = (asked,) if isinstance(asked, str) else asked
        if not set(names).issubset(known := self._targets):
            known = self._targets = targets.names(connection)
        policy.check_targets(names, known)

    def _target_definition(
        self, connection: Connection, target: str
    ) -> tuple[str | None, Capabilities | None]:
        """The target's fingerprint and capabilities, read again only when the fingerprint has changed."""
        fingerprint, known = (
            targets.fingerprint(connection, target),
            self._capabilities.get(target, (None, None)),
        )
        if known[0] != fingerprint:
            capabilities = records.from_json(Capabilities, targets.definition(connection, target))
            known = self._capabilities[target] = fingerprint, capabilities
        return known

    def _check_backlog(self, connection: Connection, owner: str, added: int) -> None:
        left, until = self._uncounted.pop(owner, (0, 0.0))
        if added <= left and time.monotonic() < until:
            self._uncounted[owner] = left - added, until
        elif jobs.backlog(connection, owner) <= self._max_unfinished - _NEAR_CAP:
            self._uncounted[owner] = _UNCOUNTED_JOBS, time.monotonic() + _UNCOUNTED_SECONDS
        else:
            lock(connection, f"backlog {owner}")
            if jobs.backlog(connection, owner) > self._max_unfinished:
                raise Backlogged(
                    f"you may have at most {self._max_unfinished} unfinished jobs; wait, or cancel some"
                )


def _add_jobs(
    connection: Connection,
    owner: str,
    submission: Submission,
    asked: Spec,
    queued: dict[str, str],
    defined: Callable[[Connection, str], tuple[str | None, Capabilities | None]],
) -> str:
    """Returns the id to answer with, and notes in `queued` the queue of each job that needs a worker."""

    def add(target: str, parent: str | None) -> str:
        # Until a target is defined, its static jobs are answered for whichever machine takes them.
        machine, capabilities = defined(connection, target)
        spec = replace(
            asked, options=capabilities.options_for(target, asked.options) if capabilities else asked.options
        ).to_json()
        kinds = (RANKER, STRATEGY) if spec["options"].get("to") else (RANKER,)
        serving = machine and [models.serving_version(connection, target, kind) for kind in kinds]
        learned = asked.options.library and libraries.require(connection, asked.options.library)
        setting = loopwright.__version__, target, machine, serving, learned
        question = machine and _digest(owner, submission.name, spec, *setting)
        if question and not submission.fresh and (answer := jobs.latest_answer(connection, question)):
            return jobs.add_copy(connection, answer, parent)
        job_id = jobs.add(
            connection, "server", target, submission.name, spec, owner=owner, parent=parent, question=question
        )
        queued[job_id] = jobs.queue_of(target, submission.options.mode)
        return job_id

    if isinstance(submission.target, str):
        return add(submission.target, None)
    parent = jobs.add(connection, "server", None, submission.name, asked.to_json(), owner=owner)
    for target in submission.target:
        add(target, parent)
    return parent


class _Files:
    """The files of a submission, whether the request holds their text or names a blob."""

    def __init__(self, submission: Submission) -> None:
        policy.check_names(submission.name, submission.files)
        self._source, self._inputs = submission.name, submission.inputs
        self._hashes: dict[str, str] = {}
        self._inline: dict[str, bytes] = {}  # by hash
        for name, content in {submission.name: submission.source, **submission.files}.items():
            if isinstance(content, BlobName):
                self._hashes[name] = content.hash
            else:
                encoded = _encode(name, content)
                self._hashes[name] = blobs.name_of(encoded)
                self._inline[self._hashes[name]] = encoded

    def spec(self, options: Options) -> Spec:
        files = dict(self._hashes)
        return Spec(files.pop(self._source), files, options, self._inputs)

    def store(self, connection: Connection, owner: str) -> None:
        total = 0
        # Blobs are locked in the order of their hashes, so that two submissions cannot deadlock.
        for name, blob in sorted(self._hashes.items(), key=lambda file: file[1]):
            if (content := self._inline.get(blob)) is not None:
                total += policy.check_content(name, [content], may_be_empty=name != self._source)
                blobs.put(connection, content, likely_new=name == self._source)
            else:
                _use(connection, owner, blob, name)
                chunks = blobs.read(connection, blob) or ()
                total += policy.check_content(name, chunks, may_be_empty=name != self._source)
                blobs.keep(connection, blob)
            if total > policy.JOB_BYTES:
                raise TooLarge(f"a job's files may be at most {policy.JOB_BYTES >> 20} MiB together")
        if self._inputs is not None:
            _use(connection, owner, self._inputs, "inputs_blob")


def _use(connection: Connection, owner: str, blob: str, name: str) -> None:
    if not uploads.use(connection, owner, blob):
        raise InputError(f"there is no blob {blob}; upload it first", name)


def _encode(name: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise InputError("the text is not valid Unicode; send the file as a blob", name, line) from error


def _digest(*parts: object) -> str:
    return json_digest(parts, sort_keys=True)
