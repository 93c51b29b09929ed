"""Tracks the batches that a job's worker has sent to other workers."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from loopwright.measure.inputs.recipe import Recipe
from loopwright.tuning.distributed import Batch, Peers
from loopwright.tuning.result import Measurement, Place

_LEAST, _MOST = 8, 64  # schedules in a batch
_AMORTISED = 4  # a batch is worth this many times its setting up, where there is enough to do
_WAKING = 1.0  # seconds for an idle worker to start
_SLACK = 2.5  # a batch may take this many times what it would take here


@dataclass(slots=True)
class _Offer:
    unreported: list[str]  # in the order that they are measured in
    due: float
    begun: bool = False


class Dispatcher:
    def __init__(
        self, peers: Peers, place: Place, inputs: Recipe, setup: float, model: str | None = None
    ) -> None:
        """`setup` is how long this worker took to get ready for the nest."""
        self._peers, self._place, self._inputs, self._setup = peers, place, inputs, setup + _WAKING
        self._model = model
        self._offers: list[_Offer] = []
        self._helpers = 0  # the most that were ever seen at once

    @staticmethod
    def alone(place: Place) -> "Dispatcher":
        return Dispatcher(Peers(), place, Recipe(), 0)

    def __len__(self) -> int:
        """The number of schedules that helpers have yet to report."""
        return sum(len(offer.unreported) for offer in self._offers)

    def demand(self, each: float, left: float) -> list[int]:
        """A batch size for each idle worker, if a variant takes `each` seconds and `left` remain."""
        fitting = 0.8 * (left - self._setup) / each
        size = int(min(max(math.ceil(_AMORTISED * self._setup / each), _LEAST), _MOST, fitting))
        if size < self._least(each):
            return []
        # A worker may still look idle while an offer is on its way to it.
        idle = self._peers.idle()
        self._helpers = max(self._helpers, idle + sum(offer.begun for offer in self._offers))
        return [size] * min(idle, self._helpers - len(self._offers))

    def _least(self, each: float) -> int:
        return min(max(_LEAST, math.ceil(self._setup / each)), _MOST)

    def deal(
        self,
        predicted: Mapping[str, float | None],
        own: int,
        helpers: int,
        each: float,
        left: float,
    ) -> list[str]:
        """Offers helpers as many schedules as repay their setting up, and returns the rest."""
        schedules = list(predicted)
        spare = len(schedules) - own
        helpers = min(helpers, spare // self._least(each))
        if helpers < 1:
            return schedules
        # Everyone gets the same mix, since a proposal lists its kinds of schedule one after another.
        kept = [schedules[at * len(schedules) // own] for at in range(own)]
        others = [schedule for schedule in schedules if schedule not in kept]
        for share in (others[at::helpers] for at in range(helpers)):
            seconds = min(left, _SLACK * (self._setup + len(share) * each))
            listed = tuple((schedule, predicted[schedule]) for schedule in share)
            self._peers.offer(Batch(*self._place, listed, self._inputs, seconds, self._model))
            self._offers.append(_Offer(share, time.monotonic() + seconds))
        return kept

    def gather(self) -> tuple[list[Measurement], list[str]]:
        """Returns the helpers' new measurements, and the schedules of lost or overdue batches."""
        # Asked first, so that a batch that ends in between is not taken for lost.
        all_ended = bool(self._offers) and not self._peers.outstanding()
        arrived = [m for m in self._peers.collect() if m.place == self._place]
        for offer in self._offers:
            for measurement in arrived:
                if measurement.schedule in offer.unreported:
                    offer.unreported.remove(measurement.schedule)
                    offer.begun = True
        over = [offer for offer in self._offers if all_ended or time.monotonic() > offer.due]
        self._offers = [offer for offer in self._offers if offer.unreported and offer not in over]
        return arrived, [schedule for offer in over for schedule in offer.unreported]

    def take_back(self, count: int) -> list[str]:
        """Takes back the schedules that a helper would reach last, when this worker has none left."""
        if not self._offers:
            return []
        offer = max(self._offers, key=lambda offer: (not offer.begun, len(offer.unreported)))
        taken = [offer.unreported.pop() for _ in range(min(count, len(offer.unreported)))]
        self._offers = [offer for offer in self._offers if offer.unreported]
        return taken

    def end(self) -> list[Measurement]:
        """Frees the helpers, and returns the measurements that they had finished."""
        self._peers.recall()
        return self.gather()[0]
