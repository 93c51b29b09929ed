"""Keeping a claim alive and storing what is measured under it, through outages of the database."""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection

from loopwright.errors import Cancelled
from loopwright.sandbox import Runner
from loopwright.store import batches, claims, examples, measurements, tuning_records
from loopwright.store.batches import BatchClaim
from loopwright.store.claims import Claim
from loopwright.store.database import Database, Unavailable
from loopwright.store.tables import STRATEGY
from loopwright.tuning.observer import Observer
from loopwright.tuning.result import Measurement, Target

if TYPE_CHECKING:
    from loopwright.model.examples import Example
    from loopwright.model.strategy.exploration import Exploration

# Also how stale the stored progress may be, and how long a cancelled job may run on.
_RENEW_SECONDS = 0.5
_PRECEDENTS = 3  # each costs a search one measurement

_log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


class Recorder(Observer):
    """Stores a job's or a batch's events while its claim holds, and cancels the runner once it is lost.

    While the database is down, measuring goes on and the results wait here. `patience` is how many
    seconds a step that needs the database waits for it.
    """

    def __init__(
        self,
        database: Database,
        claim: Claim | BatchClaim,
        runner: Runner,
        observer: Observer,
        *,
        worker: str | None = None,
        patience: float = 0.0,
    ) -> None:
        self.database, self.runner, self.worker = database, runner, worker
        self.claim = claim.leader if isinstance(claim, BatchClaim) else claim
        self.collects_training_data = True  # a port's timings say nothing of how a patch would do
        self._batch = claim if isinstance(claim, BatchClaim) else None
        self._observer, self._patience = observer, patience
        self._machine: dict[str, Any] | None = None
        self._columns: dict[str, Any] = {}  # of the job, stored by the next renewal
        self._unsaved: deque[Measurement] = deque()
        self._writing = threading.Lock()
        self._cut_off = False

    @property
    def activity(self) -> str | None:
        return self._columns.get("activity")

    def started(self, target: Target) -> None:
        self._machine = asdict(target)
        self._columns = {**self._columns, "machine": self._machine}
        self._save()
        self._observer.started(target)

    def progressed(self, fraction: float, activity: str) -> None:
        self.runner.check()
        share = 0.0 if math.isnan(fraction) else min(max(fraction, 0.0), 1.0)
        self._columns = {**self._columns, "progress": share, "activity": activity}
        self._observer.progressed(fraction, activity)

    def measured(self, measurement: Measurement) -> None:
        self._unsaved.append(measurement)
        self._save()
        self._observer.measured(measurement)

    def sampled(self, place: tuple[str, int, str], example: "Example") -> None:
        if self.collects_training_data:
            self.write_if_reachable(
                lambda connection: examples.add(connection, self.claim, place, example.to_json()), None
            )

    def explored(self, function: str, exploration: "Exploration") -> None:
        self.write_if_reachable(
            lambda c: examples.add(c, self.claim, function, exploration.to_json(), STRATEGY), None
        )

    def tuning_records(self, likeness: str) -> Sequence[str]:
        target = self.claim.target
        return self.write_if_reachable(
            lambda connection: tuning_records.latest(connection, target, likeness, _PRECEDENTS), []
        )

    def won(self, likeness: str, schedule: str) -> None:
        if self.collects_training_data:
            self.write_if_reachable(
                lambda connection: tuning_records.add(connection, self.claim.target, likeness, schedule), None
            )

    def recorded(self) -> list[Measurement]:
        """What the job has measured so far, in any attempt and on any worker."""
        stored = self.read(lambda connection: measurements.of_job(connection, self.claim.job))
        return [each.measurement for each in stored]

    def write_if_reachable(self, step: Callable[[Connection], Answer], otherwise: Answer) -> Answer:
        """Takes a step under the claim, or gives `otherwise` if the database is down."""
        # Finding that out again could take seconds, so it is left to the renewals.
        if not self._cut_off:
            with contextlib.suppress(Unavailable), self._holding() as connection:
                return step(connection)
        return otherwise

    def write(self, step: Callable[[Connection], Answer]) -> Answer:
        """Takes a step under the claim, after storing all that waits."""
        return self._patiently(self._holding, step)

    def read(self, step: Callable[[Connection], Answer]) -> Answer:
        return self._patiently(self.database.read, step)

    def _patiently(
        self,
        transaction: Callable[[], AbstractContextManager[Connection]],
        step: Callable[[Connection], Answer],
    ) -> Answer:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                with transaction() as connection:
                    return step(connection)
            except Unavailable:
                if time.monotonic() >= deadline:
                    raise
            self.runner.check()
            time.sleep(_RENEW_SECONDS)

    @contextlib.contextmanager
    def renewing(self) -> Iterator[None]:
        finished = threading.Event()

        def renew() -> None:
            with contextlib.suppress(Cancelled):
                while not finished.wait(_RENEW_SECONDS):
                    with contextlib.suppress(Unavailable), self._holding():
                        pass

        thread = threading.Thread(target=renew, name="lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def _save(self) -> None:
        self.write_if_reachable(lambda _connection: None, None)

    @contextlib.contextmanager
    def _holding(self) -> Iterator[Connection]:
        with self._writing:
            saving = self._unsaved.copy()
            try:
                with self.database.write() as connection:
                    if not self._renew(connection):
                        self.runner.cancel()
                        raise Cancelled
                    for each in saving:
                        # Only the leader times a variant again; a helper's second timing is a duplicate.
                        measurements.add(
                            connection, self.claim, self._machine, each, self.worker, replace=not self._batch
                        )
                    yield connection
            except Unavailable as error:
                if self._patience and not self._cut_off:
                    _log.warning("keeping its results for later: %s", error, extra={"job": self.claim.job})
                self._cut_off = True
                raise
            except Exception:
                self._unsaved.clear()  # a record that cannot be stored must not block the job's failure too
                raise
            self._cut_off = False
            for _ in saving:
                self._unsaved.popleft()

    def _renew(self, connection: Connection) -> bool:
        if self._batch:
            return batches.renew(connection, self._batch)
        return claims.renew(connection, self.claim, **self._columns)
