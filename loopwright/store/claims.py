"""Who runs a job. Every change of state is a conditional update, so each job ends once.

A claim raises the attempt number, and its holder's writes count only while that number stands.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, update

from loopwright.store.columns import now
from loopwright.store.jobs import UNFINISHED, Origin, State
from loopwright.store.tables import jobs

LEASE_SECONDS = 20.0

_UNHELD = {"holder": None, "lease_ends": None, "activity": None}


@dataclass(frozen=True, slots=True)
class Claim:
    job: str
    attempt: int
    target: str


@dataclass(frozen=True, slots=True)
class Lease:
    claim: Claim
    holder: str
    expired: bool
    lost_attempts: int


def next_queued(connection: Connection, target: str) -> str | None:
    query = select(jobs.c.id).where(
        jobs.c.state == "queued", jobs.c.target == target, jobs.c.origin == "server"
    )
    job_id: str | None = connection.scalar(query.order_by(jobs.c.number).limit(1))
    return job_id


def take(connection: Connection, job_id: str, origin: Origin, holder: str) -> Claim | None:
    row = connection.execute(
        update(jobs)
        .where(jobs.c.id == job_id, jobs.c.state == "queued", jobs.c.origin == origin)
        .values(
            state="running",
            attempt=jobs.c.attempt + 1,
            holder=holder,
            lease_ends=now() + LEASE_SECONDS,
            started=now(),
        )
        .returning(jobs.c.attempt, jobs.c.target)
    ).first()
    return Claim(job_id, row.attempt, row.target) if row else None


def renew(connection: Connection, claim: Claim, **values: Any) -> bool:
    """Extends the lease and sets these columns. False if the claim is lost."""
    return _update(connection, _held(claim), lease_ends=now() + LEASE_SECONDS, **values)


def end(connection: Connection, claim: Claim, state: State, **values: Any) -> bool:
    return _update(connection, _held(claim), state=state, finished=now(), **_UNHELD, **values)


def requeue(connection: Connection, claim: Claim, *, lost: bool) -> bool:
    """A job that is handed back, not lost, does not use up an attempt."""
    lost_attempts = jobs.c.lost_attempts + int(lost)
    return _update(connection, _held(claim), state="queued", lost_attempts=lost_attempts, **_UNHELD)


def cancel(connection: Connection, job_id: str) -> bool:
    """A running job's holder finds out when it next renews."""
    condition = (jobs.c.id == job_id) & jobs.c.state.in_(UNFINISHED) & (jobs.c.origin == "server")
    return _update(connection, condition, state="cancelled", finished=now(), **_UNHELD)


def leases(connection: Connection, origin: Origin) -> list[Lease]:
    expired = (jobs.c.lease_ends < now()).label("expired")
    query = select(jobs.c.id, jobs.c.attempt, jobs.c.target, jobs.c.holder, expired, jobs.c.lost_attempts)
    return [
        Lease(Claim(row.id, row.attempt, row.target), row.holder, bool(row.expired), row.lost_attempts)
        for row in connection.execute(query.where(jobs.c.state == "running", jobs.c.origin == origin))
    ]


def _held(claim: Claim) -> ColumnElement[bool]:
    return (jobs.c.id == claim.job) & (jobs.c.attempt == claim.attempt) & (jobs.c.state == "running")


def _update(connection: Connection, condition: ColumnElement[bool], **values: Any) -> bool:
    return connection.execute(update(jobs).where(condition).values(**values)).rowcount == 1
