"""Repairs the state that crashes and lost messages leave. Any number of processes may do so at once."""

from loopwright.service.fleet import targets as fleet
from loopwright.service.fleet.recovery import requeue_lost_jobs
from loopwright.service.queue import Queue
from loopwright.service.settings import Settings
from loopwright.store import batches, claims, periodic_tasks, workers
from loopwright.store.database import Database

_REMEMBERED_SECONDS = 3600.0  # how long a dead worker is listed, to explain why jobs wait


def period(settings: Settings) -> float:
    return min(1.0, settings.lease_seconds / 10)


def reconcile(database: Database, settings: Settings, dispatcher: Queue) -> None:
    """Requeues lost jobs and wakes idle workers, unless another process has just done so."""
    lease = settings.lease_seconds
    with database.write() as connection:
        if (gap := periodic_tasks.claim(connection, "reconcile", period(settings) / 2)) is None:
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
            dispatcher.remind(queue, min(count, idle))
