"""Chooses which circuits are synthesised, since there is seldom time for all."""

import threading
import time
from collections.abc import Sequence

from loopwright.backends.verilog.designs import circuit_of
from loopwright.measure.platforms import ice40
from loopwright.measure.platforms.base import Trial

LONGEST_SECONDS = 300.0
_SURE = 2  # circuits that may run past the deadline
_PACE = 0.005  # seconds for each cell, until a synthesis has shown this machine's
_FIXED_CELLS = 500  # what starting the tools costs, as cells


class Finalists:
    """The smallest comes first, as the likeliest to fit; then the fastest for which there is time."""

    def __init__(self, trials: Sequence[Trial], deadline: float) -> None:
        self._areas = {id(trial): ice40.rough_area(circuit_of(trial.design)) for trial in trials}
        self._waiting, self._deadline = sorted(trials, key=self._effort), deadline
        self._lock, self._taken, self._pace = threading.Lock(), 0, _PACE

    def _effort(self, trial: Trial) -> int:
        return self._areas[id(trial)][0] + _FIXED_CELLS

    def _promise(self, trial: Trial) -> tuple[bool, float]:
        cells, rams = self._areas[id(trial)]
        return cells > ice40.CELLS or rams > ice40.BLOCK_RAMS, trial.notes.get("cycles", 0)

    def take(self) -> tuple[Trial, float] | None:
        """The next, and the seconds that it may take."""
        with self._lock:
            left, sure = self._deadline - time.monotonic(), self._taken < _SURE
            timely = [trial for trial in self._waiting if self._effort(trial) * self._pace <= left]
            if sure and not (timely and self._taken):
                timely = self._waiting[:1]
            if not timely:
                return None
            chosen = min(timely, key=self._promise)
            self._waiting = [trial for trial in self._waiting if trial is not chosen]
            self._taken += 1
            return chosen, LONGEST_SECONDS if sure else min(1.25 * left, LONGEST_SECONDS)

    def learn(self, trial: Trial, seconds: float) -> None:
        if trial.figures and trial.figures.clock_mhz:
            self._pace = seconds / self._effort(trial)
