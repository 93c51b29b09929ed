"""The porting job and its folder, on a platform of plain C."""

import errno
import os
import subprocess
from dataclasses import replace

import pytest
from kernels_of import request_of
from plain_platform import Plain
from port_jobs import make, ported

from loopwright.errors import InputError
from loopwright.folders import write_folder
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.platforms.base import Tools
from loopwright.tuning.request import Options, Request

SCALE = """
void scale(int n, const int *from, int *to) {
    for (int i = 0; i < n; i++)
        to[i] = 3 * from[i];
}
"""
PROGRAM = """\
#include <stdio.h>
#include "factor.h"
static float grid[300][300], sums[300];
void step(int n) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            grid[i][j] = grid[i][j] * FACTOR + j;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            sums[i] += grid[i][j];
}
int main(void) {
    step(290);
    step(290);
    printf("%a %a\\n", grid[7][9], sums[289]);
}
"""


def test_a_folder_stands_alone_and_its_check_can_fail(tmp_path, monkeypatch):
    (tmp_path / "in/include").mkdir(parents=True)
    (header := tmp_path / "in/include/factor.h").write_text("#define FACTOR 0.5f\n")
    options = Options(
        to="mpi",
        include_dirs=("include",),
        defines=(r"ODD=a\#b$c",),
        cflags="-O1 -ffp-contract=off",
        budget=120,
    )
    result = ported(
        monkeypatch, Plain, Request(PROGRAM.encode(), "my app.c", tmp_path / "in", tmp_path / "in", options)
    )
    subprocess.run(
        ["cc", "-ffp-contract=off", "-I", header.parent, "-xc", "-", "-o", tmp_path / "app"],
        input=PROGRAM.encode(),
        check=True,
    )
    header.unlink()
    write_folder(out := tmp_path / "out", result.folder)

    (loop,) = result.loops
    assert (loop.label, loop.inputs) == ("i+i#2", "captured from the program: n=290 (2 calls)")
    assert (loop.candidates[0].guarantee, loop.candidates[0].figures.basis) == ("proved", "measured")
    checked = make(out, "check", "my_app_ported")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "n=290: agrees exactly\n    original " in checked.stdout
    assert subprocess.check_output(out / "my_app_ported") == subprocess.check_output(tmp_path / "app")

    kernel, host = out / "step_mpi.c", out / "my_app.c"
    kernel.write_text(result.folder["step_mpi.c"].decode().replace("0.5f", "0.50001f"))
    assert "DIFFERS" in (wrong := make(out, "check")).stdout
    host.write_text(host.read_text().replace("== 0.5f", "== 0.25f"))
    assert "NOT RUN" in (skipped := make(out, "check")).stdout
    assert wrong.returncode != 0 != skipped.returncode


class Faulty(Plain):
    def designs(self, kernel, sizes):
        (right,) = super().designs(kernel, sizes)
        ((name, text),) = right.files.items()
        faults = {
            "negative": ("3 * from[i]", "3 * abs(from[i])"),
            "unbuilt": ("return 0", "return nothing"),
            "device": ("return 0", 'fputs("the device is lost\\n", stderr); return 2'),
            "declines": ("for (", "return 1; for ("),
        }
        for fault, change in faults.items():
            yield replace(right, schedule=fault, files={name: "#include <stdio.h>\n" + text.replace(*change)})
        yield replace(right, schedule="right")


def test_each_failure_is_a_result_and_only_a_right_design_is_written(monkeypatch):
    result = ported(
        monkeypatch, Faulty, request_of(SCALE, to="mpi", args={"n": 1000}, cflags="-O1", budget=120)
    )

    (loop,) = result.loops
    outcomes = {each.schedule.removeprefix("to(mpi); "): each for each in loop.candidates}
    assert loop.recommended == "to(mpi); right"
    assert [outcomes[name].status for name in ("negative", "unbuilt", "device", "declines")] == [
        *("wrong", "compile_error", "crashed", "guard_failed")
    ]
    assert outcomes["device"].detail == "the device is lost"
    assert b"abs" not in result.folder["scale_mpi.c"]


def test_without_its_toolchain_a_port_is_written_and_called_untested(monkeypatch):
    class Missing(Plain):
        tools = Tools(builds=False, runs=False, detail="", missing=("install the compiler",))

    result = ported(monkeypatch, Missing, request_of(SCALE, to="mpi", cflags="-O1", args={"n": 10}))

    ((candidate,),) = (loop.candidates for loop in result.loops)
    assert (result.speedup, candidate.status, candidate.figures) == (None, "untested", None)
    assert b"never compiled: install the compiler" in result.folder["README.md"]


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("to[i] = to[from[i]];", "may reach is not known"), ("to[i] = f(i);", "the call to `f`")],
)
def test_a_refused_nest_gives_no_folder(monkeypatch, statement, reason):
    source = "int f(int);" + SCALE.replace("to[i] = 3 * from[i];", statement)

    result = ported(monkeypatch, Plain, request_of(source, to="mpi"))

    (loop,) = result.loops
    assert (result.folder, loop.recommended, loop.refusals[0].line) == ({}, None, 4)
    assert reason in loop.refusals[0].reason


@pytest.mark.parametrize("header", ["GNUmakefile", "check/harness.c", "scale_mpi.c"])
def test_a_header_cannot_take_the_place_of_a_file_of_the_folder(tmp_path, monkeypatch, header):
    (tmp_path / header).parent.mkdir(exist_ok=True)
    (tmp_path / header).write_text("#define UNUSED\n")
    options = Options(to="mpi", cflags="-O0", args={"n": 10})
    request = Request(f'#include "{header}"{SCALE}'.encode(), "scale.c", tmp_path, tmp_path, options)

    with pytest.raises(InputError, match=f"a file of its own called {header}"):
        ported(monkeypatch, Plain, request)


def test_a_design_that_has_passed_outlasts_a_disk_that_fills(monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    class Filling(Plain):
        def designs(self, kernel, sizes):
            (first,) = super().designs(kernel, sizes)
            yield replace(first, schedule="first")
            monkeypatch.setattr(Toolchain, "subfolder", fill)
            monkeypatch.setattr(Toolchain, "library", fill)
            yield replace(first, schedule="second")

    source = SCALE + SCALE.replace("scale", "other")

    result = ported(monkeypatch, Filling, request_of(source, to="mpi", args={"n": 1000}, budget=120))

    assert [loop.recommended for loop in result.loops] == ["to(mpi); first", None]
    assert result.loops[1].reason == "there was no room to port it: No space left on device"
    assert "scale_mpi.c" in result.folder
