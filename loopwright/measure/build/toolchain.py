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
from loopwright.sandbox import Limits, Runner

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
    """With the compiler's words."""


class OutOfTime(Exception):
    """The budget ended before this could."""


@dataclass(frozen=True, slots=True)
class Library:
    name: str  # within the toolchain's folder
    digest: str

    def member(self, number: int) -> "Library":
        """One of the forms in a library that was built from `units.nests_unit`."""
        return Library(f"{self.name}#{number}", f"{self.digest}#{number}")


def runtime_source(name: str) -> str:
    return (files("loopwright.measure") / "runtime" / name).read_text()


def read_regular(path: Path, limit: int) -> bytes:
    """Submitted code may have put a link or a pipe in place of a file that it could reach."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(f"{path.name} is not a regular file")
        return file.read(limit)


def write_new(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(data)


def overwrite(path: Path, data: bytes) -> None:
    """In place, for a file that a running process has mapped."""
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
        # For what the user's build includes. Its dependency files name these for as long as its view lasts.
        self.headers = folder
        self._numbers = count()
        self.harness_runner = runner  # a sandbox, where the harness loads a library that is not the user's
        self.launcher: tuple[str, ...] = ()  # what starts the harness
        self.environment: Mapping[str, str] = {}

    def launching(
        self, launcher: tuple[str, ...], environment: Mapping[str, str], threads: int
    ) -> "Toolchain":
        """The same folder and compiler, with the harness started another way."""
        other = copy(self)
        other.launcher, other.environment, other.threads = launcher, environment, threads
        return other

    def subfolder(self) -> Path:
        path = self.folder / f"folder{next(self._numbers)}"
        path.mkdir()
        return path

    def together(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Runs builds on every core, and returns once all have ended, so that none overlaps a timing."""
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            try:
                return list(pool.map(lambda task: task(), tasks))
            except KeyboardInterrupt:
                self.runner.cancel()
                self.harness_runner.cancel()
                raise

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
        flags, text = (
            [*FLAGS[build], "-fPIC", "-fno-semantic-interposition", "-pipe"],
            source.encode("latin-1"),
        )
        if edit:
            text = edit(self._compile(unit, text, [*flags, str(unit), "-S", "-o", "-"], deadline))
            unit = unit.with_suffix(".s")
        linking = ["-shared", "-nostartfiles", "-s", "-Wl,--build-id=none,-z,norelro", "-lm"]
        self._compile(unit, text, [*flags, str(unit), *linking, "-o", str(self.folder / name)], deadline)
        return Library(name, hashlib.sha256(read_regular(self.folder / name, 1 << 28)).hexdigest())

    def _compile(self, unit: Path, text: bytes, arguments: Sequence[str], deadline: float) -> bytes:
        seconds = min(deadline - time.monotonic(), MAX_COMPILE_SECONDS)
        if seconds <= 0:
            raise OutOfTime
        write_new(unit, text)
        limits = Limits(seconds, output_bytes=_MAX_ASSEMBLY_BYTES) if "-S" in arguments else Limits(seconds)
        outcome = self.compiler.run(self.runner, arguments, limits)
        unit.unlink(missing_ok=True)
        if outcome.status == "timeout" and seconds < MAX_COMPILE_SECONDS:
            raise OutOfTime
        if outcome.status != "ok":
            raise BuildFailed(first_error(outcome).split("error: ")[-1])
        return outcome.stdout
