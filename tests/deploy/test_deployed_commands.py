"""Runs the files' own commands, settings and probes as local processes, with no privileges.

Only places change: hosts and ports become throwaway servers on loopback, and paths move into a test folder.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import deployed
import httpx
import pytest
from servers import Postgres, reserve_port

from loopwright.sandbox import Landlock

PATIENCE = 240
SOURCE = """
void kernel(int n, float a[n][n], float b[n][n]) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            a[i][j] += b[i][j];
}
"""
pytestmark = pytest.mark.skipif(Landlock.missing() is not None, reason="this kernel has no Landlock")


class Site:
    def __init__(self, folder, stack, database_url):
        self._folder, self._stack, self.processes = folder, stack, {}
        self.api_port, redis_port = (stack.enter_context(reserve_port()).getsockname()[1] for _ in "ab")
        database = urlsplit(database_url)
        self._places = {
            r"@postgres:5432/loopwright$": f"@127.0.0.1:{database.port}{database.path}",
            r"@redis:6379/": f"@127.0.0.1:{redis_port}/",
            r"^0\.0\.0\.0$": "127.0.0.1",
            r"^5432$": str(database.port),
            r"^6379$": str(redis_port),
            r"(^|(?<=127\.0\.0\.1:))8000\b": str(self.api_port),
        }

    def local(self, word):
        return next(
            (re.sub(old, new, word) for old, new in self._places.items() if re.search(old, word)), word
        )

    def _launch(self, name, program, argv):
        root = self._folder / name
        for place in ["/tmp", *program.writable]:
            (root / place[1:]).mkdir(parents=True, exist_ok=True)
        given = {"TMPDIR": "/tmp", "LOOPWRIGHT_MEASURING_LOCK": "/tmp/lock", **program.env}
        env = {
            key: f"{root}{value}" if value[0] == "/" else self.local(value) for key, value in given.items()
        }
        env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        bare = [
            "setpriv",
            "--no-new-privs",
            "--pdeathsig=TERM",
            *["--bounding-set=-all"] * (os.getuid() == 0),
        ]
        return {"args": [*bare, *map(self.local, argv)], "env": env, "cwd": root}

    def run(self, name, program, argv):
        launch = self._launch(name, program, argv)
        return subprocess.run(**launch, capture_output=True, text=True, timeout=PATIENCE, check=False)

    def start(self, name, program, *more):
        launch = self._launch(name, program, [*program.argv, *more])
        with (self._folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(**launch, stdout=log, stderr=log, start_new_session=True)
        self.processes[name] = process
        self._stack.callback(_end, process)

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def passes(self, name, program, probe):
        if isinstance(probe, list):
            return self.run(name, program, probe).returncode == 0
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(self.local(probe), trust_env=False).status_code == 200
        return False

    def await_health(self, name, program):
        assert program.probes
        deadline = time.monotonic() + PATIENCE
        for probe in program.probes:
            while not self.passes(name, program, probe):
                assert self.processes[name].poll() is None, self.log(name)
                assert time.monotonic() < deadline, self.log(name)
                time.sleep(0.5)


def _end(process):
    """Kills its whole session, since tini gives its child a process group of its own."""
    if process.poll() is None:
        for other in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(int(other.name)) == process.pid:
                    os.kill(int(other.name), signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="module")
def database_server():
    with Postgres() as server:
        yield server


def finished(client, **job):
    accepted = client.post("/v1/jobs", json={"source": SOURCE, "args": {"n": 256}, **job})
    assert accepted.status_code == 202, accepted.text
    deadline = time.monotonic() + PATIENCE
    while (job := client.get(accepted.headers["Location"], params={"wait": 5}).json())["state"] != "done":
        assert job["state"] in ("queued", "running"), job
        assert time.monotonic() < deadline, job
    return job["loops"][0]["candidates"][0]


@pytest.mark.parametrize("read", [deployed.compose, deployed.kubernetes])
def test_the_stack_starts_passes_its_probes_tunes_a_loop_and_drains(read, database_server, tmp_path):
    secrets = deployed.new_secrets() | {"POSTGRES_PASSWORD": urlsplit(database_server.url).password}
    programs = read(secrets)
    if read is deployed.compose:
        programs["lab-machine"] = deployed.systemd("lab", secrets)
    postgres, redis, migrate = (programs.pop(name) for name in ("postgres", "redis", "migrate"))
    gpu = None if Path("/dev/nvidiactl").exists() else programs.pop("worker-gpu", None)
    targets = {each.argv[-1] for each in programs.values() if "--target" in each.argv}
    api = programs["api"]

    with contextlib.ExitStack() as stack:
        site = Site(tmp_path, stack, database_server.new_database())
        assert site.passes("postgres", postgres, *postgres.probes)
        site.start("redis", redis, "--bind", "127.0.0.1")
        site.await_health("redis", redis)
        migration = site.run("migrate", migrate, migrate.argv)
        assert migration.returncode == 0, migration.stderr
        for name, program in programs.items():
            site.start(name, program)
        token = site.run("api", api, ["loopwright", "token", "create", "tester"]).stdout.strip()
        if gpu:
            refused = site.run("worker-gpu", gpu, gpu.argv)
            assert refused.returncode == 2
            assert "cannot serve a target of kind cuda" in refused.stderr
            assert "GPU" in refused.stderr
        for name, program in programs.items():
            site.await_health(name, program)

        url, headers = f"http://127.0.0.1:{site.api_port}", {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
            assert finished(client, target="cpu", mode="static")["status"] == "predicted"
            assert finished(client, target="cpu", mode="dynamic", top_k=1, budget=120)["measured"] > 0
            listed = client.get("/v1/targets").json()["items"]
            assert {each["name"] for each in listed} >= targets
            assert {worker["sandbox"] for each in listed for worker in each["workers"]} == {"landlock"}
            assert "loopwright_jobs" in client.get("/metrics").text

        for name in programs:
            site.processes[name].terminate()
        for name, program in programs.items():
            assert site.processes[name].wait(program.grace) == 0, site.log(name)
        for name in ("api", "reconciler", "trainer", "static-worker"):
            assert not site.passes(name, programs[name], programs[name].probes[0])
