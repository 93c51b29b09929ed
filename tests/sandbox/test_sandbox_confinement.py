import socket
import subprocess
import sys

import pytest

from loopwright.sandbox import Bubblewrap, Limits, bubblewrap, self_test

AMPLE = Limits(60)


def shell(folder, script, *arguments):
    return Bubblewrap(folder).run(["bash", "-c", script, *arguments], cwd=folder, limits=AMPLE)


def test_the_self_test_passes_here():
    assert self_test() is None


def test_the_self_test_says_how_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    assert "apt-get install bubblewrap" in self_test()


def test_the_self_test_repeats_why_bubblewrap_failed(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert "No permissions to create a namespace" in self_test()


@pytest.mark.parametrize("compiler", ["cc", "gcc", "clang"])
def test_compilers_and_their_programs_work(folder, compiler):
    (folder / "main.c").write_text(
        '#include <math.h>\n#include <stdio.h>\nint main(int n, char **v) { printf("%g", sqrt(n * 9)); }'
    )

    assert shell(folder, f"{compiler} -O2 -march=native main.c -lm && ./a.out").stdout == b"3"


def test_files_beside_the_job_are_hidden(folder):
    (canary := folder.parent / "canary").write_text("secret")
    canary.chmod(0o755)

    assert b"No such file" in shell(folder, 'cat "$0"', str(canary)).stderr
    with pytest.raises(FileNotFoundError):
        Bubblewrap(folder).run([str(canary)], cwd=folder, limits=AMPLE)


def test_only_the_job_folder_and_tmp_are_writable(folder):
    script = "for place in . /tmp / /usr /etc /dev /dev/shm; do test -w $place && echo $place; done"

    assert shell(folder, script).stdout.split() == [b".", b"/tmp"]


def test_no_process_inside_has_the_environment_or_any_capability(folder, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_CANARY", "secret")

    seen = shell(folder, "cat /proc/[0-9]*/environ; grep CapEff /proc/self/status").stdout

    assert b"TMPDIR=/tmp" in seen
    assert b"secret" not in seen
    assert b"CapEff:\t0000000000000000" in seen


def test_a_loopback_listener_is_out_of_reach(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"echo hello > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"

        assert subprocess.run(["bash", "-c", script], check=False).returncode == 0
        assert b"refused" in shell(folder, script).stderr


def test_files_and_tmp_are_capped(folder, monkeypatch):
    monkeypatch.setattr(bubblewrap, "FILE_BYTES", 2 << 20)
    monkeypatch.setattr(bubblewrap, "TMPFS_BYTES", 1 << 20)

    assert shell(folder, "exec head -c 3M /dev/zero > big").describe() == "was killed by SIGXFSZ"
    assert b"No space left" in shell(folder, "head -c 3M /dev/zero > /tmp/big").stderr


def test_memory_and_processes_are_capped_by_default(folder):
    kibibytes, processes = map(int, shell(folder, "ulimit -Hd; ulimit -Hu").stdout.split())

    assert kibibytes * 1024 <= bubblewrap.MEMORY_BYTES
    assert processes <= bubblewrap.PROCESSES


def test_even_a_detached_process_dies_with_a_killed_parent(folder, sleeper):
    program = (
        "import pathlib; from loopwright.sandbox import *; here = pathlib.Path.cwd();"
        f"Bubblewrap(here).run(['sh', '-c', 'setsid {sleeper.command} & wait'], cwd=here, limits=Limits(60))"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=folder) as parent:
        assert sleeper.starts()
        parent.kill()

    assert sleeper.ends()
