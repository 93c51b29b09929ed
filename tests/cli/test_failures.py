"""Full disks, broken databases and faults: a finished result is kept, and a message names the cause."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from forked import COMMAND, Forked
from support import request

from loopwright.client import Client
from loopwright.errors import InputError
from loopwright.measure.bench import Bench
from loopwright.sandbox import Runner
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.jobs.port import port
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer

KERNEL = """\
void f(int n, const double *t, double *s) {
    for (int c = 0; c < n; c++)
        for (int r = 0; r < n; r++)
            s[c] += t[r * n + c];
}
"""
TUNE = ("tune", "k.c", "--mode", "static", "--ranker", "analytic", "--threshold", "0.01")
APPLY = ("apply", "k.c", "--schedule", "unroll(r,2)")
FULL = Path("/dev/full")


@pytest.fixture(autouse=True)
def _kernel(tmp_path):
    (tmp_path / "k.c").write_text(KERNEL)


def on_a_small_disk(folder, script):
    """Runs a shell script with 1 MB mounted on `small`, and with `lw` for the command."""
    (folder / "small").mkdir()
    script = (
        f'mount -t tmpfs -o size=1m none small; lw() {{ "{sys.executable}" -m loopwright "$@"; }}\n{script}'
    )
    return subprocess.run(
        ["unshare", "-Urm", "sh", "-ec", script], cwd=folder, capture_output=True, text=True, check=False
    )


def test_a_disk_that_fills_during_a_job_does_not_lose_its_patch(tmp_path):
    # The job's first run of the compiler comes after its row has been stored. It cannot write on that
    # disk, so it asks through a pipe to have it filled.
    asking = "echo > small/ask; until [ -e small/filled ]; do sleep 0.02; done"
    (tmp_path / "filling-cc").write_text(f'#!/bin/sh\n{asking}\nexec cc "$@"\n')
    (tmp_path / "filling-cc").chmod(0o755)

    done = on_a_small_disk(
        tmp_path,
        f"""export LOOPWRIGHT_HOME=$PWD/small/home
        mkfifo small/ask; exec 3<> small/ask
        (timeout 120 head -n1 <&3; cat /dev/zero > small/fill || touch small/filled) > /dev/null 2>&1 &
        lw {" ".join(TUNE)} --cc ./filling-cc -o out.c 2> small/log
        rm small/fill; lw history --json > history.json""",
    )

    assert done.returncode == 0, done.stderr
    assert "+++ b/k.c" in done.stdout
    assert "not saved in the history" in done.stdout
    assert "disk is full" in done.stdout
    assert (tmp_path / "out.c").read_text() not in ("", KERNEL)
    (job,) = json.loads((tmp_path / "history.json").read_text())["items"]
    assert job["error"] == "its command ended without saving a result"


def test_a_port_that_its_disk_has_no_room_for_is_put_elsewhere(tmp_path):
    done = on_a_small_disk(
        tmp_path,
        """cat /dev/zero > small/fill 2>/dev/null || mkdir spare
        export LOOPWRIGHT_HOME=$PWD/small/home TMPDIR=$PWD/spare
        lw port k.c --to openmp --budget 1 --arg n=8 --out small/out""",
    )

    assert done.returncode == 2
    assert "small/out: cannot write there: No space left on device; the port is in" in done.stderr
    assert (Path(done.stderr.split()[-2]) / "Makefile").is_file()


def test_a_patch_that_cannot_be_written_is_shown(loopwright):
    done = loopwright(*TUNE, "-o", FULL, status=2)

    assert "+++ b/k.c" in done.stdout
    assert "Wrote" not in done.stdout
    assert "/dev/full: cannot be written: No space left on device; the patch is job" in done.stderr


def test_a_job_runs_without_a_history_that_cannot_be_opened(loopwright):
    saved = json.loads(loopwright(*TUNE, "--json").stdout)
    Path(os.environ["LOOPWRIGHT_HOME"], "loopwright.db").write_text("not a database " * 100)

    unsaved = json.loads(loopwright(*TUNE, "--json").stdout)

    assert unsaved.keys() == saved.keys()
    assert (unsaved["id"], unsaved["state"], unsaved["options"]) == (None, "done", saved["options"])
    assert "+++ b/k.c" in unsaved["patch"]
    assert "file is not a database" in unsaved["notes"][-1]


@pytest.mark.parametrize("arguments", [APPLY, ("explain", "k.c"), ("--help",)], ids=lambda words: words[0])
def test_a_full_standard_output_is_named(tmp_path, arguments):
    assert Forked(COMMAND, *arguments, cwd=tmp_path, stdout=FULL, stderr=tmp_path / "said").wait() == 2

    said = (tmp_path / "said").read_text()
    assert said == "loopwright: standard output: cannot be written: No space left on device\n"


def test_a_closed_standard_output_is_named():
    command = ["sh", "-c", '"$0" -m loopwright --version >&-', sys.executable]

    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 2
    assert done.stderr == "loopwright: standard output: cannot be written: Bad file descriptor\n"


@pytest.mark.parametrize(
    ("statement", "status", "message"),
    [
        ("{}['key']", 1, "a fault in Loopwright: KeyError at cli/main.py:"),
        ("open('nowhere/file')", 2, "nowhere/file: No such file or directory"),
        ("bytes(1 << 62)", 1, "out of memory"),
        ("threading.Thread(target=int, args='x').start()", 0, "a fault in Loopwright: ValueError"),
    ],
)
def test_an_unforeseen_error_takes_one_line(tmp_path, statement, status, message):
    code = f"""
import threading
from loopwright.cli.main import app, main
@app.command()
def fail():
    {statement}
main()"""

    assert Forked(code, "fail", cwd=tmp_path, stderr=tmp_path / "said").wait() == status

    (line,) = (tmp_path / "said").read_text().splitlines()
    assert line.startswith(f"loopwright: {message}")


def test_a_loop_of_links_is_bad_input(loopwright, tmp_path):
    (tmp_path / "out.c").symlink_to("out.c")

    assert "out.c: Too many levels of symbolic links" in loopwright(*APPLY, "-o", "out.c", status=2).stderr


def test_a_port_number_that_would_wrap_around_is_refused():
    with pytest.raises(InputError, match="http://HOST:PORT"):
        Client("http://localhost:73536")


@pytest.mark.parametrize("to", [None, "openmp"])
def test_a_search_that_fills_the_temporary_folder_keeps_its_best_variant(monkeypatch, timings, to):
    def filling(bench, variants, deadline, measure=Bench.measure):
        """The second batch does not fit."""
        batches.append(variants)
        if len(batches) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return measure(bench, variants, deadline)

    batches = []
    monkeypatch.setattr(Bench, "measure", filling)
    monkeypatch.setattr(Kind, "batch", 1)
    asked = request(KERNEL, to=to, threads=2, budget=120, args={"n": 300})

    result = (port if to else tune)(asked, Runner(), Observer())

    assert result.loops[0].recommended
    assert len(batches) >= 2
    assert to or any("temporary folder filled" in note for note in result.notes)


def test_a_finished_patch_outlasts_a_temporary_folder_that_fills(tmp_path, timings):
    class Filling(Observer):
        """From the second nest on, the compiler fails as it does on a full disk."""

        def progressed(self, fraction, activity):
            if activity.startswith("g, "):
                (tmp_path / "full").touch()

    full = f'[ -e {tmp_path}/full ] && echo "$@" | grep -q shared && exec cc -xc /dev/null -S -o /dev/full'
    (tmp_path / "filling-cc").write_text(f'#!/bin/sh\n{full}\nexec cc "$@"\n')
    (tmp_path / "filling-cc").chmod(0o755)
    options = {"mode": "dynamic", "top_k": 1, "budget": 120, "args": {"n": 300}}
    asked = request(KERNEL + KERNEL.replace("f(", "g("), cc=str(tmp_path / "filling-cc"), **options)

    result = tune(asked, Runner(), Filling())

    assert [bool(loop.recommended) for loop in result.loops] == [True, False]
    assert result.loops[1].reason == "there was no room to measure it"
    assert "TMPDIR" in result.loops[1].remedy
    assert "+++ b/test.c" in result.patch
