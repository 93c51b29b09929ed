"""A real server process on a free loopback port."""

import contextlib
import json
import os
import secrets
import tempfile
import time
from pathlib import Path

import httpx
from forked import Forked, run_command

from loopwright.service.access.users import Access
from loopwright.service.database import connect
from loopwright.service.history.lookup import History
from loopwright.store.database import Database

SOURCE = "void kernel(void) {}\n"
_PROGRAMS = {
    "real": "from scripted_timings import ALL_WIN, install; install(ALL_WIN);"
    "from loopwright.api.server import serve; serve('127.0.0.1', 0)",
    "scripted": "from loopwright.api.server import serve; from scripted_tuner import tune;"
    "serve('127.0.0.1', 0, tuner=tune)",
}


def environment(home, **settings):
    """For a Python process that uses this data folder and can import the scripted tuner."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LOOPWRIGHT_")}
    own = {"LOOPWRIGHT_HOME": str(home), "LOOPWRIGHT_MEASURING_LOCK": f"{home}.lock"}
    settings = {"ports": "none", **settings}  # looking for their toolchains would slow every start
    own |= {f"LOOPWRIGHT_{name.upper()}": str(value) for name, value in settings.items()}
    return {**inherited, **own, "PYTHONPATH": str(Path(__file__).parent)}


def eventually(look, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return found


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())  # a zombie's is empty
    except OSError:
        return False


def descendants(pid):
    parents = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(process.name)] = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
    found = [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


def list_jobs(limit=20, function=None):
    """Straight from the test's own database."""
    with connect() as database:
        return History(database).jobs(limit=limit, function=function).items


def get_job(prefix):
    with connect() as database:
        history = History(database)
        return history.job(history.resolve(prefix))


def problem(response, status):
    """The `detail` of a response that must be a problem with this status."""
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def events(response):
    for block in response.text.strip().split("\n\n"):
        if not block.startswith(":"):
            event = dict(line.split(": ", 1) for line in block.splitlines())
            yield {**event, "data": json.loads(event["data"])}


class Caller:
    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.url, self.token = url, token
        self.http = httpx.Client(base_url=url, headers=headers, timeout=150, trust_env=False)

    def post(self, key=None, **body):
        body = body if "source_blob" in body else {"source": SOURCE, **body}
        return self.http.post("/v1/jobs", json=body, headers={"Idempotency-Key": key} if key else {})

    def submit(self, fresh=True, **body):
        response = self.post(fresh=fresh, **body)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def upload(self, content):
        return self.http.post("/v1/blobs", content=content).raise_for_status().json()["hash"]

    def job(self, job_id, **query):
        return self.http.get(f"/v1/jobs/{job_id}", params=query).raise_for_status().json()

    def items(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()["items"]

    def ended(self, job_id):
        return self.job(job_id, wait=120)


class Server(Caller):
    """Given a `database_url`, it is called with an admin's token; otherwise there are no tokens."""

    def __init__(self, home, tuner, open_files=None, **settings):
        self.environment, self._callers = environment(home, **settings), []
        self.database = (
            Database(settings["database_url"], upgrade=True) if "database_url" in settings else None
        )
        token = self.database and Access(self.database).create_token("admin", admin=True)
        with tempfile.TemporaryDirectory() as folder:
            (said := Path(folder, "said")).touch()
            limit = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({open_files},) * 2);"
            self.process = Forked(
                (limit if open_files else "") + _PROGRAMS[tuner], env=self.environment, stdout=said
            )
            eventually(lambda: "\n" in said.read_text() or self.process.poll() is not None, 240)
            announcement = said.read_text()
        assert "http://127.0.0.1:" in announcement
        super().__init__(announcement.split()[-1], token)

    def command(self, *arguments, status=0):
        """What `loopwright` prints, given this server's database and token."""
        done = run_command(*arguments, env=self.environment | {"LOOPWRIGHT_TOKEN": self.token or ""})
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def caller(self, token=None):
        self._callers.append(Caller(self.url, token))
        return self._callers[-1]

    def user(self):
        """A new user, who has nothing yet."""
        return self.caller(Access(self.database).create_token(f"user-{secrets.token_hex(4)}"))

    def hanging(self, function="hang", **body):
        """A scripted job that has measured, and now waits on a child process."""
        job_id = self.submit(function=function, **body)
        eventually(lambda: self.job(job_id)["activity"] == "measuring" and len(self.children()) >= 3)
        return job_id

    def children(self):
        return descendants(self.process.pid)

    def kill(self):
        self.process.kill()
        for caller in (self, *self._callers):
            caller.http.close()
        if self.database:
            self.database.close()
