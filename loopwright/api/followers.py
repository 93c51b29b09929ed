"""Limits the number of followers: long polls and event streams that wait on a job."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from loopwright.api.connections import most_followers
from loopwright.errors import Crowded

_POLLS_PER_SECOND = 400  # queries by all followers together; more would slow the jobs


class Followers:
    """Counts who is waiting on a job. Only the event loop's thread may use it."""

    def __init__(self) -> None:
        self._places, self._held = most_followers(), Counter[str]()

    @property
    def least_pause(self) -> float:
        """The least number of seconds between one follower's polls."""
        return self._held.total() / _POLLS_PER_SECOND

    @contextlib.contextmanager
    def place(self, user: str) -> Iterator[None]:
        """Holds a place during the block, or raises Crowded.

        A user gets at most three quarters of the places that other users leave, so the next user finds room.
        """
        if self._held[user] >= 3 * (self._places - self._held.total()):
            raise Crowded("too many requests are waiting on jobs; ask again shortly, or without `wait`")
        self._held[user] += 1
        try:
            yield
        finally:
            self._held[user] -= 1
