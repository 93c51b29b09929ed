"""Long polls and event streams. Both poll the database, since any process may be running the job."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from loopwright.api.context import UserContext
from loopwright.api.threads import reading
from loopwright.service.errors import Revoked
from loopwright.store.database import DatabaseUnavailable
from loopwright.store.jobs import UNFINISHED

# Polls are frequent at first, for static jobs, and then rare, so as not to disturb the timings.
_FIRST_PAUSE, _LONGEST_PAUSE, _GROWTH = 0.03, 0.25, 1.1
_KEEP_ALIVE_SECONDS = 15.0


async def wait_for_end(request: Request, caller: UserContext, job_id: str, seconds: float) -> None:
    """Raises Crowded if the job has not ended and the server has no place for another follower."""
    deadline, followers = time.monotonic() + seconds, caller.context.followers
    if not seconds or await _has_ended(caller, job_id):
        return
    with followers.place(caller.user.name):
        pause = _FIRST_PAUSE
        while (left := deadline - time.monotonic()) > 0 and not caller.context.stopping.is_set():
            await asyncio.sleep(min(max(pause, followers.least_pause), left))
            if await request.is_disconnected() or await _has_ended(caller, job_id):
                return
            pause = min(_GROWTH * pause, _LONGEST_PAUSE)


async def _has_ended(caller: UserContext, job_id: str) -> bool:
    return (await reading(lambda: caller.check_token(caller.history.head(job_id)))).state not in UNFINISHED


class EventStream(StreamingResponse):
    """Raises Crowded before the first event, if the job is unfinished and no place is free."""

    def __init__(self, caller: UserContext, job_id: str, seen: dict[str, int]) -> None:
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # a proxy must pass each event on
        super().__init__(_events(caller, job_id, seen), media_type="text/event-stream", headers=headers)
        self._caller, self._job_id = caller, job_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = self._caller
        ended = await _has_ended(caller, self._job_id)
        with contextlib.nullcontext() if ended else caller.context.followers.place(caller.user.name):
            await super().__call__(scope, receive, send)


async def _events(caller: UserContext, job_id: str, seen: dict[str, int]) -> AsyncIterator[str]:
    """`progress` and `measurement` events, then one `end` with the whole job.

    Measurements commit in order only within one job, so an event's id has a number for each job in `seen`.
    A stream that stops before `end` may be resumed.
    """
    shown = None
    last_sent = time.monotonic()
    while not caller.context.stopping.is_set():
        try:
            updates = await reading(lambda: caller.check_token(caller.history.updates(job_id, seen)))
            ended = updates.progress["state"] not in UNFINISHED
            job = await reading(caller.history.job, job_id) if ended else None
        except (DatabaseUnavailable, Revoked):
            return  # a client that resumes the stream gets the error
        chunks = [] if updates.progress == shown else [_event("progress", shown := updates.progress)]
        for member, number, measurement in updates.measured:
            seen[member] = number
            chunks.append(f"id: {'.'.join(map(str, seen.values()))}\n{_event('measurement', measurement)}")
        if job is not None:
            yield "".join(chunks) + _event("end", job)
            return
        if chunks or time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            yield "".join(chunks) or ": waiting\n\n"
            last_sent = time.monotonic()
        await asyncio.sleep(max(_LONGEST_PAUSE, caller.context.followers.least_pause))


def _event(name: str, data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"
