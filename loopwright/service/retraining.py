"""One retraining of a target's model, from its history."""

import contextlib
from collections.abc import Callable, Sequence

from loopwright.model import archive, features, learned
from loopwright.model.examples import Example
from loopwright.service.documents import Json
from loopwright.service.models import versions
from loopwright.store import examples, models, targets, tokens
from loopwright.store.database import Database
from loopwright.store.tables import LOCAL_USER
from loopwright.training import retraining
from loopwright.training.loops import Loop

# Timings, newest first, so that a run's time and memory have a bound.
_MOST_TRUSTED, _MOST_OTHERS = 80_000, 80_000


def retrain(
    database: Database, target: str, extra: Sequence[Loop], progress: Callable[[float], None]
) -> Json:
    """Promotes the new model if it beats the current one. `extra` are an admin's own loops."""
    with database.read() as connection:
        targets.require(connection, target)
        admins = {LOCAL_USER, *(t.name for t in tokens.every(connection) if t.admin and t.revoked is None)}
        seen, owners = examples.since(connection, target, 0)[1], examples.owners(connection, target)
        stored, serving = models.serving_content(connection, target), models.serving(connection, target)

        def loops(names: list[str], most: int) -> list[list[Loop]]:
            documents = (examples.latest(connection, target, name, most // len(names)) for name in names)
            return [
                [Loop.of(Example.from_json(d)) for d in own if d["features"] == features.VERSION]
                for own in documents
            ]

        trusted = loops([owner for owner in owners if owner in admins], _MOST_TRUSTED)
        others = loops([owner for owner in owners if owner not in admins], _MOST_OTHERS)
    current = shipped = learned.read(archive.shipped(learned.RANKER))
    with contextlib.suppress(archive.BadModel):  # jobs fall back in the same way
        current = learned.read(stored) if stored else shipped
    own = [*extra, *(loop for each in trusted for loop in each)]
    outcome = retraining.retrain(shipped, current, own, others, progress)
    model = outcome.model
    with database.write() as connection:
        models.hold(connection, target)
        report = {"message": outcome.message, "data": outcome.data, "metrics": outcome.metrics}
        if overtaken := models.serving(connection, target) != serving:
            report["message"] = "another model was promoted while this one was trained"
        models.add(connection, target, seen, report, (model.version, model.content))
        if outcome.better and not overtaken:
            models.promote(connection, target, model.version)
    return versions(database, target, 1)[0]
