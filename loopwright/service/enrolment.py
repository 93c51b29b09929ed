"""Examining this machine, and admitting it to a target."""

import re
from dataclasses import dataclass

from sqlalchemy import Connection

from loopwright.errors import InputError
from loopwright.measure.machine import Machine, survey, timing_noise
from loopwright.service.station import Station
from loopwright.service.workspace import Workspace
from loopwright.store import roles, targets
from loopwright.store.database import Database
from loopwright.store.jobs import STATIC_QUEUE

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_QUIET_SECONDS = 5.0  # to wait for the machine to be free for the test of its timing


class Mismatch(InputError):
    """This machine is not of the kind that its target names."""


@dataclass(frozen=True, slots=True)
class Post:
    """Where a measuring worker stands."""

    target: str
    machine: Machine
    station: Station
    noise: float | None = None


def check_name(target: str) -> None:
    if target == STATIC_QUEUE:
        raise InputError(f"'{target}' names the queue of static jobs, so it cannot name a target")
    if not _NAME.fullmatch(target):
        raise InputError(f"{target!r} cannot name a target; use up to 64 letters, digits, '.', '-' and '_'")


def examine(workspace: Workspace) -> Machine:
    """In the sandbox, so that it finds the compilers as jobs will."""
    with workspace.room() as (_, runner):
        return survey(runner)


def noise(workspace: Workspace, station: Station) -> float | None:
    """None while another worker measures here: each would disturb the other."""
    with station.held(_QUIET_SECONDS) as quiet, workspace.room() as (_, runner):
        return timing_noise(runner) if quiet else None


def admit(database: Database, target: str, machine: Machine) -> None:
    """The first machine defines a target. Raises Mismatch for one that differs."""
    with database.write() as connection:
        targets.define(connection, target, machine.to_json())
        require_match(connection, target, machine)


def require_match(connection: Connection, target: str, machine: Machine) -> None:
    if differences := _differences(connection, target, machine):
        raise Mismatch(
            f"this machine differs from target '{target}': {'; '.join(differences)}. Give it a target of "
            f"its own, or after an upgrade run `loopwright worker --target {target} --redefine`"
        )


def redefine(database: Database, target: str, machine: Machine) -> list[str]:
    """Makes this machine the target's definition, and returns what has changed."""
    with database.write() as connection:
        if not roles.may_redefine(connection):
            raise InputError("a worker's role cannot redefine a target; use the database owner's URL")
        targets.define(connection, target, machine.to_json())
        if differences := _differences(connection, target, machine):
            targets.redefine(connection, target, machine.to_json())
        return differences


def _differences(connection: Connection, target: str, machine: Machine) -> list[str]:
    definition = targets.definition(connection, target)
    return machine.differences(Machine.from_json(definition)) if definition else []
