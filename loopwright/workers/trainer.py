"""`loopwright trainer`: a Celery worker on the queue of retraining."""

import contextlib
import logging
from typing import Any

from celery import signals

from loopwright.errors import InputError
from loopwright.service.database import connect, make_data_folder
from loopwright.service.fleet.heartbeat import HeartbeatFile
from loopwright.service.models.scheduling import TRAINING_QUEUE, Trainer
from loopwright.service.settings import Settings
from loopwright.store.database import DatabaseUnavailable
from loopwright.workers.broker import TASK, make_app
from loopwright.workers.consumer import configure_logs, make_consumer
from loopwright.workers.repeating import RepeatingThread

_BEAT_SECONDS = 5.0

_log = logging.getLogger(__name__)


def run(settings: Settings) -> int:
    """Serves until SIGINT or SIGTERM, which abort a running training. Returns the exit status."""
    app = make_app(settings)
    if not Trainer.is_able():
        raise InputError(
            "the trainer needs LightGBM and scikit-learn; install Loopwright with its `learn` extra"
        )
    configure_logs(settings)
    make_data_folder(settings.home)
    heartbeat = HeartbeatFile(settings.home, "trainer")
    with connect(settings) as database, RepeatingThread("the heartbeat", heartbeat.beat, _BEAT_SECONDS):
        trainer = Trainer(database, settings)

        def work(_job_id: str | None = None) -> None:
            with contextlib.suppress(DatabaseUnavailable):  # the reconciler calls again
                trainer.work()

        def ready(**_: Any) -> None:
            _log.info("the trainer is ready")

        app.task(name=TASK)(work)
        signals.worker_shutting_down.connect(lambda **_: trainer.stop(), weak=False)
        signals.worker_ready.connect(ready, weak=False)
        # A thread will do, since each run is a process of its own.
        consumer = make_consumer(app, TRAINING_QUEUE, pool="threads")
        consumer.start()
    heartbeat.end()
    return int(consumer.exitcode or 0)
