"""The log of a server or a worker: one line an event, with the job that it concerns as a field."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

from loopwright.service.settings import Settings

_FIELDS = ("job", "attempt", "batch", "worker", "queue")  # also taken from a record's `extra`
_context_fields: ContextVar[Mapping[str, object] | None] = ContextVar("subject", default=None)


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("loopwright").setLevel(logging.INFO)
    logging.captureWarnings(True)


@contextlib.contextmanager
def with_fields(**fields: object) -> Iterator[None]:
    """Adds these fields to whatever this thread logs meanwhile."""
    token = _context_fields.set({**(_context_fields.get() or {}), **fields})
    try:
        yield
    finally:
        _context_fields.reset(token)


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        known = {**(_context_fields.get() or {}), **vars(record)}
        fields = {name: known[name] for name in _FIELDS if name in known}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            event = {"time": when, "level": record.levelname.lower(), "logger": record.name}
            event |= {"message": record.getMessage()} | ({"traceback": trace} if trace else {})
            return json.dumps({**event, **fields}, default=str)
        named = (f"{name}={value}" for name, value in fields.items())
        line = " ".join((when, record.levelname, record.getMessage(), *named))
        # An exception's text may have line breaks of its own, so only an event starts at the margin.
        return "\n  ".join(map(_printable, [line, *(trace.split("\n") if trace else ())]))


def _printable(text: str) -> str:
    """Escapes control characters: submitted source must not forge a line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
