"""The files that a job produced."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, insert, select

from loopwright.store import blobs, tables
from loopwright.store.tables import artifacts

_CONTENT = (
    select(*tables.blobs.c["hash", "size", "content"])
    .join(artifacts)
    .where(artifacts.c.job == bindparam("job"), artifacts.c.name == bindparam("name"))
)


@dataclass(frozen=True, slots=True)
class Artifact:
    name: str
    sha256: str
    size: int


def add(connection: Connection, job_id: str, name: str, content: bytes) -> None:
    connection.execute(insert(artifacts).values(job=job_id, name=name, blob=blobs.put(connection, content)))


def of_job(connection: Connection, job_id: str) -> list[Artifact]:
    query = select(artifacts.c.name, artifacts.c.blob, tables.blobs.c.size).join(tables.blobs)
    rows = connection.execute(query.where(artifacts.c.job == job_id).order_by(artifacts.c.name))
    return [Artifact(*row) for row in rows]


def content(connection: Connection, job_id: str, name: str) -> bytes | None:
    if (blob := connection.execute(_CONTENT, {"job": job_id, "name": name}).first()) is None:
        return None
    first: bytes = blob.content
    return first if len(first) == blob.size else blobs.get(connection, blob.hash)
