"""What a user asks of the tuner."""

import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from loopwright.errors import InputError
from loopwright.frontend.source.semantics import RELAXING_FLAG
from loopwright.measure.machine import Machine
from loopwright.sandbox import Confinement, View

Mode = Literal["static", "dynamic", "search", "exhaustive", "sample"]
PortMode = Literal["dynamic", "search", "exhaustive"]
PORT_MODES = get_args(PortMode)
SpaceName = Literal["default", "looplearner"]
RANKERS = ("learned", "analytic", "looplearner")
# The platforms of each kind of target. A port to `fpga` is written for both of its flows.
KINDS = {name: (name,) for name in ("openmp", "mpi", "opencl", "cuda")} | {"fpga": ("hls", "verilog")}
KINDS |= {name: (name,) for name in KINDS["fpga"]}
GPUS = ("opencl", "cuda")
DEFAULT_CFLAGS = "-O3 -march=native"
DEFAULT_BUDGET = 30.0


@dataclass(frozen=True, slots=True)
class Options:
    """The options of `tune`. Every field is a JSON value, under the name that the API uses."""

    function: str | None = None
    line: int | None = None
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    cc: str = "cc"
    cflags: str = DEFAULT_CFLAGS
    other_builds: tuple[str, ...] = ()  # each a compiler and its flags; the patch holds for these too
    args: Mapping[str, int | float] = field(default_factory=dict)
    build: str | None = None
    run: str | None = None
    mode: Mode = "search"
    top_k: int = 5
    threshold: float = 1.05
    budget: float | None = None  # None: DEFAULT_BUDGET, and no limit in exhaustive mode
    ranker: str = "learned"
    space: SpaceName = "default"
    threads: int = 1
    reassociate: bool = False
    library: tuple[str, ...] = ()  # whose calls are candidates too
    reorder_instructions: bool = False  # the winner with its instructions reordered is a candidate too
    to: str | None = None  # one of KINDS: the loops are ported, where they would be patched

    def __post_init__(self) -> None:
        choices = {"mode": get_args(Mode), "space": get_args(SpaceName), "ranker": RANKERS}
        for name, known in choices.items():
            if (value := getattr(self, name)) not in known:
                raise InputError(f"unknown {name} '{value}'; choose from {', '.join(known)}")
        for name in ("line", "top_k", "threshold", "budget", "threads"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value}")
        if self.to is not None and self.to not in KINDS:
            raise InputError(f"unknown kind of target '{self.to}'; choose from {', '.join(KINDS)}")
        if self.to and self.mode not in PORT_MODES:
            raise InputError(f"a port is always built and checked, so it has no {self.mode} mode")
        if self.to or self.mode in ("static", "sample"):
            refusal = "{} are always timed, so {} is not for a port, static or sample"
            if self.library:
                raise InputError(refusal.format("a library's calls", "--library"))
            if self.reorder_instructions:
                raise InputError(refusal.format("reordered instructions", "--reorder-instructions"))
        if self.library and not (self.reassociate or RELAXING_FLAG.search(self.cflags)):
            raise InputError("a library rounds in its own way, so --library needs --reassociate")
        if self.ranker == "looplearner":  # that ranker knows no other space
            object.__setattr__(self, "space", "looplearner")
        if self.build and not self.run:
            raise InputError("--build needs --run, the command that runs what it built")

    def each_build(self) -> list["Options"]:
        """These options with one build at a time, starting with the one that is timed."""
        builds = [replace(self, other_builds=())]
        for command in self.other_builds:
            try:
                cc, *flags = shlex.split(command)
            except ValueError:
                raise InputError(f"the build {command!r} is not a compiler followed by its flags") from None
            builds.append(replace(builds[0], cc=cc, cflags=shlex.join(flags), library=()))
        return builds

    @property
    def seconds(self) -> float:
        if self.budget is not None:
            return self.budget
        return math.inf if self.mode == "exhaustive" else DEFAULT_BUDGET


def build_options(builds: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The fields of `Options` for these pairs of a compiler and its flags. The first is timed."""
    (cc, cflags), *others = builds
    commands = tuple(f"{shlex.quote(other)} {flags}".strip() for other, flags in others)
    return {"cc": cc, "cflags": cflags, "other_builds": commands}


@dataclass(frozen=True, slots=True)
class Request:
    source: bytes
    name: str  # the file's name in messages and in the patch
    folder: Path  # where `#include "..."` looks first
    cwd: Path  # what relative include folders, `build` and `run` start from
    options: Options = Options()
    spent: float = 0.0  # seconds of the budget that starting up has taken
    machine: Machine | None = None  # a static job is answered for this machine, not for the one that runs it
    inputs: Path | None = None  # a bundle of inputs that were captured elsewhere
    # For a file of a whole program: the program's running time, which costs none of the budget, and the
    # view in which it has been built.
    rehearsal: float | None = None
    view: View | None = field(default=None, repr=False)
    weights: bytes | None = field(default=None, repr=False)  # the model that is promoted for its target
    strategy: bytes | None = field(default=None, repr=False)  # and the strategy
    libraries: tuple[Mapping[str, object], ...] = field(default=(), repr=False)  # every known one, as stored
    confinement: Confinement = field(default_factory=Confinement)  # of libraries, outside a server

    def with_options(self, **changes: Any) -> "Request":
        return replace(self, options=replace(self.options, **changes))

    def each_build(self) -> list["Request"]:
        return [replace(self, options=options) for options in self.options.each_build()]
