"""The threads that wait for the database.

Handing work to a thread costs more than most queries do, and FastAPI's own way takes several turns of the
event loop. So the busiest routes use these pools, once a request. More threads would only contend for the
interpreter lock.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

Answer = TypeVar("Answer")
Arguments = TypeVarTuple("Arguments")


class ThreadPool:
    def __init__(self, name: str, width: int) -> None:
        self._pool = ThreadPoolExecutor(width, name)

    async def __call__(self, work: Callable[[*Arguments], Answer], *arguments: *Arguments) -> Answer:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)


# Separate pools, so that no poll waits behind a commit, and no submission behind a large upload.
reading = ThreadPool("reading", 2)
submitting = ThreadPool("submitting", 4)
storing = ThreadPool("storing", 2)
OTHERS = 3  # FastAPI's threads, for the remaining routes
