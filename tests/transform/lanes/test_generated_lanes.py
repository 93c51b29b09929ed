"""Random loops with conditions, calls and uneven inner loops compute in lanes just what they did before.

LOOPWRIGHT_TEST_EXAMPLES raises the number of programs, and LOOPWRIGHT_TEST_SEED chooses others.
"""

import os
import platform
import subprocess
from random import Random

import pytest
from mixed_nests import mixed_nest, program
from support import CHECKED, output_of, request

from loopwright.backends.c.guards import without_cost_limits
from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import render
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.transform.lanes.step import Lanes
from loopwright.tuning.load_source import open_request

PROGRAMS = int(os.environ.get("LOOPWRIGHT_TEST_EXAMPLES", "2"))
SEED = os.environ.get("LOOPWRIGHT_TEST_SEED", "")
NESTS = 8  # in each program
NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"


def in_lanes(source, random, flags):
    """The program with the outer loop of each kernel in lanes, where that is accepted."""
    opened = open_request(request(source.encode(), cflags=flags), Runner())
    rewrites = []
    for found in opened.found:
        if found.nest and found.function.startswith("kernel") and found.label == "i":
            try:
                rewrites.append(render(Lanes("i", random.choice([4, 8, 16, 32])).apply(found.nest)))
            except Refusal:
                continue
    assert len(rewrites) >= NESTS // 4
    return apply_rewrites(opened.program.source, rewrites).decode()


def generated(name):
    random = Random(f"{name}{SEED}")
    source = program([mixed_nest(random) for _ in range(NESTS)])
    # Without `restrict`, a load with an unknown subscript has to be watched.
    return source.replace("restrict ", "", source.count("restrict ") // 3), random


@pytest.mark.parametrize("number", range(PROGRAMS))
def test_lanes_compute_what_the_loop_did_under_the_sanitizers(number, tmp_path):
    source, random = generated(number)
    flags = [NATIVE, "-O1"][number % 2]

    new = in_lanes(source, random, flags)

    assert output_of(new, tmp_path, flags, "-O0") == output_of(source, tmp_path, compiler=[*CHECKED, "-O0"])


@pytest.mark.parametrize("number", range(max(PROGRAMS // 2, 1)))
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_lanes_compute_what_the_loop_did_when_optimised(compiler, number, tmp_path):
    source, random = generated(f"{compiler}{number}")
    build = [compiler, "-O2", NATIVE, "-ffp-contract=off", "-w"]

    new = in_lanes(source, random, NATIVE)

    assert output_of(new, tmp_path, compiler=build) == output_of(source, tmp_path, compiler=[*build, "-O0"])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run on this machine itself")
def test_lanes_compute_what_the_loop_did_on_aarch64(tmp_path):
    source, random = generated("aarch64")

    def output(text):
        (file := tmp_path / "program.c").write_text(without_cost_limits(text))
        flags = ["-O1", "-static", "-fsigned-char", "-ffp-contract=off", "-w", "-lm"]
        subprocess.run(["aarch64-linux-gnu-gcc", file, *flags, "-o", tmp_path / "program"], check=True)
        return subprocess.run(["qemu-aarch64", tmp_path / "program"], capture_output=True, check=True).stdout

    assert output(in_lanes(source, random, "-O1")) == output(source)
