"""Batches: the parts of a running job that its worker, the leader, offers to other workers.

A batch is taken at most once; the leader measures a lost batch itself. A transaction that changes both a job
and its batches locks the job first.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, func, insert, select, update

from loopwright.store import claims
from loopwright.store.claims import Claim
from loopwright.store.columns import now
from loopwright.store.fleet_tables import batches
from loopwright.store.tables import jobs

# A batch is wanted while the attempt that offered it runs. So cancelling or losing a job voids its batches.
_WANTED = (jobs.c.id == batches.c.job) & (jobs.c.attempt == batches.c.attempt) & (jobs.c.state == "running")


@dataclass(frozen=True, slots=True)
class BatchClaim:
    number: int
    leader: Claim
    batch: dict[str, Any]


def offer(connection: Connection, leader: Claim, batch: dict[str, Any], seconds: float) -> None:
    """The offer lapses unless it is taken within `seconds`."""
    row = {"job": leader.job, "attempt": leader.attempt, "lease_ends": now() + seconds, "batch": batch}
    connection.execute(insert(batches).values(row))


def count_offers(connection: Connection) -> dict[str, int]:
    """Counts the batches that wait on each queue."""
    rows = connection.execute(_on_offer(jobs.c.queue, func.count()).group_by(jobs.c.queue))
    return {row[0]: row[1] for row in rows}


def take(connection: Connection, queue: str, holder: str, lease: float) -> BatchClaim | None:
    """Takes the oldest batch that is on offer on this queue."""
    query = _on_offer(batches.c.number, batches.c.job, batches.c.attempt).where(jobs.c.queue == queue)
    for number, job_id, attempt in connection.execute(query.order_by(batches.c.number)).all():
        batch = connection.scalar(
            update(batches)
            .where(batches.c.number == number, batches.c.holder.is_(None))
            .values(holder=holder, lease_ends=now() + lease)
            .returning(batches.c.batch)
        )
        if batch is not None:
            return BatchClaim(number, Claim(job_id, attempt, queue, lease), batch)
    return None


def renew(connection: Connection, claim: BatchClaim) -> bool:
    """Returns False if the batch or its job is lost. Otherwise both are locked for the transaction."""
    if not claims.is_held(connection, claim.leader):
        return False
    renewal = update(batches).values(lease_ends=now() + claim.leader.lease)
    return connection.execute(renewal.where(batches.c.number == claim.number)).rowcount == 1


def end(connection: Connection, claim: BatchClaim) -> None:
    connection.execute(delete(batches).where(batches.c.number == claim.number))


def count_outstanding(connection: Connection, leader: Claim) -> int:
    """Gives up the batches whose lease has ended, and counts the others."""
    connection.execute(delete(batches).where(_led_by(leader), batches.c.lease_ends < now()))
    return connection.execute(select(func.count()).where(_led_by(leader))).scalar_one()


def recall(connection: Connection, leader: Claim) -> None:
    connection.execute(delete(batches).where(_led_by(leader)))


def remove_void(connection: Connection) -> None:
    void = select(batches.c.number).where(~exists().where(_WANTED)).with_for_update(skip_locked=True)
    if numbers := connection.scalars(void).all():
        connection.execute(delete(batches).where(batches.c.number.in_(numbers)))


def _led_by(leader: Claim) -> ColumnElement[bool]:
    return (batches.c.job == leader.job) & (batches.c.attempt == leader.attempt)


def _on_offer(*columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    return select(*columns).where(_WANTED, batches.c.holder.is_(None), batches.c.lease_ends > now())
