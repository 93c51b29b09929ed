"""Adding and finding jobs. `claims` changes their state."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from sqlalchemy import Connection, exists, insert, or_, select

from loopwright.store.columns import now
from loopwright.store.tables import jobs, loops
from loopwright.tuning.result import LoopReport

State = Literal["queued", "running", "done", "failed", "cancelled"]
Origin = Literal["command", "server"]  # a command's job may hold shell commands: no worker takes it
UNFINISHED: tuple[State, ...] = ("queued", "running")


@dataclass(frozen=True, slots=True)
class JobHead:
    """The small columns of a job."""

    number: int
    id: str
    origin: Origin
    target: str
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


@dataclass(frozen=True, slots=True)
class Job(JobHead):
    spec: dict[str, Any]
    machine: dict[str, Any] | None
    result: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class LoopHead:
    function: str
    recommended: str | None


_HEAD = select(*(jobs.c[field.name] for field in fields(JobHead)))
_WHOLE = select(*(jobs.c[field.name] for field in fields(Job)))


def add(connection: Connection, origin: Origin, target: str, file: str, spec: dict[str, Any]) -> str:
    job_id = uuid.uuid4().hex
    connection.execute(
        insert(jobs).values(
            id=job_id,
            origin=origin,
            target=target,
            file=file,
            function=spec["options"]["function"],
            mode=spec["options"]["mode"],
            state="queued",
            created=now(),
            spec=spec,
        )
    )
    return job_id


def get(connection: Connection, job_id: str) -> Job | None:
    row = connection.execute(_WHOLE.where(jobs.c.id == job_id)).first()
    return Job(*row) if row else None


def head(connection: Connection, job_id: str) -> JobHead | None:
    row = connection.execute(_HEAD.where(jobs.c.id == job_id)).first()
    return JobHead(*row) if row else None


def ids_starting(connection: Connection, prefix: str, limit: int) -> list[str]:
    query = select(jobs.c.id).where(jobs.c.id.startswith(prefix, autoescape=True)).limit(limit)
    return list(connection.scalars(query))


def newest(
    connection: Connection, *, limit: int, before: int | None, function: str | None, state: State | None
) -> list[JobHead]:
    query = _HEAD.order_by(jobs.c.number.desc()).limit(limit)
    if before is not None:
        query = query.where(jobs.c.number < before)
    if state is not None:
        query = query.where(jobs.c.state == state)
    if function is not None:
        found_there = exists().where(loops.c.job == jobs.c.id, loops.c.function == function)
        query = query.where(or_(jobs.c.function == function, found_there))
    return [JobHead(*row) for row in connection.execute(query)]


def add_loops(connection: Connection, job_id: str, reports: Sequence[LoopReport]) -> None:
    rows = [
        {"job": job_id, "position": position, "function": loop.function, "recommended": loop.recommended}
        for position, loop in enumerate(reports)
    ]
    if rows:
        connection.execute(insert(loops), rows)


def loops_of(connection: Connection, job_ids: Sequence[str]) -> dict[str, list[LoopHead]]:
    found: dict[str, list[LoopHead]] = defaultdict(list)
    for row in connection.execute(select(loops).where(loops.c.job.in_(job_ids)).order_by(loops.c.position)):
        found[row.job].append(LoopHead(row.function, row.recommended))
    return found
