"""The interface through which the driver proposes, builds, times and compares one kind of candidate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from loopwright.measure.timing.rounds import CONFIRMING, SCREENING, Rounds
from loopwright.measure.verdict import Verdict
from loopwright.tuning.result import Measurement


class Kind(ABC):
    """A candidate is known by its name, the text that records show and that another worker can read.

    Deadlines are on `time.monotonic`. A verdict of None says that there was no time for the candidate.
    """

    folder: Path  # where its builds go
    noun = "variant"
    batch = 8  # candidates that are built, and then timed, together
    finalists = 4
    most: float = math.inf  # candidates that are measured in all
    must_gain = True  # otherwise the best is delivered even where the original is faster, as a port is
    timed = True  # otherwise nothing real runs: `retime` only gives figures, and nothing is confirmed
    first_seconds = 0.0  # how far past the budget it may go to get one candidate that passes

    # The space

    def propose(self, count: int, deadline: float) -> list[str]:
        """Up to `count` new candidates for a search; none once there is nothing more to ask."""
        return []

    def learn(self, result: Measurement) -> bool:
        """Takes in a result, perhaps another worker's or an earlier attempt's.

        False if it is of another kind.
        """
        return True

    def predicted(self, name: str) -> float | None:
        return None

    def writable(self, name: str) -> bool:
        """False for a candidate that has no code after all."""
        return True

    def retries(self, inexact: Sequence[str], deadline: float) -> list[str]:
        """The candidates to measure in place of those that rounded too differently."""
        return []

    # Building and timing

    @abstractmethod
    def measure(self, names: Sequence[str], deadline: float) -> Sequence[Verdict | None]:
        """Builds the candidates, checks their outputs, and times them briefly."""

    @abstractmethod
    def retime(
        self, names: Sequence[str], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> Sequence[Verdict | None]:
        """Times the candidates afresh, first building any that another worker measured.

        The least number of rounds may run `grace` seconds past the deadline.
        """

    def check(self, name: str, deadline: float, grace: float) -> Verdict | None:
        """Runs the checks that only a winner gets. None if it passes. Raises OutOfTime."""
        return None

    def checked_error(self, name: str, screened: Measurement) -> float | None:
        """How far a winner's results are from the original's, after `check`."""
        return screened.max_error

    def confirm(self, name: str, deadline: float, grace: float) -> Verdict | None:
        """Times a winner for its final speedup, where that cannot be done in its program or function."""
        (verdict,) = self.retime([name], CONFIRMING, deadline, grace)
        return None if verdict and 0 < len(verdict.samples) < SCREENING.least else verdict

    def amortised(self, name: str, verdict: Verdict, deadline: float) -> Verdict:
        """Adds the cost of a first call to a verdict that was timed outside the program."""
        return verdict

    def completed(self, result: Measurement) -> Measurement:
        """Adds what only this kind knows to a measurement, such as a port's figures."""
        return result

    @property
    def baseline_seconds(self) -> float:
        """The seconds that each round of timing spends on the original."""
        return 0.0

    def kept_back(self, best: float, each: float, allowed: float) -> float:
        """How many of the `allowed` seconds to keep for the finalists, if a candidate takes `each`."""
        return allowed / 4

    def playoff_seconds(self, left: float) -> float:
        """How many of the `left` seconds the finalists may spend in a playoff. With 0 there is none."""
        return max(left / 2, 0.001)

    # Choosing

    def cost(self, result: Measurement) -> tuple[float, ...] | None:
        """The key that orders candidates, where that is not their speedup."""
        return None

    def length(self, name: str) -> int:
        """Of candidates that are as fast, the shortest wins."""
        return len(name)

    def eligible(self, ranked: Sequence[str]) -> Iterable[str]:
        """Filters the candidates that passed, in their order, down to those that may become finalists."""
        return ranked

    def rejection(self, name: str) -> str | None:
        """The compiler's error, where the candidate does not build in the user's file."""
        return None

    def last_timing(self, finalists: Sequence[str], deadline: float, grace: float) -> dict[str, float]:
        """The finalists' seconds at full size, where the search timed them on slices."""
        return {}
