"""Kinds of bad input that HTTP tells apart."""

from loopwright.errors import InputError


class NotFound(InputError):
    """There is no such job, target or artifact."""


class Conflict(InputError):
    """The job's state does not allow it."""


class TooLarge(InputError):
    """A size limit was passed."""
