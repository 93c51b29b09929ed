"""The state of the whole service in a few numbers, which name no user and no job."""

from dataclasses import dataclass
from typing import get_args

from loopwright.store import jobs, targets, workers
from loopwright.store.database import Database


@dataclass(frozen=True, slots=True)
class Statistics:
    jobs: dict[str, int]  # by state
    queues: dict[str, tuple[int, float]]  # how many jobs wait, and the age of the oldest
    workers: dict[str, int]  # live ones, by the queue that they serve


def gather(database: Database) -> Statistics:
    """Empty states and queues are listed with zero, so that an alert can tell them from missing data."""
    with database.read() as connection:
        names = [*targets.names(connection), jobs.STATIC_QUEUE]
        counts, queues, live = jobs.counts(connection), jobs.queues(connection), workers.live(connection)
    return Statistics(
        dict.fromkeys(get_args(jobs.State), 0) | counts,
        dict.fromkeys(names, (0, 0.0)) | queues,
        {name: sum(worker.queue == name for worker in live) for name in names},
    )
