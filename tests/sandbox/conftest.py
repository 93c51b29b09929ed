import contextlib
import multiprocessing
import os
import random
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jailer
import pytest

from loopwright.sandbox import Bubblewrap, Landlock, Runner

FORMS = {"bubblewrap": Bubblewrap, "landlock": Landlock}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "the job").mkdir()
    return path


def _needs(form):
    if form.startswith("landlock") and (reason := Landlock.missing()):
        pytest.skip(reason)
    return form


@pytest.fixture(params=["plain", *FORMS])
def runner(request, folder):
    made = Runner() if request.param == "plain" else FORMS[_needs(request.param)](folder)
    yield made
    made.cancel()


@pytest.fixture(params=FORMS)
def sandbox(request):
    return FORMS[_needs(request.param)]


@pytest.fixture(scope="session")
def attempts(tmp_path_factory):
    program = tmp_path_factory.mktemp("attempts") / "attempts"
    subprocess.run(["cc", "-pthread", Path(__file__).with_name("attempts.c"), "-o", program], check=True)
    return program


@pytest.fixture(scope="session", params=["root", "user"])
def worker(request):
    """A process that starts sandboxes, and its user's id."""
    if request.param == "root" and os.getuid():
        pytest.skip("the tests are not run by root")
    user = 0 if request.param == "root" else os.getuid() or jailer.ORDINARY_USER
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), jailer.begin, (user,)) as process:
        yield process, user


class Job:
    """A folder with the `attempts` program in it and a canary beside it, all of them the worker's."""

    def __init__(self, form, worker, place, attempts):
        self.form, (self._process, self.user) = form, worker
        self.folder, self.canary = place / "job", place / "canary"
        self.worker = self._process.submit(os.getpid).result()
        self.grants = None
        self.folder.mkdir()
        shutil.copy(attempts, self.folder)
        self.canary.write_text(jailer.SECRET)
        for path in (place, self.folder, self.canary):
            self.give(path)

    def give(self, path):
        os.chown(path, self.user, self.user if os.getuid() == 0 else -1)

    def run(self, *argv, form=None, caps=None):
        return self._process.submit(
            jailer.run, form or self.form, self.folder, argv, caps, self.grants
        ).result()

    def attempt(self, *words, form=None):
        outcome = self.run("./attempts", *words, form=form)
        assert outcome.status == "ok", outcome
        return outcome.stdout.decode()


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.fixture
def job(form, worker, attempts):
    with tempfile.TemporaryDirectory() as place:  # pytest's own folders are closed to other users
        yield Job(_needs(form), worker, Path(place), attempts)


class Sleeper:
    """A `sleep` that can be told from every other by its duration."""

    def __init__(self):
        self.argv = ["sleep", f"60.{random.SystemRandom().randrange(10**12)}"]
        self.command = " ".join(self.argv)

    def is_running(self):
        wanted = "\0".join([*self.argv, ""]).encode()
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cmdline").read_bytes() == wanted:
                    return True
        return False

    def starts(self):
        return self._becomes(True)

    def ends(self):
        return self._becomes(False)

    def _becomes(self, running):
        deadline = time.monotonic() + 15
        while self.is_running() != running:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True


@pytest.fixture
def sleeper():
    return Sleeper()
