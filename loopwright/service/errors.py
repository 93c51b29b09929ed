"""Kinds of bad input that HTTP tells apart."""

from loopwright.errors import InputError


class NotFound(InputError):
    """There is no such job, target or artifact, or it is another user's."""


class Revoked(InputError):
    """The token that a request began with is no longer accepted."""


class Forbidden(InputError):
    """The request is for admins only."""


class Conflict(InputError):
    """The job's state does not allow the request."""


class TooLarge(InputError):
    """A size limit was passed."""


class Backlogged(InputError):
    """The user has too many unfinished jobs."""
