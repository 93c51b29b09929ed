"""A file that a process touches while its loop runs, so that a liveness probe needs no server."""

import contextlib
import time
from pathlib import Path
from typing import Literal

_STALE_SECONDS = 60.0


class HeartbeatFile:
    def __init__(self, home: Path, role: Literal["worker", "reconciler", "trainer"]) -> None:
        self._path = home / f"{role}.alive"

    def beat(self) -> None:
        with contextlib.suppress(OSError):  # the probe then fails, which reports the problem
            self._path.touch()

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    def is_fresh(self) -> bool:
        try:
            return time.time() - self._path.stat().st_mtime < _STALE_SECONDS
        except OSError:
            return False
