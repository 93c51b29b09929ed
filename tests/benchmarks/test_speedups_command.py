"""The suite of kernels builds cleanly, and the command that measures it checks, saves and draws."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
KERNELS = sorted((BENCHMARKS / "kernels").glob("*.c"))
TINY = """
#include "driver.h"
KERNEL kernel(int n, float *a) { for (int i = 0; i < n; i++) a[i] += a[i] * i; }
int main(void) {
    float *a = random_floats(50000);
    double start = now();
    kernel(50000, a);
    %s
    return report(start, a, 50000 * sizeof *a);
}
"""


def speedups(folder, *arguments):
    command = [sys.executable, BENCHMARKS / "speedups.py", "--budget=2", "--rounds=3", f"--results={folder}"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("flags", [[], ["-DUSE_BLAS"]], ids=["loops", "blas"])
def test_the_kernels_compile_without_warnings(flags):
    probe = subprocess.run(
        ["gcc", "-E", "-include", "cblas.h", "-xc", "/dev/null"], capture_output=True, check=False
    )
    if flags and probe.returncode:
        pytest.skip("cblas.h is not installed")
    files = [file for file in KERNELS if not flags or "USE_BLAS" in file.read_text()]

    built = subprocess.run(
        ["gcc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", *flags, *files],
        capture_output=True,
        text=True,
        check=False,
    )

    assert len(files) >= (5 if flags else 32)
    assert built.returncode == 0, built.stderr


def test_a_result_is_saved_resumed_and_drawn(tmp_path):
    (tmp_path / "tiny.c").write_text(TINY % "")
    first = speedups(tmp_path, tmp_path / "tiny.c")
    assert first.returncode == 0, first.stdout + first.stderr
    file = tmp_path / "tiny.1.json"
    saved = json.loads(file.read_text())
    assert len(saved["seconds"]["gcc"]) == len(saved["seconds"]["Loopwright"]) == 3
    # The median of the ratios is 4, where the ratio of the medians would be 2.
    saved["seconds"] |= {"gcc": [4, 8, 1], "Loopwright": [1, 2, 2]}
    file.write_text(json.dumps(saved))

    resumed = speedups(tmp_path, tmp_path / "tiny.c", "--resume", "--chart", tmp_path / "chart.svg")

    assert "Loopwright  4.00x" in resumed.stdout
    assert {"tiny", "4.00x", "geometric mean"} <= set(
        ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    )


def test_a_program_whose_output_differs_gets_no_figure(tmp_path):
    (tmp_path / "tiny.c").write_text(TINY % "puts(__FILE__);")

    run = speedups(tmp_path, tmp_path / "tiny.c", "--chart", tmp_path / "chart.svg")

    assert run.returncode == 1
    assert "output is not the original's" in run.stdout
    assert [file.name for file in tmp_path.iterdir()] == ["tiny.c"]
