"""Compiles C to assembly for a CPU, which need not be this machine's."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import LOCATED_ERROR, Compiler, first_error
from loopwright.frontend.source.unit import Declaration, Unit
from loopwright.frontend.source.volatile import VOLATILE, words_reached
from loopwright.instructions.lines import KEEP_MEMORY_ORDER
from loopwright.instructions.processors import Processor
from loopwright.sandbox import Limits, Runner

_LIMITS = Limits(seconds=300, output_bytes=64 << 20)
_ATOMIC = re.compile(rb"\b_Atomic\b|\b__atomic_(?:load|store|signal_fence)")
_INLINE = {"inline", "__inline", "__inline__"}
# An inline function with one of these has code only where it is called.
_ONLY_WHERE_CALLED = {"static", "gnu_inline", "__gnu_inline__"}


def compile_to_assembly(
    file: Path, processor: Processor, runner: Runner, cc: str | None, cflags: str, extra: Sequence[str] = ()
) -> bytes:
    """Compiles with `cc`, or else with the architecture's gcc if that knows the CPU, or else with clang."""
    architecture = processor.architecture
    choices = [cc] if cc else [name for name in (architecture.gnu("gcc"), "clang") if shutil.which(name)]
    failures = []
    for choice in choices:
        # The user's flags come last, so that theirs is the last word on the CPU.
        target = f"--target={architecture.triple}" if "clang" in choice and not architecture.native else ""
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
    """Assembly does not show which accesses are volatile or atomic, so a last line says if any may be."""
    expanded = compiler.run(runner, ["-E", *arguments], _LIMITS)
    if expanded.status != "ok" or _ATOMIC.search(expanded.stdout) or _uses_volatile(expanded.stdout):
        return f"{KEEP_MEMORY_ORDER}\n".encode()
    return b""


def _uses_volatile(preprocessed: bytes) -> bool:
    """Whether the code that is compiled, or any declaration that it uses, says `volatile`.

    The C library's headers have the word in every program, in types and functions that few programs use.
    """
    try:
        unit = Unit(preprocessed.decode("latin-1"), "")
    except InputError:
        return True
    emitted = [(each.start, each.end) for each in unit.declarations if _is_emitted(unit, each)]
    return not words_reached(unit, emitted).isdisjoint({*VOLATILE, '"memory"'})


def _is_emitted(unit: Unit, declaration: Declaration) -> bool:
    """Whether a declaration defines a function or a variable that is compiled even if nothing names it."""
    head = set(unit.tokens[declaration.start : declaration.body or declaration.end])
    if declaration.body is None:
        return "=" in head
    kept = not head.isdisjoint({"used", "__used__", "constructor", "__constructor__", "destructor"})
    return kept or head.isdisjoint(_INLINE) or head.isdisjoint(_ONLY_WHERE_CALLED)
