"""What a kind of candidate tells the driver: its space, how one is built and timed, and what one costs."""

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
        """Sees every result, also those of other workers and earlier attempts. False for a foreign one."""
        return True

    def predicted(self, name: str) -> float | None:
        return None

    def writable(self, name: str) -> bool:
        """False for a candidate that has no code after all."""
        return True

    def retries(self, inexact: Sequence[str], deadline: float) -> list[str]:
        """What to measure in place of candidates that rounded too differently."""
        return []

    # Building and timing

    @abstractmethod
    def measure(self, names: Sequence[str], deadline: float) -> Sequence[Verdict | None]:
        """Builds them, checks their outputs, and times them briefly."""

    @abstractmethod
    def retime(
        self, names: Sequence[str], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> Sequence[Verdict | None]:
        """Fresh samples, whose least number may take `grace` longer. Builds what was measured elsewhere."""

    def check(self, name: str, deadline: float, grace: float) -> Verdict | None:
        """The tests that only a winner gets. None where it passes; raises OutOfTime."""
        return None

    def checked_error(self, name: str, screened: Measurement) -> float | None:
        """How far a winner's results are from the original's, after `check`."""
        return screened.max_error

    def confirm(self, name: str, deadline: float, grace: float) -> Verdict | None:
        """The timing that a claim rests on, where none can be made in the program or the function."""
        (verdict,) = self.retime([name], CONFIRMING, deadline, grace)
        return None if verdict and 0 < len(verdict.samples) < SCREENING.least else verdict

    def amortised(self, name: str, verdict: Verdict, deadline: float) -> Verdict:
        """With what only a first call costs, for a timing outside the program, which leaves that out."""
        return verdict

    def completed(self, result: Measurement) -> Measurement:
        """The row with what only the kind knows, such as a port's figures."""
        return result

    @property
    def baseline_seconds(self) -> float:
        """What each round of timing spends on the original."""
        return 0.0

    def kept_back(self, best: float, each: float, allowed: float) -> float:
        """Of the `allowed` seconds, those for the finalists. Measuring one candidate takes `each`."""
        return allowed / 4

    def playoff_seconds(self, left: float) -> float:
        """How much of what is left the finalists may spend against each other. With 0, they do not meet."""
        return max(left / 2, 0.001)

    # Choosing

    def cost(self, result: Measurement) -> tuple[float, ...] | None:
        """What candidates are ordered by, where that is not their time beside the original."""
        return None

    def length(self, name: str) -> int:
        """Of candidates that are as fast, the shortest wins."""
        return len(name)

    def eligible(self, ranked: Sequence[str]) -> Iterable[str]:
        """Those of the passed candidates that may become finalists, in their order."""
        return ranked

    def rejection(self, name: str) -> str | None:
        """The compiler's error, where the candidate does not build in the user's file."""
        return None

    def last_timing(self, finalists: Sequence[str], deadline: float, grace: float) -> dict[str, float]:
        """Their seconds on truer inputs than the search could afford, where there are such."""
        return {}
