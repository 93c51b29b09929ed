"""What the tuner answers. Every field that holds no bytes is a JSON value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from loopwright.measure.target import Target
from loopwright.measure.verdict import Context, Figures, Measurement, Place, Status

__all__ = [
    "REORDERED",
    "Candidate",
    "Context",
    "Figures",
    "Guarantee",
    "LoopReport",
    "Measurement",
    "ModelReport",
    "Place",
    "Preparation",
    "RefusalReport",
    "Result",
    "Status",
    "StepReport",
    "Target",
    "rank_candidates",
]

Guarantee = Literal["proved", "assumed", "tested"]
# What the job of a user's own kernel has as `Target.compiler`, by the kernel's language.
KERNEL_COMPILERS = {"CUDA": "nvcc", "OpenCL": "OpenCL"}
REORDERED = "reordered.s"  # the name of `Result.assembly` as an artifact
REORDERED_MARK = b"/* Reordered by Loopwright. */\n"  # its first line: a later job may replace such a file


@dataclass(frozen=True, slots=True)
class Candidate:
    rank: int
    schedule: str
    predicted: float | None  # None for a port, which no model ranks
    measured: float | None
    interval: tuple[float, float] | None
    status: Status
    guarantee: Guarantee
    max_error: float | None
    detail: str | None = None
    chance: float | None = None  # of being faster than the original, by the ranker
    figures: Figures | None = None  # of a port

    @staticmethod
    def unmeasured(rank: int, schedule: str, predicted: float | None, guarantee: Guarantee) -> "Candidate":
        return Candidate(rank, schedule, predicted, None, None, "predicted", guarantee, None)

    @staticmethod
    def of(rank: int, row: Measurement, guarantee: Guarantee) -> "Candidate":
        outcome = row.predicted, row.speedup, row.interval, row.status
        return Candidate(
            rank, row.schedule, *outcome, guarantee, row.max_error, row.detail, None, row.figures
        )


def rank_candidates(candidates: Iterable[Candidate], winner: str | None) -> tuple[Candidate, ...]:
    """Ranks candidates of several kinds in one list: the winner, and then the fastest."""
    ordered = sorted(candidates, key=lambda each: (each.schedule != winner, -(each.measured or 0)))
    return tuple(replace(each, rank=rank) for rank, each in enumerate(ordered, 1))


@dataclass(frozen=True, slots=True)
class ModelReport:
    """The model that made a job's predictions."""

    ranker: str
    version: str
    retrained: bool = False  # for the job's target; otherwise it is the shipped one


@dataclass(frozen=True, slots=True)
class RefusalReport:
    line: int
    reason: str
    remedy: str | None = None


@dataclass(frozen=True, slots=True)
class LoopReport:
    function: str
    line: int
    label: str
    refusals: tuple[RefusalReport, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    recommended: str | None = None  # the schedule in the patch; None keeps the original
    speedup: float | None = None  # 1.0 where nothing measured beat the original; None where nothing was
    reason: str = ""  # why the winner wins, or why the original stays
    inputs: str | None = None  # where the inputs came from, with their sizes
    seconds: float | None = None  # the original's time on those inputs
    guards: tuple[str, ...] = ()  # what the patch checks at run time
    part_of: str | None = None  # the label of the run whose patch covers it
    sample: dict[str, Any] | None = None  # in sample mode, the features that a corpus keeps
    platform: str | None = None  # what it was ported to
    assumed: tuple[str, ...] = ()  # what its candidates rely on and cannot check
    confirmed_in: Context | None = None  # where `speedup` was timed, for a loop with a winner
    remedy: str | None = None  # what would get it measured, where it was not

    @property
    def place(self) -> Place:
        return self.function, self.line, self.label

    @property
    def where(self) -> str:
        return f"{self.function}, line {self.line}"

    @property
    def rounding(self) -> str | None:
        """How far the recommended variant moves the results at the user's flags, where it does at all."""
        error = next((each.max_error for each in self.candidates if each.schedule == self.recommended), None)
        if not error:
            return None
        return (
            f"At your flags the patch of {self.where}, rounds differently: on the timed"
            f" inputs, results move by up to {error:.2g} of the largest result nearby."
        )


@dataclass(frozen=True, slots=True)
class StepReport:
    step: str | None  # None for the function as it was written
    code: str  # the function after it
    abstraction: dict[str, int]
    ready: tuple[str, ...]  # the kinds of machine that the readiness tree expects to take it


@dataclass(frozen=True, slots=True)
class Preparation:
    """The rules that were found for a function which could not be ported as it stood."""

    function: str
    line: int
    schedule: str  # `apply` replays it
    applied: bool  # the port has the prepared function
    steps: tuple[StepReport, ...]
    obstacles: tuple[RefusalReport, ...]  # what remains in the way
    check: str | None = None  # what running it against the original showed
    slowdown: float | None = None  # its time over the original's, before it is ported


@dataclass(frozen=True, slots=True)
class Result:
    speedup: float | None  # 1.0 keeps the original; None where no loop was measured, as in static mode
    patch: str
    loops: tuple[LoopReport, ...]
    machine: Target
    rewritten: bytes  # the whole file, in its own encoding
    notes: tuple[str, ...] = ()
    model: ModelReport | None = None
    folder: Mapping[str, bytes] = field(default_factory=dict)  # a port's files, by their paths
    preparations: tuple[Preparation, ...] = ()
    flags: tuple[str, ...] = ()  # that the patched file needs for its libraries
    assembly: bytes | None = None  # of the patched file, with its instructions reordered
