"""The database that the settings name."""

import contextlib
from pathlib import Path

from sqlalchemy import URL

from loopwright import migrations
from loopwright.service.settings import Settings
from loopwright.store import roles
from loopwright.store.columns import lock
from loopwright.store.database import Database, DatabaseUnavailable
from loopwright.store.permissions import keep_from_others

_SUBFOLDERS = ("work", "corpus", "uploads")


def connect(settings: Settings | None = None, *, upgrade: bool = False) -> Database:
    """Opens the database. An SQLite file is created or upgraded as needed, PostgreSQL only on request."""
    settings = settings or Settings()
    if settings.database_url:
        return Database(settings.database_url, upgrade=upgrade)
    make_data_folder(settings.home)
    return Database(URL.create("sqlite", database=str(settings.home / "loopwright.db")))


def upgrade(settings: Settings | None = None, worker_role: str | None = None) -> str:
    """Brings the schema up to date, and returns its revision."""
    settings = settings or Settings()
    with connect(settings, upgrade=True) as database:
        if worker_role is not None:
            with database.write() as connection:
                lock(connection, "schema")  # grants made side by side fail
                roles.grant_worker(connection, worker_role, settings.worker_password)
    return migrations.REVISIONS[-1]


def make_data_folder(home: Path) -> None:
    """Creates a private folder. In an existing one, only Loopwright's subfolders are made private."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in _SUBFOLDERS:
            with contextlib.suppress(FileNotFoundError):
                keep_from_others(home / name)
    except OSError as error:
        cause = f"cannot create the data folder ({error.strerror}); set LOOPWRIGHT_HOME to a writable one"
        raise DatabaseUnavailable(cause, str(home)) from error


def data_subfolder(home: Path, name: str) -> Path:
    assert name in _SUBFOLDERS
    make_data_folder(home)
    make_data_folder(home / name)
    return home / name
