"""When a target's model is retrained, and the process that does it."""

import hashlib
import logging
import os
import subprocess
import sys
import threading
from importlib.util import find_spec

from sqlalchemy import Connection

from loopwright.service.queue import Queue
from loopwright.service.settings import Settings
from loopwright.store import examples, models, periodic_tasks, targets
from loopwright.store.database import Database
from loopwright.store.tables import RANKER, STRATEGY

TRAINING_QUEUE = "@training"  # no target can have this name
_LONGEST_SECONDS = 6 * 3600.0  # including the wait for the measuring lock

_log = logging.getLogger(__name__)


def due(connection: Connection, settings: Settings) -> dict[tuple[str, str], int]:
    """Maps each target and model that has enough new examples to the number of its newest example."""
    found: dict[tuple[str, str], int] = {}
    for kind, enough in {RANKER: settings.retrain_after, STRATEGY: settings.retrain_strategy_after}.items():
        for name in targets.names(connection) if enough else []:
            new, last = examples.count_since(
                connection, name, models.last_example_seen(connection, name, kind), kind
            )
            if new >= enough:
                found[name, kind] = last
    return found


def call_trainer(database: Database, settings: Settings, dispatcher: Queue) -> None:
    with database.write() as connection:
        turn = periodic_tasks.claim(connection, "call the trainer", settings.retrain_seconds) is not None
        wanted = turn and due(connection, settings)
    if wanted:
        dispatcher.remind(TRAINING_QUEUE, 1)


class Trainer:
    """Runs `loopwright model train` for each target that is due, so that a crash costs only that run."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._lock, self._stopped = threading.Lock(), False
        self._process: subprocess.Popen[str] | None = None

    @staticmethod
    def is_able() -> bool:
        return all(map(find_spec, ("lightgbm", "sklearn")))

    def work(self) -> None:
        with self._database.read() as connection:
            wanted = due(connection, self._settings)
        for (target, kind), seen in wanted.items():
            task = f"train {hashlib.sha256(f'{kind} {target}'.encode()).hexdigest()[:24]}"
            with self._database.write() as connection:
                mine = periodic_tasks.claim(connection, task, self._settings.retrain_seconds / 2) is not None
            if mine and (failure := self._train(target, kind)):
                _log.warning("target '%s' keeps its model: %s", target, failure)
                # The next attempt then waits for as many new timings again.
                with self._database.write() as connection:
                    models.add(connection, target, seen, {"message": failure}, kind=kind)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.kill()

    def _train(self, target: str, kind: str) -> str | None:
        """Trains in a child process. Returns the cause if that fails."""
        settings = self._settings
        own = {
            "HOME": settings.home,
            "DATABASE_URL": settings.database_url,
            "MEASURING_LOCK": settings.measuring_lock,
        }
        environment = os.environ | {f"LOOPWRIGHT_{name}": str(value or "") for name, value in own.items()}
        command = [sys.executable, "-P", "-m", "loopwright", "model", "train", "--target", target]
        if kind == STRATEGY:
            command.append("--strategy")
        with self._lock:
            if self._stopped:
                return None
            pipe = subprocess.PIPE
            self._process = process = subprocess.Popen(
                command, stdout=pipe, stderr=pipe, text=True, env=environment
            )
        try:
            said, complaints = process.communicate(timeout=_LONGEST_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            return f"the training run did not end within {_LONGEST_SECONDS / 3600:g} hours"
        if self._stopped:
            return None
        if not process.returncode:
            _log.info("retrained target '%s': %s", target, said.strip().rpartition("\n")[2])
            return None
        last = complaints.strip().rpartition("\n")[2].removeprefix("loopwright: ")
        if process.returncode < 0:
            return f"the training run was killed by signal {-process.returncode}"
        return last if process.returncode == 2 else f"the training run crashed: {last}"
