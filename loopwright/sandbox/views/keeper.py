"""The command's side of `keeper_process`."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from loopwright.errors import Unavailable
from loopwright.sandbox.views import keeper_process

_MARK = "LOOPWRIGHT_VIEW"


class Keeper:
    def __init__(self, scratch: Path, writable: Sequence[Path]) -> None:
        self.mark = {_MARK: str(scratch)}  # for the environment of the view's programs
        script = [sys.executable, "-I", "-S", keeper_process.__file__]
        self._process = subprocess.Popen(
            [*script, f"{_MARK}={scratch}", scratch, *writable],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            text=True,
            start_new_session=True,  # a signal to the command's group must not reach it
        )
        kind = self._answer()
        self.has_namespace, self.has_user_namespace = kind != "none", kind == "users"
        if self.has_namespace:  # a container may allow making one, but not entering it
            trial = ["env", *self.entry(scratch), "true"]
            self.has_namespace = subprocess.run(trial, capture_output=True, check=False).returncode == 0

    def mount(self, *request: str | Path) -> bool:
        """Asks the keeper for a mount, and returns whether it was made."""
        print(json.dumps(list(map(str, request))), file=self._process.stdin, flush=True)
        return self._answer() == "ok"

    def entry(self, cwd: Path) -> list[str]:
        """The words to put before a command to run it in the namespace."""
        pid = self._process.pid
        users = ["--user", "--preserve-credentials"] if self.has_user_namespace else []
        folder = f"/proc/{pid}/root{cwd.resolve()}"
        return ["nsenter", f"--target={pid}", *users, "--mount", f"--wd={folder}", "--"]

    def close(self) -> None:
        """Returns once the view's programs are dead."""
        with contextlib.suppress(ValueError):  # closed already
            self._process.communicate('["end"]\n')

    def _answer(self) -> str:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise Unavailable("the process that keeps programs from changing your files has ended")
        return line.strip()
