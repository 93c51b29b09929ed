import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import forked
import pytest
from forked import run_command
from servers import reserve_port

from loopwright.client import Client

COMMAND = (sys.executable, "-c", f"from scripted_timings import *; install(ALL_WIN); {forked.COMMAND}")


@pytest.fixture
def loopwright(tmp_path, timings):
    """Runs the command in an empty folder, and insists on its exit status. Every variant wins."""

    def run(*arguments, status=0):
        done = run_command(*arguments, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


class Server:
    """`loopwright serve`, which needs a token, and comes back at the same address."""

    def __init__(self, home):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LOOPWRIGHT_")}
        own = {"LOOPWRIGHT_HOME": str(home), "LOOPWRIGHT_MEASURING_LOCK": f"{home}.lock"}
        own |= {"LOOPWRIGHT_PORTS": "opencl", "PYTHONPATH": str(Path(forked.__file__).parent)}
        self.home, self._environment, self._reservation = home, inherited | own, reserve_port()
        self._port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self.token = run_command("token", "create", "someone", env=self._environment).stdout.strip()

    def start(self):
        command = ["setpriv", "--pdeathsig", "KILL", *COMMAND, "serve", "--port", str(self._port)]
        self._process = subprocess.Popen(command, env=self._environment, stdout=subprocess.PIPE, text=True)
        assert self.url in self._process.stdout.readline()

    def stop(self):
        self._process.terminate()
        self._process.communicate(timeout=120)

    def close(self):
        self.stop()
        self._reservation.close()


@pytest.fixture(scope="session")
def running_server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("server"))) as server:
        server.start()
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_SERVER", running_server.url)
    monkeypatch.setenv("LOOPWRIGHT_TOKEN", running_server.token)
    return running_server


@pytest.fixture
def client(server):
    with Client() as opened:
        yield opened
