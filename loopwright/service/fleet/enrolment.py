"""Examining this machine, and admitting it to a target."""

import re
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from loopwright.errors import InputError
from loopwright.measure.machine import CPU, Machine, survey, timing_noise
from loopwright.service.fleet import target_kinds
from loopwright.service.fleet.machine_lock import MachineLock
from loopwright.service.fleet.workspace import Workspace
from loopwright.store import roles, targets
from loopwright.store.database import Database
from loopwright.store.jobs import STATIC_QUEUE

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_QUIET_SECONDS = 5.0  # how long the test of timing noise waits for the measuring lock


class Mismatch(InputError):
    """This machine is not of the kind that its target names."""


@dataclass(frozen=True, slots=True)
class Enrolment:
    """The target and the machine of a measuring worker."""

    target: str
    machine: Machine
    lock: MachineLock
    noise: float | None = None


def check_name(target: str) -> None:
    if target == STATIC_QUEUE:
        raise InputError(f"'{target}' names the queue of static jobs, so it cannot name a target")
    if not _NAME.fullmatch(target):
        raise InputError(f"{target!r} cannot name a target; use up to 64 letters, digits, '.', '-' and '_'")


def examine(workspace: Workspace) -> Machine:
    """Surveys the machine inside the sandbox, as jobs will see it. The kind's toolchains are required."""
    kind = workspace.kind
    with workspace.job_folder() as (_, runner):
        machine = survey(runner)
        runner.grant(workspace.grants)
        found = target_kinds.detect(runner, target_kinds.platforms_of([kind, *workspace.ports]))
    if lacking := target_kinds.lacks(kind, found):
        raise InputError(f"this machine cannot serve a target of kind {kind}. It lacks {lacking}")
    return replace(machine, kind=kind, platforms=found)


def measure_noise(workspace: Workspace, lock: MachineLock) -> float | None:
    """Returns None while another worker measures here, since each would disturb the other."""
    with lock.hold(_QUIET_SECONDS) as quiet, workspace.job_folder() as (_, runner):
        return timing_noise(runner) if quiet else None


def admit(database: Database, target: str, machine: Machine) -> None:
    """The first machine defines a target. Raises Mismatch for one that differs."""
    with database.write() as connection:
        targets.define(connection, target, machine.to_json())
        require_match(connection, target, machine)


def require_match(connection: Connection, target: str, machine: Machine) -> None:
    """Raises Mismatch unless the machine fits the target. Extra toolchains for ports are allowed."""
    if (defined := definition(connection, target)) is None:
        return
    if machine.kind != defined.kind:
        raise Mismatch(
            f"target '{target}' is of kind {defined.kind}, not {machine.kind}; start its workers with "
            f"--kind {defined.kind}, or change it with --redefine"
        )
    offered = {name: found for name, found in machine.platforms.items() if name in defined.buildable()}
    if differences := replace(machine, platforms=offered).differences(defined):
        kind = "" if machine.kind == CPU else f" --kind {machine.kind}"
        raise Mismatch(
            f"this machine differs from target '{target}': {'; '.join(differences)}. Give it a target of "
            f"its own, or after an upgrade run `loopwright worker --target {target}{kind} --redefine`"
        )


def redefine(database: Database, target: str, machine: Machine) -> list[str]:
    """Makes this machine the target's definition, and returns what has changed."""
    with database.write() as connection:
        if not roles.may_redefine(connection):
            raise InputError("a worker's role cannot redefine a target; use the database owner's URL")
        targets.define(connection, target, machine.to_json())
        if differences := machine.differences(definition(connection, target) or machine):
            targets.redefine(connection, target, machine.to_json())
        return differences


def definition(connection: Connection, target: str) -> Machine | None:
    stored = targets.definition(connection, target)
    return Machine.from_json(stored) if stored else None
