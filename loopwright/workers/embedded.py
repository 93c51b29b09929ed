"""The worker inside `loopwright serve`: one thread, which is also the queue."""

import logging
import threading
from typing import Self

from loopwright.service.working import JobRunner

_log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0  # between looks for lost jobs, and for those that another server accepted
_STOP_SECONDS = 5.0


class EmbeddedWorker:
    def __init__(self, runner: JobRunner, target: str) -> None:
        self._runner, self._target = runner, target
        self._woken = threading.Event()
        self._stopping = False
        # A daemon, so that a long analysis cannot hold up the exit once its job is handed back.
        self._thread = threading.Thread(target=self._work, name="worker", daemon=True)

    def wake(self, job_id: str, target: str) -> None:
        self._woken.set()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        self._woken.set()
        self._runner.stop()
        self._thread.join(_STOP_SECONDS)

    def _work(self) -> None:
        while not self._stopping:
            try:
                if (job_id := self._runner.next_job(self._target)) is not None:
                    self._runner.run(job_id)
                    continue
            except Exception:
                _log.exception("the worker cannot take or record jobs, and will try again")
            self._woken.wait(_IDLE_SECONDS)
            self._woken.clear()
