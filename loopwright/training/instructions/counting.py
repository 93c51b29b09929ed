"""Counts how often each line of a compiler's assembly runs, by adding counters to a copy of it."""

import re
from dataclasses import dataclass

from loopwright.instructions.processors import AARCH64, X86_64, Architecture

COUNTERS = "loopwright_counters"  # 64-bit words: a spare, their number, and then the counts
_FIRST = 2
_TRANSFER = {
    AARCH64: re.compile(r"(b|bl|br|blr|ret|[ct]bn?z|b\.?(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le))$"),
    X86_64: re.compile(r"j|call|ret"),
}
# Neither changes a register or a flag. x86-64 may keep data below the stack pointer, and AArch64 may not.
_INCREMENT = {
    AARCH64: "stp x16, x17, [sp, -16]!; adrp x16, {at}; ldr x17, [x16, :lo12:{at}]; add x17, x17, 1;"
    " str x17, [x16, :lo12:{at}]; ldp x16, x17, [sp], 16",
    X86_64: f"movq %rax, {COUNTERS}(%rip); movq {{at}}(%rip), %rax; leaq 1(%rax), %rax;"
    f" movq %rax, {{at}}(%rip); movq {COUNTERS}(%rip), %rax",
}


@dataclass(frozen=True, slots=True)
class Counted:
    text: str
    starts: tuple[int, ...]  # the line, from 0, at which each counter's stretch starts in the original


def with_counters(assembly: str, architecture: Architecture) -> Counted:
    """Adds a counter to each straight stretch of a program of one thread.

    The program must be compiled without jump tables, whose short offsets might overflow.
    """
    lines: list[str] = []
    starts: list[int] = []
    entered = False
    for number, line in enumerate(assembly.split("\n")):
        word = next(iter(line.partition(architecture.comment)[0].split()), ".")
        if word.endswith(":"):
            entered = True
        elif word[0].isalpha():
            if entered:
                lines.append(_INCREMENT[architecture].format(at=f"{COUNTERS}+{8 * (_FIRST + len(starts))}"))
                starts.append(number)
            entered = bool(_TRANSFER[architecture].match(word))
        lines.append(line)
    table = (
        f".data; .balign 8; .globl {COUNTERS}; {COUNTERS}: .quad 0, {len(starts)}; .fill {len(starts)}, 8, 0"
    )
    return Counted("\n".join([*lines, table, ""]), tuple(starts))
