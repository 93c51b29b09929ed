"""What is known of one instruction, in terms that are the same for every architecture."""

from dataclasses import dataclass

ZERO = "zr"  # AArch64's zero register carries no value, though some of LLVM's models wait for it
FLAGS = frozenset({"nzcv", "CF", "PF", "AF", "ZF", "SF", "OF"})


@dataclass(frozen=True, slots=True)
class Access:
    """An access of `size` bytes at `base + index * scale + offset`, or anywhere if there is no offset."""

    loads: bool
    stores: bool
    size: int
    base: str | None = None
    index: str | None = None
    scale: int = 1
    offset: int | None = None
    named: bool = False  # a symbol in it would be the whole address
    constant: bool = False  # it reads what nothing can write


@dataclass(frozen=True, slots=True)
class Instruction:
    """A register goes by the name of the widest that holds it: `rax` for `ah`, and `v1` for `s1`."""

    text: str  # as the decoder prints it, so llvm-mca never reads the user's own words
    form: str  # instructions that differ only in registers and constants share one, and are timed alike
    operands: tuple[str, ...]  # its registers as they are written, and then the implicit ones
    reads: frozenset[str]
    writes: frozenset[str]
    access: Access | None = None
    branch: bool = False  # a direct one, which may end a block and never moves
