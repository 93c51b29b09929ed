"""The results of measuring one variant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Status = Literal[
    "predicted",  # ranked, never run
    "untested",  # there is no means to run it: on this machine, or on these inputs
    "verified",  # outputs checked, and timed
    "slower",  # stopped early as a clear loser
    "guard_failed",  # the timed inputs fail its guard, so the original ran: it has no speedup
    "inexact",  # right when built exactly, but beyond the tolerance at the user's flags
    "wrong",  # failed the exact check: a bug in Loopwright
    "compile_error",
    "invalid",  # a setting of a user's kernel that breaks a condition, or whose sizes make no sense
    "launch_failed",  # one that the device refuses
    "crashed",
    "timeout",
]
# Where a winner was timed: in the user's program, in its function within the whole file, or by itself.
Context = Literal["program", "function", "nest"]
# Each context in the words that users read, the closest to their program first.
TIMED_IN: dict[Context, str] = {
    "program": "timed in your program",
    "function": "timed in its function",
    "nest": "timed by itself",
}


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    max_error: float | None = None
    detail: str | None = None
    samples: tuple[float, ...] = ()
    baseline_samples: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Figures:
    """The time, and for a circuit the area, of one call of a port. Every field is a JSON value."""

    basis: Literal["measured", "simulated", "estimated"]  # of `seconds`
    device: str
    seconds: float | None = None  # with all transfers; designs are compared by it
    kernel_seconds: float | None = None  # on the device alone
    cycles: int | None = None
    clock_mhz: float | None = None
    area: Mapping[str, int] | None = None  # by the resource's name
    fits: bool | None = None  # the device
    method: str | None = None  # where each figure came from: "cycles simulated by Icarus; clock by nextpnr"
    # In the kernels, and for the bytes that move at a usual rate, without the noise of real transfers.
    steady_seconds: float | None = None


Place = tuple[str, int, str]  # what names a nest in records: its function, line and label


@dataclass(frozen=True, slots=True)
class Measurement:
    """One schedule, built and run beside the original. A search resumes from these."""

    function: str
    line: int  # of the nest
    nest: str  # the label of the nest's outermost loop
    schedule: str
    status: Status
    predicted: float | None  # None for a port that no model ranked
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    max_error: float | None = None
    detail: str | None = None  # why it failed
    samples: tuple[float, ...] = ()  # seconds
    baseline_samples: tuple[float, ...] = ()
    seed: int = 0
    confirmation: bool = False  # the fresh timing of a winner
    model: str | None = None  # the version that made the prediction
    figures: Figures | None = None  # of a port
    confirmed_in: Context | None = None  # where a confirmation was timed

    @property
    def place(self) -> Place:
        return self.function, self.line, self.nest
