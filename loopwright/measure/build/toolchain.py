"""Builds the harness and the libraries that it loads."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Literal, TypeVar

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import Compiler, first_error
from loopwright.ir.outline import OBJECT_PREFIX
from loopwright.measure.verdict import Verdict
from loopwright.sandbox import Limits, Outcome, Runner

MAX_SNAPSHOT_BYTES = 1 << 30
ARGUMENT_BYTES = 1 << 16
MAX_COMPILE_SECONDS = 60.0
HARNESS_SOURCES = ("harness.c", "addresses.h")
HARNESS_FLAGS = (
    *("-O1", "-fPIE", "-pie", "-rdynamic", f'-DOBJECT_PREFIX="{OBJECT_PREFIX}"'),
    *(f"-DARGUMENT_BYTES={ARGUMENT_BYTES}ul", f"-DSNAPSHOT_LIMIT={MAX_SNAPSHOT_BYTES}ul"),
)
Build = Literal["exact", "quick", "timed", "helper"]
FLAGS: dict[Build, tuple[str, ...]] = {
    "exact": ("-fno-fast-math", "-ffp-contract=off"),
    "quick": ("-fno-fast-math", "-ffp-contract=off", "-Og"),  # as exact, and built in a fifth of the time
    "timed": (),
    "helper": ("-O1", "-fno-strict-aliasing"),
}
# These need a run-time library that the harness does not have, or make a library that it cannot load.
_UNUSABLE = (
    "-fsanitize",
    "-fprofile",
    "--coverage",
    "-ftest-coverage",
    "-pg",
    "-g",
    "-fPIE",
    "-fpie",
    "-fno-pi",
)
Edit = Callable[[bytes], bytes]  # of assembly; it may raise BuildFailed
_MAX_ASSEMBLY_BYTES = 64 << 20
T = TypeVar("T")


class BuildFailed(Exception):
    """The message is the compiler's first error."""

    @property
    def verdict(self) -> Verdict:
        return Verdict("compile_error", detail=str(self))


class OutOfTime(Exception):
    """The budget ended before a build or a run did."""


@dataclass(frozen=True, slots=True)
class Library:
    name: str  # within the toolchain's folder
    digest: str

    @staticmethod
    def read(folder: Path, name: str) -> "Library":
        return Library(name, hashlib.sha256(read_regular(folder / name, 1 << 28)).hexdigest())

    def member(self, number: int) -> "Library":
        """One of the forms in a library that was built from `units.nests_unit`."""
        return Library(f"{self.name}#{number}", f"{self.digest}#{number}")


def runtime_source(name: str) -> str:
    return (files("loopwright.measure") / "runtime" / name).read_text()


def read_regular(path: Path, limit: int) -> bytes:
    """Refuses a link or a pipe, which submitted code may have put in the file's place."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(f"{path.name} is not a regular file")
        return file.read(limit)


def write_new(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(data)


def overwrite(path: Path, data: bytes) -> None:
    """Writes in place, for a file that a running process has mapped."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
        file.write(data)


def c_string(path: Path) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in bytes(path)) + '"'


class Toolchain:
    def __init__(self, compiler: Compiler, runner: Runner, folder: Path, threads: int) -> None:
        self.runner, self.folder, self.threads = runner, folder, threads
        # A compiler that is stopped leaves its temporary files behind, so they go where they are removed.
        command = ("env", f"TMPDIR={folder}", *compiler.command)
        flags = tuple(flag for flag in compiler.code_flags if not flag.startswith(_UNUSABLE))
        self.compiler = replace(compiler, command=command, code_flags=flags)
        # For headers that the user's build includes, whose dependency files name them for the view's life.
        self.headers = folder
        self._numbers = count()
        self.harness_runner = runner  # a sandbox, where the harness loads a library that is not the user's
        self.launcher: tuple[str, ...] = ()  # what starts the harness
        self.environment: Mapping[str, str] = {}

    def launching(
        self, launcher: tuple[str, ...], environment: Mapping[str, str], threads: int
    ) -> "Toolchain":
        """Returns a toolchain with the same folder and compiler that starts the harness another way."""
        other = copy(self)
        other.launcher, other.environment, other.threads = launcher, environment, threads
        return other

    def subfolder(self) -> Path:
        path = self.folder / f"folder{next(self._numbers)}"
        path.mkdir()
        return path

    def together(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Runs builds on every core, and returns once all have ended, so that none overlaps a timing."""
        return on_every_core(tasks, self.runner, self.harness_runner)

    def build_harness(self) -> None:
        for name in HARNESS_SOURCES:
            write_new(self.folder / name, runtime_source(name).encode())
        paths = [str(self.folder / "harness.c"), "-o", str(self.folder / "harness"), "-ldl", "-lm"]
        outcome = replace(self.compiler, code_flags=()).run(self.runner, [*HARNESS_FLAGS, *paths])
        if outcome.status != "ok":
            raise InputError(f"the compiler cannot build a program for this machine: {first_error(outcome)}")

    def library(
        self, source: str, build: Build, deadline: float, name: str | None = None, edit: Edit | None = None
    ) -> Library:
        number = next(self._numbers)
        name, unit = name or f"library{number}.so", self.folder / f"unit{number}.c"
        flags = [*FLAGS[build], "-fPIC", "-fno-semantic-interposition", "-pipe"]
        text = source.encode("latin-1")
        if edit:
            text = edit(self.compile(unit, text, [*flags, str(unit), "-S", "-o", "-"], deadline))
            unit = unit.with_suffix(".s")
        linking = ["-shared", "-nostartfiles", "-s", "-Wl,--build-id=none,-z,norelro", "-lm"]
        self.compile(unit, text, [*flags, str(unit), *linking, "-o", str(self.folder / name)], deadline)
        return Library.read(self.folder, name)

    def compile(self, unit: Path, text: bytes, arguments: Sequence[str], deadline: float) -> bytes:
        """Runs the compiler while the file `unit` holds `text`, and returns the compiler's output."""
        limits = build_limits(deadline)
        if "-S" in arguments:
            limits = replace(limits, output_bytes=_MAX_ASSEMBLY_BYTES)
        write_new(unit, text)
        outcome = self.compiler.run(self.runner, arguments, limits)
        unit.unlink(missing_ok=True)
        return build_output(outcome, limits)


def build_limits(deadline: float) -> Limits:
    if (seconds := min(deadline - time.monotonic(), MAX_COMPILE_SECONDS)) <= 0:
        raise OutOfTime
    return Limits(seconds)


def build_output(outcome: Outcome, limits: Limits) -> bytes:
    """Raises OutOfTime if the budget stopped the build, and BuildFailed if the build failed otherwise."""
    if outcome.status == "timeout" and limits.seconds < MAX_COMPILE_SECONDS:
        raise OutOfTime
    if outcome.status != "ok":
        raise BuildFailed(first_error(outcome).split("error: ")[-1])
    return outcome.stdout


def on_every_core(tasks: Sequence[Callable[[], T]], *runners: Runner) -> list[T]:
    """Runs the tasks in threads. An interrupt stops the runners' programs."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        try:
            return list(pool.map(lambda task: task(), tasks))
        except KeyboardInterrupt:
            for runner in runners:
                runner.cancel()
            raise
