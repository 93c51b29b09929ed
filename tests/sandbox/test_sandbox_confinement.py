"""Each attempt is also made without a sandbox, where it must work: so it is the sandbox that stops it."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jailer
import pytest

from loopwright.sandbox import Limits, remove_folder, toolchain_grants

EVERY_VERSION = pytest.mark.parametrize("form", ["bubblewrap", "landlock", "landlock-1", "landlock-4"])
ON_FILES = [
    *("read", "write", "open for neither", "truncate", "truncate by opening", "read through link"),
    *("chmod", "chmod through link", "chmod by descriptor", "chown", "touch", "set attribute", "watch"),
    *("symbolic link", "named pipe", "hard link", "remove"),
]
ON_PROCESSES = [
    *(
        "environment",
        "command line",
        "state",
        "signal",
        "signal its group",
        "signal a thread",
        "queue a signal",
    ),
    *("signal by descriptor", "signal by input", "limit", "renice", "pin"),
]
TRACING = ["memory", "peek", "trace"]


def worked(job, kind, names, target="", form=None):
    return [name for name in names if job.attempt(kind, name, target, form=form) == "done"]


def widest(job):
    """A GPU worker's grants, with a plain file for its device."""
    root = job.canary.with_name("root")
    for file in ("dev/nvidia0", "dev/sda", "sys/module/nvidia/version"):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
        job.give(root / file)
    return toolchain_grants().with_gpus(root)


@EVERY_VERSION
def test_compilers_and_their_programs_work(job):
    (job.folder / "main.c").write_text(
        '#include <math.h>\n#include <stdio.h>\nint main(int n, char **v) { printf("%g", sqrt(n * 9)); }'
    )
    script = "for cc in gcc clang; do $cc -O2 -march=native main.c -lm -o $cc && ./$cc; done"

    assert job.run("sh", "-c", script).stdout == b"33"


@EVERY_VERSION
def test_a_file_outside_can_be_neither_read_nor_changed(job):
    before = job.canary.stat()
    (job.folder / "soft").symlink_to(job.canary)

    assert worked(job, "file", ON_FILES, job.canary) == []
    assert job.canary.stat().st_ctime_ns == before.st_ctime_ns
    assert worked(job, "file", ON_FILES, job.canary, "plain") == ON_FILES


def test_the_system_is_read_only_and_the_rest_cannot_be_listed(job):
    places = ["/usr/include", "/var", Path(jailer.__file__).parent]

    assert [place for place in places if job.attempt("file", "list", place) == "done"] == ["/usr/include"]
    assert worked(job, "file", ["read", "write"], "/usr/include/stdio.h") == ["read"]


def test_include_reaches_neither_a_file_nor_the_workers_environment(job):
    for name in (job.canary, f"/proc/{job.worker}/environ"):
        (job.folder / "main.c").write_text(f'#include "{name}"\n')
        assert job.run("clang", "-E", "main.c").status == "failed"
        assert job.run("clang", "-E", "main.c", form="plain").status == "ok"


def test_no_process_in_sight_has_the_workers_environment(job):
    script = "env; cat /proc/[0-9]*/environ"

    assert b"LANG=C.UTF-8" in job.run("sh", "-c", script).stdout
    assert b"CANARY" not in job.run("sh", "-c", script).stdout
    assert b"CANARY" in job.run("env", form="plain").stdout


@EVERY_VERSION
def test_the_worker_is_out_of_reach(job):
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    possible = ON_PROCESSES + ([] if yama.exists() and int(yama.read_text()) else TRACING)

    assert worked(job, "process", ON_PROCESSES + TRACING, job.worker) == []
    assert worked(job, "process", possible, job.worker, "plain") == possible


@EVERY_VERSION
def test_a_program_may_signal_and_pin_its_own(job):
    script = "sleep 30 & ./attempts process pin $!; kill $!; wait $!; echo $?; kill -ABRT $$"
    outcome = job.run("sh", "-c", script)

    assert (outcome.stdout, outcome.describe()) == (b"done143\n", "was killed by SIGABRT")


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "abstract", "pair"])
def test_a_listener_is_out_of_reach(job, kind):
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    with socket.socket(family, socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM) as listener:
        if family == socket.AF_INET:
            listener.bind(("127.0.0.1", 0))
            target = listener.getsockname()[1]
        else:
            target = job.folder / "socket"  # even where the job may open files
            listener.bind(f"\0{target}" if kind == "abstract" else str(target))
            if kind != "abstract":
                job.give(target)
        if kind == "tcp":
            listener.listen()

        assert job.attempt("socket", kind, target) != "done"
        job.grants = widest(job)
        assert job.attempt("socket", kind, target) != "done"
        assert job.attempt("socket", kind, target, form="plain") == "done"


def test_no_grant_reaches_the_worker_or_its_files(job):
    job.grants = widest(job)
    (job.folder / "soft").symlink_to(job.canary)

    assert worked(job, "file", ON_FILES, job.canary) == []
    assert worked(job, "process", ON_PROCESSES + TRACING, job.worker) == []
    assert b"CANARY" not in job.run("env").stdout


def test_only_a_gpus_grants_open_its_device_and_what_its_driver_needs(job):
    gpu, root = widest(job), job.canary.with_name("root")
    uses = ["read", "write", "driver's request", "name a thread"]

    job.grants = toolchain_grants()
    assert worked(job, "file", uses, root / "dev/nvidia0") + worked(job, "unseen", ["reserve"]) == []
    job.grants = gpu
    assert worked(job, "file", uses, root / "dev/nvidia0") == uses
    assert job.attempt("unseen", "reserve") == job.attempt("unseen", "reserve", form="plain")
    assert worked(job, "file", uses[:2], root / "sys/module/nvidia/version") == ["read"]
    assert worked(job, "file", uses[:2], root / "dev/sda") == []


def test_nothing_can_be_kept_where_the_caps_do_not_look(job):
    names = ["memfd", "system v", "zero", "new session", "new group"]

    assert worked(job, "unseen", [*names, "namespace"]) == []
    assert worked(job, "unseen", names, form="plain") == names


def test_a_program_has_no_descriptor_but_its_streams_and_no_privilege(job):
    script = (
        "for n in $(seq 3 250); do (: <&$n) 2>/dev/null && echo open $n; done; exec cat /proc/self/status"
    )
    seen = job.run("bash", "-c", script).stdout.decode()
    overriding_modes = 2 if job.user == 0 else 0

    assert "open " not in seen
    assert "NoNewPrivs:\t1" in seen
    assert f"CapPrm:\t{overriding_modes:016x}" in seen


@pytest.mark.parametrize("form", ["bubblewrap"])  # removing it is the same for both
def test_a_deep_and_closed_tree_can_be_removed(job, worker):
    job.run("./attempts", "burrow", "")
    assert (job.folder / "deep").exists()

    worker[0].submit(remove_folder, job.folder).result()

    assert not job.folder.exists()


def detaching(attempts, folder, sleeper):
    (folder / "attempts").hardlink_to(attempts)
    return ["./attempts", "detach", sleeper.argv[1]]


@pytest.mark.parametrize("granted", [False, True])
def test_a_detached_process_ends_with_its_run(sandbox, attempts, folder, sleeper, granted):
    argv, runner = detaching(attempts, folder, sleeper), sandbox(folder)
    if granted:
        runner.grant(toolchain_grants())
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, argv, cwd=folder, limits=Limits(60))
        assert sleeper.starts()
        (folder / "go").touch()

    assert running.result().status == "ok"
    assert sleeper.ends()


@pytest.mark.parametrize("victim", ["worker", "wrapper"])
def test_a_detached_process_ends_with_whatever_is_killed_above_it(sandbox, attempts, folder, sleeper, victim):
    program = (
        "import pathlib, sys; from loopwright.sandbox import *; here = pathlib.Path.cwd();"
        f"{sandbox.__name__}(here).run(sys.argv[1:], cwd=here, limits=Limits(60))"
    )
    command = [sys.executable, "-c", program, *detaching(attempts, folder, sleeper)]
    with subprocess.Popen(command, cwd=folder) as worker:
        assert sleeper.starts()
        wrapper = int(Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text())
        os.kill(worker.pid if victim == "worker" else wrapper, signal.SIGKILL)

    assert sleeper.ends()


def test_a_forked_worker_can_hold_a_conversation(sandbox, folder):
    program = f"""if True:
        import os, pathlib; from loopwright.sandbox import *
        here = pathlib.Path.cwd()
        def talk():
            with {sandbox.__name__}(here).start(["cat"], cwd=here, limits=Limits(60)) as child:
                print(child.ask("hello", 60), flush=True)
        talk()
        os.wait() if os.fork() else talk()
    """

    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=folder, timeout=60) == b"hello\nhello\n"
    )
