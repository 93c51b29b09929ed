"""Bytes, named by their SHA-256, and stored in chunks so that nobody need hold a large blob whole."""

import hashlib
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sqlalchemy import Connection, bindparam, insert, select, update

from loopwright.store.columns import insert_if_absent, now
from loopwright.store.tables import blobs, chunks

CHUNK_BYTES = 1 << 20

_KEPT = select(blobs.c.kept).where(blobs.c.hash == bindparam("name"))
_FIRST = select(blobs.c.content, blobs.c.size).where(blobs.c.hash == bindparam("name"))
_LATER = select(chunks.c.content).where(
    chunks.c.blob == bindparam("name"), chunks.c.position == bindparam("at")
)
_ADD = insert_if_absent(blobs).values(created=now()).returning(blobs.c.hash)


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def put(connection: Connection, content: bytes, *, likely_new: bool = False) -> str:
    """Stores a blob that never expires, and returns its hash."""
    name = name_of(content)
    known = not likely_new and keep(connection, name)
    # Between the two steps, another transaction may add or expire the blob.
    while not (known or add(connection, name, len(content), io.BytesIO(content), kept=True)):
        known = keep(connection, name)
    return name


def keep(connection: Connection, name: str) -> bool:
    """Exempts a blob from expiry. Returns False if there is no such blob."""
    kept: bool | None = connection.scalar(_KEPT, {"name": name})
    if kept is False:
        return connection.execute(update(blobs).where(blobs.c.hash == name).values(kept=True)).rowcount == 1
    return bool(kept)


def add(connection: Connection, name: str, size: int, file: IO[bytes], *, kept: bool) -> bool:
    """Returns False if the blob is stored already."""
    file.seek(0)
    row = {"hash": name, "size": size, "kept": kept, "content": file.read(CHUNK_BYTES)}
    if connection.scalar(_ADD, row) is None:
        return False
    for position, content in enumerate(iter(lambda: file.read(CHUNK_BYTES), b""), start=1):
        connection.execute(insert(chunks), {"blob": name, "position": position, "content": content})
    return True


def chunk(connection: Connection, name: str, position: int) -> bytes | None:
    """Returns None past the last chunk."""
    content: bytes | None = connection.scalar(_LATER if position else _FIRST, {"name": name, "at": position})
    return content


def read(connection: Connection, name: str) -> Iterator[bytes] | None:
    """A blob's chunks, each fetched when it is needed. None if there is no such blob."""
    if (first := connection.execute(_FIRST, {"name": name}).first()) is None:
        return None
    positions = itertools.count(1) if len(first.content) < first.size else ()
    later = (chunk(connection, name, position) or b"" for position in positions)
    return itertools.chain([first.content], itertools.takewhile(bool, later))


def get(connection: Connection, name: str) -> bytes | None:
    found = read(connection, name)
    return None if found is None else b"".join(found)


def erase_deleted(connection: Connection) -> None:
    """Rewrites the database's files, which still hold deleted rows. Call it outside a transaction."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"VACUUM FULL {blobs.name}, {chunks.name}")
    else:
        connection.exec_driver_sql("VACUUM")
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def save(connection: Connection, name: str, path: Path) -> bool:
    """Writes a blob to a file. Returns False if there is no such blob."""
    if (found := read(connection, name)) is None:
        return False
    with path.open("wb") as file:
        file.writelines(found)
    return True
