"""The named kinds of machine that jobs run on."""

from typing import Any

from sqlalchemy import Connection, select, update

from loopwright.errors import InputError
from loopwright.store.tables import targets

LOCAL = "local"


def machines(connection: Connection) -> dict[str, dict[str, Any] | None]:
    """Every target's name, with its description if a job has run there."""
    return {row.name: row.machine for row in connection.execute(select(targets).order_by(targets.c.name))}


def require(connection: Connection, name: str) -> None:
    if name not in (known := machines(connection)):
        raise InputError(f"unknown target '{name}'; choose from {', '.join(known)}")


def describe(connection: Connection, name: str, machine: dict[str, Any]) -> None:
    connection.execute(update(targets).where(targets.c.name == name).values(machine=machine))
