"""Bytes, named by their SHA-256."""

import hashlib

from sqlalchemy import Connection, select

from loopwright.store.columns import insert_if_absent, now
from loopwright.store.tables import blobs


def put(connection: Connection, content: bytes) -> str:
    name = hashlib.sha256(content).hexdigest()
    connection.execute(
        insert_if_absent(blobs).values(hash=name, size=len(content), created=now(), content=content)
    )
    return name


def get(connection: Connection, name: str) -> bytes | None:
    content: bytes | None = connection.scalar(select(blobs.c.content).where(blobs.c.hash == name))
    return content
