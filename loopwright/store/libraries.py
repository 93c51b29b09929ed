"""The libraries that have been learned, in their stored form."""

import hashlib
import json
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from loopwright.store.columns import lock
from loopwright.store.tables import libraries

Json = dict[str, Any]


def put(connection: Connection, document: Json) -> None:
    """In the place of any other of its name."""
    lock(connection, "libraries")
    remove(connection, document["name"])
    digest = hashlib.sha256(json.dumps(document).encode()).hexdigest()
    row = {"name": document["name"], "digest": digest, "linkage": document["linkage"]}
    row["document"] = {"library": document}  # its own `format` is not the column's
    connection.execute(insert(libraries).values(row))


def remove(connection: Connection, name: str) -> bool:
    return bool(connection.execute(delete(libraries).filter_by(name=name)).rowcount)


def documents(connection: Connection) -> dict[str, Json]:
    return {name: stored["library"] for name, stored in column(connection, "document").items()}


def column(connection: Connection, name: str) -> dict[str, Any]:
    """Such as `digest` or `linkage`, by the name of each library."""
    query = select(libraries.c.name, libraries.c[name]).order_by(libraries.c.name)
    return {row[0]: row[1] for row in connection.execute(query)}
