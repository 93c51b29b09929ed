"""The queue that a server hands its jobs to."""

import contextlib
from collections.abc import Iterator

from loopwright.service.jobs.execution import Tuner, default_tuner
from loopwright.service.queue import Queue
from loopwright.service.settings import Settings
from loopwright.store.database import Database
from loopwright.workers.reconciler import run_in_background


@contextlib.contextmanager
def queue_for(settings: Settings, database: Database, tuner: Tuner = default_tuner) -> Iterator[Queue]:
    """Celery's queue if there is a broker, or else workers in this process. Runs the reconciler too."""
    opening: contextlib.AbstractContextManager[Queue]
    # Each form loads only what it needs.
    if settings.broker_url:
        from loopwright.workers.broker import Broker

        opening = Broker(settings)
    else:
        from loopwright.workers.embedded import EmbeddedWorkers

        opening = EmbeddedWorkers(settings, database, tuner)
    with opening as queue, run_in_background(database, settings, queue):
        yield queue
