"""The workers inside `loopwright serve`: a thread each for measuring, static jobs and retraining."""

import contextlib
from typing import Self

from loopwright.service.fleet import enrolment
from loopwright.service.fleet.machine_lock import MachineLock
from loopwright.service.fleet.workspace import Workspace
from loopwright.service.jobs.execution import Tuner
from loopwright.service.jobs.worker import Worker, load_tuner
from loopwright.service.models.scheduling import Trainer
from loopwright.service.settings import Settings
from loopwright.store.database import Database
from loopwright.store.targets import LOCAL
from loopwright.workers.repeating import RepeatingThread

_IDLE_SECONDS = 1.0  # between checks for jobs that another server accepted


class EmbeddedWorkers:
    def __init__(self, settings: Settings, database: Database, tuner: Tuner) -> None:
        workspace = Workspace(database, settings)
        enrolled = enrolment.Enrolment(
            LOCAL, enrolment.examine(workspace), MachineLock(settings.measuring_lock)
        )
        if database.path:
            # Nobody else shares the file, so `local` is whatever this machine has become.
            enrolment.redefine(database, LOCAL, enrolled.machine)
        else:
            enrolment.admit(database, LOCAL, enrolled.machine)
        self._workers = [
            Worker(database, workspace, each, settings, tuner=tuner, wake=self.wake)
            for each in (enrolled, None)
        ]
        self._loops = {worker.queue: _loop(worker) for worker in self._workers}
        self._trainer = Trainer(database, settings)
        self._training = RepeatingThread("retraining", self._trainer.work, settings.retrain_seconds)
        self._running = contextlib.ExitStack()

    def wake(self, job_id: str, queue: str) -> None:
        self.remind(queue, 1)

    def remind(self, queue: str, count: int) -> None:
        if queue in self._loops:
            self._loops[queue].hurry()

    def problem(self) -> str | None:
        if any(worker.is_stuck() for worker in self._workers):
            return "a worker is stuck in a job that has ended; restart the server"
        working = all(loop.is_working() for loop in self._loops.values())
        return None if working else "a worker is not taking jobs; the server's log says why"

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            for worker in self._workers:
                worker.beat()
                stack.enter_context(RepeatingThread("the heartbeat", worker.beat, worker.beat_seconds))
                stack.enter_context(self._loops[worker.queue])
                stack.callback(worker.stop)
            if self._trainer.is_able():
                stack.enter_context(self._training)
                stack.callback(self._trainer.stop)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()


def _loop(worker: Worker) -> RepeatingThread:
    def work() -> None:
        load_tuner()
        worker.work()

    return RepeatingThread("taking jobs", work, _IDLE_SECONDS)
