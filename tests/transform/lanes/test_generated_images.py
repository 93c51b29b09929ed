"""Random filters compute what they did before, with their borders split off and their channels in lanes.

LOOPWRIGHT_TEST_EXAMPLES raises the number of programs, and LOOPWRIGHT_TEST_SEED chooses others.
"""

import os
import platform
import subprocess
from contextlib import suppress
from random import Random

import pytest
from image_nests import Filter, program
from support import CHECKED, output_of, request

from loopwright.backends.c.guards import without_cost_limits
from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import render
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.transform.lanes.borders import Borders
from loopwright.transform.lanes.step import Lanes
from loopwright.transform.loops.linearise import Linearise
from loopwright.transform.loops.specialise import Specialise
from loopwright.tuning.load_source import open_request

PROGRAMS = int(os.environ.get("LOOPWRIGHT_TEST_EXAMPLES", "1"))
SEED = os.environ.get("LOOPWRIGHT_TEST_SEED", "")
FILTERS = 6  # in each program
NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"


def generated(name, flags):
    """A program, and the same with every step that is accepted."""
    random = Random(f"{name}{SEED}")
    filters = [Filter(random) for _ in range(FILTERS)]
    source = program(filters)
    opened = open_request(request(source.encode(), cflags=flags), Runner())
    rewrites = []
    for found in (each for each in opened.found if each.nest and each.function.startswith("kernel")):
        nest, channels = found.nest, filters[int(found.function.removeprefix("kernel"))].channels
        sizes = [("RGB", 3), ("channels", channels), *random.sample([("R", 2), ("r", 1), ("", 1)], 1)]
        steps = [*(Specialise(size, "x", value) for size, value in sizes), Borders("x")]
        steps += [Linearise("x", "c")] if random.random() < 0.8 else []
        for step in (*steps, Lanes("x", random.choice([4, 8, 32, 64]))):
            with suppress(Refusal):
                nest = step.apply(nest)
        rewrites.append(render(nest))
    assert sum("__vector_size__" in each.text for each in rewrites) >= FILTERS // 2
    return source, apply_rewrites(opened.program.source, rewrites).decode()


@pytest.mark.parametrize("number", range(PROGRAMS))
@pytest.mark.parametrize("flags", [NATIVE, "-O1"])
def test_filters_stay_within_their_images_and_keep_their_results(flags, number, tmp_path):
    source, new = generated(f"{flags}{number}", flags)

    assert output_of(new, tmp_path, flags, "-O0") == output_of(source, tmp_path, compiler=[*CHECKED, "-O0"])


@pytest.mark.parametrize("number", range(PROGRAMS))
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_filters_keep_their_results_when_optimised(compiler, number, tmp_path):
    source, new = generated(f"{compiler}{number}", NATIVE)
    build = [compiler, "-O2", NATIVE, "-ffp-contract=off", "-w"]

    assert output_of(new, tmp_path, compiler=build) == output_of(source, tmp_path, compiler=[*build, "-O0"])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run on this machine itself")
def test_filters_keep_their_results_on_aarch64(tmp_path):
    def output(text):
        (file := tmp_path / "program.c").write_text(without_cost_limits(text))
        flags = ["-O0", "-static", "-fsigned-char", "-ffp-contract=off", "-w"]
        subprocess.run(["aarch64-linux-gnu-gcc", file, *flags, "-o", tmp_path / "program"], check=True)
        return subprocess.run(["qemu-aarch64", tmp_path / "program"], capture_output=True, check=True).stdout

    source, new = generated("aarch64", "-O1")

    assert output(new) == output(source)
