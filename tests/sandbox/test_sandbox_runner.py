"""What the plain runner and the sandbox both promise."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from loopwright.errors import Cancelled
from loopwright.sandbox import Limits, Runner

AMPLE = Limits(30)


def test_a_run_gives_both_streams_and_reads_nothing(runner, folder):
    script = 'cat; pwd; echo "$GREETING" >&2'
    outcome = runner.run(["sh", "-c", script], cwd=folder, limits=AMPLE, env={"GREETING": "hello"})

    assert (outcome.status, outcome.stdout, outcome.stderr) == ("ok", f"{folder}\n".encode(), b"hello\n")


@pytest.mark.parametrize(
    ("script", "limits", "status", "description"),
    [
        ("exit 3", AMPLE, "failed", "exited with status 3"),
        ("exit 255", AMPLE, "failed", "exited with status 255"),
        ("kill -SEGV $$", AMPLE, "crashed", "was killed by SIGSEGV"),
        ("sleep 30", Limits(0.2), "timeout", "ran past 0.2 s"),
        ("exec >&- 2>&-; sleep 30", Limits(0.2), "timeout", "ran past 0.2 s"),
        ("yes", AMPLE, "flooded", "printed more than 1 MiB"),
        ("yes >&2", Limits(30, output_bytes=2048), "flooded", "printed more than 2 KiB"),
        ("echo 0123456789", Limits(30, output_bytes=10), "flooded", "printed more than 10 bytes"),
    ],
)
def test_every_ending_is_described(runner, folder, script, limits, status, description):
    outcome = runner.run(["sh", "-c", script], cwd=folder, limits=limits)

    assert (outcome.status, outcome.describe()) == (status, description)


def test_unkept_output_leaves_its_tail_and_still_counts(runner, folder):
    outcome = runner.run(["seq", "100000"], cwd=folder, limits=AMPLE, keep_output=False)

    assert (outcome.status, len(outcome.stdout)) == ("ok", 4096)
    assert outcome.stdout.endswith(b"\n100000\n")
    assert runner.run(["yes"], cwd=folder, limits=AMPLE, keep_output=False).status == "flooded"


@pytest.mark.parametrize("limits", [AMPLE, Limits(30, memory_bytes=1 << 30)])
@pytest.mark.parametrize("program", ["no-such-program", "./missing", "./data"])
def test_what_is_not_a_program_is_not_found(runner, folder, program, limits):
    (folder / "data").write_text("text")

    with pytest.raises(FileNotFoundError):
        runner.run([program], cwd=folder, limits=limits)


def test_a_background_grandchild_neither_delays_nor_outlives_the_run(runner, folder, sleeper):
    script = f"{sleeper.command} & while ! test -e go; do sleep 0.01; done; echo finished"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, ["sh", "-c", script], cwd=folder, limits=AMPLE)
        assert sleeper.starts()
        (folder / "go").touch()

    assert (running.result().status, running.result().stdout) == ("ok", b"finished\n")
    assert sleeper.ends()


def test_a_timeout_kills_the_whole_group(runner, folder, sleeper):
    outcome = runner.run(["sh", "-c", f"{sleeper.command} & wait"], cwd=folder, limits=Limits(0.3))

    assert outcome.status == "timeout"
    assert sleeper.ends()


def test_cancelling_ends_running_and_later_calls(runner, folder, sleeper):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, sleeper.argv, cwd=folder, limits=AMPLE)
        assert sleeper.starts()
        runner.cancel()

    assert isinstance(running.exception(), Cancelled)
    assert sleeper.ends()
    with pytest.raises(Cancelled):
        runner.run(["true"], cwd=folder, limits=AMPLE)
    with pytest.raises(Cancelled):
        runner.check()


def test_an_interrupt_leaves_no_process(sleeper):
    program = (
        "import pathlib, signal; from loopwright.sandbox import *;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"Runner().run(['sh', '-c', '{sleeper.command} & wait'], cwd=pathlib.Path(), limits=Limits(60))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as parent:
        assert sleeper.starts()
        parent.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in parent.stderr.read()

    assert sleeper.ends()


def test_memory_is_capped_and_cores_are_off(runner, folder):
    allocate = ["dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs=64M"]

    assert runner.run(allocate, cwd=folder, limits=Limits(30, memory_bytes=128 << 20)).status == "ok"
    assert runner.run(allocate, cwd=folder, limits=Limits(30, memory_bytes=32 << 20)).status == "failed"
    assert runner.run(["sh", "-c", "ulimit -c"], cwd=folder, limits=AMPLE).stdout == b"0\n"


def test_scratch_folders_are_writable_and_removed(runner):
    with runner.scratch() as scratch:
        runner.run(["sh", "-c", "echo made > file"], cwd=scratch, limits=AMPLE)
        assert (scratch / "file").read_text() == "made\n"

    assert not scratch.exists()


def test_threads_share_a_runner_and_leak_no_descriptors(runner, folder):
    def echo(number):
        return int(runner.run(["echo", str(number)], cwd=folder, limits=AMPLE).stdout)

    before = len(list(Path("/proc/self/fd").iterdir()))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo, range(24))) == list(range(24))

    assert len(list(Path("/proc/self/fd").iterdir())) <= before


def test_a_kernel_without_process_descriptors_works_too(folder, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open")

    assert Runner().run(["sh", "-c", "sleep 30 & exit 4"], cwd=folder, limits=Limits(10)).returncode == 4
