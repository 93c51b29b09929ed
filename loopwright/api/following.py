"""Waiting on a job. Both ways poll the database, since any process may be the one running it."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

from fastapi.concurrency import run_in_threadpool

from loopwright.api.context import Context
from loopwright.store.jobs import UNFINISHED

# Quick at first, for static jobs; then seldom, so as not to disturb the timings.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_KEEP_ALIVE_SECONDS = 15.0


async def wait_for_end(context: Context, job_id: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    while (left := deadline - time.monotonic()) > 0 and not context.stopping.is_set():
        if (await run_in_threadpool(context.history.head, job_id)).state not in UNFINISHED:
            return
        await asyncio.sleep(min(pause, left))
        pause = min(1.3 * pause, _LONGEST_PAUSE)


async def events(context: Context, job_id: str, after: int) -> AsyncIterator[str]:
    """`progress` and `measurement` events, then one `end` with the whole job."""
    shown = None
    last_sent = time.monotonic()
    while not context.stopping.is_set():
        # The state is read first, so that no measurement can come after the end.
        job = await run_in_threadpool(context.history.head, job_id)
        chunks = []
        if (progress := {"state": job.state, "progress": job.progress, "activity": job.activity}) != shown:
            chunks.append(_event("progress", shown := progress))
        for number, measurement in await run_in_threadpool(context.history.measured_since, job_id, after):
            chunks.append(f"id: {number}\n{_event('measurement', measurement)}")
            after = number
        if job.state not in UNFINISHED:
            yield "".join(chunks) + _event("end", await run_in_threadpool(context.history.job, job_id))
            return
        if chunks or time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            yield "".join(chunks) or ": waiting\n\n"
            last_sent = time.monotonic()
        await asyncio.sleep(_LONGEST_PAUSE)


def _event(name: str, data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"
