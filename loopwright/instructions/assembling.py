"""Has a real assembler turn each line into bytes, so that no second parser has to agree with it."""

import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import LOCATED_ERROR, first_error
from loopwright.instructions.objects import Object, read_object
from loopwright.instructions.processors import (
    AARCH64,
    ARCHITECTURES,
    Architecture,
    Processor,
    llvm_tool,
    run_tool,
)
from loopwright.sandbox import Runner

_MARK = "loopwright.line."
_ELSEWHERE = re.compile(r'^[ \t]*#[ \t]*(?:line )?\d+ +".*$', re.MULTILINE)
_LARGEST_OBJECT = 256 << 20


@dataclass(frozen=True, slots=True)
class Encoded:
    code: bytes
    section: int
    offset: int
    relocations: tuple[bool, ...]  # for each, whether it names read-only data


def encode(
    lines: Sequence[str], wanted: Collection[int], processor: Processor, runner: Runner, name: str
) -> dict[int, Encoded]:
    """Assembles the file, and returns the bytes of each wanted line that gives code. Raises InputError."""
    # A line ends at the next line's label. Reading a label takes longer than assembling a line does.
    marked = (
        f"{_MARK}{at}:\n{line}" if at in wanted or at - 1 in wanted else line
        for at, line in enumerate([*lines, ""])
    )
    with runner.scratch() as folder:
        if _complaint("\n".join(marked), processor.architecture, processor.name, runner, folder):
            check("\n".join(lines), processor, runner, name)
            return {}  # only the labels were refused
        path = folder / "output.o"
        if path.is_symlink() or path.stat().st_size > _LARGEST_OBJECT:
            raise InputError(f"it assembles to more than {_LARGEST_OBJECT >> 20} MiB", name)
        try:
            built = read_object(path.read_bytes())
        except ValueError:
            return {}
    return {at: found for at in wanted if (found := _between(built, at))}


def _between(built: Object, line: int) -> Encoded | None:
    start, end = built.labels.get(f"{_MARK}{line}"), built.labels.get(f"{_MARK}{line + 1}")
    if not start or not end or start[0] != end[0] or not 0 < end[1] - start[1] <= 15:
        return None
    relocated = built.relocations.get(start[0], {})
    relocations = tuple(relocated[at] for at in range(start[1], end[1]) if at in relocated)
    return Encoded(built.code[start[0]][start[1] : end[1]], *start, relocations)


def check(text: str, processor: Processor, runner: Runner, name: str) -> None:
    """Raises InputError, with the line, unless the text assembles."""
    text = _ELSEWHERE.sub("", text)  # or errors would be reported at lines of the C source
    own = processor.architecture
    with runner.scratch() as folder:
        if not (complaint := _complaint(text, own, processor.name, runner, folder)):
            return
        line, cause = complaint
        if line and line <= len(lines := text.split("\n")):
            cause += f": {' '.join(lines[line - 1].split())[:80]!a}"
        for other in ARCHITECTURES:
            if other != own and not _complaint(text, other, "generic", runner, folder):
                cause = f"this is {other.title} assembly, and {processor.name} is {own.title} ({cause})"
                raise InputError(cause, name, line)
    raise InputError(f"it does not assemble for {processor.name}: {cause}", name, line)


def _complaint(
    text: str, architecture: Architecture, cpu: str, runner: Runner, folder: Path
) -> tuple[int | None, str] | None:
    """The line and cause of an error; None if llvm-mc or GNU as takes the text.

    Each assembler refuses directives that the other's compiler writes.
    """
    (folder / "input.s").write_bytes(text.encode("latin-1") + b"\n")
    commands = [[llvm_tool("llvm-mc"), f"-triple={architecture.triple}", f"-mcpu={cpu}", "-filetype=obj"]]
    if shutil.which(gnu := architecture.gnu("as")):
        commands.append([gnu, "-march=all"] if architecture == AARCH64 else [gnu])
    complaints: list[tuple[int | None, str]] = []
    for command in commands:
        outcome = run_tool(runner, [*command, "input.s", "-o", "output.o"], folder)
        if outcome.status == "ok":
            return None
        said = outcome.complaint().replace(": Error: ", ": error: ").replace(": Fatal error: ", ": error: ")
        found = next((each for each in LOCATED_ERROR.finditer(said) if each[1] == "input.s"), None)
        complaints.append((int(found[2]), found[3][:200]) if found else (None, first_error(outcome)[:200]))
    # The text is in the dialect of the assembler that read further.
    return max(complaints, key=lambda each: each[0] or 0)
