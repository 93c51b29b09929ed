"""A record of a machine and its compilers, from which a job can be answered for it elsewhere."""

import os
import platform
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from pathlib import Path
from statistics import quantiles
from typing import Any

from loopwright.errors import InputError
from loopwright.frontend.source.command_line import for_this_machine
from loopwright.frontend.source.compiler import first_error
from loopwright.measure import hardware, records
from loopwright.measure.build.toolchain import runtime_source
from loopwright.sandbox import Limits, Outcome, Runner

CPU = "cpu"  # the kind of target whose jobs are patched, not ported
COMPILER_NAME = re.compile(r"cc|(gcc|clang)(-\d{1,2})?", re.ASCII)
_LIMITS = Limits(seconds=60)
_DEFINE = re.compile(r"^#define (\S+) ?(.*)$", re.MULTILINE)
VERSION_MACROS = {
    "clang": ("__clang_major__", "__clang_minor__", "__clang_patchlevel__"),
    "gcc": ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"),
}


@dataclass(frozen=True, slots=True)
class InstalledCompiler:
    """One compiler of a machine."""

    family: str  # gcc or clang
    version: str
    march: str  # what -march=native resolves to
    native: tuple[str, ...]  # the flags that say the same on any machine
    macros: Mapping[str, str]  # predefined without flags
    native_macros: Mapping[str, str]  # those that -march=native adds or changes
    native_removes: tuple[str, ...] = ()  # and those that it takes away

    def predefined(self, native: bool) -> dict[str, str]:
        if not native:
            return dict(self.macros)
        both = {**self.macros, **self.native_macros}
        return {name: value for name, value in both.items() if name not in self.native_removes}


@dataclass(frozen=True, slots=True)
class InstalledPlatform:
    """What a machine has of one platform's toolchain."""

    builds: bool
    runs: bool
    timed: bool  # what runs its code is no simulator or emulator
    detail: str  # versions
    device: str | None
    missing: tuple[str, ...]  # each with how to install it

    def __str__(self) -> str:
        return f"{self.detail}, on {self.device}" if self.runs and self.device else self.detail


@dataclass(frozen=True, slots=True)
class Machine:
    cpu: str
    arch: str
    cores: int
    caches: tuple[int, ...]  # bytes, level 1 first
    vector_bytes: int  # the widest that it has
    devices: tuple[str, ...]
    compilers: Mapping[str, InstalledCompiler]  # by the command's name
    kind: str = CPU
    platforms: Mapping[str, InstalledPlatform] = field(default_factory=dict)  # those that were looked for

    def buildable(self) -> dict[str, InstalledPlatform]:
        return {name: found for name, found in self.platforms.items() if found.builds}

    def to_json(self) -> dict[str, Any]:
        return records.to_json(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Machine":
        return records.from_json(cls, stored)

    def differences(self, other: "Machine") -> list[str]:
        """Lists how the machines differ, each as "what: this machine's, not the other's"."""
        mine, theirs = self._traits(), other._traits()
        found = [
            f"{name}: {mine.get(name, 'missing')}, not {theirs.get(name, 'missing')}"
            for name in mine | theirs
            if mine.get(name) != theirs.get(name)
        ]
        for name in sorted(self.compilers.keys() & other.compilers.keys()):
            if mine[name] == theirs[name]:
                here, there = (m.compilers[name].predefined(True).items() for m in (self, other))
                if macros := sorted({macro for macro, _ in here ^ there}):
                    listed = ", ".join(macros[:5]) + (f" and {len(macros) - 5} more" if macros[5:] else "")
                    found.append(f"{name}: these predefined macros differ: {listed}")
        return found

    def _traits(self) -> dict[str, str]:
        return {
            "kind": self.kind,
            "CPU": self.cpu,
            "architecture": self.arch,
            "cores": str(self.cores),
            "caches": " + ".join(f"{size >> 10} KiB" for size in self.caches),
            "vector width": f"{8 * self.vector_bytes} bits",
            "devices": ", ".join(self.devices) or "none",
            **{name: f"{c.family} {c.version} for {c.march}" for name, c in self.compilers.items()},
            **{name: str(p) if p.runs else f"{p} (cannot run)" for name, p in self.buildable().items()},
        }


def survey(runner: Runner) -> Machine:
    """Describes this machine, with the compilers that work under this runner."""
    compilers, by_file = {}, {}
    with runner.scratch() as folder:
        for name, file in compilers_on_path().items():
            if file not in by_file:
                by_file[file] = _installed(name, runner, folder)
            if installed := by_file[file]:
                compilers[name] = installed
    if not compilers:
        raise InputError("no working C compiler was found; install gcc or clang")
    return Machine(
        cpu=hardware.cpu_name(),
        arch=platform.machine(),
        cores=os.cpu_count() or 1,
        caches=hardware.caches(),
        vector_bytes=max(widest_vector(each.predefined(True)) for each in compilers.values()),
        devices=hardware.devices(),
        compilers=compilers,
    )


def timing_noise(runner: Runner) -> float:
    """How much the time of a fixed loop varies here: its interquartile range over its median."""
    with runner.scratch() as folder:
        (folder / "noise.c").write_text(runtime_source("noise.c"))
        compiler = next(iter(compilers_on_path()), "cc")
        built = _run([compiler, "-O1", "noise.c", "-o", "noise"], runner, folder)
        if built is None or built.status != "ok":
            raise InputError(f"cannot build a program: {first_error(built) if built else 'no compiler'}")
        ran = runner.run([str(folder / "noise")], cwd=folder, limits=_LIMITS)
    if ran.status != "ok":
        raise InputError(f"cannot time a loop: the program {ran.describe()}")
    low, middle, high = quantiles(map(float, ran.stdout.split()), n=4)
    return (high - low) / middle


def compilers_on_path() -> dict[str, Path]:
    """Maps each compiler's name to the file that the name leads to."""
    folders = (Path(folder) for folder in os.get_exec_path())
    names = {file.name for folder in folders for file in folder.glob("[cg][cl]*")}
    found = {name: shutil.which(name) for name in sorted(filter(COMPILER_NAME.fullmatch, names))}
    # A launcher such as ccache is one file under every name.
    real = {name: Path(file).resolve() for name, file in found.items() if file}
    return {name: file if re.search("gcc|clang", file.name) else file / name for name, file in real.items()}


def predefined_macros(command: Sequence[str], runner: Runner, folder: Path) -> dict[str, str] | None:
    """A compiler's predefined macros; None if the compiler is missing or rejects the flags."""
    outcome = _run([*command, "-dM", "-E", "-x", "c", os.devnull], runner, folder)
    if outcome is None or outcome.status != "ok":
        return None
    return dict(_DEFINE.findall(outcome.stdout.decode(errors="replace")))


def accepted_flags(name: str, flags: Sequence[str], runner: Runner, folder: Path) -> list[str]:
    """Returns the flags that this compiler knows."""
    kept = list(flags)
    while kept:
        outcome = _run([name, *kept, "-fsyntax-only", "-x", "c", os.devnull], runner, folder)
        if outcome is None or outcome.status == "ok":
            break
        # What follows a semicolon is a suggestion, which names a good flag.
        errors = " ".join(re.findall(r"error: ([^;\n]*)", outcome.stderr.decode(errors="replace")))
        named = set(re.findall(r"[\w.=+-]+", errors))
        known = [flag for flag in kept if flag not in named and flag.partition("=")[2] not in named]
        kept = known if known != kept else []
    return kept


def identity(macros: Mapping[str, str]) -> tuple[str, str]:
    """A compiler's family and version."""
    family = "clang" if "__clang__" in macros else "gcc"
    return family, ".".join(macros.get(part, "0") for part in VERSION_MACROS[family])


def widest_vector(macros: Mapping[str, str]) -> int:
    return 64 if "__AVX512F__" in macros else 32 if "__AVX__" in macros else 16


def _run(argv: Sequence[str], runner: Runner, folder: Path) -> Outcome | None:
    command = list(takewhile(lambda word: not word.startswith("-"), argv))
    flags = for_this_machine(command, argv[len(command) :])
    try:
        return runner.run([*command, *flags], cwd=folder, limits=_LIMITS, env={"LC_ALL": "C"})
    except (FileNotFoundError, PermissionError):
        return None


def _installed(name: str, runner: Runner, folder: Path) -> InstalledCompiler | None:
    plain = predefined_macros([name], runner, folder)
    if plain is None:
        return None
    family, version = identity(plain)
    native = predefined_macros([name, "-march=native"], runner, folder) or plain
    told = _run([name, "-march=native", "-###", "-E", "-x", "c", os.devnull], runner, folder)
    lines = told.stderr.decode(errors="replace").splitlines() if told else []
    words = next((shlex.split(line) for line in lines if re.match(r" .*cc1", line)), [])
    flags = _clang_native(words) if family == "clang" else [w for w in words if w.startswith("-m")]
    flags = accepted_flags(name, flags, runner, folder)
    march = next((flag.partition("=")[2] for flag in flags if flag.startswith(("-march=", "-mcpu="))), None)
    changed = {macro: value for macro, value in native.items() if plain.get(macro) != value}
    removed = tuple(sorted(plain.keys() - native.keys()))
    return InstalledCompiler(family, version, march or "unknown", tuple(flags), plain, changed, removed)


def _clang_native(words: list[str]) -> list[str]:
    pairs = list(pairwise(words))
    option = "-march" if platform.machine() == "x86_64" else "-mcpu"
    flags = [f"{option}={value}" for word, value in pairs if word == "-target-cpu"]
    if option == "-march":  # elsewhere, features have no flags of their own
        features = sorted(value for word, value in pairs if word == "-target-feature")
        flags += [f"-m{'no-' if feature[0] == '-' else ''}{feature[1:]}" for feature in features]
    return flags
