"""The MPI toolchain: the whole job, and the ranks that it starts."""

import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from kernels_of import request_of
from mpi_programs import MPIS, make_default, run, succeed

from loopwright.folders import write_folder
from loopwright.measure.platforms.mpi import MPI
from loopwright.sandbox import Bubblewrap, Ended, Landlock, Limits, Runner, toolchain_grants
from loopwright.tuning.jobs.port import port
from loopwright.tuning.observer import Observer

SMOOTH = """
void smooth(int steps, int n, int *restrict now, int *restrict next) {
    for (int t = 0; t < steps; t++) {
        for (int i = 1; i < n - 1; i++)
            next[i] = (now[i - 1] + now[i + 1]) / 2;
        for (int i = 1; i < n - 1; i++)
            now[i] = next[i];
    }
}
"""
ECHO = r"""
#include <stdio.h>
int main(void) {
    for (char line[99]; fgets(line, sizeof line, stdin); fflush(stdout))
        fputs(line, stdout);
}
"""
ALONE = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    puts(getenv("LD_PRELOAD") ? "preload" : "no preload");
    fflush(stdout);
    raise(SIGFPE);
}
"""


def sandbox(form, folder):
    if reason := form.missing():
        pytest.skip(reason)
    made = form(folder)
    made.grant(toolchain_grants())
    return made


def test_a_hopeless_design_is_not_given_the_time_that_a_device_needs_to_start(tmp_path, monkeypatch):
    def endless(platform, kernel, sizes):
        design = next(iter(designs(platform, kernel, sizes)))
        waiting = (
            "int pause(void);\n__attribute__((constructor)) static void wait(void) { for (;;) pause(); }\n"
        )
        yield replace(
            design,
            files={name: text + waiting * name.startswith("smooth") for name, text in design.files.items()},
        )

    designs = MPI.designs
    monkeypatch.setattr(MPI, "designs", endless)
    monkeypatch.setattr(MPI, "first_run_seconds", 0.1)
    (tmp_path / "kernel.c").write_text(SMOOTH)
    options = {"to": "mpi", "threads": 2, "budget": 1, "args": {"n": 100, "steps": 1}}

    result = port(request_of(tmp_path / "kernel.c", **options), Runner(), Observer())

    (loop,) = [loop for loop in result.loops if loop.candidates]
    assert [candidate.status for candidate in loop.candidates] == ["timeout"]
    assert float(re.fullmatch(r"no design passed: it ran past (.*) s", loop.reason)[1]) < 60


def test_a_job_in_a_sandbox_writes_a_folder_that_checks_itself_under_mpiexec(tmp_path):
    (jail := tmp_path / "jail").mkdir()
    runner = sandbox(Bubblewrap, jail)
    (jail / "kernel.c").write_text(SMOOTH)
    options = {"to": "mpi", "threads": 2, "budget": 1, "cflags": "-O1", "args": {"n": 5000, "steps": 3}}

    result = port(request_of(jail / "kernel.c", **options), runner, Observer())

    (loop,) = result.loops
    assert loop.recommended.startswith("to(mpi); blocks(i,i#2)"), loop.reason
    assert {(c.status in ("verified", "slower"), c.figures.basis) for c in loop.candidates} == {
        (True, "measured")
    }
    write_folder(tmp_path / "out", result.folder)
    said = succeed(["make", "-s", "check", "RANKS=3"], tmp_path / "out")
    assert said.count("agrees exactly") >= 3
    assert "ported " in said


def test_open_mpi_times_and_checks_a_port_on_more_ranks_than_there_are_cores(tmp_path, monkeypatch):
    make_default("openmpi", tmp_path / "bin", monkeypatch)
    monkeypatch.setenv("HWLOC_SYNTHETIC", "core:1 pu:2")  # one core with two hardware threads
    (tmp_path / "kernel.c").write_text(SMOOTH)
    options = {"to": "mpi", "threads": 2, "budget": 1, "cflags": "-O1", "args": {"n": 5000, "steps": 3}}

    result = port(request_of(tmp_path / "kernel.c", **options), Runner(), Observer())

    (loop,) = result.loops
    assert loop.recommended.startswith("to(mpi); blocks(i,i#2)"), loop.reason
    assert MPI(Runner(), 2).tools.detail.startswith("Open MPI")
    write_folder(tmp_path / "out", result.folder)
    checked = subprocess.run(
        ["make", "-s", "check"], cwd=tmp_path / "out", capture_output=True, text=True, check=False
    )
    assert (checked.returncode, "agrees exactly" in checked.stdout) == (0, True), checked.stderr


def test_the_error_of_open_mpi_is_quoted_without_its_dashes(tmp_path, monkeypatch):
    make_default("openmpi", tmp_path / "bin", monkeypatch)
    (tmp_path / "bin/mpicc.mpich").symlink_to(shutil.which("false"))
    monkeypatch.setenv("OMPI_MCA_plm", "absent")

    tools = MPI(Runner(), 2).tools

    assert (tools.builds, tools.runs) == (True, False)
    assert "(A requested component was not found, or was unable to be opened" in tools.missing[0]


@pytest.mark.parametrize("form", [Landlock, Bubblewrap])
def test_a_sandbox_starts_ranks_with_mpich_whichever_is_the_default(tmp_path, form):
    tools = MPI(sandbox(form, tmp_path), 2).tools

    assert (tools.runs, tools.missing, tools.detail.split()[0]) == (True, (), "MPICH")


def test_a_machine_without_mpi_is_told_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    tools = MPI(Runner(), 2).tools

    assert (tools.builds, tools.runs) == (False, False)
    assert "there is no `mpicc`" in tools.missing[0]
    assert "apt-get install mpich" in tools.missing[0]


@pytest.fixture(scope="module", params=MPIS)
def prepared(request, tmp_path_factory):
    folder, platform = tmp_path_factory.mktemp("ranks"), MPI(Runner(), 3)
    with pytest.MonkeyPatch.context() as monkeypatch:
        make_default(request.param, folder / "bin", monkeypatch)
        platform.prepare(folder)
        assert platform.tools.detail.replace(" ", "").lower().startswith(request.param)
        (folder / "echo.c").write_text(ECHO)
        succeed(["cc", "echo.c", "-o", "echo"], folder)
        yield folder, platform


def test_a_program_that_is_started_by_itself_keeps_its_signals_and_passes_on_no_preload(prepared):
    """Here Open MPI is told to start no helper, so that a fault cannot start helpers without end."""
    folder, platform = prepared
    settings = {**platform.environment(), "HWLOC_COMPONENTS": "", "OMPI_MCA_ess_singleton_isolated": "1"}
    (folder / "alone.c").write_text(ALONE)
    succeed(["cc", "alone.c", "-o", "alone"], folder)

    ran = run(["env", "LD_PRELOAD=./mpi/lw_mpi.so", "./alone"], folder, **settings)

    assert (ran.stdout, ran.returncode) == ("no preload\n", -signal.SIGFPE)


def living(folder):
    """By rank, the processes that run its `echo`."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "exe").readlink() == folder / "echo":
                rank = re.search(rb"PMIX?_RANK=(\d)|$", (process / "environ").read_bytes())[1] or b""
                found[rank.decode()] = int(process.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize("ending", ["closed", "cancelled", "0", "2"])
def test_no_rank_outlives_its_job(prepared, ending):
    (folder, platform), runner = prepared, Runner()
    command = [*platform.launcher(), "./echo"]
    # With hwloc's plugins, starting MPI loads PoCL and LLVM, which catch signals.
    environment = {**platform.environment(), "HWLOC_COMPONENTS": ""}
    conversation = runner.start(command, cwd=folder, limits=Limits(60), env=environment)
    assert conversation.ask("once", 120).strip() == "once"
    ranks = living(folder)
    assert sorted(ranks) == ["0", "1", "2"]

    if ending == "closed":
        conversation.close()
    elif ending == "cancelled":
        runner.cancel()
    else:
        os.kill(ranks[ending], signal.SIGSEGV)
    deadline = time.monotonic() + 60
    while living(folder) and time.monotonic() < deadline:
        time.sleep(0.02)

    assert living(folder) == {}
    if ending.isdigit():
        with pytest.raises(Ended) as ended:
            conversation.ask("again", 60)
        as_a_shell_says = f"exited with status {128 + signal.SIGSEGV}"
        expected = as_a_shell_says if command[0] == "mpiexec" else "was killed by SIGSEGV"
        assert ended.value.outcome.describe() == expected
    conversation.close()
