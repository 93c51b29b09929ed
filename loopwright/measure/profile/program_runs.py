"""Times nests in the user's own program: it is built with and without their patches, and run in turns."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.source.tokens import Source
from loopwright.measure.build.toolchain import BuildFailed, OutOfTime
from loopwright.measure.harness import RunFailed
from loopwright.measure.profile.clocks import Clocks, Totals
from loopwright.measure.profile.launch import UserProgram
from loopwright.measure.reading import Reading
from loopwright.measure.timing.paired_timing import Comparison, time_in_turns
from loopwright.measure.verdict import Verdict
from loopwright.sandbox import Outcome

_SLOWEST = 3, 5.0  # a later run may take this many times the first one, and this many seconds more


@dataclass(frozen=True, slots=True)
class Claim:
    """A patch, and what is known of its nest."""

    rewrite: Rewrite
    expected: float | None = None  # its speedup in an earlier timing
    calls: int = 0  # how many the program was seen to make; 0 where that is not known


@dataclass(frozen=True, slots=True)
class Allowance:
    """The seconds that timing in the program may take, without the builds."""

    usual: float  # for rounds that narrow an interval
    in_doubt: float  # for rounds that could change a verdict
    first_run: float


def failed_patch(failure: BuildFailed | RunFailed, where: str) -> Verdict:
    """`where` starts the verdict's detail: "in its function"."""
    return replace(failure.verdict, detail=f"{where}, {failure}")


class ProgramRuns:
    def __init__(self, program: UserProgram, source: Source, ending: str) -> None:
        """`ending` describes how the program ended when it was profiled, which is no fault of a patch."""
        self._program, self._source, self._ending = program, source, ending
        self.build_seconds = 0.0  # in all
        self.problem = ""  # why the last claims that got no verdict did not

    def time(self, claims: Sequence[Claim], allowance: Allowance) -> list[Verdict | None]:
        """Returns a verdict for each claim, or None where the program's runs say nothing about it.

        If the program fails to build, crashes or hangs with a patch, that patch's verdict says so.
        """
        outcome = self._together(claims, allowance)
        if not isinstance(outcome, Verdict):
            return outcome
        return self._one_by_one(claims, allowance) if claims[1:] else [outcome]

    def _together(self, claims: Sequence[Claim], allowance: Allowance) -> list[Verdict | None] | Verdict:
        """Times all the patches in one build. Returns a single verdict if the program fails with them."""
        toolchain = self._program.toolchain
        clocks = Clocks(toolchain.folder, len(claims), toolchain.headers)
        try:
            self._build(clocks, [Rewrite.unchanged(claim.rewrite.site) for claim in claims])
        except BuildFailed:
            self.problem = "the program does not build with a clock around it"
            return [None] * len(claims)
        self._program.set_aside()
        try:
            self._build(clocks, [claim.rewrite for claim in claims])
            return self._compare(clocks, claims, allowance)
        except OutOfTime:
            self.problem = f"a run of the program takes over {allowance.first_run:.0f} s; raise --budget"
            return [None] * len(claims)
        except (BuildFailed, RunFailed) as failure:
            return failed_patch(failure, "with the patch")

    def _one_by_one(self, claims: Sequence[Claim], allowance: Allowance) -> list[Verdict | None]:
        """Finds the patches to blame. Each is tried with the earlier ones that have passed."""
        verdicts: dict[int, Verdict | None] = {}
        for at in range(len(claims)):
            kept = [other for other, verdict in verdicts.items() if verdict is None or verdict.speedup]
            trial = self._together([claims[other] for other in (*kept, at)], allowance)
            verdicts[at] = trial if isinstance(trial, Verdict) else trial[-1]
        return list(verdicts.values())

    def _build(self, clocks: Clocks, rewrites: Sequence[Rewrite]) -> None:
        started = time.monotonic()
        try:
            self._program.build(clocks.around(self._source, rewrites))
        finally:
            self.build_seconds += time.monotonic() - started

    def _compare(self, clocks: Clocks, claims: Sequence[Claim], allowance: Allowance) -> list[Verdict | None]:
        runs, started = _Runs(self._program, clocks, claims, allowance, self._ending), time.monotonic()
        comparisons = [Comparison(not claim.rewrite.threaded, claim.expected) for claim in claims]
        time_in_turns(
            runs.original, runs.patched, comparisons, started + allowance.usual, started + allowance.in_doubt
        )
        verdicts: list[Verdict | None] = []
        for claim, comparison in zip(claims, comparisons, strict=True):
            if not comparison.after:
                self.problem = "the program did not reach it again"
                verdicts.append(None)
            elif claim.rewrite.threaded and not runs.openmp:
                self.problem = "the program is not built with -fopenmp"
                verdicts.append(None)
            else:
                verdicts.append(comparison.verdict("in the program"))
        return verdicts


class _Runs:
    """Runs the two builds.

    The original's first run sets where all runs end, so that they time the same calls.
    """

    def __init__(
        self, program: UserProgram, clocks: Clocks, claims: Sequence[Claim], allowance: Allowance, ending: str
    ) -> None:
        self._program, self._clocks, self._allowance = program, clocks, allowance
        self._passes = sum(claim.calls for claim in claims) if all(claim.calls for claim in claims) else 0
        self._limit = 0.0  # seconds for each run after the first
        self._endings = {ending}  # those that the original is known to have
        self.openmp = False

    def _run(self, seconds: float, aside: bool, window: float = 0) -> tuple[Outcome, Totals]:
        """The clocks end only the process that makes the last pass, and others may wait for it for ever."""
        self._clocks.reset(self._passes, window)
        outcome = self._program.run(seconds, aside, until=lambda: self._clocks.read().stopped)
        return outcome, self._clocks.read()

    def original(self) -> Sequence[Reading | None]:
        if self._limit:
            outcome, totals = self._run(self._limit, aside=True)
        else:
            outcome, totals = self._run(
                self._allowance.first_run, aside=True, window=self._allowance.usual / 3
            )
            if outcome.status == "timeout" and not totals.passes:
                raise OutOfTime
            self._passes, self._limit = totals.passes, _SLOWEST[0] * outcome.seconds + _SLOWEST[1]
        self._endings.add(outcome.describe())
        return totals.readings

    def patched(self) -> Sequence[Reading | None]:
        outcome, totals = self._run(self._limit, aside=False)
        if not totals.stopped and outcome.status != "ok" and outcome.describe() not in self._endings:
            ending = f"the program {outcome.describe()}"
            raise RunFailed("timeout" if outcome.status == "timeout" else "crashed", ending)
        self.openmp = totals.openmp
        return totals.readings
