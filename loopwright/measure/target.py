"""Describes this machine and its toolchain."""

import os
import platform
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from loopwright.frontend.compiler import Compiler
from loopwright.frontend.unit import Unit
from loopwright.sandbox import Runner

_USUAL_CACHES = (32 << 10, 512 << 10, 8 << 20)


@dataclass(frozen=True, slots=True)
class Target:
    """A machine with a toolchain."""

    cpu: str
    arch: str
    cores: int
    caches: tuple[int, ...]  # bytes, level 1 first
    vector_bytes: int
    compiler: str
    compiler_version: str
    flags: str
    march: str  # what the flags resolve to


def describe(compiler: Compiler, unit: Unit, runner: Runner) -> Target:
    """`unit` is any file as this compiler preprocesses it, for the predefined macros."""
    clang = unit.predefined("__clang__") is not None
    asked = ["-###", "-c", "-x", "c", os.devnull] if clang else ["-Q", "--help=target"]
    outcome = compiler.run(runner, asked)
    said = (outcome.stdout + outcome.stderr).decode(errors="replace")
    march = re.search(r'"-target-cpu" "([^"]+)"' if clang else r"-march=[ \t]+(\S+)", said)
    preferred = re.search(r"-mprefer-vector-width=\s*(\d+)", said)
    # Compilers keep to 256 bits even where there are 512, unless told otherwise.
    widest = 64 if unit.predefined("__AVX512F__") else 32 if unit.predefined("__AVX__") else 16
    parts = ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
    parts = parts if clang else ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
    return Target(
        cpu=_cpu_name(),
        arch=platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        caches=_caches(),
        vector_bytes=min(widest, int(preferred[1]) // 8 if preferred else 32),
        compiler="clang" if clang else "gcc",
        compiler_version=".".join(unit.predefined(part) or "0" for part in parts),
        flags=shlex.join(compiler.code_flags),
        march=march[1] if march else "unknown",
    )


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _cpu_name() -> str:
    text = _read(Path("/proc/cpuinfo"))
    found = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    part = re.search(r"^CPU part\s*: (.+)$", text, re.MULTILINE)
    return found[1] if found else f"{platform.machine()} part {part[1]}" if part else platform.machine()


def _caches() -> tuple[int, ...]:
    sizes = []
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        size = re.fullmatch(r"(\d+)([KM])", _read(folder / "size"))
        if size and _read(folder / "type") != "Instruction":
            sizes.append(int(size[1]) << (10 if size[2] == "K" else 20))
    return tuple(sorted(sizes)) or _USUAL_CACHES
