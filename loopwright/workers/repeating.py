"""A thread that calls a function again and again, whatever the function raises."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from loopwright.errors import InputError

_STOP_SECONDS = 5.0

_log = logging.getLogger(__name__)


class RepeatingThread:
    def __init__(self, name: str, step: Callable[[], object], pause: float) -> None:
        self._name, self._step, self._pause = name, step, pause
        self._hurried = threading.Event()
        self._stopping = False
        self._failing: type[Exception] | None = None
        # A daemon, so that a long analysis or a silent server cannot hold up the exit.
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def hurry(self) -> None:
        self._hurried.set()

    def is_working(self) -> bool:
        return self._thread.is_alive() and self._failing is None

    def start(self) -> None:
        self._thread.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        self.hurry()
        self._thread.join(_STOP_SECONDS)

    def _repeat(self) -> None:
        while not self._stopping:
            try:
                self._step()
            except Exception as error:
                if type(error) is not self._failing:  # an outage is logged once, not every second
                    expected = isinstance(error, InputError)
                    _log.error("%s failed, and will try again: %s", self._name, error, exc_info=not expected)
                self._failing = type(error)
            else:
                if self._failing:
                    _log.info("%s works again", self._name)
                self._failing = None
            self._hurried.wait(self._pause)
            self._hurried.clear()
