"""Confirms a winner on calls so slow that every run of the original counts."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from loopwright.measure.build.toolchain import Library, Toolchain
from loopwright.measure.check.outputs import Outputs, inexact, wrong
from loopwright.measure.harness import MAX_RUN_SECONDS, Harness, Input, RunFailed
from loopwright.measure.reading import Reading, mean_of
from loopwright.measure.timing.paired_timing import Comparison, time_in_turns
from loopwright.measure.timing.rounds import TimedVariant
from loopwright.measure.verdict import Verdict

_MAX_ROUNDS = 3  # that only narrow the interval
_CHOOSING = 1.0  # runs of the original: what timing the finalists may always cost


class FullSizeCalls:
    """The program's calls at their real sizes. Their processes start on first use, and last until `close`."""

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
        self._passed: dict[Library, tuple[float, Reading, Reading]] = {}  # the error, and the two runs

    def close(self) -> None:
        for harness in self._harnesses:
            harness.close()

    def expense(self, speedup: float) -> float:
        """About how long choosing among the finalists and confirming one take, where the gain is clear."""
        return self.cost * (2 + 3 / speedup + min(_CHOOSING, 8 / speedup))

    def seconds(self, finalists: Sequence[TimedVariant], due: float, deadline: float) -> list[float]:
        """Each finalist's least time at full size, where a slice's cache may no longer hold the data."""
        # A finalist that there is no time for keeps an infinite time.
        least = [math.inf] * len(finalists)
        with suppress(RunFailed):  # which confirming will meet, and report
            self._start(deadline)
            started = time.monotonic()
            until = max(min(due, started + 2 * _CHOOSING * self.cost), started + _CHOOSING * self.cost)
            for at in [*range(len(finalists))] * 2:
                if time.monotonic() < until:
                    run = self._sample(finalists[at].library, deadline)
                    least[at] = min(least[at], run.net(finalists[at].serial))
        return least

    def check(
        self, exact: Library | None, timed: TimedVariant, reassociated: bool, deadline: float
    ) -> Verdict | None:
        """Returns None if the variant passes.

        The runs that give the outputs are kept as its first samples.
        """
        harnesses = self._harnesses
        try:
            self._start(deadline)
            errors = [self._check(each, exact, timed.library, reassociated, deadline) for each in harnesses]
        except RunFailed as failed:
            return failed.verdict
        if failure := next((error for error in errors if isinstance(error, Verdict)), None):
            return failure
        before = self._mean([each.expected for each in harnesses])
        after = self._mean([each.checked for each in harnesses])
        self._passed[timed.library] = max(e for e in errors if not isinstance(e, Verdict)), before, after
        return None

    def error(self, timed: TimedVariant) -> float | None:
        """How far the results of a variant that has passed are from the original's; None for any other."""
        return self._passed[timed.library][0] if timed.library in self._passed else None

    def confirm(self, timed: TimedVariant, expected: float | None, due: float, deadline: float) -> Verdict:
        """Times a variant that has passed.

        Further rounds end before `due`, unless the verdict is in doubt.
        """
        error, before, after = self._passed[timed.library]
        runs = Comparison(timed.serial, expected, [before], [after])
        try:
            time_in_turns(
                lambda: [self._sample(self._timed, math.inf)],
                lambda: [self._sample(timed.library, math.inf)],
                [runs],
                min(due, time.monotonic() + _MAX_ROUNDS * self.cost),
                deadline,
                before.seconds + after.seconds,
                least=0,
            )
        except RunFailed as failed:
            return failed.verdict
        return replace(runs.verdict("on the whole call"), max_error=error)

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

    def _sample(self, library: Library, deadline: float) -> Reading:
        return self._mean([harness.run(library, 1, MAX_RUN_SECONDS, deadline) for harness in self._harnesses])

    def _mean(self, readings: Sequence[Reading]) -> Reading:
        return mean_of(readings, [harness.input.calls for harness in self._harnesses])
