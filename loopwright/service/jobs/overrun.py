"""The hard deadline of a server's job. Without it, a tuner that hangs would renew its lease for ever."""

import contextvars
import ctypes
import logging
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

from loopwright.errors import Cancelled

# Besides its own budget, a job may spend 2 budgets on starting up, and 1.5 on confirming a slow call.
_BUDGETS = 6
# A port always finishes its first design and its first synthesis, for each nest, and either can take minutes.
_GRACES_FOR_A_PORT = 12

_log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


class _Interrupted(BaseException):
    """Not an Exception, which the tuner might take for the failure of one nest."""


def allowed_seconds(budget: float, grace: float, *, porting: bool) -> float:
    return _BUDGETS * budget + grace * (_GRACES_FOR_A_PORT if porting else 1)


def run_with_deadline(work: Callable[[], Answer], seconds: float, give_up: Callable[[], None]) -> Answer:
    """Runs `work`. After `seconds`, calls `give_up` from another thread and raises Cancelled in this one.

    The exception arrives only while the thread runs Python, not while it waits or runs native code.
    """
    thread, deciding, inside = threading.get_ident(), threading.Lock(), True

    def expire() -> None:
        # Under the lock, so that a tuner that returns just now finds its job either ended or untouched.
        with deciding:
            if inside:
                frames = traceback.extract_stack(sys._current_frames()[thread])[-5:]
                where = " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
                _log.error("past its hard end, at %s", where)
                try:
                    give_up()
                finally:
                    _raise_in(thread, _Interrupted)

    timer = threading.Timer(seconds, contextvars.copy_context().run, [expire])
    timer.daemon = True
    try:
        try:
            timer.start()
            return work()
        finally:
            timer.cancel()
            with deciding:
                inside = False
    except _Interrupted:
        raise Cancelled from None


def _raise_in(thread: int, exception: type[BaseException]) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(exception))
