"""Putting right what crashes and lost messages leave. Any number of processes may do so at once."""

from typing import Protocol

from loopwright.service.fleet import targets as fleet
from loopwright.service.history import retention
from loopwright.service.jobs.recovery import requeue_lost_jobs
from loopwright.service.settings import Settings
from loopwright.store import batches, claims, workers
from loopwright.store import periodic_tasks as chores
from loopwright.store.database import Database

_REMEMBERED_SECONDS = 3600.0  # that a dead worker still explains why jobs wait
_RETENTION_SECONDS = 600.0


class Reminder(Protocol):
    def remind(self, queue: str, count: int) -> None:
        """Sees to it that `count` calls are waiting for this queue's workers."""


def period(settings: Settings) -> float:
    return min(1.0, settings.lease_seconds / 10)


def reconcile(database: Database, settings: Settings, reminder: Reminder) -> None:
    """One round, unless someone else has just made one."""
    lease = settings.lease_seconds
    with database.write() as connection:
        if (gap := chores.claim(connection, "reconcile", period(settings) / 2)) is None:
            return
        # Rounds stop while the database is down, and so do renewals. That time counts against no lease.
        if (outage := gap - lease / 4) > 0:
            claims.postpone(connection, outage, lease)
        requeue_lost_jobs(connection)
        batches.remove_void(connection)
        workers.forget(connection, _REMEMBERED_SECONDS)
    with database.read() as connection:
        waiting, live = fleet.waiting_work(connection), workers.live(connection)
    for queue, count in waiting.items():
        # A woken worker goes on until its queue is empty, so one call for each is enough.
        if idle := sum(worker.queue == queue and not worker.busy for worker in live):
            reminder.remind(queue, min(count, idle))


def expire(database: Database, settings: Settings) -> None:
    """Applies retention, if that is due."""
    with database.write() as connection:
        due = chores.claim(connection, "retention", _RETENTION_SECONDS) is not None
    if due:
        retention.expire(database, settings)
