"""The crew of a server's job: the idle workers of its target, reached through the database."""

from collections.abc import Callable

from sqlalchemy import Connection

from loopwright.service.fleet import targets as fleet
from loopwright.service.jobs.recording import Recorder
from loopwright.store import batches, measurements
from loopwright.tuning.distributed import Batch, Peers
from loopwright.tuning.result import Measurement

_OFFER_SECONDS = 10.0  # an idle worker starts well within this; after it the batch is the leader's again


class TargetCrew(Peers):
    """While the database is down there is nobody, and the leader goes on alone."""

    def __init__(self, leader: Recorder, wake: Callable[[str, str], None]) -> None:
        self._leader, self._claim, self._wake = leader, leader.claim, wake
        self._seen = 0  # the number of the last measurement collected

    def idle(self) -> int:
        return self._leader.write_if_reachable(
            lambda connection: fleet.spare_workers(connection, self._claim.target), 0
        )

    def offer(self, batch: Batch) -> None:
        document = batch.to_json()
        self._leader.write_if_reachable(
            lambda connection: batches.offer(connection, self._claim, document, _OFFER_SECONDS), None
        )
        self._wake(self._claim.job, self._claim.target)

    def collect(self) -> list[Measurement]:
        def since(connection: Connection) -> list[measurements.StoredMeasurement]:
            return measurements.of_job(connection, self._claim.job, self._seen)

        arrived: list[measurements.StoredMeasurement] = self._leader.write_if_reachable(since, [])
        self._seen = max((stored.number for stored in arrived), default=self._seen)
        return [
            stored.measurement
            for stored in arrived
            if stored.attempt == self._claim.attempt and stored.worker != self._leader.worker
        ]

    def outstanding(self) -> int:
        return self._leader.write_if_reachable(
            lambda connection: batches.count_outstanding(connection, self._claim), 0
        )

    def recall(self) -> None:
        self._leader.write_if_reachable(lambda connection: batches.recall(connection, self._claim), None)
