import subprocess
from pathlib import Path

import pytest

from loopwright.errors import InputError
from loopwright.sandbox import Landlock, choose, landlock, launcher
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request

PROGRAM = b"""\
#include <stdlib.h>
void kernel(int n, float *a, const float *b) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            a[i * n + j] += 0.5f * b[i * n + j];
}
int main(void) {
    kernel(512, calloc(512 * 512, sizeof(float)), calloc(512 * 512, sizeof(float)));
    return 0;
}
"""
with_landlock = pytest.mark.skipif(Landlock.missing() is not None, reason="this kernel has no Landlock")


@pytest.fixture
def blocked_bubblewrap(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_a_form_is_chosen_by_its_name(sandbox):
    assert choose(sandbox.name) is sandbox
    assert choose().name == "bubblewrap"


def test_an_unknown_form_is_refused():
    with pytest.raises(InputError, match="choose auto, bubblewrap or landlock"):
        choose("none")


@with_landlock
@pytest.mark.usefixtures("blocked_bubblewrap")
def test_landlock_stands_in_where_namespaces_are_forbidden():
    assert choose() is Landlock


@pytest.mark.usefixtures("blocked_bubblewrap")
def test_with_neither_form_both_reasons_are_given(monkeypatch):
    monkeypatch.setattr(landlock, "kernel_abi", lambda: -1)

    with pytest.raises(InputError, match=r"No permissions to create a namespace.*Linux 5\.13 or later"):
        choose()


def test_a_missing_bubblewrap_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(InputError, match="apt-get install bubblewrap"):
        choose("bubblewrap")


def test_a_bubblewrap_that_hides_nothing_is_refused(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text('#!/bin/sh\nwhile test "$1" != --; do shift; done; shift; exec "$@"\n')
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(InputError, match="does not keep a program from the machine's files"):
        choose("bubblewrap")


def test_a_whole_job_runs_confined_with_its_inputs_captured(sandbox, folder):
    (folder / "test.c").write_bytes(PROGRAM)
    options = Options(function="kernel", mode="dynamic", top_k=1, budget=120)

    (loop,) = tune(Request(PROGRAM, "test.c", folder, folder, options), sandbox(folder), Observer()).loops

    assert loop.inputs == "captured from the program: n=512 (1 call)"
    assert loop.candidates[0].status in ("verified", "slower")


@pytest.mark.parametrize(
    "compiler",
    [
        ["gcc"],
        ["clang"],
        [
            "clang",
            "--target=aarch64-linux-gnu",
            "--sysroot=/usr/aarch64-linux-gnu",
            "-I/usr/aarch64-linux-gnu/include",
        ],
    ],
)
def test_the_launcher_compiles_without_warnings(compiler, tmp_path):
    if compiler[1:] and not Path("/usr/aarch64-linux-gnu/include/stdio.h").exists():
        pytest.skip("libc6-dev-arm64-cross is not installed")
    source = Path(launcher.__file__).parent / "runtime" / "launcher.c"

    subprocess.run([*compiler, "-Wall", "-Wextra", "-Werror", "-c", source], cwd=tmp_path, check=True)
