"""The distinct blocks of a program, with how often each ran."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from loopwright.instructions.blocks import Block, read_assembly
from loopwright.instructions.machine import Machine
from loopwright.instructions.problem import Problem
from loopwright.sandbox import Runner
from loopwright.training.instructions.collecting import Profile


@dataclass(frozen=True, slots=True)
class Sample:
    block: Block
    problem: Problem  # shared with the blocks that differ only in registers and constants
    executions: int


def samples(profiles: Sequence[Profile], machine: Machine, runner: Runner) -> list[Sample]:
    read = [read_assembly(each.assembly.encode("latin-1"), machine.processor, runner) for each in profiles]
    machine.study(block for assembly in read for block in assembly.blocks)  # in one batch
    distinct: dict[Hashable, Block] = {}
    executions: Counter[Hashable] = Counter()
    for profile, assembly in zip(profiles, read, strict=True):
        for block in machine.study(assembly.blocks):
            distinct.setdefault(block.instructions, block)
            executions[block.instructions] += profile.count(block.lines[0])
    problems: dict[Hashable, Problem] = {}
    found = []
    for key, block in distinct.items():
        problem = machine.problem(block)
        found.append(Sample(block, problems.setdefault(problem.key, problem), executions[key]))
    return found
