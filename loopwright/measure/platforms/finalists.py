"""Chooses which circuits are synthesised, since there is seldom time for all."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from loopwright.backends.verilog.designs import circuit_of
from loopwright.measure.platforms import ice40
from loopwright.measure.platforms.base import Trial

LONGEST_SECONDS = 300.0
_SURE = 2  # circuits that may run past the deadline
_PACE = 0.006  # seconds for each cell, until a synthesis has shown this machine's
_FIXED_CELLS = 400  # what starting the tools costs, as cells


class Finalists:
    """Orders circuits: the plainest first, unless it looks too large, then the fastest that there is time
    for.
    """

    def __init__(self, trials: Sequence[Trial], deadline: float) -> None:
        self._areas = {id(trial): ice40.rough_area(circuit_of(trial.design)) for trial in trials}
        self._waiting = sorted(trials, key=lambda trial: (self._oversized(trial), self._effort(trial)))
        self._waiting.sort(key=lambda trial: trial is not trials[0] or self._oversized(trial))
        self._lock, self._deadline, self._pace = threading.Lock(), deadline, _PACE
        self._taken = self._ended = 0
        self._routed = False

    def _effort(self, trial: Trial) -> int:
        return self._areas[id(trial)][0] + _FIXED_CELLS

    def _oversized(self, trial: Trial) -> bool:
        cells, rams = self._areas[id(trial)]
        return cells > ice40.CELLS or rams > ice40.BLOCK_RAMS

    def take(self) -> tuple[Trial, float] | None:
        """The next circuit to synthesise, and the seconds that it may take."""
        with self._lock:
            left, waiting = self._deadline - time.monotonic(), self._waiting
            timely = [trial for trial in waiting if self._effort(trial) * self._pace <= left]
            # A job is wasted without one clock, so synthesis goes on while there is hope of one.
            needed = not self._routed and self._ended == self._taken
            hopeful = any(not self._oversized(trial) for trial in waiting)
            sure = not self._taken or (hopeful and (self._taken < _SURE or needed))
            if sure and not (timely and self._taken):
                timely = waiting[:1]
            if not timely:
                return None
            chosen = min(timely, key=lambda trial: (self._oversized(trial), trial.notes.get("cycles", 0)))
            self._waiting = [trial for trial in waiting if trial is not chosen]
            self._taken += 1
            return chosen, LONGEST_SECONDS if sure else min(1.25 * left, LONGEST_SECONDS)

    def learn(self, trial: Trial, seconds: float) -> None:
        with self._lock:
            self._ended += 1
            if trial.figures and trial.figures.clock_mhz:
                self._pace, self._routed = seconds / self._effort(trial), True
            elif trial.figures and trial.figures.fits is False:
                self._rule_out(self._areas[id(trial)])

    def _rule_out(self, area: tuple[int, int]) -> None:
        """Marks circuits of at least this area as not fitting, so that none wins just for being untried."""
        larger = [t for t in self._waiting if all(map(int.__ge__, self._areas[id(t)], area))]
        self._waiting = [trial for trial in self._waiting if not any(trial is each for each in larger)]
        for trial in larger:
            trial.figures = trial.figures and replace(trial.figures, fits=False)
            trial.verdict = replace(trial.verdict, detail="not synthesised: a smaller design does not fit")
