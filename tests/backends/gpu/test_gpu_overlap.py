"""A CUDA launch that is cut into slices, so that its transfers overlap it, computes what the loop does."""

import subprocess
from dataclasses import replace

import pytest
from gpu_runs import EMULATE, GRID, INNER, LINE, WARNINGS, build, function, run, shaped, sizes_of
from kernels_of import APPLICATIONS, kernel_of

from loopwright.backends.gpu.block import Shape
from loopwright.measure.platforms.cuda import CUDA
from loopwright.sandbox import Runner

PLAIN, RUNS = Shape((4, 2), (2, 1)), Shape((2, 2), (4, 2), True, run=4)
SLICED = {
    "in_place": (f"{LINE} a[i] = a[i] * 2 + b[i + 3];", PLAIN),
    "shifted": ("for (int i = 3; i < n; i++) q[i] = p[i - 3] - p[i + 2];", RUNS),
    "gaps": (f"{GRID} q[i * (m + 5) + j] = p[i * m + j];", RUNS),
    "far_apart": (f"{LINE} a[i] = a[i + n] + 1;", PLAIN),
    "planes": (f"{LINE} for (int c = 0; c < 3; c++) q[c * n + i] = p[3 * i + c];", PLAIN),
    "triangle": (f"{LINE} for (int j = 0; j <= i; j++) d[i * n + j] += a[j];", PLAIN),
    "transposed": (f"{GRID} b[j * n + i] = a[i * m + j];", PLAIN),
    "falling": ("for (int i = n - 1; i >= 0; i--) h[i] += p[n - 1 - i];", PLAIN),
    "strided": ("for (int i = 1; i < n; i += 3) q[i] += p[2 * i];", PLAIN),
    "layers": (f"{INNER} {GRID} b[(k * n + i) * m + j] = a[(k * n + i) * m + j] * a[k];", PLAIN),
    "joined": (f"{LINE} {{ q[i] = p[i]; r[0] *= p[i] | 1; }}", PLAIN),
    "counted": (f"{GRID} q[p[i * m + j] & 7] += 1;", PLAIN),
    "teams": (
        f"{LINE} {{ float s = 0; for (int j = 0; j < m; j++) s = s / 2 + a[i * m + j]; b[i] = s; }}",
        Shape((2, 4), strip=8, teams=True),
    ),
    "convolve": (None, RUNS),
    "threshold": (None, RUNS),
    "multiply": (None, Shape((4, 4), (2, 2), True, 4)),
}
WHOLE = {
    "backward": (f"{LINE} q[n - i] = p[2 * n - 2 * i];", PLAIN),
    "two_launches": (f"{LINE} q[i] = p[i]; {LINE} p[i] = q[n - 1 - i];", PLAIN),
}
SIZES = [(203, 37, 21), (64, 64, 16), (1, 1, 1), (5, 300, 2)]
NOTES = """
#include <stdio.h>
#include <string.h>
extern "C" void loopwright_note(const char *name, double value) {
    if (!strcmp(name, "slices")) fprintf(stderr, "%d\\n", (int)value);
}
"""
# Its arrays are pinned in two pieces, with or without a hole between them.
PINNED_APART = """
#include "port.cu"
int main() {
    const long n = 1 << 20, cut = 700 * 1024;
    for (long hole = 0; hole <= 1024; hole += 1024) {
        int *both[2], wrong = 0;
        for (int *&own : both) {
            own = (int *)aligned_alloc(4096, 4 * n);
            for (long i = 0; i < n; i++) own[i] = (int)i;
            wrong |= cudaHostRegister(own, 4 * cut, 0);
            wrong |= cudaHostRegister(own + cut + hole, 4 * (n - cut - hole), 0);
        }
        wrong |= port((int)n, both[0], both[1]);
        for (long i = 0; i < n; i++) wrong |= both[0][i] + both[1][i] != 2 * i + 7;
        printf("%d", wrong);
    }
}
"""


def built(cases, folder):
    (folder / "notes.h").write_text(NOTES)
    flags = [
        "-DLW_CHUNK=64ul",
        "-DLW_SLICE_CHUNKS=1",
        "-DLW_ANY_WAVE",
        "-DLOOPWRIGHT_CHECK",
        "-include",
        "notes.h",
    ]
    compiler = ["nvcc", "-arch=native", "--fmad=false"] if CUDA(Runner(), 1).timed else [*EMULATE, *WARNINGS]
    build("cuda", cases, folder, flags, compiler)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    cases, folder = [], tmp_path_factory.mktemp("overlap")
    for name, (body, shape) in (SLICED | WHOLE).items():
        kernel = kernel_of(function(body) if body else APPLICATIONS / f"{name}.c")
        cases.append((shaped("cuda", kernel, name, shape), sizes_of(kernel, *SIZES)))
    built(cases, folder)
    return folder


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, SLICED), ({"LW_ALL_PINNED": "1"}, SLICED), ({"LOOPWRIGHT_CUDA_OVERLAP": "0"}, {})],
)
def test_sliced_launches_agree_with_their_loops(program, settings, expected):
    lines, slices = run(program, **settings)

    assert [line for line in lines if not line.endswith(": 0 same")] == []
    assert {line.split()[0] for line, count in zip(lines, slices, strict=True) if int(count)} == set(expected)


def test_a_failure_in_a_late_slice_takes_back_the_results_that_have_arrived(tmp_path):
    kernel = kernel_of(function(f"{LINE} q[i] += 1;"))
    design = shaped("cuda", kernel, "port", PLAIN)
    failing = "    if (lw_skipped.blocks[0] > 100 && threadIdx.x) __syncthreads();\n"
    heading, _, rest = design.files["port.cu"].partition(") {\n")
    design = replace(design, files={**design.files, "port.cu": f"{heading}) {{\n{failing}{rest}"})
    flags = ["-DLW_CHUNK=64ul"]
    build("cuda", [(design, sizes_of(kernel, (2000,), (700,)))], tmp_path, flags)

    lines, (error,) = run(tmp_path)

    assert [line.partition(": ")[2] for line in lines] == ["2 same", "0 same"]
    assert error.startswith("port: CUDA: a transfer or a launch failed")


def test_an_array_may_be_pinned_in_pieces(tmp_path):
    design = shaped("cuda", kernel_of(function(f"{LINE} q[i] = p[i] + 7;")), "port", Shape((128, 1)))
    for name, text in {**design.files, "caller.cu": PINNED_APART}.items():
        (tmp_path / name).write_text(text)
    emulating = [*EMULATE, "-DcudaHostRegister(...)=0"]
    compiler = ["nvcc", "-arch=native"] if CUDA(Runner(), 1).timed else emulating
    subprocess.run([*compiler, "caller.cu", "-o", "driver"], cwd=tmp_path, check=True)

    assert run(tmp_path, LW_ALL_PINNED="1", LW_PINNED_APART="1") == (["00"], [])
