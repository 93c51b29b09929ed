"""Running programs as the user, with limits, and perhaps in a private view of their files."""

import contextlib
import math
import os
import resource
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from loopwright.errors import Cancelled
from loopwright.sandbox.child import Child, Launch, not_a_program
from loopwright.sandbox.conversation import Conversation
from loopwright.sandbox.outcome import Limits, Outcome
from loopwright.sandbox.scratch import scratch_folder
from loopwright.sandbox.views.view import View

_ASKING_SECONDS = 0.2


class Runner:
    """Starts each child in its own process group, which never outlives the call. Thread-safe."""

    confined: bool = False

    def __init__(self, view: View | None = None) -> None:
        self.view = view  # children run in this view
        self._scratch_parent = view.scratch if view else None
        self._lock = threading.RLock()  # re-entrant, so that a signal handler may cancel
        self._children: set[Child] = set()
        self._cancelled = False
        # Inheriting the limit is free; setting it in the child would cost a full fork a launch.
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        limits: Limits,
        env: Mapping[str, str] | None = None,
        keep_output: bool = True,
        view: View | None = None,
        until: Callable[[], bool] | None = None,
    ) -> Outcome:
        """Runs a program to its end, or raises FileNotFoundError if there is no such program.

        `env` adds to the environment. Without `keep_output`, only each stream's last 4 KiB is kept.
        `view` takes the place of the runner's own. Once `until` holds, the program counts as timed out.
        """
        self.check()
        start = partial(Child, interactive=False, keep_output=keep_output)
        child = self._spawn(start, argv, cwd, limits, env or {}, view or self.view)
        try:
            self._adopt(child)
            step, deadline = _ASKING_SECONDS if until else math.inf, time.monotonic() + limits.seconds
            while (
                event := child.wait(min(step, deadline - time.monotonic()), limits.output_bytes)
            ) == "timeout":
                if not until or until() or time.monotonic() >= deadline:
                    break
            self.check()
            self._review(child)
            return child.finish(event, limits.seconds, limits.output_bytes)
        finally:
            self._release(child)

    def start(
        self, argv: Sequence[str], *, cwd: Path, limits: Limits, env: Mapping[str, str] | None = None
    ) -> Conversation:
        """Starts a program to be asked questions. `limits.seconds` does not apply."""
        self.check()
        child = self._spawn(self._interactive_child, argv, cwd, limits, env or {}, self.view)
        self._adopt(child)
        return Conversation(child, limits.output_bytes, self.check, self._release)

    def scratch(self) -> contextlib.AbstractContextManager[Path]:
        """A fresh folder that this runner's children may write to."""
        return scratch_folder(self._scratch_parent)

    def cancel(self) -> None:
        """Kills every live child, from any thread. Running and later calls raise Cancelled."""
        with self._lock:
            self._cancelled = True
            children = list(self._children)
        for child in children:
            child.kill()

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled

    def _spawn(
        self,
        start: Callable[[Launch], Child],
        argv: Sequence[str],
        cwd: Path,
        limits: Limits,
        env: Mapping[str, str],
        view: View | None,
    ) -> Child:
        launch = self._launch(argv, cwd, limits, env)
        if view is None:
            return start(launch)
        find_program(argv[0], cwd, env.get("PATH"))
        return view.spawn(start, launch.argv, cwd, env)

    def _launch(self, argv: Sequence[str], cwd: Path, limits: Limits, env: Mapping[str, str]) -> Launch:
        environment = {**os.environ, **env} if env else None
        if limits.memory_bytes is not None:
            find_program(argv[0], cwd, (environment or os.environ).get("PATH"))
            argv = ["prlimit", _rlimit_option("data", limits.memory_bytes), "--", *argv]
        return Launch(argv, cwd, environment)

    def _interactive_child(self, launch: Launch) -> Child:
        return Child(launch, interactive=True, keep_output=True)

    def _adopt(self, child: Child) -> None:
        with self._lock:
            self._children.add(child)
            if self._cancelled:
                child.kill()

    def _review(self, child: Child) -> None:
        """A hook for a last check of a child that has ended, before its outcome is built."""

    def _release(self, child: Child) -> None:
        child.close()
        with self._lock:
            self._children.discard(child)


def find_program(name: str, cwd: Path, search_path: str | None) -> Path:
    """Looks the program up first, since a wrapper would report a missing one only as an exit status."""
    found = shutil.which(str(cwd / name) if "/" in name else name, path=search_path)
    if found is None:
        raise not_a_program(name)
    return Path(found)


def _rlimit_option(name: str, value: int) -> str:
    """An option for `prlimit`, which would fail if asked to raise a hard limit."""
    hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[1]
    return f"--{name}={value if hard == resource.RLIM_INFINITY else min(value, hard)}"
