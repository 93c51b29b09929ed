"""Removing what is large and no longer needed. Source, results and measurements stay."""

from loopwright.measure.inputs import bundle
from loopwright.service.settings import Settings
from loopwright.store import blobs, periodic_tasks, uploads
from loopwright.store.columns import lock
from loopwright.store.database import Database

_DAY = 86400.0
_PERIOD_SECONDS = 600.0


def expire_if_due(database: Database, settings: Settings) -> None:
    with database.write() as connection:
        due = periodic_tasks.claim(connection, "retention", _PERIOD_SECONDS) is not None
    if due:
        expire(database, settings)


def expire(database: Database, settings: Settings) -> int:
    """Removes old snapshots, and uploads that no job used. Returns how many."""
    with database.write() as connection:
        lock(connection, "retention")
        return uploads.expire(connection, settings.snapshot_days * _DAY)


def remove_snapshots(database: Database) -> int:
    """Removes every bundle of snapshots, and rewrites the files that held them. Returns how many."""
    with database.write() as connection:
        lock(connection, "retention")
        count = uploads.remove_starting_with(connection, bundle.OPENING)
    database.ask(blobs.erase_deleted)
    return count
