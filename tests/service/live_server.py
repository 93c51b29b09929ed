"""A real server process on a free loopback port."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx

SOURCE = "void kernel(void) {}\n"
_PROGRAMS = {
    "real": "from loopwright.api.server import serve; serve('127.0.0.1', 0)",
    "scripted": "from loopwright.api.server import serve; from scripted_tuner import tune;"
    "serve('127.0.0.1', 0, tuner=tune)",
}


def environment(home):
    """For a Python process that uses this data folder and can import the scripted tuner."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LOOPWRIGHT_")}
    own = {"LOOPWRIGHT_HOME": str(home), "LOOPWRIGHT_MEASURING_LOCK": f"{home}.lock"}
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


class Server:
    def __init__(self, home, tuner):
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAMS[tuner]], env=environment(home), stdout=subprocess.PIPE, text=True
        )
        announcement = self.process.stdout.readline()
        assert "http://127.0.0.1:" in announcement
        self.http = httpx.Client(base_url=announcement.split()[-1], timeout=150, trust_env=False)

    def submit(self, **body):
        response = self.http.post(
            "/v1/jobs", json=body if "source_blob" in body else {"source": SOURCE, **body}
        )
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id, **query):
        return self.http.get(f"/v1/jobs/{job_id}", params=query).raise_for_status().json()

    def ended(self, job_id):
        return self.job(job_id, wait=120)

    def hanging(self, function="hang"):
        """A scripted job that has measured, and now waits on a child process."""
        job_id = self.submit(function=function)
        eventually(lambda: self.job(job_id)["activity"] == "measuring" and len(self.children()) >= 3)
        return job_id

    def children(self):
        return descendants(self.process.pid)

    def kill(self):
        self.process.kill()
        self.process.communicate()
        self.http.close()
