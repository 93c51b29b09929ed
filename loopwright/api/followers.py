"""The places for long polls and event streams."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from loopwright.api.connections import most_followers
from loopwright.errors import Crowded

_LOOKS_PER_SECOND = 400  # at the database, by all followers together; more would slow the jobs


class Followers:
    """Counts who is waiting on a job. Only the event loop's thread may use it."""

    def __init__(self) -> None:
        self._places, self._held = most_followers(), Counter[str]()

    @property
    def least_pause(self) -> float:
        """Seconds between one follower's looks at its job."""
        return self._held.total() / _LOOKS_PER_SECOND

    @contextlib.contextmanager
    def place(self, user: str) -> Iterator[None]:
        """A user gets at most three quarters of what the others have left, so there is room for the next."""
        if self._held[user] >= 3 * (self._places - self._held.total()):
            raise Crowded("too many requests are waiting on jobs; ask again shortly, or without `wait`")
        self._held[user] += 1
        try:
            yield
        finally:
            self._held[user] -= 1
