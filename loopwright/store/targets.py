"""The named kinds of machine that jobs run on."""

from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from loopwright.errors import InputError
from loopwright.store.columns import insert_if_absent, json_digest
from loopwright.store.fleet_tables import definitions
from loopwright.store.jobs import UNFINISHED
from loopwright.store.tables import jobs, targets

LOCAL = "local"

_NAMES = select(targets.c.name).order_by(targets.c.name)
_FINGERPRINT = select(definitions.c.fingerprint).where(definitions.c.target == bindparam("name"))


def names(connection: Connection) -> list[str]:
    return list(connection.scalars(_NAMES))


def machines(connection: Connection) -> dict[str, dict[str, Any] | None]:
    """Maps each target to its definition or, without one, to the machine that a command last found."""
    query = select(targets.c.name, definitions.c.machine, targets.c.machine).outerjoin(definitions)
    rows = connection.execute(query.order_by(targets.c.name))
    return {name: defined or found for name, defined, found in rows}


def require(connection: Connection, name: str) -> None:
    if name not in (known := names(connection)):
        raise InputError(f"unknown target '{name}'; choose from {', '.join(known)}")


def describe(connection: Connection, name: str, machine: dict[str, Any]) -> None:
    connection.execute(update(targets).where(targets.c.name == name).values(machine=machine))


def definition(connection: Connection, name: str) -> dict[str, Any] | None:
    """The machine that the target's workers must match. None until the first worker has enrolled."""
    query = select(definitions.c.machine).where(definitions.c.target == name)
    machine: dict[str, Any] | None = connection.scalar(query)
    return machine


def fingerprint(connection: Connection, name: str) -> str | None:
    """Changes when the target is defined anew, with other hardware or compilers."""
    digest: str | None = connection.scalar(_FINGERPRINT, {"name": name})
    return digest


def define(connection: Connection, name: str, machine: dict[str, Any]) -> None:
    """Does nothing to a target that is defined already."""
    connection.execute(insert_if_absent(targets).values(name=name))
    connection.execute(insert_if_absent(definitions).values(target=name, **_definition_row(machine)))


def redefine(connection: Connection, name: str, machine: dict[str, Any]) -> None:
    define(connection, name, machine)
    connection.execute(
        update(definitions).where(definitions.c.target == name).values(_definition_row(machine))
    )
    # These jobs were submitted for the old machine and will run on the new, so their results are not reused.
    unfinished = (jobs.c.target == name) & jobs.c.state.in_(UNFINISHED)
    connection.execute(update(jobs).where(unfinished).values(question=None))


def _definition_row(machine: dict[str, Any]) -> dict[str, Any]:
    return {"machine": machine, "fingerprint": json_digest(machine, sort_keys=True)}
