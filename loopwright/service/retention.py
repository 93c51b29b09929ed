"""Removing what is large and no longer needed. Source, results and measurements stay."""

from loopwright.service.settings import Settings
from loopwright.store import uploads
from loopwright.store.columns import lock
from loopwright.store.database import Database

_DAY = 86400.0


def expire(database: Database, settings: Settings) -> int:
    """Removes old snapshots, and uploads that no job used. Returns how many."""
    with database.write() as connection:
        lock(connection, "retention")
        return uploads.expire(connection, settings.snapshot_days * _DAY)
