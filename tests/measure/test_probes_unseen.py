"""A probe or a clock beside a nest must leave the compiler knowing what it knew."""

import shutil
import subprocess
import textwrap

import pytest
from support import request

from loopwright.backends.c.rewrite import Rewrite
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.inputs.capture import Capture
from loopwright.measure.profile.clocks import Clocks
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import open_request

COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]
# `forgotten` is defined nowhere, so the program links only if the compiler can tell that it is never called.
SOURCE = textwrap.dedent("""
    struct grid { int rows; double *cells; };
    void forgotten(void);
    __attribute__((noinline)) void kernel(struct grid *grid, double *other) {
        double scratch[64];
        grid->rows = 64;
        for (int i = 0; i < grid->rows; i++) scratch[i] = grid->cells[i] * 2;
        if (grid->rows != 64) forgotten();
        scratch[3] = 1, *other = 2;
        if (scratch[3] != 1) forgotten();
        grid->cells[0] = scratch[(int)grid->cells[1]];
    }
    int main(void) {
        static double cells[64], other;
        struct grid grid = {0, cells};
        for (int pass = 0; pass < 3; pass++) kernel(&grid, &other);
        return 0;
    }""")


def built_and_run(text, compiler, folder):
    (folder / "program.c").write_bytes(text)
    subprocess.run([compiler, "-O2", folder / "program.c", "-o", folder / "program"], check=True)
    subprocess.run([folder / "program"], check=True)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_probe_clobbers_no_field_and_lets_no_local_array_escape(compiler, tmp_path):
    opened = open_request(request(SOURCE, function="kernel"), Runner())
    toolchain, (found,) = Toolchain(opened.program.compiler, Runner(), tmp_path, 1), opened.found
    capture = Capture(toolchain, opened.program.source, [(found.nest, found.outline())])
    (tmp_path / "table").write_bytes(bytes(1 << 16))
    built_and_run(capture.instrumented(), compiler, tmp_path)
    assert [calls for _, calls, *_ in capture._read()[1] if calls] == [3]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_nor_does_a_clock(compiler, tmp_path):
    opened, clocks = open_request(request(SOURCE, function="kernel"), Runner()), Clocks(tmp_path, 1)
    unchanged = Rewrite.unchanged(opened.found[0].nest.site)
    built_and_run(clocks.around(opened.program.source, [unchanged]), compiler, tmp_path)
    assert clocks.read().passes == 3
