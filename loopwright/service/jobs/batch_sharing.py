"""Shares a server job's batches with the idle workers of its target, through the database."""

from collections.abc import Callable

from loopwright.service.fleet import targets as fleet
from loopwright.service.jobs.recording import Recorder
from loopwright.store import batches, measurements
from loopwright.tuning.distributed import Batch, Peers
from loopwright.tuning.result import Measurement

_OFFER_SECONDS = 10.0  # an idle worker starts much sooner; after this the leader takes the batch back


class TargetPeers(Peers):
    """While the database is down no peer is found, and the job's own worker measures everything."""

    def __init__(self, leader: Recorder, wake: Callable[[str, str], None]) -> None:
        self._leader, self._claim, self._wake = leader, leader.claim, wake
        self._seen = 0  # the number of the last measurement collected

    def idle(self) -> int:
        return self._leader.try_write(fleet.spare_workers, self._claim.target) or 0

    def offer(self, batch: Batch) -> None:
        self._leader.try_write(batches.offer, self._claim, batch.to_json(), _OFFER_SECONDS)
        self._wake(self._claim.job, self._claim.target)

    def collect(self) -> list[Measurement]:
        arrived = self._leader.try_write(measurements.of_job, self._claim.job, self._seen) or []
        self._seen = max((stored.number for stored in arrived), default=self._seen)
        return [
            stored.measurement
            for stored in arrived
            if stored.attempt == self._claim.attempt and stored.worker != self._leader.worker
        ]

    def outstanding(self) -> int:
        return self._leader.try_write(batches.count_outstanding, self._claim) or 0

    def recall(self) -> None:
        self._leader.try_write(batches.recall, self._claim)
