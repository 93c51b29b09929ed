"""Opening the database, and its transactions."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from sqlalchemy import URL, Connection, create_engine, event, exc, inspect, make_url, text

from loopwright import migrations
from loopwright.errors import InputError
from loopwright.store.columns import UnreadableDocument

_BUSY_SECONDS = 30


class Unavailable(InputError):
    """The database cannot be opened, read or written."""


class Database:
    """A database whose schema is current. Threads and processes may share it."""

    def __init__(self, url: str | URL) -> None:
        self.path = _sqlite_file(url)
        self._engine = create_engine(
            make_url(url),
            # The driver's own transaction handling is off, so that `_transaction` picks the kind.
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def read(self) -> contextlib.AbstractContextManager[Connection]:
        """One consistent view."""
        return self._transaction("BEGIN")

    def write(self) -> contextlib.AbstractContextManager[Connection]:
        """Commits on leaving. It locks at once, since SQLite will not wait to upgrade a read lock."""
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _transaction(self, opening: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(opening)
                yield connection
        except (exc.IntegrityError, exc.ProgrammingError):
            raise  # a fault of ours, not of the database
        except exc.DatabaseError as error:
            raise self._unavailable(error.orig) from error
        except UnreadableDocument as error:
            raise self._unavailable(error) from error

    def _prepare(self) -> None:
        # Commands started together on a new database would otherwise all create it.
        with self._exclusively():
            with self.read() as connection:
                revision = _revision(connection)
            if revision is not None and revision not in migrations.REVISIONS:
                raise self._unavailable(
                    f"its schema ({revision}) is from a newer Loopwright; upgrade this one"
                )
            if revision != migrations.REVISIONS[-1]:
                with self._transaction("PRAGMA journal_mode = WAL"):
                    pass
                with self.write() as connection:
                    migrations.migrate(connection)

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                lock = stack.enter_context(Path(f"{self.path}.lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError as error:
                raise self._unavailable(error.strerror) from error
            yield

    def _unavailable(self, cause: object) -> Unavailable:
        return Unavailable(f"cannot use the database: {cause}", str(self.path))


def _sqlite_file(url: str | URL) -> Path:
    with contextlib.suppress(exc.ArgumentError, ValueError):
        parsed = make_url(url)
        if parsed.drivername in ("sqlite", "sqlite+pysqlite") and parsed.database not in (
            None,
            "",
            ":memory:",
        ):
            return Path(str(parsed.database)).absolute()
    # The URL is not repeated: it may hold a password.
    raise InputError("LOOPWRIGHT_DATABASE_URL must name an SQLite file, as in sqlite:////data/loopwright.db")


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # With a write-ahead log this survives a killed process, without a disk flush between timings.
    connection.execute("PRAGMA synchronous = NORMAL")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision
