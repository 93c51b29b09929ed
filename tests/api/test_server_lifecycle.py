import signal
import socket

import pytest
from live_server import eventually, get_job, is_running

from loopwright.api.server import serve
from loopwright.errors import InputError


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


def test_a_second_server_leaves_a_running_job_alone(start_server, tmp_path):
    first = start_server()
    running = first.hanging()

    second = start_server(measuring_lock=tmp_path / "lock")  # or it would wait for the first to finish

    assert second.ended(second.submit())["state"] == "done"
    assert (second.job(running)["state"], second.job(running)["attempt"]) == ("running", 1)


def test_a_busy_port_is_refused(home):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="already in use"):
        serve("127.0.0.1", taken.getsockname()[1])
