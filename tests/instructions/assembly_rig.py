"""Reads, builds and runs assembly for either architecture, on either host."""

import subprocess
import textwrap
from functools import cache

import pytest

from loopwright.instructions.blocks import read_assembly
from loopwright.instructions.dependences import dependences, random_order
from loopwright.instructions.machine import Machine
from loopwright.instructions.processors import AARCH64, X86_64, Processor
from loopwright.sandbox import Runner

RUNNER = Runner()
A53, ATOM = Processor("cortex-a53", AARCH64), Processor("atom", X86_64)
BOTH = pytest.mark.parametrize("processor", [A53, ATOM], ids=lambda each: each.name)


@cache
def machine(processor):
    return Machine(processor, RUNNER)


def read(text, processor, **options):
    data = text if isinstance(text, bytes) else textwrap.dedent(text).encode()
    return read_assembly(data, processor, RUNNER, **options)


def shuffled(assembly, processor, chance):
    """With each block in a random legal order."""
    return assembly.reordered(
        (block, random_order(dependences(block.instructions, processor.architecture), chance))
        for block in assembly.blocks
    )


def printed(text, processor, folder, *more, driver="gcc"):
    """What the program prints: natively on its own architecture, and under qemu-user on the other."""
    architecture = processor.architecture
    (folder / "program.s").write_bytes(text)
    assembler = (
        ["clang", f"--target={architecture.triple}"] if driver == "clang" else [architecture.gnu("gcc")]
    )
    for command in (
        [*assembler, "-c", "program.s"],
        [architecture.gnu("gcc"), "program.o", *more, "-lm", "-o", "program"],
        [*architecture.emulator, "./program"],
    ):
        ran = subprocess.run(command, cwd=folder, capture_output=True, timeout=60, check=False)
        assert ran.returncode == 0, (command, ran.stderr)
    assert ran.stdout
    return ran.stdout
