"""Who runs a job. Every change of state is a conditional update, so each job ends once.

Claiming a job raises its attempt number. The holder's writes take effect only while that number is current.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, literal_column, select, update

from loopwright.store.columns import insert_if_absent, now
from loopwright.store.fleet_tables import turns
from loopwright.store.jobs import UNFINISHED, Origin, State
from loopwright.store.tables import jobs

LEASE_SECONDS = 20.0

_UNHELD = {"holder": None, "lease_ends": None, "activity": None}
_LEASES = select(
    *jobs.c["id", "attempt", "target", "holder", "lost_attempts", "activity"],
    (jobs.c.lease_ends < now()).label("expired"),
).where(jobs.c.state == literal_column("'running'"), jobs.c.origin == bindparam("origin"))


@dataclass(frozen=True, slots=True)
class Claim:
    job: str
    attempt: int
    target: str
    lease: float = LEASE_SECONDS  # what each renewal grants


@dataclass(frozen=True, slots=True)
class Lease:
    claim: Claim
    holder: str
    lost_attempts: int
    activity: str | None
    expired: bool


def any_queued(connection: Connection, queue: str) -> bool:
    return connection.scalar(select(jobs.c.id).where(_waiting(queue)).limit(1)) is not None


def next_job(connection: Connection, queue: str) -> str | None:
    """The waiting job to run next, chosen so that users get fair shares.

    A job that lost its worker has had its turn already, so it comes first. Otherwise the user with the fewest
    jobs running on this queue is served, oldest job first. Ties go to the user who was served longest ago.
    """
    heads = (
        select(
            jobs.c.owner,
            func.min(jobs.c.number).label("oldest"),
            func.min(case((jobs.c.attempt > 0, jobs.c.number))).label("interrupted"),
        )
        .where(_waiting(queue))
        .group_by(jobs.c.owner)
        .subquery()
    )
    running = select(func.count()).where(
        jobs.c.state == "running", jobs.c.queue == queue, jobs.c.owner == heads.c.owner
    )
    served = select(turns.c.served).where(turns.c.queue == queue, turns.c.owner == heads.c.owner)
    number = connection.scalar(
        select(func.coalesce(heads.c.interrupted, heads.c.oldest))
        .order_by(
            heads.c.interrupted.is_(None),
            running.scalar_subquery(),
            func.coalesce(served.scalar_subquery(), 0.0),
            heads.c.oldest,
        )
        .limit(1)
    )
    return None if number is None else connection.scalar(select(jobs.c.id).where(jobs.c.number == number))


def take_next(connection: Connection, queue: str, holder: str, lease: float) -> Claim | None:
    # If another worker takes the job first, the next query finds another job.
    while (job_id := next_job(connection, queue)) is not None:
        if claim := take(connection, job_id, "server", holder, lease):
            owner = connection.scalar(select(jobs.c.owner).where(jobs.c.id == job_id))
            connection.execute(insert_if_absent(turns).values(queue=queue, owner=owner, served=now()))
            theirs = (turns.c.queue == queue) & (turns.c.owner == owner)
            connection.execute(update(turns).where(theirs).values(served=now()))
            return claim
    return None


def take(
    connection: Connection, job_id: str, origin: Origin, holder: str, lease: float = LEASE_SECONDS
) -> Claim | None:
    row = connection.execute(
        update(jobs)
        .where(jobs.c.id == job_id, jobs.c.state == "queued", jobs.c.origin == origin)
        .values(
            state="running",
            attempt=jobs.c.attempt + 1,
            holder=holder,
            lease_ends=now() + lease,
            started=now(),
        )
        .returning(jobs.c.attempt, jobs.c.target)
    ).first()
    return Claim(job_id, row.attempt, row.target, lease) if row else None


def renew(connection: Connection, claim: Claim, **values: Any) -> bool:
    """Extends the lease and sets these columns. False if the claim is lost."""
    return _update(connection, _held(claim), lease_ends=now() + claim.lease, **values)


def is_held(connection: Connection, claim: Claim) -> bool:
    """Whether another process's claim is current. If so, the job is locked until the transaction ends."""
    query = select(jobs.c.id).where(_held(claim)).with_for_update(key_share=True)
    return connection.scalar(query) is not None


def end(connection: Connection, /, claim: Claim, state: State, **values: Any) -> bool:
    return _update(connection, _held(claim), state=state, finished=now(), **_UNHELD, **values)


def requeue(connection: Connection, claim: Claim, *, lost: bool) -> bool:
    """Only a `lost` job uses up an attempt; one that its worker hands back does not."""
    lost_attempts = jobs.c.lost_attempts + int(lost)
    return _update(connection, _held(claim), state="queued", lost_attempts=lost_attempts, **_UNHELD)


def cancel(connection: Connection, job_id: str) -> bool:
    """The workers of a running job and of its batches find out when they next renew their leases."""
    condition = (jobs.c.id == job_id) & jobs.c.state.in_(UNFINISHED) & (jobs.c.origin == "server")
    return _update(connection, condition, state="cancelled", finished=now(), **_UNHELD)


def leases(connection: Connection, origin: Origin, *, locking: bool = False) -> list[Lease]:
    """With `locking`, skips the jobs that are being written, and locks the rest for the transaction."""
    query = _LEASES.with_for_update(key_share=True, skip_locked=True) if locking else _LEASES
    rows = connection.execute(query, {"origin": origin})
    return [
        Lease(Claim(r.id, r.attempt, r.target), r.holder, r.lost_attempts, r.activity, bool(r.expired))
        for r in rows
    ]


def postpone(connection: Connection, seconds: float, lease: float) -> None:
    """Moves the end of the server's leases by `seconds`, but no further than a renewal would."""
    moved, most = jobs.c.lease_ends + seconds, now() + lease
    found = [each.claim.job for each in leases(connection, "server", locking=True)]
    connection.execute(
        update(jobs)
        .where(jobs.c.id.in_(found), jobs.c.lease_ends < most)
        .values(lease_ends=case((moved < most, moved), else_=most))
    )


def _waiting(queue: str) -> ColumnElement[bool]:
    return (jobs.c.state == "queued") & (jobs.c.queue == queue) & (jobs.c.origin == "server")


def _held(claim: Claim) -> ColumnElement[bool]:
    return (jobs.c.id == claim.job) & (jobs.c.attempt == claim.attempt) & (jobs.c.state == "running")


def _update(connection: Connection, condition: ColumnElement[bool], **values: Any) -> bool:
    return connection.execute(update(jobs).where(condition).values(**values)).rowcount == 1
