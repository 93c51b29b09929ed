"""Adding and finding jobs. `claims` changes their state."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    case,
    exists,
    func,
    insert,
    literal,
    literal_column,
    or_,
    select,
)

from loopwright.store import outcomes
from loopwright.store.columns import now
from loopwright.store.tables import LOCAL_USER, artifacts, jobs, loops
from loopwright.tuning.result import Context, LoopReport

State = Literal["queued", "running", "done", "failed", "cancelled"]
Origin = Literal["command", "server"]  # a command's job may hold shell commands: no worker takes it
UNFINISHED: tuple[State, ...] = ("queued", "running")
STATIC_QUEUE = "static"

# A parent job's `state` column. Queries derive the real state from its children, so that is never stale.
_PARENT = "parent"


@dataclass(frozen=True, slots=True)
class JobHead:
    """The small columns of a job."""

    number: int
    id: str
    origin: Origin
    owner: str
    parent: str | None
    target: str | None  # None, like `queue`, for a parent
    queue: str | None
    file: str
    function: str | None
    mode: str
    state: State
    attempt: int
    progress: float
    activity: str | None
    created: float
    started: float | None
    finished: float | None
    error: str | None
    speedup: float | None
    cached_from: str | None


@dataclass(frozen=True, slots=True)
class Job(JobHead):
    spec: dict[str, Any]
    machine: dict[str, Any] | None
    result: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class LoopHead:
    """The columns of a loop that lists of jobs show. Each is a field of `LoopReport`."""

    function: str
    recommended: str | None
    confirmed_in: Context | None
    reason: str | None
    remedy: str | None


LOOP_COLUMNS = tuple(field.name for field in fields(LoopHead))


def _word(state: str) -> ColumnElement[str]:
    """An SQL literal. These statements run on every poll, and binding a parameter takes time."""
    return literal_column(f"'{state}'")


def _columns() -> dict[str, ColumnElement[Any]]:
    """The columns of `jobs`. A parent's state, progress and times are computed from its children."""
    child = jobs.alias("child").c

    def some(*states: State) -> ColumnElement[bool]:
        return func.max(case((child.state.in_(list(map(_word, states))), literal_column("1")))).is_not(None)

    of_children = {
        "state": case(
            (~some("running", "done", "failed", "cancelled"), _word("queued")),
            (some(*UNFINISHED), _word("running")),
            (some("cancelled"), _word("cancelled")),
            (some("failed"), _word("failed")),
            else_=_word("done"),
        ),
        "progress": func.avg(child.progress),
        "started": func.min(child.started),
        "finished": case((~some(*UNFINISHED), func.max(child.finished))),
    }
    columns: dict[str, ColumnElement[Any]] = dict(jobs.c.items())
    for name, aggregate in of_children.items():
        derived = select(aggregate).where(child.parent == jobs.c.id).scalar_subquery()
        columns[name] = case((jobs.c.queue.is_(None), derived), else_=jobs.c[name])
    return columns


_COLUMNS = _columns()
_HEAD = select(*(_COLUMNS[field.name] for field in fields(JobHead)))
_WHOLE = select(*(_COLUMNS[field.name] for field in fields(Job)))
_ONE_HEAD = _HEAD.where(jobs.c.id == bindparam("id"))
_ONE_WHOLE = _WHOLE.where(jobs.c.id == bindparam("id"))
_CHILDREN = _WHOLE.where(jobs.c.parent == bindparam("id")).order_by(jobs.c.number)
_ADD = insert(jobs).values(created=now())
_BACKLOG = select(func.count()).where(
    jobs.c.owner == bindparam("owner"), jobs.c.state.in_(list(map(_word, UNFINISHED)))
)
# A job without a speedup is repeated from history only if it is static, or a port that cannot be timed.
_IS_ANSWER = or_(
    jobs.c.speedup.is_not(None),
    jobs.c.mode == _word("static"),
    exists().where(loops.c.job == jobs.c.id, loops.c.recommended.is_not(None)),
)
_ANSWER = (
    select(jobs.c.id)
    .where(jobs.c.question == bindparam("question"), jobs.c.state == _word("done"), _IS_ANSWER)
    .order_by(jobs.c.number.desc())
    .limit(literal_column("1"))
)


def queue_of(target: str, mode: str) -> str:
    return STATIC_QUEUE if mode == "static" else target


def add(
    connection: Connection,
    origin: Origin,
    target: str | None,
    file: str,
    spec: dict[str, Any],
    *,
    owner: str = LOCAL_USER,
    parent: str | None = None,
    question: str | None = None,
) -> str:
    """A job with no target is a parent, and must get its children in the same transaction."""
    job_id, mode = uuid.uuid4().hex, spec["options"]["mode"]
    row = {
        "id": job_id,
        "origin": origin,
        "owner": owner,
        "parent": parent,
        "target": target,
        "queue": target and queue_of(target, mode),
        "file": file,
        "function": spec["options"]["function"],
        "mode": mode,
        "state": "queued" if target else _PARENT,
        "inputs": spec.get("inputs"),
        "question": question,
        "spec": spec,
    }
    connection.execute(_ADD, row)
    return job_id


def latest_answer(connection: Connection, question: str) -> str | None:
    """The newest finished job that had this digest of source, options and target."""
    job_id: str | None = connection.scalar(_ANSWER, {"question": question})
    return job_id


def add_copy(connection: Connection, original: str, parent: str | None) -> str:
    """Adds a finished job with the result and artifacts of `original`, but without its measurements."""
    job_id = uuid.uuid4().hex
    same = "origin owner target queue file function mode state progress speedup spec machine result"
    row: dict[str, ColumnElement[Any]] = {name: jobs.c[name] for name in same.split()}
    row |= {"id": literal(job_id), "parent": literal(parent, jobs.c.parent.type), "cached_from": jobs.c.id}
    row |= dict.fromkeys(("created", "started", "finished"), now())
    connection.execute(
        insert(jobs).from_select(list(row), select(*row.values()).where(jobs.c.id == original))
    )
    for table in (loops, artifacts):
        copied = select(*(literal(job_id) if column is table.c.job else column for column in table.c))
        connection.execute(insert(table).from_select(table.c.keys(), copied.where(table.c.job == original)))
    return job_id


def get(connection: Connection, job_id: str) -> Job | None:
    row = connection.execute(_ONE_WHOLE, {"id": job_id}).first()
    return Job(*row) if row else None


def require(connection: Connection, job_id: str) -> Job:
    """A job that is known to exist."""
    return Job(*connection.execute(_ONE_WHOLE, {"id": job_id}).one())


def head(connection: Connection, job_id: str) -> JobHead | None:
    row = connection.execute(_ONE_HEAD, {"id": job_id}).first()
    return JobHead(*row) if row else None


def children(connection: Connection, job_id: str) -> list[Job]:
    return [Job(*row) for row in connection.execute(_CHILDREN, {"id": job_id})]


def family(connection: Connection, job: JobHead) -> list[str]:
    """The ids of the jobs that do this job's work: a parent's children, or else the job itself."""
    if job.queue is not None:
        return [job.id]
    return list(connection.scalars(select(jobs.c.id).where(jobs.c.parent == job.id).order_by(jobs.c.number)))


def backlog(connection: Connection, owner: str) -> int:
    """How many of a user's jobs are unfinished."""
    return int(connection.scalar(_BACKLOG, {"owner": owner}) or 0)


def counts(connection: Connection) -> dict[str, int]:
    """Counts the jobs in each state, without parent jobs."""
    query = select(jobs.c.state, func.count()).where(jobs.c.state != _PARENT).group_by(jobs.c.state)
    return {row[0]: row[1] for row in connection.execute(query)}


def queues(connection: Connection) -> dict[str, tuple[int, float]]:
    """For each queue with jobs waiting: how many, and the age of the oldest."""
    query = select(jobs.c.queue, func.count(), now() - func.min(jobs.c.created))
    rows = connection.execute(query.where(jobs.c.state == "queued").group_by(jobs.c.queue))
    return {row[0]: (row[1], row[2]) for row in rows}


def ids_starting(connection: Connection, prefix: str, owner: str | None, limit: int) -> list[str]:
    query = select(jobs.c.id).where(jobs.c.id.startswith(prefix, autoescape=True)).limit(limit)
    if owner is not None:
        query = query.where(jobs.c.owner == owner)
    return list(connection.scalars(query))


def newest(
    connection: Connection,
    *,
    owner: str | None,
    limit: int,
    before: int | None,
    function: str | None,
    state: State | None,
) -> list[JobHead]:
    query = _HEAD.order_by(jobs.c.number.desc()).limit(limit)
    if owner is not None:
        query = query.where(jobs.c.owner == owner)
    if before is not None:
        query = query.where(jobs.c.number < before)
    if state is not None:
        query = query.where(_COLUMNS["state"] == state)
    if state not in (None, "done"):
        # Redundant, but it can use an index. For `done`, the index would make the database sort most jobs.
        query = query.where(jobs.c.state.in_([state, _PARENT]))
    if function is not None:
        found_there = exists().where(loops.c.job == jobs.c.id, loops.c.function == function)
        query = query.where(or_(jobs.c.function == function, found_there))
    return [JobHead(*row) for row in connection.execute(query)]


def add_loops(connection: Connection, job_id: str, reports: Sequence[LoopReport]) -> None:
    """Copies what lists and summaries need from the result of a job that has just ended."""
    rows = [
        {"job": job_id, "position": position, **{name: getattr(loop, name) for name in LOOP_COLUMNS}}
        for position, loop in enumerate(reports)
    ]
    if rows:
        connection.execute(insert(loops), rows)
        outcomes.add(connection, job_id, reports)


def loops_of(connection: Connection, job_ids: Sequence[str]) -> dict[str, list[LoopHead]]:
    found: dict[str, list[LoopHead]] = defaultdict(list)
    for row in connection.execute(select(loops).where(loops.c.job.in_(job_ids)).order_by(loops.c.position)):
        found[row.job].append(LoopHead(*(getattr(row, name) for name in LOOP_COLUMNS)))
    return found
