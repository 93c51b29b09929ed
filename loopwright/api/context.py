"""The services and the user that a route is given."""

import asyncio
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from loopwright.api.followers import Followers
from loopwright.service.access.users import Access, User
from loopwright.service.history.lookup import History
from loopwright.service.jobs.submission import Intake
from loopwright.service.queue import Queue
from loopwright.store.database import Database

Found = TypeVar("Found")


@dataclass(frozen=True, slots=True)
class Context:
    database: Database
    access: Access
    intake: Intake
    queue: Queue
    brokered: bool  # other processes run the jobs
    # Ends long polls and event streams, which would hold up the exit.
    stopping: threading.Event = field(default_factory=threading.Event)
    followers: Followers = field(default_factory=Followers)
    # Limits how many uploads of one user are on the disk at once. Further uploads wait, unread.
    uploading: dict[str, asyncio.Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: asyncio.Semaphore(4))
    )


@dataclass(frozen=True, slots=True)
class UserContext:
    """The service as the request's user sees it."""

    context: Context
    user: User
    history: History
    token: str = field(repr=False)

    def check_token(self, found: Found) -> Found:
        """Returns `found`, or raises Revoked if the token was revoked since a long request began."""
        self.context.access.confirm(self.token, self.user)
        return found


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def user_context(request: Request) -> UserContext:
    """The busiest routes call this directly, since FastAPI is slow to resolve a dependency."""
    context, user = await _context(request), request.scope["user"]
    return UserContext(context, user, History(context.database, user), request.scope["token"])


Services = Annotated[Context, Depends(_context)]
Caller = Annotated[UserContext, Depends(user_context)]
