"""The state of the whole service in a few numbers, which name no user and no job."""

from dataclasses import dataclass
from typing import get_args

from loopwright.service import fleet
from loopwright.store import jobs
from loopwright.store.database import Database


@dataclass(frozen=True, slots=True)
class Statistics:
    jobs: dict[str, int]  # by state
    queues: dict[str, tuple[int, float]]  # how many jobs wait, and the age of the oldest
    workers: dict[str, int]  # live ones, by the queue that they serve


def gather(database: Database) -> Statistics:
    """What is empty counts as zero, so that an alert can tell it from what is missing."""
    with database.read() as connection:
        workers = {target["name"]: len(target["workers"]) for target in fleet.targets(connection)}
        counts, queues = jobs.counts(connection), jobs.queues(connection)
    return Statistics(
        dict.fromkeys(get_args(jobs.State), 0) | counts,
        dict.fromkeys([*workers, jobs.STATIC_QUEUE], (0, 0.0)) | queues,
        workers,
    )
