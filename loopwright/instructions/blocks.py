"""Cuts assembly into basic blocks: runs of understood instructions with no barrier among them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType

from loopwright.errors import Unavailable
from loopwright.instructions import aarch64
from loopwright.instructions.assembling import Encoded, check, encode
from loopwright.instructions.instruction import Access, Instruction
from loopwright.instructions.lines import Kind, Line, hazard, keeps_memory_order, sorted_lines
from loopwright.instructions.processors import X86_64, Processor
from loopwright.sandbox import Runner

LONGEST = 4096  # a longer run is cut, which bounds the cost of each instruction
_ANYTHING = Access(loads=True, stores=True, size=0)


@dataclass(frozen=True, slots=True)
class Block:
    lines: tuple[int, ...]  # from 0
    instructions: tuple[Instruction, ...]  # only the last may be a branch

    def without(self, barrier: Callable[[Instruction], bool]) -> Iterator["Block"]:
        """Cuts the block at each instruction that turns out to be a barrier."""
        start = 0
        for end in (*(at for at, each in enumerate(self.instructions) if barrier(each)), len(self.lines)):
            if start < end:
                yield Block(self.lines[start:end], self.instructions[start:end])
            start = end + 1

    def in_memory_order(self) -> "Block":
        """The same block, with each access marked as reaching anywhere, so that none passes another."""
        pinned = (replace(each, access=_ANYTHING) if each.access else each for each in self.instructions)
        return Block(self.lines, tuple(pinned))


@dataclass(frozen=True, slots=True)
class Assembly:
    lines: tuple[str, ...]  # its bytes as Latin-1, cut at each line feed
    blocks: tuple[Block, ...]
    hazard: tuple[int, str] | None = None  # the line, from 1, that keeps it from having blocks, and why

    def reordered(self, orders: Iterable[tuple[Block, Sequence[int]]]) -> bytes:
        """Instructions trade lines, with their comments. Every other byte stays, and so do line endings."""
        lines = list(self.lines)
        for block, order in orders:
            if sorted(order) != list(range(len(block.lines))):
                raise ValueError("an order must hold each instruction once")
            for place, chosen in zip(block.lines, order, strict=True):
                ending = "\r" if self.lines[place].endswith("\r") else ""
                lines[place] = self.lines[block.lines[chosen]].removesuffix("\r") + ending
        return "\n".join(lines).encode("latin-1")


def read_assembly(
    text: bytes, processor: Processor, runner: Runner, name: str = "input.s", keep_memory_order: bool = False
) -> Assembly:
    """Raises InputError unless the text assembles for the processor."""
    texts = tuple(text.decode("latin-1").split("\n"))
    lines = list(sorted_lines(texts, processor.architecture))
    if found := hazard(texts, lines, processor.architecture):
        check("\n".join(texts), processor, runner, name)
        return Assembly(texts, (), found)
    wanted = {at for at, line in enumerate(lines) if line.kind is Kind.STATEMENT}
    blocks = _blocks(lines, encode(texts, wanted, processor, runner, name), processor)
    if keep_memory_order or keeps_memory_order(texts):
        blocks = (block.in_memory_order() for block in blocks)
    return Assembly(texts, tuple(blocks))


def _x86_decoder() -> ModuleType:
    """iced-x86 has no wheel for other machines, so there it is installed only on request."""
    try:
        return import_module("loopwright.instructions.x86")
    except ModuleNotFoundError:
        raise Unavailable(
            "reading x86-64 assembly needs iced-x86; install Rust, then `pip install 'loopwright[x86]'`"
        ) from None


def _blocks(lines: Sequence[Line], encoded: dict[int, Encoded], processor: Processor) -> Iterator[Block]:
    decoder = _x86_decoder() if processor.architecture == X86_64 else aarch64
    runs: list[list[tuple[int, Instruction]]] = [[]]
    held = False  # by something unknown before it
    end = None
    for at, line in enumerate(lines):
        if line.kind is Kind.BLANK:
            continue
        instruction, code = None, encoded.get(at)
        if code:
            decoded = decoder.decode(code.code)
            instruction = _relocated(decoded, code) if decoded and not held else None
            held = not (decoded or decoder.is_whole(code.code))
            if (code.section, code.offset) != end or len(runs[-1]) == LONGEST:
                runs.append([])
            end = (code.section, code.offset + len(code.code))
        elif line.kind is Kind.UNWIND:
            del runs[-1][-1:]
        elif line.kind in (Kind.STATEMENT, Kind.OPAQUE):
            held = True
        if instruction:
            runs[-1].append((at, instruction))
        if not instruction or instruction.branch:
            runs.append([])
    for run in filter(None, runs):
        yield Block(tuple(at for at, _ in run), tuple(instruction for _, instruction in run))


def _relocated(instruction: Instruction, code: Encoded) -> Instruction:
    """An offset that the linker fills in is not known."""
    if not (access := instruction.access) or not code.relocations:
        return instruction
    constant = access.named and not access.stores and all(code.relocations)
    return replace(instruction, access=replace(access, offset=None, constant=constant))
