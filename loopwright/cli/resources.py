"""Opens the settings, the database and the server. Each is imported on first use, since that is slow."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopwright.client import Client
    from loopwright.service.settings import Settings
    from loopwright.store.database import Database


def settings() -> "Settings":
    from loopwright.service.settings import Settings

    return Settings()


def database() -> "Database":
    from loopwright.service.database import connect

    return connect()


@contextmanager
def server(option: str | None) -> Iterator["Client | None"]:
    """The server that --server or else the environment names. None if there is none, or --server is empty."""
    if not (url := settings().server if option is None else option):
        yield None
        return
    from loopwright.client import Client

    with Client(url, settings().token) as client:
        yield client
