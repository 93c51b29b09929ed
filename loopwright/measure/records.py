"""Frozen dataclasses to JSON values and back, for records that travel between machines."""

import json
from dataclasses import asdict
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def to_json(record: Any) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(asdict(record)))  # lists in place of tuples
    return plain


def from_json(kind: type[T], stored: object) -> T:
    """Raises ValueError unless every field has its declared type."""
    record: T = _adapter(kind).validate_python(stored)  # type: ignore[arg-type]
    return record


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # slow to load, and a local job never needs it

    return TypeAdapter(kind)
