"""Choosing a part of a target's history, of its measurements or of its loops."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Table, tuple_

from loopwright.tuning.result import Status

INDEXED_LENGTH = 256  # of a function's name: PostgreSQL refuses to index long text
Cursor = tuple[float, int]  # a row's time and number; with the time first, one index filters dates too


@dataclass(frozen=True, slots=True)
class Selection:
    """A part of a target's history. A time with no zone is in UTC."""

    target: str
    function: str | None = None
    outcome: Status | None = None
    since: datetime | None = None
    until: datetime | None = None


def conditions_of(
    table: Table, selection: Selection, owner: str | None, before: Cursor | None
) -> list[ColumnElement[bool]]:
    """The WHERE conditions that apply a selection to `measurements` or `outcomes`."""
    row, function = table.c, selection.function and selection.function[:INDEXED_LENGTH]
    equal = {"target": selection.target, "owner": owner, "function": function, "status": selection.outcome}
    conditions = [row[name] == value for name, value in equal.items() if value is not None]
    if selection.since is not None:
        conditions.append(row.created >= _seconds(selection.since))
    if selection.until is not None:
        conditions.append(row.created < _seconds(selection.until))
    if before is not None:
        conditions.append(tuple_(row.created, row.number) < before)
    return conditions


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
