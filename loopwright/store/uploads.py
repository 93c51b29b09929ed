"""Which user has uploaded which blob. A job may name only its owner's uploads, so a hash opens nothing."""

from typing import IO

from sqlalchemy import Connection, LargeBinary, delete, exists, func, literal, select, update

from loopwright.store import blobs, tables
from loopwright.store.columns import insert_if_absent, now
from loopwright.store.jobs import UNFINISHED
from loopwright.store.tables import jobs, uploads

_blobs = tables.blobs


def add(connection: Connection, owner: str, name: str, size: int, file: IO[bytes]) -> None:
    # Rows are locked in the same order as in `expire`, which checks a renewed row again and keeps it.
    if use(connection, owner, name):
        return
    renewal = update(_blobs).where(_blobs.c.hash == name).values(created=now())
    while not (connection.execute(renewal).rowcount or blobs.add(connection, name, size, file, kept=False)):
        pass
    connection.execute(insert_if_absent(uploads).values(blob=name, owner=owner, used=now()))


def use(connection: Connection, owner: str, name: str) -> bool:
    """Postpones an upload's expiry. Returns False unless this user uploaded the blob."""
    renewal = update(uploads).where(uploads.c.blob == name, uploads.c.owner == owner).values(used=now())
    return connection.execute(renewal).rowcount == 1


def total_bytes(connection: Connection, owner: str) -> int:
    query = select(func.sum(_blobs.c.size)).join(uploads).where(uploads.c.owner == owner)
    return int(connection.scalar(query) or 0)


def remove_starting_with(connection: Connection, opening: bytes) -> int:
    """Removes the uploads that start with these bytes, even if a job needs one. Returns their number."""
    chosen = ~_blobs.c.kept, func.substr(_blobs.c.content, 1, len(opening)) == literal(opening, LargeBinary)
    connection.execute(delete(uploads).where(uploads.c.blob.in_(select(_blobs.c.hash).where(*chosen))))
    return connection.execute(delete(_blobs).where(*chosen)).rowcount


def expire(connection: Connection, seconds: float) -> int:
    """Removes the uploads that were unused for `seconds` and that no job needs. Returns their number."""
    needed = select(jobs.c.inputs).where(jobs.c.state.in_(UNFINISHED), jobs.c.inputs.is_not(None))
    connection.execute(delete(uploads).where(uploads.c.used < now() - seconds, uploads.c.blob.not_in(needed)))
    unused = (
        ~_blobs.c.kept,
        _blobs.c.created < now() - seconds,
        ~exists().where(uploads.c.blob == _blobs.c.hash),
    )
    return connection.execute(delete(_blobs).where(*unused)).rowcount
