"""A whole lab on this machine: PostgreSQL, Redis, and Loopwright's commands as real processes."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psycopg
from forked import run_command
from psycopg.rows import namedtuple_row
from servers import reserve_port, send_signal
from sqlalchemy import make_url

LOOPWRIGHT = (sys.executable, "-m", "loopwright")
PATIENCE = 180

# The inner loop strides through memory, so some variants are predicted to gain, and are measured.
COLUMN_SUMS = """\
void column_sums(int n, const double *table, double *totals) {
    for (int c = 0; c < n; c++)
        for (int r = 0; r < n; r++)
            totals[c] += table[r * n + c];
}
"""
PRODUCT = """\
void product(int n, const float *a, const float *b, float *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}
"""
SMALL_JOB = {"source": COLUMN_SUMS, "mode": "dynamic", "top_k": 2, "args": {"n": 128}, "budget": 120}
ENDLESS_JOB = {"source": PRODUCT, "mode": "exhaustive", "args": {"n": 128}}  # outlasts any test


def until(look, seconds=PATIENCE):
    """The first true thing that `look` returns."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s in vain")
        time.sleep(0.1)
    return found


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    return False


class Process:
    """One of the lab's programs. It is killed when the thread that started it ends."""

    def __init__(self, argv, environment, log):
        self._argv, self._environment, self.log = argv, environment, log
        self.start()

    def start(self):
        with self.log.open("ab") if self.log else contextlib.nullcontext() as output:
            self._log_start = output.tell() if output else 0
            self.popen = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *self._argv],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def said(self):
        """Since its latest start."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace") if self.log else ""

    def events(self):
        lines = self.said().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def check(self):
        if self.popen.poll() is not None:
            raise RuntimeError(f"{' '.join(self._argv)} exited with {self.popen.returncode}\n{self.said()}")

    def ready(self):
        """Waits until it says so."""
        until(lambda: self.check() or "is ready" in self.said())
        return self

    def family(self):
        """Its own id first, then those of all its descendants."""
        found = [self.popen.pid] if self.popen.poll() is None else []
        for pid in found:
            with contextlib.suppress(OSError):
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    with contextlib.suppress(OSError):
                        found += map(int, (thread / "children").read_text().split())
        return found

    def freeze(self):
        send_signal(self.family(), signal.SIGSTOP)

    def thaw(self):
        send_signal(self.family(), signal.SIGCONT)

    def kill(self):
        """Only the process itself. Its descendants are thawed, to end as they would by themselves."""
        descendants = self.family()[1:]
        self.popen.kill()
        self.popen.wait()
        send_signal(descendants, signal.SIGCONT)

    def drain(self):
        """Returns its exit status."""
        self.popen.terminate()
        return self.popen.wait(PATIENCE)


class Lab:
    """A migrated database, the API and a reconciler. `settings` are LOOPWRIGHT_* variables, in lower case."""

    def __init__(self, folder, postgres, redis, *, quiet=True, port=None, **settings):
        self.postgres, self.redis, self.folder = postgres, redis, Path(folder)
        self.database_url = postgres.new_database()
        self._quiet = quiet
        self._settings = {"broker_url": redis.url, "log_format": "json" if quiet else "text"}
        self._settings |= {"ports": "none", **settings}  # looking for their toolchains would slow every start
        self._reservation = reserve_port()
        self._port = port or self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self.processes = []
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    def __enter__(self):
        try:
            role, password = f"worker_{secrets.token_hex(4)}", secrets.token_hex(12)
            restricted = make_url(self.database_url).set(username=role, password=password)
            self.worker_url = restricted.render_as_string(hide_password=False)
            self.output("db", "upgrade", "--worker-role", role, worker_password=password)
            self.api = self._spawn("api", [*LOOPWRIGHT, "serve", "--port", str(self._port)])
            self.reconciler = self._spawn("reconciler", [*LOOPWRIGHT, "reconciler"])
            self.token = self.output("token", "create", "admin", "--admin").strip()
            self.http.headers["Authorization"] = f"Bearer {self.token}"
            self.await_api()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
        self.http.close()
        self._reservation.close()

    def await_api(self):
        def answers():
            self.api.check()
            with contextlib.suppress(httpx.TransportError):
                return self.http.get("/healthz").is_success

        until(answers)

    def worker(self, *options, program=(*LOOPWRIGHT, "worker"), **settings):
        """Each has a measuring lock of its own, and so stands for a machine."""
        name = f"worker-{len(self.processes)}"
        own = {"database_url": self.worker_url, "measuring_lock": self.folder / f"{name}.lock"}
        return self._spawn(name, [*program, *options], **{**own, **settings})

    def command(self, *arguments, **settings):
        return run_command(*arguments, env=self._environment("command", **settings))

    def output(self, *arguments, **settings):
        done = self.command(*arguments, **settings)
        if done.returncode:
            raise RuntimeError(f"loopwright {' '.join(map(str, arguments))} failed:\n{done.stderr}")
        return done.stdout

    def submit(self, body, headers=None, **fields):
        response = self.http.post("/v1/jobs", json={**body, "fresh": True, **fields}, headers=headers)
        return response.raise_for_status().json()["id"]

    def job(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}").raise_for_status().json()

    def ended(self, job_id):
        return until(lambda: (job := self.job(job_id))["state"] not in ("queued", "running") and job)

    def cancel(self, job_id):
        self.http.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()

    def sql(self, statement, *values):
        """As the database's owner."""
        with psycopg.connect(self.database_url, autocommit=True, row_factory=namedtuple_row) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def held_by(self, worker):
        """The jobs that this process is running."""
        running = self.sql("SELECT id, attempt, lost_attempts, holder FROM jobs WHERE state = 'running'")
        family = worker.family()
        return [job for job in running if int(job.holder.split("/")[-2]) in family]

    def _spawn(self, name, argv, **settings):
        log = self.folder / f"{name}.log" if self._quiet else None
        self.processes.append(Process(argv, self._environment(name, **settings), log))
        self.processes[-1].home = self.folder / name
        return self.processes[-1]

    def _environment(self, name, **settings):
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("LOOPWRIGHT_")}
        chosen = {"home": self.folder / name, "database_url": self.database_url, **self._settings, **settings}
        return inherited | {f"LOOPWRIGHT_{key.upper()}": str(value) for key, value in chosen.items()}
