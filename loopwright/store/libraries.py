"""The libraries that have been learned, in their stored form."""

from typing import Any

from sqlalchemy import Connection, delete, insert, select

from loopwright.store.columns import json_digest, lock
from loopwright.store.tables import libraries

Json = dict[str, Any]


def put(connection: Connection, document: Json) -> None:
    """Stores a library, replacing any other of the same name."""
    lock(connection, "libraries")
    remove(connection, document["name"])
    row = {"name": document["name"], "digest": json_digest(document), "linkage": document["linkage"]}
    row["document"] = {"library": document}  # nested, since the library and the column both have a `format`
    connection.execute(insert(libraries).values(row))


def remove(connection: Connection, name: str) -> bool:
    return bool(connection.execute(delete(libraries).filter_by(name=name)).rowcount)


def documents(connection: Connection) -> dict[str, Json]:
    return {name: stored["library"] for name, stored in column(connection, "document").items()}


def column(connection: Connection, name: str) -> dict[str, Any]:
    """Maps each library's name to its value in one column, such as `digest` or `linkage`."""
    query = select(libraries.c.name, libraries.c[name]).order_by(libraries.c.name)
    return {row[0]: row[1] for row in connection.execute(query)}
