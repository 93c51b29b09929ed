"""Describes a machine and the toolchain of one job."""

import os
import platform
import re
import shlex
from dataclasses import dataclass, replace

from loopwright.frontend.source.compiler import Compiler
from loopwright.frontend.source.unit import Unit
from loopwright.measure import hardware
from loopwright.measure.cross_preprocess import is_native, recorded_compiler
from loopwright.measure.machine import VERSION_MACROS, Machine
from loopwright.sandbox import Runner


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
    """Describes this machine.

    `unit` is any file as the compiler preprocessed it, for the predefined macros.
    """
    clang = unit.predefined("__clang__") is not None
    asked = ["-###", "-c", "-x", "c", os.devnull] if clang else ["-Q", "--help=target"]
    outcome = compiler.run(runner, asked)
    said = (outcome.stdout + outcome.stderr).decode(errors="replace")
    march = re.search(r'"-target-cpu" "([^"]+)"' if clang else r"-march=[ \t]+(\S+)", said)
    # gcc also names the option as the meaning of -mprefer-avx128, further along a line.
    preferred = re.search(r'(?:^ +|")-mprefer-vector-width=[ \t]*(\d+)', said, re.MULTILINE)
    # Compilers keep to 256 bits even where there are 512, unless told otherwise.
    widest = 64 if unit.predefined("__AVX512F__") else 32 if unit.predefined("__AVX__") else 16
    family = "clang" if clang else "gcc"
    return Target(
        cpu=hardware.cpu_name(),
        arch=platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        caches=hardware.caches(),
        vector_bytes=min(widest, int(preferred[1]) // 8 if preferred else 32),
        compiler=family,
        compiler_version=".".join(unit.predefined(part) or "0" for part in VERSION_MACROS[family]),
        flags=shlex.join(compiler.code_flags),
        march=march[1] if march else "unknown",
    )


def retarget(target: Target, asked: Compiler, machine: Machine) -> Target:
    """Turns the description of a cross compiler's machine into that of the machine that it imitates."""
    return replace(
        target,
        cpu=machine.cpu,
        cores=machine.cores,
        caches=machine.caches,
        flags=shlex.join(asked.code_flags),
        march=recorded_compiler(asked, machine).march if is_native(asked) else target.march,
    )
