"""The programs hoard 48 MiB or 48 processes for 30 s, and no more, whatever the sandbox does."""

import queue
from pathlib import Path
from unittest import mock

import pytest

from loopwright.sandbox import Caps, Ended, Limits

MIB = 1 << 20
SMALL = Caps(memory_bytes=32 * MIB, processes=16, folder_bytes=16 * MIB)
AMPLE = Limits(60)


@pytest.mark.parametrize(
    ("ways", "description"),
    [
        (
            ["private", "shared", "shared out of sight", "in orphans", "after the first thread"],
            "32 MiB of memory",
        ),
        (["children", "threads"], "16 processes and threads"),
        (["deleted files", "files in tmp"], "16 MiB of files"),
        (["files"], "16 MiB of files"),
        (["empty files"], "16 MiB of files"),
        (["unlistable files"], "16 MiB of files"),
    ],
)
def test_the_outcome_names_the_cap_that_ended_a_hoarder(job, ways, description):
    endings = {way: job.run("./attempts", "hoard", way, caps=SMALL).describe() for way in ways}

    assert endings == dict.fromkeys(ways, f"took the job past {description}")


def test_files_that_are_only_mapped_are_charged_by_the_disks_growth(sandbox, attempts, folder, monkeypatch):
    # Other programs change the real disk's figure as they please.
    readings = iter([0])
    monkeypatch.setattr(
        "loopwright.sandbox.usage.used_bytes", lambda at: next(readings, 48 * MIB * (at == folder))
    )
    (folder / "attempts").hardlink_to(attempts)
    runner = sandbox(folder, SMALL)

    assert runner.run(["sleep", "0.6"], cwd=folder, limits=AMPLE).status == "ok"
    assert (
        runner.run(["./attempts", "hoard", "deleted mapped files"], cwd=folder, limits=AMPLE).cap == "folder"
    )


def test_pages_that_a_fork_shares_count_once(job):
    assert job.run("./attempts", "share", "", caps=Caps(memory_bytes=64 * MIB)).status == "ok"


def test_the_kernel_limits_processes_too_even_for_root(job):
    assert job.attempt("count", "") == "Resource temporarily unavailable"
    threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    assert int(job.run("bash", "-c", "ulimit -Hu", caps=SMALL).stdout) < threads + 1000


def test_each_process_and_file_has_a_cap_of_its_own(job):
    caps = Caps(process_bytes=32 * MIB, file_bytes=2 * MIB)

    assert (
        b"memory exhausted"
        in job.run("dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1", caps=caps).stderr
    )
    assert (
        job.run("sh", "-c", "exec head -c 3M /dev/zero > big", caps=caps).describe()
        == "was killed by SIGXFSZ"
    )


def test_a_jobs_programs_share_its_caps_and_the_greediest_is_ended(sandbox, folder):
    runner = sandbox(folder, SMALL)

    def start(count):
        script = f"read line; for n in $(seq {count}); do sleep 30 & done; echo ready; exec cat"
        return runner.start(["sh", "-c", script], cwd=folder, limits=AMPLE)

    with start(5) as modest, start(12) as greedy:
        assert modest.ask("go", 60) == "ready"
        with pytest.raises(Ended, match="past 16 processes"):  # noqa: PT012
            for _ in range(10**7):
                greedy.ask("go", 60)
        assert modest.ask("still there?", 60) == "still there?"


def test_brief_programs_cannot_fill_the_folder_between_them(sandbox, folder):
    runner = sandbox(folder, SMALL)

    def write(name):
        return runner.run(["sh", "-c", f"head -c 6M /dev/urandom > {name}"], cwd=folder, limits=AMPLE).status

    assert [write(name) for name in "abcd"] == ["ok", "ok", "exceeded", "exceeded"]
    for name in "bcd":
        (folder / name).unlink(missing_ok=True)
    assert write("e") == "ok"


def test_a_program_does_not_outlive_a_fault_in_the_watching(sandbox, folder, monkeypatch):
    monkeypatch.setattr("loopwright.sandbox.usage.tree", mock.Mock(side_effect=MemoryError))
    reported = queue.SimpleQueue()
    monkeypatch.setattr("threading.excepthook", reported.put)

    assert sandbox(folder).run(["sleep", "30"], cwd=folder, limits=AMPLE).status == "crashed"
    assert reported.get(timeout=60).exc_type is MemoryError
