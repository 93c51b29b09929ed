"""Stops work on a nest that takes too long.

One analysis or step can take minutes on a huge nest, so it is not enough to look at the clock between them.
The loops that such work runs through call `checkpoint`. Limits count the thread's own CPU time, so a busy
machine stops no more work than a quiet one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(eq=False)
class _Limit(Exception):
    """A deadline, which `checkpoint` raises once it has passed."""

    end: float
    applies: Callable[[], bool]


_limits: ContextVar[tuple[_Limit, ...]] = ContextVar("limits", default=())


@contextmanager
def time_limit(seconds: float, applies: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Leaves the block at its first checkpoint after `seconds` at which `applies()` is true."""
    limit = _Limit(time.thread_time() + seconds, applies)
    token = _limits.set((*_limits.get(), limit))
    try:
        yield
    except _Limit as passed:
        if passed is not limit:
            raise
    finally:
        _limits.reset(token)


def checkpoint() -> None:
    """Raises a limit that has passed. Call this only where an exception leaves no cache half filled."""
    for limit in _limits.get():
        if limit.applies() and time.thread_time() > limit.end:
            raise limit
