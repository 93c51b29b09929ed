"""Times a job's winners again: in their program, or else in their function, or else by themselves."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.c.program import Program
from loopwright.ir.nest import Nest
from loopwright.measure.build.toolchain import BuildFailed, OutOfTime, Toolchain
from loopwright.measure.harness import RunFailed
from loopwright.measure.inputs.recipe import Recipe
from loopwright.measure.profile.program_runs import Allowance, Claim, ProgramRuns, failed_patch
from loopwright.measure.reading import Reading
from loopwright.measure.timing.paired_timing import Comparison, Run, time_in_turns
from loopwright.measure.verdict import Verdict
from loopwright.tuning.candidates.rewrites import WHOLE_LIMIT
from loopwright.tuning.disk_reserve import no_room
from loopwright.tuning.inputs import ChosenInputs
from loopwright.tuning.nest import NestTuner
from loopwright.tuning.program.capturing import Capturer
from loopwright.tuning.program.in_function import NoContext, function_runs
from loopwright.tuning.reports import Tuned
from loopwright.tuning.tasks import TuningTask

# These are shares of the budget.
_KEPT_BACK = 0.05  # from the searches, at most, for the program's runs
_KEPT_FOR_ONE = 0.25  # and for the first round of a slow program
_USUAL = 0.15  # that those runs take, at most, while they only narrow an interval
_OVERRUN, _OVERRUN_IN_DOUBT = 0.12, 0.16  # by which they may go over it
_LEAST = 0.04  # that they get even where the searches have gone over
_LONG_BUDGET = 150.0  # seconds; a longer one gives confirming no more time
_ROUNDS, _ROUNDS_IN_DOUBT = 7, 3  # that time is kept back for, and that a slow program may run over for
_SETTING_UP = 20.0  # seconds for building a function's whole file, at least


@dataclass(slots=True)
class Winner:
    """A nest whose search has ended, with what it takes to time its winner again."""

    task: TuningTask
    prepared: ChosenInputs
    tuner: NestTuner
    tuned: Tuned
    against_library: Callable[[Tuned], Tuned] | None = None  # sets a library's calls against the winner
    searched: str | None = None  # the schedule that they were set against

    @property
    def waiting(self) -> Rewrite | None:
        """The patch that is still to be confirmed."""
        return None if self.tuned.report.confirmed_in else self.tuned.rewrite


class Confirmer:
    def __init__(
        self,
        toolchain: Toolchain,
        program: Program,
        capturer: Capturer,
        budget: float,
        nests: Sequence[Nest] = (),
    ) -> None:
        self._nests = nests
        self._toolchain, self._program, self._capturer = toolchain, program, capturer
        self._budget = min(budget, _LONG_BUDGET)
        self._runs = (
            ProgramRuns(capturer.launched, program.source, capturer.ending) if capturer.launched else None
        )
        self.notes: list[str] = []

    def reaches(self, task: TuningTask) -> bool:
        """Whether the nest's winner is to be confirmed in the program, with those of the other nests."""
        return bool(self._runs and task.profile.shapes)

    def kept_back(self, left: float) -> float:
        """How many of the `left` seconds to keep for `in_program`."""
        capturer, budget = self._capturer, self._budget

        def beyond(rounds: int) -> float:
            one_side = capturer.counted_build_seconds + rounds * capturer.counted_run_seconds
            return 2 * one_side - _OVERRUN * budget

        needed = max(min(beyond(_ROUNDS), _KEPT_BACK * budget), beyond(1))
        # A program that is slow to start may have used most of the budget already.
        return max(min(needed, _KEPT_FOR_ONE * min(left, budget)), 0) if self._runs else 0.0

    def in_program(self, winners: Sequence[Winner], deadline: float, progress: Callable[[str], None]) -> None:
        """Times winners in the program.

        Each is accepted, loses its patch, or gives way to the next finalist.
        """
        while waiting := [(winner, rewrite) for winner in winners if (rewrite := winner.waiting)]:
            assert self._runs is not None
            progress("timing the program with and without the patch")
            started, building = time.monotonic(), self._runs.build_seconds
            allowance = self.allowance([winner.task for winner, _ in waiting], deadline)
            patches = [(each.task, rewrite, each.tuner.screened(each.tuned)) for each, rewrite in waiting]
            verdicts, problem = self.time_in_program(patches, allowance)
            if not self._capturer.counted_build_seconds:  # the user's own build costs none of the budget
                deadline += self._runs.build_seconds - building
            # The next finalist gets a turn if that ends about when the first one's might have had to.
            last_start = max(deadline, started + (allowance.in_doubt if allowance else 0) / 2)
            for (winner, _), verdict in zip(waiting, verdicts, strict=True):
                with closing(winner.prepared.bench):
                    if verdict:
                        winner.tuned = winner.tuner.judge(winner.tuned, verdict, "program", last_start)
                        continue
                    self.notes.append(f"{winner.task.where}, was not timed in the program: {problem}.")
                    self.alone(winner, max(deadline, time.monotonic()))

    def time_in_program(
        self, patches: Sequence[tuple[TuningTask, Rewrite, float | None]], allowance: Allowance | None
    ) -> tuple[Sequence[Verdict | None], str]:
        """Returns a verdict or None for each patch, and the reason for any None.

        Each patch comes with its speedup so far.
        """
        assert self._runs is not None
        if allowance is None:
            return [None] * len(patches), "a run is too long for this budget"
        claims = [
            Claim(rewrite, expected, sum(shape.calls for shape in task.profile.shapes))
            for task, rewrite, expected in patches
        ]
        try:
            return self._runs.time(claims, allowance), self._runs.problem
        except OSError as error:
            return [None] * len(patches), no_room(error)

    def allowance(self, tasks: Sequence[TuningTask], deadline: float) -> Allowance | None:
        """The time that timing in the program may take; None if one run would take too long."""
        capturer, budget = self._capturer, self._budget
        run = capturer.run_seconds + sum(task.unseen_seconds for task in tasks)
        longest = max(WHOLE_LIMIT * budget, capturer.free_run_seconds)
        left = deadline - time.monotonic() - 2 * capturer.counted_build_seconds
        if not capturer.counted_run_seconds:
            left = math.inf
        usual = min(max(left + _OVERRUN * budget, _LEAST * budget), _USUAL * budget)
        in_doubt = max(
            usual + (_OVERRUN_IN_DOUBT - _OVERRUN) * budget, min(2 * _ROUNDS_IN_DOUBT * run, longest)
        )
        return Allowance(usual, in_doubt, 2 * longest) if run < longest else None

    def alone(self, winner: Winner, deadline: float) -> None:
        """Times a winner in its function, within the whole file, or else as a nest by itself."""
        if winner.waiting and not self._program.fragment:
            try:
                self._in_function(winner, deadline)
            except (NoContext, BuildFailed, RunFailed, OutOfTime, OSError) as failure:
                problem = no_room(failure) if isinstance(failure, OSError) else str(failure)
                problem = problem or "there was no time left"
                self.notes.append(f"{winner.task.where}, was not timed in its function: {problem}.")
        if winner.waiting:
            winner.tuned = winner.tuner.confirm(winner.tuned, max(deadline, time.monotonic()))

    def _in_function(self, winner: Winner, deadline: float) -> None:
        task, prepared, budget = winner.task, winner.prepared, self._budget
        whole = prepared.bench.whole
        recipe = Recipe(tuple(task.profile.calls)) if whole else prepared.recipe
        stop = max(deadline, time.monotonic()) + max(2 * WHOLE_LIMIT * budget if whole else 0, _SETTING_UP)
        with closing(function_runs(self._toolchain, self._program, task, recipe, stop, self._nests)) as runs:
            original = runs.runner(Rewrite.unchanged(task.nest.site), stop)
            while rewrite := winner.waiting:
                comparison = Comparison(not rewrite.threaded, winner.tuner.screened(winner.tuned))
                slow = 2 * _ROUNDS_IN_DOUBT * runs.seconds
                try:
                    with _blamed_on_patch():
                        patched = _blamed_on_patch()(_once(runs.runner(rewrite, stop), stop))
                    due = min(deadline, time.monotonic() + _USUAL * budget)
                    limit = min(max(deadline + _LEAST * budget, time.monotonic() + slow), stop)
                    time_in_turns(_once(original, stop), patched, [comparison], due, limit)
                    verdict = comparison.verdict("in its function")
                except _PatchFailed as failure:
                    verdict = failure.verdict
                winner.tuned = winner.tuner.judge(winner.tuned, verdict, "function", deadline)


class _PatchFailed(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


@contextmanager
def _blamed_on_patch() -> Iterator[None]:
    """Turns a failure into the patch's verdict, since the original was built and run the same way."""
    try:
        yield
    except (BuildFailed, RunFailed) as failure:
        raise _PatchFailed(failed_patch(failure, "in its function")) from None


def _once(run: Callable[[float], Reading], deadline: float) -> Run:
    return lambda: [run(deadline)]
