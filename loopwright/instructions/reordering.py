"""Reorders a file of assembly, keeping each block as it is unless llvm-mca finds the new order quicker."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.errors import InputError
from loopwright.instructions.assembling import check
from loopwright.instructions.blocks import Assembly, Block, read_assembly
from loopwright.instructions.dependences import dependences, is_legal
from loopwright.instructions.machine import Machine
from loopwright.instructions.models import Model, shipped_model
from loopwright.instructions.processors import find_processor
from loopwright.instructions.schedulers import Relation, schedule
from loopwright.sandbox import Runner

MAX_ASSEMBLY_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class Change:
    line: int  # of the block's first instruction, from 1
    instructions: int
    cycles_before: int
    cycles_after: int


@dataclass(frozen=True, slots=True)
class Reordered:
    """Cycles are llvm-mca's, for each block run once from an idle core. Barriers are not counted."""

    text: bytes
    cpu: str  # LLVM's name, also where `native` was asked for
    in_order: bool
    model: str  # the CPU for which the preference was learned, or `general`
    blocks: int
    instructions: int  # in those
    cycles_before: int
    cycles_after: int
    changes: tuple[Change, ...]
    notes: tuple[str, ...]  # what was left in place, where a user would not expect it

    @property
    def blocks_changed(self) -> int:
        return len(self.changes)


def reorder(
    text: bytes,
    cpu: str,
    runner: Runner,
    *,
    name: str = "input.s",
    model: Model | None = None,
    keep_memory_order: bool = False,
) -> Reordered:
    """Raises InputError for an unknown CPU or text that does not assemble, and Unavailable without LLVM."""
    if len(text) > MAX_ASSEMBLY_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_ASSEMBLY_BYTES >> 20} MiB", name)
    processor = find_processor(cpu, runner)
    assembly = read_assembly(text, processor, runner, name, keep_memory_order)
    machine = Machine(processor, runner)
    model = model or shipped_model(processor.name)
    if isinstance(model.preference, Relation) and model.cpu != processor.name:
        raise InputError(
            f"the model knows the instruction classes of {model.cpu}, not those of {processor.name}"
        )
    blocks = machine.study(assembly.blocks)
    proposed: dict[int, list[int]] = {}
    for at, block in enumerate(blocks):
        runner.check()
        if (problem := machine.problem(block)).has_choice:
            order = schedule(problem, model.preference)
            if problem.cycles(order) < problem.cycles(range(problem.size)):
                proposed[at] = order
    regions = [region(block, range(len(block.lines))) for block in blocks]
    cycles = machine.mca.cycles(regions + [region(blocks[at], order) for at, order in proposed.items()])
    kept = {
        at: after for at, after in zip(proposed, cycles[len(blocks) :], strict=True) if after < cycles[at]
    }
    for at in kept:
        if not is_legal(proposed[at], dependences(blocks[at].instructions, processor.architecture)):
            raise RuntimeError(f"{name}:{blocks[at].lines[0] + 1}: the scheduler broke a dependence")
    result = assembly.reordered((blocks[at], proposed[at]) for at in kept)
    notes = [] if assembly.blocks else [_why_no_blocks(assembly)]
    if any(line.lstrip().startswith((".loc ", ".loc\t")) for line in assembly.lines):
        notes.append("its debugging information cuts the blocks short; compile without -g to gain more")
    try:
        if kept:
            check(result.decode("latin-1"), processor, runner, name)
    except InputError as error:  # such as an `adr` that was only just in range
        notes.append(f"nothing was moved, since in the new order {error.cause}")
        result, kept = text, {}
    count = sum(len(block.lines) for block in blocks)
    if unknown := sum(len(block.lines) for block in assembly.blocks) - count:
        notes.append(f"LLVM's model of {processor.name} lacks {unknown} of the instructions, which stay put")
    changes = tuple(
        Change(blocks[at].lines[0] + 1, len(blocks[at].lines), cycles[at], kept[at]) for at in kept
    )
    before = sum(cycles[: len(blocks)])
    after = before - sum(each.cycles_before - each.cycles_after for each in changes)
    in_order = machine.pipeline.in_order
    return Reordered(
        result, processor.name, in_order, model.cpu, len(blocks), count, before, after, changes, tuple(notes)
    )


def _why_no_blocks(assembly: Assembly) -> str:
    if assembly.hazard:
        return f"line {assembly.hazard[0]}: nothing was moved, since {assembly.hazard[1]}"
    if "\r" in assembly.lines[0].rstrip():
        return "nothing was moved, since its lines end in carriage returns alone; use line feeds"
    return "it holds no instruction that may move"


def region(block: Block, order: Sequence[int]) -> list[str]:
    return [block.instructions[at].text for at in order]
