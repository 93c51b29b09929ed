"""Every measurement, with the machine that made it."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, literal_column, select

from loopwright.measure import records
from loopwright.store.claims import Claim
from loopwright.store.columns import json_digest, now, plan_for_values
from loopwright.store.selection import INDEXED_LENGTH, Cursor, Selection, conditions_of
from loopwright.store.tables import jobs, measurements
from loopwright.tuning.result import Measurement

# Without the sum, PostgreSQL may look for the maximum by walking the whole table backwards.
_LATEST = select(func.max(measurements.c.number + literal_column("0"))).where(
    measurements.c.job == bindparam("job")
)
_LOCK_OWNER = select(jobs.c.owner).where(jobs.c.id == bindparam("job")).with_for_update(key_share=True)
_EARLIER = (measurements.c.job == bindparam("job")) & (measurements.c.key == bindparam("key"))
_SAME = select(measurements.c.record == bindparam("record")).where(_EARLIER)
_ADD = insert(measurements).values(created=now())
_OF_JOB = (
    select(measurements)
    .where(measurements.c.job == bindparam("job"), measurements.c.number > bindparam("after"))
    .order_by(measurements.c.number)
)


@dataclass(frozen=True, slots=True)
class StoredMeasurement:
    number: int
    job: str
    target: str
    created: float
    machine: dict[str, Any] | None
    measurement: Measurement
    attempt: int
    worker: str | None


def add(
    connection: Connection,
    claim: Claim,
    machine: dict[str, Any] | None,
    measured: Measurement,
    worker: str | None = None,
    *,
    replace: bool = True,
) -> None:
    """A job keeps one measurement of a schedule and one confirmation: with `replace`, the latest of each."""
    subject = [measured.function, measured.line, measured.nest, measured.schedule, measured.confirmation]
    # The lock makes a job's measurements commit in the order of their numbers, as event streams need.
    owner = connection.scalar(_LOCK_OWNER, {"job": claim.job})
    record, earlier = asdict(measured), {"job": claim.job, "key": json_digest(subject)}
    # A writer that never heard whether its commit went through sends the same record again.
    same = connection.scalar(_SAME, {**earlier, "record": record})
    if same is not None:
        if same or not replace:
            return
        connection.execute(delete(measurements).where(_EARLIER), earlier)
    row = {
        "owner": owner,
        "attempt": claim.attempt,
        "target": claim.target,
        "function": measured.function[:INDEXED_LENGTH],
        "status": measured.status,
        "worker": worker,
        "machine": machine,
        "record": record,
    }
    connection.execute(_ADD, {**earlier, **row})


def of_job(connection: Connection, job_id: str, after: int = 0) -> list[StoredMeasurement]:
    """Oldest first."""
    return [_stored(row) for row in connection.execute(_OF_JOB, {"job": job_id, "after": after})]


def latest(connection: Connection, job_id: str) -> int | None:
    """The number of the job's last measurement. Every addition or replacement raises it."""
    number: int | None = connection.scalar(_LATEST, {"job": job_id})
    return number


def search(
    connection: Connection, selection: Selection, owner: str | None, *, limit: int, before: Cursor | None
) -> list[StoredMeasurement]:
    """Newest first."""
    row = measurements.c
    plan_for_values(connection)
    query = select(measurements).where(*conditions_of(measurements, selection, owner, before))
    query = query.order_by(row.created.desc(), row.number.desc()).limit(limit)
    return [_stored(found) for found in connection.execute(query)]


def _stored(row: Row[Any]) -> StoredMeasurement:
    measured = records.from_json(Measurement, row.record)
    return StoredMeasurement(
        row.number, row.job, row.target, row.created, row.machine, measured, row.attempt, row.worker
    )
