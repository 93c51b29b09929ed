"""Confirms a winner on calls so slow that every run of the original counts."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median

from loopwright.measure.harness import MAX_RUN_SECONDS, Harness, Input, RunFailed
from loopwright.measure.outputs import Outputs, wrong
from loopwright.measure.toolchain import Library, Toolchain
from loopwright.measure.verdict import Verdict

_CLEAR = 1.5  # a gain that one disturbed run of the original does not explain
_LIKELY = 1.15  # and one that two do not
_MAX_ROUNDS = 5


@dataclass(slots=True)
class Whole:
    inputs: Sequence[Input]
    cost: float  # seconds to run the original once on each: a guess, until it has been done

    def expense(self, speedup: float) -> float:
        """About how long confirming takes, where the gain is clear."""
        return self.cost * (2 + 3 / speedup)

    def confirm(
        self,
        toolchain: Toolchain,
        outputs: Outputs,
        originals: tuple[Library, Library],
        variant: tuple[Library | None, Library],
        reassociated: bool,
        due: float,
        deadline: float,
    ) -> Verdict:
        """Each pair is the exact build and the timed one. The runs that give the outputs are samples too.

        More rounds are run only while they would end before `due`.
        """
        (exact, timed), (their_exact, their_timed) = originals, variant
        # Where the two builds are one, so are their outputs.
        builds = {"exact": exact, "timed": timed} if exact.digest != timed.digest else {"timed": timed}
        reference, worst = next(iter(builds)), 0.0
        with ExitStack() as stack:
            harnesses = [stack.enter_context(closing(Harness(toolchain, i, builds))) for i in self.inputs]
            try:
                first = []
                for harness in harnesses:
                    harness.start(deadline)
                    if their_exact and (
                        failure := outputs.exactly(harness, their_exact, reassociated, deadline, reference)
                    ):
                        return failure
                    error = outputs.error(harness, their_timed, deadline)
                    if isinstance(error, Verdict):
                        return error
                    if error and not their_exact:
                        return wrong(harness)
                    if not outputs.tolerable(harness, error, deadline):
                        detail = "at these flags the compiler rounds it differently, beyond the tolerance"
                        return Verdict("inexact", max_error=error, detail=detail)
                    worst = max(worst, error)
                    first.append(harness.checked)
                before = [self._mean([harness.seconds["timed"] for harness in harnesses])]
                after = [self._mean(first), self._sample(harnesses, their_timed, deadline)]
                # The exact build is hardly slower or quicker, so it shows up a disturbed run of the other.
                witness = self._mean([harness.seconds[reference] for harness in harnesses])
                self.cost = sum(harness.seconds["timed"] for harness in harnesses)
                while not _settled(before, after, witness) and time.monotonic() + 2 * self.cost < due:
                    before.append(self._sample(harnesses, timed, deadline))
                    after.append(self._sample(harnesses, their_timed, deadline))
            except RunFailed as failure:
                return Verdict(failure.status, detail=failure.detail)
        least = min(*before, witness) if len(before) == 1 else min(before)
        runs = f"{len(before)} run{'s' * (len(before) > 1)}"
        detail = f"on the whole call, beside {runs} of the original; the interval is the range of the runs"
        interval = least / max(after), max(before) / min(after)
        return Verdict(
            "verified", median(before) / median(after), interval, worst, detail, tuple(after), tuple(before)
        )

    def _sample(self, harnesses: Sequence[Harness], library: Library, deadline: float) -> float:
        return self._mean([harness.time(library, 1, MAX_RUN_SECONDS, deadline) for harness in harnesses])

    def _mean(self, seconds: Sequence[float]) -> float:
        calls = [given.calls for given in self.inputs]
        return sum(weight * each for weight, each in zip(calls, seconds, strict=True)) / sum(calls)


def _settled(before: list[float], after: list[float], witness: float) -> bool:
    """Whether more runs could not change the verdict."""
    if len(before) == 1:
        return min(before[0], witness) > _CLEAR * max(after)
    hopeless = max(before) < min(after) * 1.03
    return hopeless or len(before) >= _MAX_ROUNDS or min(before) > _LIKELY * max(after)
