"""The rankers that a job may name, the strategy, and which version serves each target."""

from functools import cache

from loopwright.service.errors import NotFound
from loopwright.service.json_values import Json, iso_time, sanitize
from loopwright.store import models, targets
from loopwright.store.database import Database
from loopwright.store.tables import RANKER, STRATEGY
from loopwright.tuning.request import RANKERS, Options

SHIPPED = "shipped"
_LISTED = 20  # runs of each target
_DESCRIPTIONS = {
    "learned": "Learned from timings, on features of the transformed nest. It is retrained per target.",
    "analytic": "A cost model of caches, vector units and latencies. It needs no training.",
    "looplearner": "LoopLearner's network, which reads tokens. It ranks that paper's space alone.",
    STRATEGY: "No ranker: it chooses the rules that prepare a port. It is retrained per target.",
}


def listing(database: Database) -> list[Json]:
    return [
        {
            "name": name,
            "kind": name if name in ("analytic", STRATEGY) else "learned",
            "default": name == Options().ranker,
            "description": _DESCRIPTIONS[name],
            "versions": versions(database, None, _LISTED, name) if name in (RANKER, STRATEGY) else [],
        }
        for name in (*RANKERS, STRATEGY)
    ]


@cache
def shipped(name: str) -> Json | None:
    """The version in this package, and the counts of its data. None for a model that is not trained."""
    from loopwright.model import archive

    if name == "analytic":
        return None
    with archive.unpacked(content := archive.shipped(name), name) as stored:
        counts = {
            key: value for key, value in stored.header.get("about", {}).items() if isinstance(value, int)
        }
    return {"version": archive.version_of(content), "data": counts}


def versions(
    database: Database, target: str | None, limit: int | None = None, kind: str | None = None
) -> list[Json]:
    with database.read() as connection:
        if target is not None:
            targets.require(connection, target)
        names = [target] if target else targets.names(connection)
        runs = [run for name in names for run in models.runs(connection, name, limit, kind)]
    return [_run_document(run) for run in sorted(runs, key=lambda run: -run.created)]


def promote(database: Database, target: str, model: str | bytes, kind: str = RANKER) -> str:
    """Makes a model serve a target, and returns its version. `model` is a version, SHIPPED or a file."""
    from loopwright.model import learned
    from loopwright.model.strategy import model as strategy

    with database.write() as connection:
        targets.require(connection, target)
        if model == SHIPPED:
            models.promote(connection, target, None, kind)
            return SHIPPED
        content = model if isinstance(model, bytes) else models.content(connection, target, model)
        if content is None:
            raise NotFound(f"target '{target}' has no version {model!r}; `loopwright model list` shows them")
        read = learned.read(content) if kind == RANKER else strategy.read(content)
        if models.content(connection, target, read.version) is None:
            models.add(
                connection, target, 0, {"message": "it was given as a file"}, (read.version, content), kind
            )
        models.promote(connection, target, read.version, kind)
        return read.version


def _run_document(run: models.Run) -> Json:
    about = {
        "target": run.target,
        "version": run.version,
        "state": run.state,
        "created": iso_time(run.created),
    }
    return sanitize({**about, "model": run.model, "message": "", "data": {}, "metrics": {}, **run.report})
