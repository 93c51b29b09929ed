"""The log of a server or a worker: one line an event, with the job that it concerns as a field."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

from loopwright.service.settings import Settings

_FIELDS = ("job", "attempt", "batch", "worker", "queue")  # also taken from a record's `extra`
_subject: ContextVar[Mapping[str, object] | None] = ContextVar("subject", default=None)


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("loopwright").setLevel(logging.INFO)
    logging.captureWarnings(True)


@contextlib.contextmanager
def about(**fields: object) -> Iterator[None]:
    """Adds these fields to whatever this thread logs meanwhile."""
    token = _subject.set({**(_subject.get() or {}), **fields})
    try:
        yield
    finally:
        _subject.reset(token)


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        known = {**(_subject.get() or {}), **vars(record)}
        fields = {name: known[name] for name in _FIELDS if name in known}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            event = {"time": when, "level": record.levelname.lower(), "logger": record.name}
            event |= {"message": record.getMessage()} | ({"traceback": trace} if trace else {})
            return json.dumps({**event, **fields}, default=str)
        # A message may quote submitted source, which must not forge a line or drive a terminal.
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in record.getMessage())
        line = " ".join((when, record.levelname, message, *(f"{name}={fields[name]}" for name in fields)))
        return f"{line}\n{trace}" if trace else line
