"""One harness process, holding one input."""

import math
import os
import time
from dataclasses import dataclass
from typing import Literal

from loopwright.measure.build.toolchain import Library, OutOfTime, Toolchain
from loopwright.measure.reading import Reading
from loopwright.measure.verdict import Verdict
from loopwright.sandbox import Conversation, Ended, Limits

_SLOTS = {"exact": 0, "timed": 1}
MAX_RUN_SECONDS = 600.0


class RunFailed(Exception):
    def __init__(self, status: Literal["crashed", "timeout"], detail: str) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail
        self.verdict = Verdict(status, detail=detail)


@dataclass(frozen=True, slots=True)
class Input:
    command: str  # what makes the harness load or generate it
    description: str
    calls: float = 1.0  # how many of the program's calls it stands for
    seed: int = 0

    @property
    def sizes(self) -> str:
        return self.description or "fixed sizes"

    @property
    def made_up(self) -> bool:
        return self.command.startswith("generate")

    @property
    def snapshot(self) -> str | None:
        """The file that it loads."""
        return self.command.split()[1] if self.command.startswith("load") else None


class Harness:
    """One input's harness. The process starts when needed, and again after a variant has killed it."""

    def __init__(self, toolchain: Toolchain, given: Input, originals: dict[str, Library]) -> None:
        self.input, self._toolchain, self._originals = given, toolchain, originals
        self.seconds: dict[str, float] = {}  # of each build of the original
        self.expected = Reading(0.0)  # the run of the timed build, which gave its outputs
        self.checked = Reading(0.0)  # the last check's run
        self._process: Conversation | None = None

    def close(self) -> None:
        if self._process is not None:
            self._process.close()
            self._process = None

    def start(self, deadline: float, patience: float = MAX_RUN_SECONDS) -> None:
        if self._process is not None:
            return
        tools = self._toolchain
        cpu = max(os.sched_getaffinity(0)) if tools.threads == 1 else -1
        command = [*tools.launcher, str(tools.folder / "harness"), "serve", str(cpu), str(self.input.seed)]
        if self.input.snapshot:
            command.append(self.input.snapshot)
        threads = str(tools.threads)
        env = {"OMP_NUM_THREADS": threads, "OMP_THREAD_LIMIT": threads, **tools.environment}
        limits = Limits(MAX_RUN_SECONDS)
        self._process = tools.harness_runner.start(command, cwd=tools.folder, limits=limits, env=env)
        self._ask(self.input.command, MAX_RUN_SECONDS, deadline)
        for build, library in self._originals.items():
            line = f"expect ./{library.name} {_SLOTS[build]}"
            self.expected = self._reading(line, patience, deadline)
            self.seconds[build] = self.expected.net(serial=True)

    def check(
        self, library: Library, build: str, kinds: str, limit: float, deadline: float, tilted: bool = False
    ) -> float | None:
        """The error against that build of the original; None if it was stopped after `limit` seconds."""
        self.start(deadline)
        # A jump out of a signal handler cannot stop other threads.
        alarm = limit if self._toolchain.threads == 1 else 0
        line = f"{'tilt' if tilted else 'check'} ./{library.name} {_SLOTS[build]} {kinds} {alarm}"
        found = self._numbers(line, 2 * limit + 5, deadline)
        self.checked = Reading(found[0], found[1])
        return found[2] if found[2:] else None

    def run(self, library: Library, repeats: int, limit: float, deadline: float) -> Reading:
        self.start(deadline)
        return self._reading(f"time ./{library.name} {repeats}", limit, deadline)

    def time(self, library: Library, repeats: int, limit: float, deadline: float) -> float:
        return self.run(library, repeats, limit, deadline).seconds

    def notes(self, deadline: float) -> dict[str, float]:
        """What the last run passed to `loopwright_note`."""
        pairs = (word.partition("=") for word in self._ask("notes all", MAX_RUN_SECONDS, deadline).split())
        try:
            return {name: number for name, _, value in pairs if math.isfinite(number := float(value))}
        except ValueError:
            self.close()
            raise RunFailed("crashed", "it damaged the harness") from None

    def _reading(self, line: str, seconds: float, deadline: float) -> Reading:
        taken, waited, *_ = self._numbers(line, seconds, deadline)
        return Reading(taken, waited)

    def _numbers(self, line: str, seconds: float, deadline: float) -> list[float]:
        """A run's seconds, how long it waited for its core, and a check's error."""
        answer = self._ask(line, seconds, deadline)
        try:
            numbers = [math.inf, 0.0] if answer == "stopped" else [float(word) for word in answer.split()]
        except ValueError:
            numbers = []
        if not numbers[1:] or not numbers[0] > 0 or not 0 <= numbers[1] <= numbers[0]:
            self.close()
            raise RunFailed("crashed", "it damaged the harness")
        return numbers

    def _ask(self, line: str, seconds: float, deadline: float) -> str:
        assert self._process is not None
        left = deadline - time.monotonic()
        if left <= 0:
            if line.startswith(("expect", self.input.command)):  # it is only half set up
                self.close()
            raise OutOfTime
        try:
            return self._process.ask(line, min(seconds, left)).strip()
        except Ended as ended:
            self.close()
            outcome = ended.outcome
            if outcome.status == "timeout" and left < seconds:
                raise OutOfTime from None
            said = outcome.stderr.decode(errors="replace").strip().splitlines()[-1:]
            detail = said[0][:200] if said and outcome.status == "failed" else f"it {outcome.describe()}"
            raise RunFailed("timeout" if outcome.status == "timeout" else "crashed", detail) from None
