"""`--reorder-instructions`. The flags name an in-order core, for which there are orders to improve."""

import platform
import re
import subprocess
from dataclasses import replace

import pytest
from support import output_of, request

from loopwright.errors import InputError, Unavailable
from loopwright.sandbox import Runner
from loopwright.tuning.candidates import instruction_order
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options

CPU = "atom" if platform.machine() == "x86_64" else "cortex-a53"
UNSCHEDULED = {"gcc": "-fno-schedule-insns -fno-schedule-insns2", "clang": ""}
KERNEL = """\
void kernel(int n, float *a, const float *b) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            a[i * n + j] += 0.5f * b[i * n + j] * b[i * n + j] + 3 * b[i * n + j];
}
"""
PROGRAM = f"""\
#include <stdio.h>
#include <stdlib.h>
{KERNEL}
int main(void) {{
    int n = 512;
    float *a = calloc(n * n, sizeof *a), *b = malloc(n * n * sizeof *b);
    for (int i = 0; i < n * n; i++) b[i] = i % 13;
    kernel(n, a, b);
    printf("%s %g %g\\n", __FILE__, a[5], a[n * n - 2]);
}}
"""

pytestmark = pytest.mark.usefixtures("timings")


def tuned(source, cc="gcc", observer=None, recorded=(), flags="", **options):
    usual = {"mode": "dynamic", "top_k": 1, "budget": 120, "reorder_instructions": True, "cc": cc}
    asked = request(source, cflags=f"-O2 -mtune={CPU} {UNSCHEDULED[cc]} {flags}", **usual | options)
    return tune(asked, Runner(), observer or Observer(), recorded)


def reordered(result):
    return [c for loop in result.loops for c in loop.candidates if "instructions(" in c.schedule]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_it_is_measured_after_the_winner_and_its_assembly_prints_the_same(tmp_path, cc):
    observer, measurements = Observer(), []
    observer.measured = measurements.append
    result = tuned(PROGRAM, cc, observer, function="kernel")
    (loop,) = result.loops
    winner, candidate = loop.candidates[:2]
    assert winner.schedule == loop.recommended
    assert candidate.schedule == measurements[-1].schedule == f"{winner.schedule}; instructions({CPU})"
    assert (candidate.rank, candidate.status, candidate.guarantee) == (2, "verified", "tested")
    assert candidate.measured == measurements[-1].speedup
    assert result.speedup == pytest.approx(loop.speedup)
    changed, _, before, after = map(int, re.findall(r"\b\d+\b", result.notes[-1].partition("whole file")[2]))
    assert cc == "clang" or (changed > 0 and after < before)
    (tmp_path / "out.s").write_bytes(result.assembly)
    subprocess.run([cc, "out.s", "-o", "out"], cwd=tmp_path, check=True)
    printed = subprocess.run(["./out"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["test.c", *output_of(PROGRAM, tmp_path).split()[1:]]


DEVICE = """
float sample(volatile float *port, float scale) {
    float first = port[0];
    port[1] = scale / 3;
    port[2] = 0;
    return first * scale + port[3] * port[4] * scale;
}
"""


def test_volatile_accesses_elsewhere_in_the_file_keep_their_order_and_debugging_flags_cut_no_block():
    def offsets(assembly):
        body = re.search(rb"^sample:.*?\.cfi_endproc", assembly, re.MULTILINE | re.DOTALL)[0]
        return [int(b"".join(each) or 0) for each in re.findall(rb"(\d*)\(%rdi\)|\[x0(?:, (\d+))?\]", body)]

    assembly = tuned(PROGRAM + DEVICE, function="kernel", flags="-g").assembly
    assert offsets(assembly) == [0, 4, 8, 12, 16]
    assert assembly.endswith(b"# loopwright: keep memory order\n")
    assert b".loc " not in assembly


def test_an_order_that_computes_something_else_is_caught_and_not_delivered(monkeypatch):
    def broken(text, cpu, runner):
        return replace(
            right(text, cpu, runner), text=re.sub(rb"\t(f?)add(?=[sp]s\t|\t[sv])", rb"\t\1sub", text)
        )

    right = instruction_order.reorder
    monkeypatch.setattr(instruction_order, "reorder", broken)
    result = tuned(PROGRAM, function="kernel")
    assert [candidate.status for candidate in reordered(result)] == ["wrong"]
    assert result.assembly is None
    assert "the nest at line 4 failed (wrong" in result.notes[-1]
    assert result.patch


def test_without_a_winner_the_original_is_reordered_and_a_bare_loop_has_no_assembly():
    result = tuned(
        "float a[4096], b[4096];\nfor (int i = 0; i < 4096; i++) a[i] = b[i] * 3;\n", threshold=1000
    )
    assert [(c.schedule, c.status) for c in reordered(result)] == [(f"instructions({CPU})", "verified")]
    assert result.assembly is None
    assert "a bare loop has no function" in result.notes[-1]


def test_without_llvm_the_job_is_tuned_all_the_same(monkeypatch):
    def missing(name, runner):
        raise Unavailable("llvm-mca was not found")

    monkeypatch.setattr(instruction_order, "find_processor", missing)
    result = tuned(KERNEL, args={"n": 512})
    assert result.patch
    assert (reordered(result), result.assembly) == ([], None)
    assert result.notes[-1] == "There is no reordered assembly: llvm-mca was not found."


@pytest.mark.parametrize("options", [{"mode": "static"}, {"mode": "sample"}, {"to": "openmp"}])
def test_it_is_refused_where_nothing_would_time_it(options):
    with pytest.raises(InputError, match="--reorder-instructions is not for"):
        Options(reorder_instructions=True, **options)
