"""What the toolchain of every kind of target provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from loopwright.backends.design import Design
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.inputs.sizes import USUAL_WORK
from loopwright.measure.verdict import Figures, Verdict
from loopwright.sandbox import Runner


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
    """One is made for each job. All its programs are started through `runner`, which may be a sandbox."""

    name: ClassVar[str]
    most: ClassVar[int] = 200  # designs that are tried for one kernel
    first_run_seconds: ClassVar[float] = 120.0  # it may start a device, compile for it, or simulate one
    data_prefix: ClassVar[str | None] = None  # of the calls that keep arrays on its device, if it has those

    def __init__(self, runner: Runner, threads: int) -> None:
        """`threads` is how many cores or ranks it may use."""
        self.runner, self.threads = runner, threads

    @property
    @abstractmethod
    def tools(self) -> Tools:
        """Never raises for a tool that is missing or broken. Subclasses cache it."""

    @property
    def timed(self) -> bool:
        """Whether its entry point's time is real. If not, that only simulates, and `assess` gives figures."""
        return True

    @property
    def work(self) -> float:
        """Statements that a call may run, where Loopwright chooses the sizes."""
        return USUAL_WORK

    @abstractmethod
    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        """The likeliest to win first. Raises Refusal for a kernel that it cannot take.

        `sizes` are the integer arguments of the timed call. A design must be right for any others too.
        """

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        """What to try once `designs` are used up, for as long as that gains."""
        return ()

    @abstractmethod
    def rules(self, designs: Sequence[Design]) -> str:
        """Its part of the Makefile, for one design of each kernel. It may be read on another machine.

        Each object needs a rule for both `NAME.o` and `check/NAME.o`, and must be position-independent. For
        the second, `$(DEFINES)` defines LOOPWRIGHT_CHECK. `$(CC)` and `$(CFLAGS)` are set. It may add to
        `CFLAGS` and `LDLIBS`, set `LAUNCH` (what starts a program) and `LINK`, and add targets of its own.
        """

    def cmake(self, designs: Sequence[Design]) -> str | None:
        """Its part of a CMakeLists.txt, which adds to the library `${port}`; None for no such file."""
        return None

    def other_settings(self, design: Design) -> Mapping[str, str]:
        """By their labels, the variables under which `make check` checks a design again."""
        return {}

    def prepare(self, folder: Path) -> None:
        """Called once before `launcher`, where `tools.runs`, with the folder that the harness starts in."""
        return

    def launcher(self) -> tuple[str, ...]:
        """What `LAUNCH` says, for starting the harness. It must pass standard input and output through."""
        return ()

    def environment(self) -> Mapping[str, str]:
        """For the harness."""
        return {}

    def assess(self, trials: Sequence[Trial], deadline: float) -> None:
        """Gives figures to trials that passed, where `timed` is false. A failure becomes a trial's verdict.

        The first may run past the deadline, since a job is wasted without any.
        """
        return

    def explain(self, designs: Sequence[Design]) -> str:
        """Paragraphs for the folder's README: what building and running it needs, and its own targets."""
        return ""
