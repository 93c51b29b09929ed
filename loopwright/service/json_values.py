"""Turns stored values into JSON values."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from loopwright.store.text import readable

Json = dict[str, Any]


def iso_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def sanitize(document: Mapping[str, Any]) -> Json:
    """Replaces what JSON cannot hold: surrogates, infinities and tuples."""
    return {readable(name): _sanitize_value(value) for name, value in document.items()}


def _sanitize_value(value: object) -> object:
    match value:
        case float():
            return float(value) if math.isfinite(value) else None
        case str():
            return readable(value)
        case list() | tuple():
            return [_sanitize_value(item) for item in value]
        case dict():
            return sanitize(value)
        case _:
            return value
