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
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from loopwright.errors import Cancelled
from loopwright.sandbox import Runner
from loopwright.store import batches, claims, examples, measurements, tuning_records
from loopwright.store.batches import BatchClaim
from loopwright.store.claims import Claim
from loopwright.store.database import Answer, Args, Database, DatabaseUnavailable, Query
from loopwright.store.tables import STRATEGY
from loopwright.tuning.observer import Observer
from loopwright.tuning.result import Measurement, Target

if TYPE_CHECKING:
    from loopwright.model.examples import Example
    from loopwright.model.strategy.exploration import Exploration

# This is also how stale the stored progress may be, and how long a cancelled job may run on.
_RENEW_SECONDS = 0.5
_RECORDS = 3  # earlier winners that a search tries; each costs one measurement

_log = logging.getLogger(__name__)


class Recorder(Observer):
    """Stores the events of a job or a batch while its claim holds, and cancels the runner once it is lost.

    While the database is down, measuring goes on and the measurements are kept in memory. `read` and `write`
    wait up to `patience` seconds for the database.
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
        self.collects_training_data = True  # False for a port, whose timings do not predict a patch's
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
            self.try_write(examples.add, self.claim, place, example.to_json())

    def explored(self, function: str, exploration: "Exploration") -> None:
        self.try_write(examples.add, self.claim, function, exploration.to_json(), STRATEGY)

    def tuning_records(self, structural_hash: str) -> Sequence[str]:
        return self.try_write(tuning_records.latest, self.claim.target, structural_hash, _RECORDS) or []

    def won(self, structural_hash: str, schedule: str) -> None:
        if self.collects_training_data:
            self.try_write(tuning_records.add, self.claim.target, structural_hash, schedule)

    def recorded(self) -> list[Measurement]:
        """What the job has measured so far, in any attempt and on any worker."""
        return [each.measurement for each in self.read(measurements.of_job, self.claim.job)]

    def try_write(self, query: Query[Args, Answer], *args: Args.args, **kwargs: Args.kwargs) -> Answer | None:
        """Runs a query under the claim. Returns None at once if the database is down."""
        # Each attempt to reach a dead database can take seconds, so only the lease's renewals keep trying.
        if not self._cut_off:
            with contextlib.suppress(DatabaseUnavailable), self._holding() as connection:
                return query(connection, *args, **kwargs)
        return None

    def write(self, query: Query[Args, Answer], *args: Args.args, **kwargs: Args.kwargs) -> Answer:
        """Stores the unsaved measurements, and then runs a query under the claim."""
        return self._retry(self._holding, lambda connection: query(connection, *args, **kwargs))

    def read(self, query: Query[Args, Answer], *args: Args.args, **kwargs: Args.kwargs) -> Answer:
        return self._retry(self.database.read, lambda connection: query(connection, *args, **kwargs))

    def _retry(
        self, transaction: Callable[[], AbstractContextManager[Connection]], step: Query[[], Answer]
    ) -> Answer:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                with transaction() as connection:
                    return step(connection)
            except DatabaseUnavailable:
                if time.monotonic() >= deadline:
                    raise
            self.runner.check()
            time.sleep(_RENEW_SECONDS)

    @contextlib.contextmanager
    def keep_lease(self) -> Iterator[None]:
        """Renews the lease from a thread during the block."""
        finished = threading.Event()

        def renew() -> None:
            with contextlib.suppress(Cancelled):
                while not finished.wait(_RENEW_SECONDS):
                    with contextlib.suppress(DatabaseUnavailable), self._holding():
                        pass

        thread = threading.Thread(target=renew, name="lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def _save(self) -> None:
        self.try_write(lambda _connection: None)

    @contextlib.contextmanager
    def _holding(self) -> Iterator[Connection]:
        """A transaction that first renews the claim and stores the unsaved measurements."""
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
            except DatabaseUnavailable as error:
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
