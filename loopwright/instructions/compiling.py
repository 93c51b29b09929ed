"""Compiles C to assembly for a CPU, which need not be this machine's."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.compiler import LOCATED_ERROR, Compiler, first_error
from loopwright.instructions.lines import KEEP_MEMORY_ORDER
from loopwright.instructions.processors import Processor
from loopwright.sandbox import Limits, Runner

_LIMITS = Limits(seconds=300, output_bytes=64 << 20)
_FROM_SYSTEM_HEADER = re.compile(rb'^# \d+ ".*"(?: [12])? 3(?: 4)?\n(?:(?!# \d).*\n)*', re.MULTILINE)
_VOLATILE = re.compile(rb'\b(?:__)?volatile(?:__)?\b|"memory"')
_ATOMIC = re.compile(rb"\b_Atomic\b|\b__atomic_(?:load|store|signal_fence)")


def compiled(
    file: Path, processor: Processor, runner: Runner, cc: str | None, cflags: str, extra: Sequence[str] = ()
) -> bytes:
    """Without `cc`, by gcc if there is one for the architecture and it knows the CPU, and else by clang."""
    architecture = processor.architecture
    choices = [cc] if cc else [name for name in (architecture.gnu("gcc"), "clang") if shutil.which(name)]
    failures = []
    for choice in choices:
        # The user's flags come last, so that theirs is the last word on the CPU.
        target = f"--target={architecture.triple}" * ("clang" in choice and not architecture.native)
        compiler = Compiler.of(choice, f"{target} {processor.flag} {cflags}", Path.cwd(), extra)
        arguments = [*compiler.preprocessor_flags, "-x", "c", str(file.absolute())]
        if (outcome := compiler.run(runner, ["-S", "-o", "-", *arguments], _LIMITS)).status == "ok":
            return outcome.stdout + memory_order_line(compiler, arguments, runner)
        if found := LOCATED_ERROR.search(outcome.stderr.decode(errors="replace")):
            raise InputError(found[3], str(file) if found[1] == arguments[-1] else found[1], int(found[2]))
        failures.append(f"{choice} failed: {first_error(outcome)}")
    missing = f"no compiler for {architecture.title} was found; install {architecture.gnu('gcc')} or clang"
    raise InputError("; ".join(failures) or missing, str(file))


def memory_order_line(compiler: Compiler, arguments: Sequence[str], runner: Runner) -> bytes:
    """Assembly does not show which accesses are volatile or atomic, so a last line says if there may be any.

    The C library's headers say `volatile` in every program, so for that only the user's text counts.
    """
    expanded = compiler.run(runner, ["-E", *arguments], _LIMITS)
    text = expanded.stdout
    if (
        expanded.status != "ok"
        or _ATOMIC.search(text)
        or _VOLATILE.search(_FROM_SYSTEM_HEADER.sub(b"", text))
    ):
        return f"{KEEP_MEMORY_ORDER}\n".encode()
    return b""
