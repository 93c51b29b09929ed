"""Spreads analysis, which is pure Python, over the machine's cores."""

import ctypes
import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

_LEAST_SHARE = 12  # items; a process is not worth starting for fewer
_SIGNAL_ON_PARENTS_DEATH = 1
Item = TypeVar("Item")
Answer = TypeVar("Answer")


def parallel_map(work: Callable[[Sequence[Item]], list[Answer]], items: Sequence[Item]) -> list[Answer]:
    """Returns `work(items)`, computed in forked processes that each take a part of the items."""
    count = min(len(os.sched_getaffinity(0)), len(items) // _LEAST_SHARE)
    if count < 2 or threading.active_count() > 1:  # forking is not safe among threads
        return work(items)
    own, *others = (items[at * len(items) // count : (at + 1) * len(items) // count] for at in range(count))
    children: list[tuple[int, int]] = []
    try:
        children.extend(_start(work, share) for share in others)
        answers = work(own)
        for (_, pipe), share in zip(children, others, strict=True):
            with os.fdopen(pipe, "rb", closefd=False) as file:
                sent = file.read()
            # A child that failed sends nothing; doing its share here raises the error where it can be seen.
            answers += pickle.loads(sent) if sent else work(share)
        return answers
    finally:
        for child, pipe in children:
            os.close(pipe)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _start(work: Callable[[Sequence[Item]], list[Answer]], share: Sequence[Item]) -> tuple[int, int]:
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        return child, reading
    try:
        ctypes.CDLL(None).prctl(_SIGNAL_ON_PARENTS_DEATH, ctypes.c_ulong(signal.SIGKILL))
        with os.fdopen(writing, "wb") as file:
            file.write(pickle.dumps(work(share)))
    finally:
        os._exit(0)
