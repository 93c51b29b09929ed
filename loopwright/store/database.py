"""Opening the database, SQLite or PostgreSQL, and its transactions."""

import contextlib
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, inspect, make_url, text

from loopwright import migrations
from loopwright.errors import InputError
from loopwright.store.columns import UnreadableDocument, lock
from loopwright.store.permissions import keep_from_others

_POSTGRES_DRIVERS = ("postgres", "postgresql", "postgresql+psycopg")
_SQLITE_DRIVERS = ("sqlite", "sqlite+pysqlite")
_CONNECTIONS = 12  # to PostgreSQL, from one process
_BUSY_SECONDS = 30
_SILENT_SECONDS, _FAIL_FAST_SECONDS = 1.9, 1.0  # libpq's shortest timeout is 2 s
# Without these, libpq waits minutes for a server that has vanished. A URL's own parameters override them.
_LIBPQ = {
    "application_name": "loopwright",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
}
# The first limit frees the locks of a process that froze inside a transaction. Each transaction sets them,
# since PgBouncer refuses them as start-up options, and may run each transaction in another session.
_LIMITS = {"idle_in_transaction_session_timeout": "15s", "lock_timeout": f"{_BUSY_SECONDS}s"}

Answer = TypeVar("Answer")
Args = ParamSpec("Args")
Query = Callable[Concatenate[Connection, Args], Answer]


class DatabaseUnavailable(InputError):
    """The database cannot be opened, read or written."""


class Database:
    """A database whose schema is current. Threads may share it; a forked process opens its own.

    An SQLite file is upgraded by whoever opens it. PostgreSQL has other machines using it, so
    it is upgraded only on request.
    """

    def __init__(self, url: str | URL, *, upgrade: bool = False) -> None:
        self._url, self._fail_fast_until = _parse(url), 0.0
        embedded = self._url.get_backend_name() == "sqlite"
        self.path = Path(str(self._url.database)).absolute() if embedded else None  # None: PostgreSQL
        try:
            self._engine = (
                _sqlite_engine(self._url) if embedded else _postgres_engine(self._url, self._fail_fast)
            )
        except (exc.ArgumentError, TypeError, ValueError) as error:
            said = str(error).partition("\n")[0]
            raise InputError(f"LOOPWRIGHT_DATABASE_URL has a part that cannot be used: {said}") from None
        try:
            self._prepare(upgrade or embedded)
        except BaseException:
            self.close()
            raise

    def read(self) -> contextlib.AbstractContextManager[Connection]:
        """A read-only transaction, with one consistent view."""
        return self._transaction("BEGIN" if self.path else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def write(self) -> contextlib.AbstractContextManager[Connection]:
        """Commits on leaving.

        SQLite locks at once, since it will not wait to upgrade a read lock. On PostgreSQL writers
        run side by side, so what was read may have changed: use a conditional update, or `lock`.
        """
        return self._transaction("BEGIN IMMEDIATE" if self.path else "BEGIN ISOLATION LEVEL READ COMMITTED")

    def ask(self, query: Query[Args, Answer], *args: Args.args, **kwargs: Args.kwargs) -> Answer:
        """Runs a query outside a transaction, to save two round trips. Each statement has its own view."""
        with self._translate_errors():
            connection, answer = self._connect(lambda new: query(new, *args, **kwargs))
            connection.close()
            return answer

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _transaction(self, opening: str) -> Iterator[Connection]:
        with self._translate_errors():
            statements = opening if self.path else "; ".join([opening, *_setting_limits(self._url, "LOCAL")])
            connection, _ = self._connect(lambda new: new.exec_driver_sql(statements))
            with connection:
                yield connection
                connection.commit()

    def _connect(
        self, first: Callable[[Connection], Answer], *, retry: bool = True
    ) -> tuple[Connection, Answer]:
        """Runs `first` on a pooled connection.

        After a restart of the server the pool holds dead connections. Using one empties the pool, so one
        retry is enough.
        """
        connection = self._checkout()
        try:
            return connection, first(connection)
        except BaseException as error:
            connection.close()
            if not (retry and isinstance(error, exc.DBAPIError) and error.connection_invalidated):
                raise
        return self._connect(first, retry=False)

    def _checkout(self) -> Connection:
        if (began := time.monotonic()) < self._fail_fast_until:
            raise self._unavailable("it did not answer a moment ago")
        try:
            return self._engine.connect()
        except exc.DBAPIError:
            if time.monotonic() - began > _SILENT_SECONDS:
                self._fail_fast()
            raise

    def _fail_fast(self) -> None:
        """After a timeout, requests fail at once for a moment. Otherwise each would wait in turn."""
        self._fail_fast_until = time.monotonic() + _FAIL_FAST_SECONDS

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
            raise  # a fault in Loopwright, not an outage
        except exc.DBAPIError as error:
            raise self._unavailable(error.orig) from error
        except exc.TimeoutError as error:
            raise self._unavailable("every connection to it is busy") from error
        except UnreadableDocument as error:
            raise self._unavailable(error) from error

    def _prepare(self, upgrade: bool) -> None:
        try:
            with self._exclusively():
                revision = self.ask(_revision)
                if revision == migrations.REVISIONS[-1]:
                    return
                if revision is not None and revision not in migrations.REVISIONS:
                    raise self._unavailable(
                        f"its schema ({revision}) is from a newer Loopwright; upgrade this one"
                    )
                if not upgrade:
                    found = f"its schema ({revision}) is old" if revision else "it has no tables yet"
                    raise self._unavailable(f"{found}; run `loopwright db upgrade`")
                self._migrate()
        except exc.ProgrammingError as error:  # a missing privilege, or a bad parameter in the URL
            raise self._unavailable(error.orig) from error

    def _migrate(self) -> None:
        if self.path is None:
            with self.write() as connection:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                lock(connection, "schema")
                migrations.migrate(connection)
            return
        with self._translate_errors(), self._engine.begin() as connection:
            # A table is changed by copying it and dropping the old one, which its foreign keys forbid.
            for statement in ("PRAGMA journal_mode = WAL", "PRAGMA foreign_keys = OFF", "BEGIN IMMEDIATE"):
                connection.exec_driver_sql(statement)
            migrations.migrate(connection)
        self._engine.dispose()  # new connections check foreign keys again

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Locks an SQLite file, so that commands that start together do not all create the schema."""
        with contextlib.ExitStack() as stack:
            if self.path is not None:
                try:
                    _make_private(self.path)
                    file = stack.enter_context(Path(f"{self.path}.lock").open("a"))
                    fcntl.flock(file, fcntl.LOCK_EX)
                except OSError as error:
                    raise self._unavailable(error.strerror) from error
            yield

    def _unavailable(self, cause: object) -> DatabaseUnavailable:
        said = str(cause).strip().partition("\n")[0]
        return DatabaseUnavailable(f"cannot use the database: {said}", str(self.path) if self.path else None)


def _make_private(database: Path) -> None:
    """The database holds users' source. SQLite gives its other files the mode of the database."""
    lock_file, real = Path(f"{database}.lock"), Path(os.path.realpath(database))
    for path in (real, lock_file):
        # Only a new file is opened: closing it again would release the locks of our other connections.
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    for path in (real, lock_file, *(Path(f"{real}-{suffix}") for suffix in ("wal", "shm", "journal"))):
        with contextlib.suppress(FileNotFoundError):
            keep_from_others(path)


def _parse(url: str | URL) -> URL:
    with contextlib.suppress(exc.ArgumentError, ValueError):
        parsed = make_url(url)
        # An unescaped @ in a password leaves the rest of it in the host, which errors would repeat.
        if parsed.drivername in _POSTGRES_DRIVERS and "@" not in str(parsed.host):
            return parsed.set(drivername="postgresql+psycopg")
        if parsed.drivername in _SQLITE_DRIVERS and parsed.database not in (None, "", ":memory:"):
            return parsed
    # The URL is not repeated: it may hold a password.
    raise InputError(
        "LOOPWRIGHT_DATABASE_URL must name an SQLite file, as in sqlite:////data/loopwright.db, or a "
        "PostgreSQL database, as in postgresql://USER:PASSWORD@HOST/NAME with the password percent-encoded"
    )


# The drivers' own transaction handling is off, so that `_transaction` picks the kind.
def _sqlite_engine(url: URL) -> Engine:
    arguments = {"timeout": _BUSY_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, max_overflow=-1, hide_parameters=True)
    event.listen(engine, "connect", _configure)
    return engine


def _postgres_engine(url: URL, on_freeze: Callable[[], None]) -> Engine:
    # A command on SQLite does not wait for this driver to load.
    from loopwright.store.watched import WatchedConnection

    engine = create_engine(
        url.set(query={**_LIBPQ, **url.query}),
        connect_args={"autocommit": True},
        pool_size=_CONNECTIONS,
        max_overflow=0,
        pool_timeout=_BUSY_SECONDS,
        pool_use_lifo=True,
        use_native_hstore=False,
        hide_parameters=True,  # errors reach the log, and parameters hold people's source
    )
    event.listen(
        engine,
        "do_connect",
        lambda _dialect, _record, given, named: WatchedConnection.open(on_freeze, *given, **named),
    )

    @event.listens_for(engine, "connect")
    def configure(connection: WatchedConnection, _record: object) -> None:
        # The session's own limits are for the statements of `ask`, which has no transaction.
        cursor = connection.execute("; ".join(["SELECT pg_backend_pid()", *_setting_limits(url, "SESSION")]))
        # A pooler makes up the process id that it announces, and may lose a prepared statement.
        if cursor.fetchone() != (connection.info.backend_pid,):
            connection.prepare_threshold = None

    return engine


def _setting_limits(url: URL, scope: str) -> list[str]:
    """A limit that the URL's own `options` set is left alone."""
    own = str(url.query.get("options", ""))
    return [f"SET {scope} {name} = '{value}'" for name, value in _LIMITS.items() if name not in own]


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # With a write-ahead log this survives a killed process, without a disk flush between timings.
    connection.execute("PRAGMA synchronous = NORMAL")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision
