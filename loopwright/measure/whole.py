"""Confirms a winner on calls so slow that every run of the original counts."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

from loopwright.measure.harness import MAX_RUN_SECONDS, Harness, Input, RunFailed
from loopwright.measure.outputs import Outputs, inexact, wrong
from loopwright.measure.toolchain import Library, Toolchain
from loopwright.measure.verdict import Verdict

_CLEAR = 1.5  # a gain that one disturbed run of the original does not explain
_LIKELY = 1.15  # and one that two do not
_MAX_ROUNDS = 5
_CHOOSING = 1.0  # runs of the original: what timing the finalists may always cost


class Whole:
    """Its processes start with the first question, and last until `close`."""

    def __init__(
        self,
        toolchain: Toolchain,
        inputs: Sequence[Input],
        outputs: Outputs,
        exact: Library,
        timed: Library,
        cost: float,
    ) -> None:
        self.cost = cost  # seconds to run the original once on each input: a guess, until that has been done
        self._outputs, self._timed = outputs, timed
        # Where the two builds are one, so are their outputs.
        builds = {"exact": exact, "timed": timed} if exact.digest != timed.digest else {"timed": timed}
        self._reference = next(iter(builds))
        self._harnesses = [Harness(toolchain, given, builds) for given in inputs]

    def close(self) -> None:
        for harness in self._harnesses:
            harness.close()

    def expense(self, speedup: float) -> float:
        """About how long choosing among the finalists and confirming one take, where the gain is clear."""
        return self.cost * (2 + 3 / speedup + min(_CHOOSING, 8 / speedup))

    def seconds(self, finalists: Sequence[Library], due: float, deadline: float) -> list[float]:
        """The least time of each, since a slice may fit a cache that the whole does not."""
        # One that there is no time for stays infinite.
        least = [math.inf] * len(finalists)
        with suppress(RunFailed):  # which confirming will meet, and report
            self._start(deadline)
            started = time.monotonic()
            until = max(min(due, started + 2 * _CHOOSING * self.cost), started + _CHOOSING * self.cost)
            for at in [*range(len(finalists))] * 2:
                if time.monotonic() < until:
                    least[at] = min(least[at], self._sample(finalists[at], deadline))
        return least

    def confirm(
        self, exact: Library | None, timed: Library, reassociated: bool, due: float, deadline: float
    ) -> Verdict:
        """The runs that give the outputs are samples too. Further rounds must end before `due`."""
        harnesses = self._harnesses
        try:
            self._start(deadline)
            errors = [self._check(harness, exact, timed, reassociated, deadline) for harness in harnesses]
            if failure := next((error for error in errors if isinstance(error, Verdict)), None):
                return failure
            before = [self._mean([harness.seconds["timed"] for harness in harnesses])]
            after = [self._mean([harness.checked for harness in harnesses]), self._sample(timed, deadline)]
            # The exact build is hardly slower or quicker, so it shows up a disturbed run of the other.
            witness = self._mean([harness.seconds[self._reference] for harness in harnesses])
            while not _settled(before, after, witness) and time.monotonic() + 2 * self.cost < due:
                before.append(self._sample(self._timed, deadline))
                after.append(self._sample(timed, deadline))
        except RunFailed as failed:
            return Verdict(failed.status, detail=failed.detail)
        runs = f"{len(before)} run{'s' * (len(before) > 1)}"
        return Verdict(
            "verified",
            median(before) / median(after),
            (min(*before, witness if len(before) == 1 else math.inf) / max(after), max(before) / min(after)),
            max(error for error in errors if not isinstance(error, Verdict)),
            f"on the whole call, beside {runs} of the original; the interval is the range of the runs",
            tuple(after),
            tuple(before),
        )

    def _start(self, deadline: float) -> None:
        for harness in self._harnesses:
            harness.start(deadline)
        self.cost = sum(harness.seconds["timed"] for harness in self._harnesses)

    def _check(
        self, harness: Harness, exact: Library | None, timed: Library, reassociated: bool, deadline: float
    ) -> float | Verdict:
        outputs = self._outputs
        if exact and (failure := outputs.exactly(harness, exact, reassociated, deadline, self._reference)):
            return failure
        error = outputs.error(harness, timed, deadline)
        if isinstance(error, Verdict) or not error:
            return error
        if not exact:
            return wrong(harness)
        return error if outputs.tolerable(harness, error, reassociated, deadline) else inexact(error)

    def _sample(self, library: Library, deadline: float) -> float:
        return self._mean(
            [harness.time(library, 1, MAX_RUN_SECONDS, deadline) for harness in self._harnesses]
        )

    def _mean(self, seconds: Sequence[float]) -> float:
        calls = [harness.input.calls for harness in self._harnesses]
        return sum(weight * each for weight, each in zip(calls, seconds, strict=True)) / sum(calls)


def _settled(before: list[float], after: list[float], witness: float) -> bool:
    """Whether more runs could not change the verdict."""
    if len(before) == 1:
        return min(before[0], witness) > _CLEAR * max(after)
    hopeless = max(before) < min(after) * 1.03
    return hopeless or len(before) >= _MAX_ROUNDS or min(before) > _LIKELY * max(after)
