"""`loopwright worker`: Celery's process listens to the broker, and its one child does the work."""

import contextlib
import logging
import os
import select
import signal
import threading
import warnings
from typing import Any

from celery import Celery, signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.utils.log import get_multiprocessing_logger

from loopwright.measure.machine import CPU
from loopwright.service import logs
from loopwright.service.database import connect
from loopwright.service.fleet import enrolment
from loopwright.service.fleet.enrolment import Enrolment, Mismatch
from loopwright.service.fleet.heartbeat import HeartbeatFile
from loopwright.service.fleet.machine_lock import MachineLock
from loopwright.service.fleet.target_kinds import platforms_of
from loopwright.service.fleet.workspace import Workspace
from loopwright.service.jobs.execution import Tuner, default_tuner
from loopwright.service.jobs.worker import Worker, load_tuner
from loopwright.service.settings import Settings
from loopwright.store.database import Database, DatabaseUnavailable
from loopwright.workers.broker import TASK, Broker, make_app, queue_name
from loopwright.workers.repeating import RepeatingThread

_DRAIN_SECONDS = 20  # after which a long analysis, or a silent broker, no longer holds up the exit

_log = logging.getLogger(__name__)


def run(settings: Settings, target: str | None, tuner: Tuner = default_tuner, kind: str = CPU) -> int:
    """Serves a target's queue, or the static one, until SIGINT or SIGTERM. Returns the exit status."""
    app = make_app(settings)
    configure_logs(settings)
    database = connect(settings)
    workspace = Workspace(database, settings, kind)
    enrolled = _enrol(database, workspace, settings, target) if target else None
    load_tuner()
    database.close()  # a connection cannot be shared with a forked child; new ones are made on demand
    draining, drain = os.pipe()
    broker, heartbeat = Broker(settings), HeartbeatFile(settings.home, "worker")
    worker = Worker(database, workspace, enrolled, settings, tuner=tuner, wake=broker.wake, watchdog=_die_in)
    child = _Child(worker, broker, heartbeat, draining)

    def shut_down(**_: Any) -> None:
        os.write(drain, b".")
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        signal.alarm(_DRAIN_SECONDS)

    def work(_job_id: str | None = None) -> None:
        child.work()

    app.task(name=TASK)(work)
    signals.worker_process_init.connect(lambda **_: child.begin(), weak=False)
    signals.worker_process_shutdown.connect(lambda **_: child.end(), weak=False)
    signals.worker_shutting_down.connect(shut_down, weak=False)
    signals.worker_ready.connect(lambda **_: signal.signal(signal.SIGHUP, _terminate), weak=False)
    consumer = make_consumer(app, worker.queue)
    consumer.start()
    signal.alarm(0)
    heartbeat.end()
    if enrolled:  # if the child ended the worker because the target was redefined, this raises the reason
        with contextlib.suppress(DatabaseUnavailable), database, database.read() as connection:
            enrolment.require_match(connection, enrolled.target, enrolled.machine)
    return int(consumer.exitcode or 0)


def make_consumer(app: Celery, queue: str, pool: str = "prefork") -> Any:
    return app.Worker(
        queues=[queue_name(queue)],
        pool=pool,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )


def configure_logs(settings: Settings) -> None:
    logs.configure(settings)

    def keep_ours(**_: Any) -> None:
        if pool := get_multiprocessing_logger():  # this logger reports a child's death
            pool.propagate = True

    signals.setup_logging.connect(keep_ours, weak=False)  # with a receiver, Celery sets up no handlers
    for advice in (SecurityWarning, CPendingDeprecationWarning):  # about options that this command lacks
        warnings.simplefilter("ignore", advice)


def _enrol(database: Database, workspace: Workspace, settings: Settings, target: str) -> Enrolment:
    machine, lock = enrolment.examine(workspace), MachineLock(settings.measuring_lock)
    noise = enrolment.measure_noise(
        workspace, lock
    )  # first, so that a machine that cannot time defines nothing
    enrolment.admit(database, target, machine)
    found = "not tested, since the machine is measuring" if noise is None else f"{noise:.1%}"
    _log.info("this machine fits target '%s': %s; timing noise %s", target, machine.cpu, found)
    for name in platforms_of([machine.kind]):
        _log.info("its jobs are ported to %s: %s", name, machine.platforms[name])
        for lack in machine.platforms[name].missing:
            _log.warning("%s would do more with %s", name, lack)
    return Enrolment(target, machine, lock, noise)


def _die_in(seconds: float) -> None:
    """Has the kernel kill this process, which works even if Python hangs. Celery then forks another."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _terminate(*_: object) -> None:
    os.kill(os.getpid(), signal.SIGTERM)


class _Child:
    """What runs in the forked process. If that dies, Celery forks another from the same state."""

    def __init__(self, worker: Worker, broker: Broker, heartbeat: HeartbeatFile, draining: int) -> None:
        self._worker, self._broker, self._heartbeat, self._draining = worker, broker, heartbeat, draining

    def begin(self) -> None:
        self._broker.start()
        RepeatingThread("the heartbeat", self._beat, self._worker.beat_seconds).start()
        threading.Thread(target=self._await_drain, name="drain", daemon=True).start()
        _log.info("the worker is ready", extra={"worker": self._worker.name, "queue": self._worker.queue})

    def work(self) -> None:
        try:
            self._worker.work()
        except (DatabaseUnavailable, Mismatch) as error:
            _log.warning("cannot take jobs: %s", error)  # the reconciler calls again

    def end(self) -> None:
        self._worker.stop()

    def _beat(self) -> None:
        self._heartbeat.beat()
        try:
            self._worker.beat()
        except Mismatch:
            self._worker.stop()
            os.kill(os.getppid(), signal.SIGTERM)

    def _await_drain(self) -> None:
        select.select([self._draining], [], [])
        self._worker.stop()
