"""The reconciler's loop: a process of its own, and a thread of every server."""

import contextlib
import gc
import logging
import signal
import threading
from collections.abc import Callable, Iterator

from loopwright.service import logs
from loopwright.service.database import connect, make_data_folder
from loopwright.service.fleet.heartbeat import HeartbeatFile
from loopwright.service.fleet.reconciling import period, reconcile
from loopwright.service.history.retention import expire_if_due
from loopwright.service.models.scheduling import call_trainer
from loopwright.service.queue import Queue
from loopwright.service.settings import Settings
from loopwright.store.database import Database
from loopwright.workers.repeating import RepeatingThread

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def run_in_background(
    database: Database, settings: Settings, dispatcher: Queue, beat: Callable[[], None] = lambda: None
) -> Iterator[None]:
    def one_round() -> None:
        beat()
        reconcile(database, settings, dispatcher)

    # Retention may take long, so it has its own thread.
    with (
        RepeatingThread("reconciling", one_round, period(settings)),
        RepeatingThread("retention", lambda: expire_if_due(database, settings), 60.0),
        RepeatingThread(
            "calling the trainer",
            lambda: call_trainer(database, settings, dispatcher),
            min(settings.retrain_seconds, 60.0),
        ),
        # Pages and queries leave reference cycles, and `cli.main` makes automatic collections rare.
        RepeatingThread("collecting garbage", gc.collect, 60.0),
    ):
        yield


def run(settings: Settings) -> None:
    """Reconciles until SIGINT or SIGTERM."""
    from loopwright.workers.broker import Broker

    logs.configure(settings)
    make_data_folder(settings.home)
    heartbeat = HeartbeatFile(settings.home, "reconciler")
    with (
        contextlib.suppress(KeyboardInterrupt),
        Broker(settings) as broker,
        connect(settings) as database,
        contextlib.ExitStack() as stack,
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(heartbeat.end)
        stack.enter_context(run_in_background(database, settings, broker, heartbeat.beat))
        _log.info("the reconciler is ready")
        threading.Event().wait()
