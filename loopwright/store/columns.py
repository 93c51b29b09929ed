"""Column types, and the SQL that differs between databases."""

import hashlib
import json
from typing import Any

from sqlalchemy import ColumnElement, Connection, Dialect, Double, Insert, Table, Text, TypeDecorator, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from loopwright.errors import InputError
from loopwright.store.text import readable

FORMAT = 1  # of stored documents

_LOCK = text("SELECT pg_advisory_xact_lock(:key)")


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
    return _Now()


def insert_if_absent(table: Table) -> Insert:
    """An INSERT that does nothing on a conflict. Add `returning` to learn whether a row was inserted."""
    return _InsertIfAbsent(table)


def lock(connection: Connection, name: str) -> None:
    """Waits until no other writer holds the lock of this name, and holds it until the transaction ends."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer at a time
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        connection.execute(_LOCK, {"key": key})


def plan_for_values(connection: Connection) -> None:
    """Makes PostgreSQL plan each query for its parameters, where the best index depends on them."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now)
def _now(_element: _Now, compiler: SQLCompiler, **_options: Any) -> str:
    if compiler.dialect.name == "postgresql":
        return "date_part('epoch', statement_timestamp())"
    return "((julianday('now') - 2440587.5) * 86400.0)"


class _InsertIfAbsent(Insert):
    """Both databases write ON CONFLICT alike, but SQLAlchemy has a separate construct for each."""

    inherit_cache = True


@compiles(_InsertIfAbsent)
def _insert_if_absent(element: _InsertIfAbsent, compiler: SQLCompiler, **options: Any) -> str:
    statement: str = compiler.visit_insert(element, **options)  # type: ignore[no-untyped-call]
    head, returning, columns = statement.partition(" RETURNING ")
    return f"{head} ON CONFLICT DO NOTHING{returning}{columns}"


def json_digest(value: object, *, sort_keys: bool = False) -> str:
    """The SHA-256 of a JSON value, for a column that identifies a long value."""
    return hashlib.sha256(json.dumps(value, sort_keys=sort_keys).encode()).hexdigest()
