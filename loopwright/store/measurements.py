"""Every measurement, with the machine that made it."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from typing import Any

from sqlalchemy import Connection, Executable, delete, insert, select

from loopwright.store.claims import Claim
from loopwright.store.columns import now
from loopwright.store.tables import jobs, measurements
from loopwright.tuning.result import Measurement

_FIELDS = {field.name for field in fields(Measurement)}


@dataclass(frozen=True, slots=True)
class Stored:
    number: int
    job: str
    created: float
    machine: dict[str, Any] | None
    measurement: Measurement


def add(connection: Connection, claim: Claim, machine: dict[str, Any] | None, measured: Measurement) -> None:
    """A job keeps one measurement of a schedule and one confirmation: the latest of each."""
    subject = [measured.function, measured.line, measured.nest, measured.schedule, measured.confirmation]
    key = hashlib.sha256(json.dumps(subject).encode()).hexdigest()
    # The lock makes a job's measurements commit in the order of their numbers, which followers rely on.
    owner = connection.scalar(
        select(jobs.c.owner).where(jobs.c.id == claim.job).with_for_update(key_share=True)
    )
    connection.execute(delete(measurements).where(measurements.c.job == claim.job, measurements.c.key == key))
    connection.execute(
        insert(measurements).values(
            job=claim.job,
            owner=owner,
            key=key,
            attempt=claim.attempt,
            target=claim.target,
            function=measured.function,
            status=measured.status,
            created=now(),
            machine=machine,
            record=asdict(measured),
        )
    )


def of_job(connection: Connection, job_id: str, after: int = 0) -> list[Stored]:
    """Oldest first."""
    query = select(measurements).where(measurements.c.job == job_id, measurements.c.number > after)
    return _fetch(connection, query.order_by(measurements.c.number))


def of_target(
    connection: Connection, target: str, *, limit: int, before: int | None, function: str | None
) -> list[Stored]:
    """Newest first."""
    query = select(measurements).where(measurements.c.target == target)
    if before is not None:
        query = query.where(measurements.c.number < before)
    if function is not None:
        query = query.where(measurements.c.function == function)
    return _fetch(connection, query.order_by(measurements.c.number.desc()).limit(limit))


def _fetch(connection: Connection, query: Executable) -> list[Stored]:
    return [
        Stored(row.number, row.job, row.created, row.machine, _measurement(row.record))
        for row in connection.execute(query)
    ]


def _measurement(record: dict[str, Any]) -> Measurement:
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in record.items()
        if name in _FIELDS
    }
    return Measurement(**values)
