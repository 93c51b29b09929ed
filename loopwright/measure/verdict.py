"""What measuring one variant found."""

from dataclasses import dataclass
from typing import Literal

Status = Literal[
    "predicted",  # ranked, never run
    "verified",  # outputs checked, and timed
    "slower",  # stopped early as a clear loser
    "inexact",  # right when built exactly, but beyond the tolerance at the user's flags
    "wrong",  # failed the exact check: a bug in Loopwright
    "compile_error",
    "crashed",
    "timeout",
]


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    max_error: float | None = None
    detail: str | None = None
    samples: tuple[float, ...] = ()
    baseline_samples: tuple[float, ...] = ()
