"""One retraining of a target's ranker or strategy, from its history."""

import contextlib
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeVar

from loopwright.model import archive, features, learned
from loopwright.model.examples import Example
from loopwright.model.strategy import model as strategy
from loopwright.model.strategy.exploration import Exploration
from loopwright.service.json_values import Json
from loopwright.service.models.rankers import versions
from loopwright.store import examples, models, targets, tokens
from loopwright.store.database import Database
from loopwright.store.tables import LOCAL_USER, RANKER, STRATEGY
from loopwright.training import retraining
from loopwright.training.loops import Loop
from loopwright.training.promotion import Outcome
from loopwright.training.strategies import fitting

# A run takes this many of the admins' newest timings, and as many of other users', to bound its memory.
_MOST_TIMINGS = 80_000
_MOST_FUNCTIONS = 2_000  # explorations, likewise
Documents = list[list[Json]]  # by user
M = TypeVar("M", learned.Learned, strategy.Strategy)


def retrain(
    database: Database, target: str, extra: Sequence[Loop], progress: Callable[[float], None]
) -> Json:
    """Promotes the new ranker if it beats the current one. `extra` are an admin's own loops."""
    history = _History(database, target, RANKER, _MOST_TIMINGS)
    trusted, others = (
        [[Loop.of(Example.from_json(d)) for d in own if d["features"] == features.VERSION] for own in users]
        for users in (history.trusted, history.others)
    )
    shipped = learned.read(archive.shipped(learned.RANKER))
    own = [*extra, *chain.from_iterable(trusted)]
    return history.store_run(
        retraining.retrain(shipped, history.current(learned.read, shipped), own, others, progress)
    )


def retrain_strategy(
    database: Database, target: str, extra: Sequence[Exploration], area_weight: float | None
) -> Json:
    """Promotes the new strategy if it is better. Without `area_weight`, the current weight stays."""
    history = _History(database, target, STRATEGY, _MOST_FUNCTIONS)
    trusted, others = (
        [list(map(Exploration.from_json, own)) for own in users]
        for users in (history.trusted, history.others)
    )
    current = history.current(strategy.read, strategy.shipped())
    weight = current.area_weight if area_weight is None else area_weight
    own = [*extra, *chain.from_iterable(trusted)]
    return history.store_run(fitting.retrain(strategy.shipped(), current, own, others, weight))


class _History:
    """The training examples of one of a target's models, as they were when the run began."""

    def __init__(self, database: Database, target: str, kind: str, most: int) -> None:
        self._database, self._target, self._kind = database, target, kind
        with database.read() as connection:
            targets.require(connection, target)
            admins = {
                LOCAL_USER,
                *(t.name for t in tokens.every(connection) if t.admin and t.revoked is None),
            }
            owners = examples.owners(connection, target, kind)

            def documents(names: list[str]) -> Documents:
                return [list(examples.latest(connection, target, n, most // len(names), kind)) for n in names]

            self._seen = examples.count_since(connection, target, 0, kind)[1]
            self._serving = models.serving_version(connection, target, kind)
            self._stored = models.serving_content(connection, target, kind)
            self.trusted = documents([owner for owner in owners if owner in admins])
            self.others = documents([owner for owner in owners if owner not in admins])

    def current(self, read: Callable[[bytes], M], shipped: M) -> M:
        with contextlib.suppress(archive.BadModel):  # jobs fall back in the same way
            return read(self._stored) if self._stored else shipped
        return shipped

    def store_run(self, outcome: Outcome[M]) -> Json:
        """Stores the run, and promotes its model if it is better and no other was promoted meanwhile."""
        model, target, kind = outcome.model, self._target, self._kind
        with self._database.write() as connection:
            models.lock_target(connection, target)
            report = {"message": outcome.message, "data": outcome.data, "metrics": outcome.metrics}
            if overtaken := models.serving_version(connection, target, kind) != self._serving:
                report["message"] = "another model was promoted while this one was trained"
            models.add(connection, target, self._seen, report, (model.version, model.content), kind)
            if outcome.better and not overtaken:
                models.promote(connection, target, model.version, kind)
        return versions(self._database, target, 1, kind)[0]
