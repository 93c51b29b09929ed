import signal
import socket

import pytest
from live_server import eventually, is_running

from loopwright.api.server import serve
from loopwright.errors import InputError
from loopwright.sandbox import Bubblewrap
from loopwright.service import workspace
from loopwright.service.history import get_job


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_jobs_resume_after_a_restart_and_nothing_is_left_behind(start_server, home, stop):
    first = start_server()
    running, waiting = first.hanging("hang_once"), first.submit()
    children = first.children()

    with first.http.stream("GET", f"/v1/jobs/{running}/events"):
        first.process.send_signal(stop)
        assert first.process.wait(15) == (-stop if stop == signal.SIGKILL else 0)
    eventually(lambda: not any(map(is_running, children)))
    assert get_job(running)["state"] == ("running" if stop == signal.SIGKILL else "queued")

    second = start_server()
    job = second.job(running, wait=10)  # well inside the dead server's lease
    assert (job["state"], job["attempt"], job["notes"][0]) == ("done", 2, "0 measured")
    assert second.ended(waiting)["state"] == "done"
    eventually(lambda: not list((home / "work").iterdir()))


def test_a_second_server_leaves_a_running_job_alone(start_server):
    first = start_server()
    running = first.hanging()

    second = start_server()

    assert second.ended(second.submit())["state"] == "done"
    assert (second.job(running)["state"], second.job(running)["attempt"]) == ("running", 1)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "lab.invalid"])
def test_only_loopback_is_served(home, host, monkeypatch):
    monkeypatch.delattr(socket, "create_server")  # so that a broken check cannot open a port

    with pytest.raises(InputError, match="loopback only"):
        serve(host, 0)


def test_a_busy_port_is_refused(home):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="already in use"):
        serve("127.0.0.1", taken.getsockname()[1])


def test_there_is_no_server_without_a_sandbox(home, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(InputError, match="bubblewrap is not installed"):
        serve("127.0.0.1", 0)


def test_a_data_folder_that_jobs_could_read_is_refused(database, home, monkeypatch):
    # A sandbox that shows the whole data folder stands for a data folder under /usr.
    monkeypatch.setattr(workspace, "Bubblewrap", lambda _folder: Bubblewrap(home))

    with pytest.raises(InputError, match="submitted code could read"):
        workspace.Workspace(database, home).verify()
