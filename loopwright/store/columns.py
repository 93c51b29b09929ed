"""Column types, and the SQL that differs between databases."""

import json
from typing import Any

from sqlalchemy import ColumnElement, Dialect, Double, Insert, Table, Text, TypeDecorator, func
from sqlalchemy.dialects import sqlite

from loopwright.errors import InputError
from loopwright.store.text import readable

FORMAT = 1  # of stored documents


class Document(TypeDecorator[dict[str, Any]]):
    """JSON with a format version. Kept as text: an error may be infinite, which JSON columns refuse."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: dict[str, Any] | None, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps({"format": FORMAT, **value}, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> dict[str, Any] | None:
        if value is None:
            return None
        try:
            document: dict[str, Any] = json.loads(value)
            version = document.pop("format")
        except (ValueError, KeyError) as error:
            raise UnreadableDocument("it holds a damaged record") from error
        if version != FORMAT:
            raise UnreadableDocument(f"it holds a record in format {version}, from a newer Loopwright")
        return document


class UnreadableDocument(InputError):
    pass


class Readable(TypeDecorator[str]):
    """Text to show or to search by. Databases take neither surrogates nor, in general, NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else readable(value).replace("\0", "\ufffd")


def now() -> ColumnElement[float]:
    """Seconds since 1970 by the database's clock, the only one that all workers share."""
    return (func.julianday("now", type_=Double) - 2440587.5) * 86400.0


def insert_if_absent(table: Table) -> Insert:
    return sqlite.insert(table).on_conflict_do_nothing()
