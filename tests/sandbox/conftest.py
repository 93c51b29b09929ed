import contextlib
import random
import time
from pathlib import Path

import pytest

from loopwright.sandbox import Bubblewrap, Runner


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "the job").mkdir()
    return path


@pytest.fixture(params=["plain", "bubblewrap"])
def runner(request, folder):
    made = Runner() if request.param == "plain" else Bubblewrap(folder)
    yield made
    made.cancel()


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
