"""Measures a CPU's timings from llvm-mca, for just the instructions at hand, so that a new CPU needs no code.

llvm-mca prints an instruction's latency and units, but not which operands are forwarded, nor the rules of
issue. Those are read from the cycle in which it issues the second of two instructions.
"""

import itertools
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from loopwright.errors import InputError
from loopwright.instructions.blocks import Block
from loopwright.instructions.dependences import dependences
from loopwright.instructions.instruction import FLAGS, ZERO, Instruction
from loopwright.instructions.mca import Mca, Usage
from loopwright.instructions.problem import Problem
from loopwright.instructions.processors import AARCH64, X86_64, Processor
from loopwright.instructions.simulator import Pipeline, Timing, Use
from loopwright.sandbox import Runner

# To put beside an instruction: a slow one on a register that is spare, the register's name, and a quick one.
_PROBES = {
    AARCH64: ("madd x{0}, x{0}, x{0}, x{0}", "x{0}", "b #0"),
    X86_64: ("addsd %xmm{0}, %xmm{0}", "zmm{0}", "jmp 0"),
}
_NEAR = 16  # instructions, within which one may be put after a writer of the zero register


class Machine:
    def __init__(self, processor: Processor, runner: Runner) -> None:
        self.processor, self.mca = processor, Mca(processor, runner)
        self._timings: dict[str, Timing | None] = {}  # by form
        self._delays: dict[Hashable, int] = {}
        slow, _, quick = _PROBES[processor.architecture]
        usages = [each for each in self.mca.usages([slow.format(0), quick]) if each]
        if len(usages) < 2:
            raise InputError(f"LLVM has no machine model of {processor.name}; choose a CPU that is like it")
        self._slow, self._quick = (replace(self._timing(each), first_result=each.latency) for each in usages)
        (((dispatched, issued),),) = self.mca.timelines([[slow.format(0)]])
        self.pipeline = Pipeline(self.mca.width, len(self.mca.units), in_order=dispatched == issued)

    def study(self, blocks: Iterable[Block]) -> list[Block]:
        """Measures the blocks' new instructions. Returns the blocks, cut wherever LLVM's model lacks one."""
        blocks = list(blocks)
        forms = {each.form: each for block in blocks for each in block.instructions}
        self._time([each for form, each in forms.items() if form not in self._timings])
        pieces = [p for block in blocks for p in block.without(lambda each: not self._timings[each.form])]
        pairs = {}
        for instructions in (piece.instructions for piece in pieces):
            for earlier, later in _flows(instructions):
                if (key := _pairing(instructions[earlier], instructions[later])) not in self._delays:
                    pairs[key] = (instructions[earlier].text, instructions[later].text)
        for key, ((_, first), (_, second)) in zip(pairs, self.mca.timelines([*pairs.values()]), strict=True):
            self._delays[key] = second - first
        return pieces

    def problem(self, block: Block) -> Problem:
        """The scheduling problem of a block that `study` returned."""
        instructions = block.instructions
        timings = [timing for each in instructions if (timing := self._timings[each.form])]
        feeds: list[list[tuple[int, int]]] = [[] for _ in instructions]
        for earlier, later in _flows(instructions):
            delay = self._delays[_pairing(instructions[earlier], instructions[later])]
            if not self.pipeline.in_order and not timings[later].uses:  # a move, done by renaming
                delay = timings[earlier].latency
            elif not self.pipeline.in_order and not timings[earlier].uses:
                delay = 0
            feeds[earlier].append((later, delay))
        # The cores that could gain nothing from parting a comparison from its branch fuse the two.
        fused = not self.pipeline.in_order and _ends_in_a_test(instructions)
        before = dependences(instructions, self.processor.architecture)
        if fused:
            before[-2] = sorted({*before[-2], *before[-1]} - {len(before) - 2}, reverse=True)
            before[-1] = [len(before) - 2]
        return Problem(self.pipeline, timings, feeds, before)

    def _time(self, instructions: Sequence[Instruction]) -> None:
        usages = self.mca.usages([each.text for each in instructions])
        known = [
            (each, self._timing(usage)) for each, usage in zip(instructions, usages, strict=True) if usage
        ]
        self._timings |= {each.form: None for each in instructions}
        self._timings |= {each.form: timing for each, timing in known}
        if not self.pipeline.in_order:
            return
        slow, register, quick = _PROBES[self.processor.architecture]
        regions: list[tuple[str, str]] = []
        for each, _ in known:
            spare = next(at for at in itertools.count() if register.format(at) not in each.operands)
            for probe in (slow.format(spare), quick):
                regions += [(probe, each.text), (each.text, probe)]
        gaps = [second - first for (_, first), (_, second) in self.mca.timelines(regions)]
        for at, (each, timing) in enumerate(known):
            self._timings[each.form] = self._with_rules(timing, gaps[4 * at : 4 * at + 4])

    def _with_rules(self, timing: Timing, gaps: Sequence[int]) -> Timing:
        """The plainest rules under which the simulator repeats what llvm-mca did beside the probes."""
        tried = []
        firsts = (timing.latency, None, *range(min(timing.latency, self._slow.latency)))
        for begins, ends, first in itertools.product((False, True), (False, True), firsts):
            guess = replace(timing, first_result=first, begins_group=begins, ends_group=ends)
            pairs = (pair for probe in (self._slow, self._quick) for pair in ((probe, guess), (guess, probe)))
            if not (error := sum(abs(self._gap(pair) - gap) for pair, gap in zip(pairs, gaps, strict=True))):
                return guess
            tried.append((error, guess))
        return min(tried, key=lambda each: each[0])[1]

    def _gap(self, pair: tuple[Timing, Timing]) -> int:
        core = self.pipeline.idle(pair, ((), ()))
        core.issue(0)
        return core.earliest(1)

    def _timing(self, usage: Usage) -> Timing:
        uses = sorted(_uses(usage, self.mca.units), key=lambda use: len(use[0]))
        return Timing(usage.micro_operations, usage.latency, tuple(uses), usage.loads, usage.stores)


def _uses(usage: Usage, names: Sequence[str]) -> Iterator[Use]:
    """A unit that got more than its even share was chosen from a group, found by shares and names."""
    for unit, cycles in usage.taken.items():
        share = usage.spread.get(unit, cycles)
        others = sorted(
            (other for other in usage.spread if other not in usage.taken or names[other] == names[unit]),
            key=lambda other: (
                names[other] != names[unit],
                abs(usage.spread[other] - share) > 0.01,
                -len(os.path.commonprefix([names[other], names[unit]])),  # noqa: RUF071 (they are not paths)
                abs(other - unit),
            ),
        )
        group = [unit, *(other for other in others if other != unit)][: max(1, round(cycles / share))]
        yield tuple(sorted(group, reverse=True)), max(1, round(cycles))


def _flows(instructions: Sequence[Instruction]) -> Iterator[tuple[int, int]]:
    """Pairs each instruction that writes a register with each one that would wait for it."""
    writer: dict[str, int] = {}
    for at, instruction in enumerate(instructions):
        writers = {writer[name] for name in instruction.reads if name in writer}
        yield from ((earlier, at) for earlier in sorted(writers))
        writer.update(dict.fromkeys(instruction.writes - {ZERO}, at))
        if ZERO in instruction.writes:  # which of its readers follow it depends on the order
            near = range(max(0, at - _NEAR), min(len(instructions), at + _NEAR))
            yield from ((at, other) for other in near if other != at and ZERO in instructions[other].reads)


def _pairing(writer: Instruction, reader: Instruction) -> Hashable:
    shared = writer.writes & reader.reads
    places = [
        (source, sink)
        for source, name in enumerate(writer.operands)
        if name in shared
        for sink, other in enumerate(reader.operands)
        if name == other
    ]
    return (writer.form, reader.form, *places)


def _ends_in_a_test(instructions: Sequence[Instruction]) -> bool:
    *_, test, branch = instructions[0], *instructions
    return len(instructions) > 1 and branch.branch and bool(test.writes & branch.reads & FLAGS)
