"""What routes are handed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from loopwright.service.history import History
from loopwright.service.submission import Intake


@dataclass(frozen=True, slots=True)
class Context:
    intake: Intake
    history: History
    worker_is_alive: Callable[[], bool]
    stopping: threading.Event  # ends long polls and event streams, which would hold up the exit


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Services = Annotated[Context, Depends(_context)]
