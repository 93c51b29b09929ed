"""What another Unix user of the machine can do to a server without tokens, and to the data folder."""

import fcntl
import os
import socket
import subprocess
from pathlib import Path

import pytest
from live_server import eventually, problem

from loopwright.api import peers
from loopwright.cli.progress import hold_machine_lock
from loopwright.service.settings import Settings
from loopwright.store.database import Database
from loopwright.tuning.observer import Observer

pytestmark = pytest.mark.xdist_group("service")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


def curl(*arguments, user=()):
    command = [*user, "curl", "-qs", "--noproxy", "*", "-w", " %{http_code}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@needs_root
def test_a_server_without_tokens_answers_only_its_own_user(open_server):
    job = open_server.submit(mode="static")
    library = ("-H", "Content-Type: application/json", "-d", "{}")
    requests = [(path,) for path in ("/v1/jobs", f"/v1/jobs/{job}", "/", "/metrics", "/readyz")]
    for path, *more in (*requests, ("/v1/libraries", *library)):
        refusal = curl(open_server.url + path, *more, user=NOBODY)
        assert refusal.endswith(" 403")
        assert "answers only the Unix user who runs it" in refusal
        assert not curl(open_server.url + path, *more).endswith(" 403")


@needs_root
def test_a_token_lets_another_user_in(sqlite_server):
    header = f"Authorization: Bearer {sqlite_server.token}"
    assert curl(f"{sqlite_server.url}/v1/jobs", "-H", header, user=NOBODY).endswith(" 200")


def test_a_proxy_does_not_pass_its_callers_off_as_its_own_user(open_server):
    response = open_server.http.get("/v1/jobs", headers={"X-Forwarded-For": "127.0.0.1"})
    assert "through a proxy" in problem(response, 403)


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_only_an_open_connection_has_an_owner(family, host):
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    server = listener.getsockname()[:2]
    with listener, socket.create_connection(server) as client, listener.accept()[0]:
        address = client.getsockname()[:2]
        assert peers.owner_of(address, server) == os.geteuid()
        assert peers.owner_of(server, (host, 1)) is None  # the listener stands for no client
        client.close()
        assert peers.owner_of(address, server) is None


def test_a_job_says_who_holds_the_measuring_lock(start_server, home):
    server = start_server()
    user, name = (NOBODY, "nobody") if os.geteuid() == 0 else ((), Path(f"{home}.lock").owner())
    with Path(f"{home}.lock").open() as lock:
        # By its descriptor, since another user cannot enter the test's folder.
        command = [*user, "flock", f"/dev/fd/{lock.fileno()}", "sh", "-c", "echo held; read line"]
        pipe = subprocess.PIPE
        holder = subprocess.Popen(command, stdin=pipe, stdout=pipe, pass_fds=[lock.fileno()])
    with holder:
        assert holder.stdout.readline() == b"held\n"
        job = server.submit()
        waiting = eventually(lambda: server.job(job)["waiting"])
        held = f"the measuring lock held by user {name} (flock, process {holder.pid} on "
        assert held in waiting
        assert held in server.http.get(f"/jobs/{job}").text
    assert (server.ended(job)["state"], server.job(job)["waiting"]) == ("done", None)


def test_a_command_says_who_holds_the_measuring_lock():
    said = []

    class Releasing(Observer):
        def progressed(self, fraction, activity):
            said.append(activity)
            lock.close()

    with Settings().measuring_lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with hold_machine_lock(Releasing()):
            assert f"process {os.getpid()} on " in said[0]


def open_to_others(folder):
    return [path.name for path in folder.iterdir() if path.stat().st_mode & 0o077]


def test_data_files_are_private_in_a_folder_that_is_not(start_server, home):
    home.mkdir()
    home.chmod(0o755)
    server = start_server()
    server.ended(server.submit())
    assert {"loopwright.db", "loopwright.db-wal", "work"} <= {path.name for path in home.iterdir()}
    assert not open_to_others(home)

    # As an earlier version left them, beside a file of the user's own.
    (home / "corpus").mkdir()
    (home / "notes.txt").touch()
    for path in home.iterdir():
        path.chmod(0o755)
    server.command("history")
    assert (open_to_others(home), home.stat().st_mode & 0o777) == (["notes.txt"], 0o755)


def test_a_database_elsewhere_is_private_behind_a_link_too(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link.db").symlink_to("disk/real.db")
    with Database(f"sqlite:///{tmp_path}/link.db") as database, database.write():
        assert (tmp_path / "disk/real.db-wal").exists()
        assert not open_to_others(tmp_path / "disk")
