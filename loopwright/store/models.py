"""Training runs, and the ranker and the strategy that serve each target."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, func, insert, select, update

from loopwright.store.columns import lock, now
from loopwright.store.tables import RANKER, models

ModelState = Literal["serving", "retired", "rejected", "failed"]
_IS_OWN = (models.c.target == bindparam("name")) & (models.c.model == bindparam("kind"))
_IS_SERVING = _IS_OWN & (models.c.state == "serving")
_VERSION, _CONTENT = (select(column).where(_IS_SERVING) for column in (models.c.version, models.c.content))


@dataclass(frozen=True, slots=True)
class Run:
    target: str
    version: str | None
    state: ModelState
    created: float
    report: dict[str, Any]
    model: str


def serving_version(connection: Connection, target: str, kind: str = RANKER) -> str | None:
    """None where the shipped model serves the target."""
    version: str | None = connection.scalar(_VERSION, {"name": target, "kind": kind})
    return version


def serving_content(connection: Connection, target: str, kind: str = RANKER) -> bytes | None:
    found: bytes | None = connection.scalar(_CONTENT, {"name": target, "kind": kind})
    return found


def content(connection: Connection, target: str, version: str) -> bytes | None:
    found: bytes | None = connection.scalar(
        select(models.c.content).filter_by(target=target, version=version)
    )
    return found


def last_example_seen(connection: Connection, target: str, kind: str = RANKER) -> int:
    """The number of the newest example that a training run has used."""
    return connection.scalar(select(func.max(models.c.seen)).filter_by(target=target, model=kind)) or 0


def add(
    connection: Connection,
    target: str,
    seen: int,
    report: dict[str, Any],
    model: tuple[str, bytes] | None = None,
    kind: str = RANKER,
) -> None:
    """Records a training run. `model` is a version and its file, and serves only once it is promoted."""
    version, file = model or (None, None)
    row = {"version": version, "content": file, "state": "rejected" if model else "failed", "report": report}
    connection.execute(insert(models).values(target=target, model=kind, seen=seen, created=now(), **row))


def lock_target(connection: Connection, target: str) -> None:
    """Keeps others from promoting a model for the target until the transaction ends."""
    lock(connection, f"model {target}")


def promote(connection: Connection, target: str, version: str | None, kind: str = RANKER) -> None:
    """Makes a version serve the target. With None, the shipped model serves again."""
    lock_target(connection, target)
    connection.execute(
        update(models).filter_by(target=target, model=kind, state="serving").values(state="retired")
    )
    if version:
        last = connection.scalar(select(func.max(models.c.number)).filter_by(target=target, version=version))
        connection.execute(update(models).filter_by(number=last).values(state="serving"))


def runs(connection: Connection, target: str, limit: int | None = None, kind: str | None = None) -> list[Run]:
    """The training runs, newest first. The serving model's run is included, however old it is."""
    row = models.c
    query = select(row.target, row.version, row.state, row.created, row.report, row.model)
    query = query.filter_by(target=target, model=kind) if kind else query.filter_by(target=target)
    found = [Run(*each) for each in connection.execute(query.order_by(row.number.desc()).limit(limit))]
    older = (Run(*each) for each in connection.execute(query.filter_by(state="serving")))
    return found + [run for run in older if run not in found]
