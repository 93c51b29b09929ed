"""What the toolchain of every kind of target provides."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from loopwright.backends.design import Design
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.inputs.sizes import USUAL_WORK
from loopwright.measure.verdict import Figures, Verdict
from loopwright.sandbox import Limits, Outcome, Runner


@dataclass(frozen=True, slots=True)
class Tools:
    """What a machine has of a platform's toolchain, found by trying it. It holds nothing that varies."""

    builds: bool  # its code can be compiled
    runs: bool  # and run, on a device or in a simulator
    detail: str  # versions: "MPICH 4.0.2"
    device: str | None = None  # what runs the code, called what it is: "CPU, through PoCL 3.1"
    missing: tuple[str, ...] = ()  # each names a tool, what it is needed for, and how to install it


@dataclass(slots=True)
class Trial:
    """A design that has been built in a folder of its own."""

    design: Design
    folder: Path
    verdict: Verdict  # "verified" once its outputs have been checked; "untested" if it could not be run
    # What its code passed to `loopwright_note` on the timed inputs, where LOOPWRIGHT_CHECK is defined.
    notes: Mapping[str, float] = field(default_factory=dict)
    figures: Figures | None = None
    # Where arrays are copied to a device: seconds in its kernels, and for its bytes at a usual rate.
    steady_seconds: float | None = None


class Platform(ABC):
    """A kind of target's toolchain, made for one job.

    It starts programs through `runner`, which may be a sandbox.
    """

    name: ClassVar[str]
    most: ClassVar[int] = 200  # designs that are tried for one kernel
    first_run_seconds: ClassVar[float] = 120.0  # it may start a device, compile for it, or simulate one
    data_prefix: ClassVar[str | None] = None  # of the calls that keep arrays on its device, if it has those

    # Whether a call's time is real. If not, a call only simulates the port, and `assess` gives the figures.
    timed: bool = True
    work: float = USUAL_WORK  # statements that a call may run, where Loopwright chooses the sizes

    def __init__(self, runner: Runner, threads: int) -> None:
        """`threads` is how many cores or ranks it may use."""
        self.runner, self.threads = runner, threads

    def run(self, command: Sequence[str], folder: Path, seconds: float = 60.0, **env: str) -> Outcome | None:
        """Runs one of the toolchain's programs in a folder. None if the program is not installed."""
        env = {"MAKEFLAGS": "", "LC_ALL": "C", "TMPDIR": str(folder), **env}
        try:
            return self.runner.run(command, cwd=folder, limits=Limits(seconds), env=env)
        except FileNotFoundError:
            return None

    def version_of(self, command: Sequence[str], folder: Path) -> str | None:
        """The first version number that a command prints, or "" for none. None if the command fails."""
        with suppress(OSError):  # a broken program counts as a missing one
            if (outcome := self.run(command, folder)) and outcome.status == "ok":
                found = re.search(rb"\d+\.\d+(\.\d+)?", outcome.stdout + outcome.stderr)
                return found[0].decode() if found else ""
        return None

    @property
    @abstractmethod
    def tools(self) -> Tools:
        """Finds what is installed. It never raises for a missing or broken tool. Subclasses cache it."""

    @abstractmethod
    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        """Lists a kernel's designs, the likeliest to win first. Raises Refusal for a kernel that cannot be
        ported.

        `sizes` are the integer arguments of the timed call. A design must be right for any others too.
        """

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        """The designs near the best one, to try once `designs` are used up, for as long as that gains."""
        return ()

    @abstractmethod
    def rules(self, designs: Sequence[Design]) -> str:
        """The platform's part of the Makefile, for one design of each kernel, to be read on any machine.

        Each object needs a rule for both `NAME.o` and `check/NAME.o`, and must be position-independent. For
        the second, `$(DEFINES)` defines LOOPWRIGHT_CHECK. `$(CC)` and `$(CFLAGS)` are set. It may add to
        `CFLAGS` and `LDLIBS`, set `LAUNCH` (what starts a program) and `LINK`, and add targets of its own.
        """

    def cmake(self, designs: Sequence[Design]) -> str | None:
        """The platform's part of CMakeLists.txt, which adds to `${port}`; None for no such file."""
        return None

    def other_settings(self, design: Design) -> Mapping[str, str]:
        """The environment variables under which `make check` checks a design again, by their labels."""
        return {}

    def prepare(self, folder: Path) -> None:
        """Called once before `launcher`, where `tools.runs`, with the folder that the harness starts in."""
        return

    def launcher(self) -> tuple[str, ...]:
        """The command that starts the harness, as `LAUNCH` does. It must pass stdin and stdout on."""
        return ()

    def environment(self) -> Mapping[str, str]:
        """The harness's environment variables."""
        return {}

    def assess(self, trials: Sequence[Trial], deadline: float) -> None:
        """Gives figures to trials that passed, where `timed` is false. A failure becomes a trial's verdict.

        The first may run past the deadline, since a job is wasted without any.
        """
        return

    def explain(self, designs: Sequence[Design]) -> str:
        """Paragraphs for the folder's README: what building and running it needs, and its own targets."""
        return ""


def inherited_variables(*names: str) -> dict[str, str]:
    """These variables of Loopwright's own environment, of which a sandbox passes on none by itself."""
    return {name: os.environ[name] for name in names if name in os.environ}
