"""Waiting on a job. Both ways poll the database, since any process may be the one running it."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

from loopwright.api.context import Visit
from loopwright.api.threads import reading
from loopwright.service.errors import Revoked
from loopwright.store.database import Unavailable
from loopwright.store.jobs import UNFINISHED

# Quick at first, for static jobs; then seldom, so as not to disturb the timings.
_FIRST_PAUSE, _LONGEST_PAUSE, _GROWTH = 0.03, 0.25, 1.1
_KEEP_ALIVE_SECONDS = 15.0


async def wait_for_end(visit: Visit, job_id: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    while (left := deadline - time.monotonic()) > 0 and not visit.context.stopping.is_set():
        if (await reading(lambda: visit.confirmed(visit.history.head(job_id)))).state not in UNFINISHED:
            return
        await asyncio.sleep(min(pause, left))
        pause = min(_GROWTH * pause, _LONGEST_PAUSE)


async def events(visit: Visit, job_id: str, seen: dict[str, int]) -> AsyncIterator[str]:
    """`progress` and `measurement` events, then one `end` with the whole job.

    Measurements commit in order only within one job, so an event's id has a number for each job in `seen`.
    A stream that stops before `end` may be resumed.
    """
    shown = None
    last_sent = time.monotonic()
    while not visit.context.stopping.is_set():
        try:
            news = await reading(lambda: visit.confirmed(visit.history.news(job_id, seen)))
            ended = news.progress["state"] not in UNFINISHED
            job = await reading(visit.history.job, job_id) if ended else None
        except (Unavailable, Revoked):
            return  # whoever resumes is told why
        chunks = [] if news.progress == shown else [_event("progress", shown := news.progress)]
        for member, number, measurement in news.measured:
            seen[member] = number
            chunks.append(f"id: {'.'.join(map(str, seen.values()))}\n{_event('measurement', measurement)}")
        if job is not None:
            yield "".join(chunks) + _event("end", job)
            return
        if chunks or time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            yield "".join(chunks) or ": waiting\n\n"
            last_sent = time.monotonic()
        await asyncio.sleep(_LONGEST_PAUSE)


def _event(name: str, data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"
