"""The registered workers. A worker is live while its heartbeats renew its lease."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import starmap
from typing import Any

from sqlalchemy import Connection, Select, delete, exists, literal_column, select, update

from loopwright.store.columns import insert_if_absent, now
from loopwright.store.fleet_tables import batches, workers
from loopwright.store.tables import jobs


@dataclass(frozen=True, slots=True)
class Registration:
    name: str
    queue: str
    holder: str
    machine_lock: str  # equal for workers that share a measuring lock
    sandbox: str
    noise: float | None
    libraries: Sequence[str] = ()
    lock_holder: str | None = None


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    name: str
    queue: str
    machine_lock: str  # equal for workers that share a measuring lock
    sandbox: str
    noise: float | None
    started: float
    seen: float
    silence: float  # seconds since `seen`
    live: bool
    busy: bool
    libraries: Sequence[str]
    lock_holder: str | None  # who holds the measuring lock, while this worker waits for it


_RUNNING = (jobs.c.state == literal_column("'running'")) & (jobs.c.queue == workers.c.queue)
_STATUSES: Select[*tuple[Any, ...]] = select(
    *workers.c["name", "queue", "machine_lock", "sandbox", "noise", "started", "seen"],
    now() - workers.c.seen,
    workers.c.lease_ends > now(),
    exists().where(_RUNNING, jobs.c.holder == workers.c.holder)
    | exists().where(_RUNNING, batches.c.job == jobs.c.id, batches.c.holder == workers.c.holder),
    workers.c.libraries,
    workers.c.lock_holder,
).order_by(workers.c.name)


def beat(connection: Connection, worker: Registration, lease: float) -> None:
    """Registers the worker if it is new, or was forgotten."""
    values = {**asdict(worker), "seen": now(), "lease_ends": now() + lease}
    values["libraries"] = " ".join(worker.libraries)
    if not connection.execute(update(workers).where(workers.c.name == worker.name).values(values)).rowcount:
        connection.execute(insert_if_absent(workers).values(started=now(), **values))


def leave(connection: Connection, name: str) -> None:
    connection.execute(delete(workers).where(workers.c.name == name))


def forget(connection: Connection, silent_seconds: float) -> None:
    connection.execute(delete(workers).where(workers.c.lease_ends < now() - silent_seconds))


def registered(connection: Connection) -> list[WorkerStatus]:
    """Includes dead workers, until `forget` removes them."""
    return [
        replace(each, libraries=str(each.libraries or "").split())
        for each in starmap(WorkerStatus, connection.execute(_STATUSES))
    ]


def live(connection: Connection) -> list[WorkerStatus]:
    return [worker for worker in registered(connection) if worker.live]
