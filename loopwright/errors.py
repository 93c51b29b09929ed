"""The failures that every layer shares."""

import errno

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class InputError(Exception):
    """The user's source or options cannot be used: exit status 2, a 4xx, or a failed job."""

    def __init__(self, cause: str, file: str | None = None, line: int | None = None) -> None:
        self.cause, self.file, self.line = cause, file, line
        place = ":".join(str(part) for part in (file, line) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)


class Cancelled(Exception):
    """The job was cancelled while it ran."""


class Unavailable(Exception):
    """A server could not be reached in time, or had a fault: exit status 1."""


class Crowded(Unavailable):
    """A server has no place for another long poll or event stream. It works, and so do its jobs."""

    PROBLEM_TYPE = "urn:loopwright:crowded"
