"""What every form of view offers."""

import contextlib
import os
import stat
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from loopwright.errors import InputError
from loopwright.sandbox.child import Child, Launch
from loopwright.sandbox.outcome import Outcome
from loopwright.sandbox.views.copying import FOR_A_RUN, Allowance
from loopwright.sandbox.views.keeper import Keeper

T = TypeVar("T", Child, subprocess.Popen[bytes])
# A compiler cache would write in the home folder, and an AppImage cannot mount itself without privileges.
_ENVIRONMENT = {"CCACHE_DISABLE": "1", "APPIMAGE_EXTRACT_AND_RUN": "1"}
SHARED_MEMORY = Path("/dev/shm")
_NOT_STARTED = (126, 127)  # the shell's exit statuses for a program that it cannot run


@dataclass(frozen=True, slots=True)
class Scope:
    """The places that matter to a view's programs. All paths are resolved."""

    cwd: Path
    project: tuple[Path, ...] = ()  # folders that must be writable in the view, even if that takes a copy
    nearby: tuple[Path, ...] = ()  # folders that are writable in the view if an overlay can make them so
    shared: tuple[Path, ...] = ()  # folders and files in which writes are real
    allowance: Allowance = FOR_A_RUN
    files: tuple[Path, ...] = ()  # outside the project, and perhaps not there yet, that commands name

    def holds_users_files(self, folder: Path) -> bool:
        return any(path.is_relative_to(folder) for path in (self.cwd, *self.project, *self.nearby))

    def writable(self) -> list[Path]:
        """The shared paths and the machine's temporary folders, unless the user's files are in them."""
        paths = {*temporary_folders(), *self.shared}
        return sorted(path for path in paths if not self.holds_users_files(path))

    def really_written(self) -> list[Path]:
        """The paths whose writes leave a mount namespace. A project gets private temporary folders."""
        return [path for path in self.writable() if path in self.shared or not self.project]


def temporary_folders() -> set[Path]:
    named = map(Path, ("/tmp", "/var/tmp", tempfile.gettempdir()))
    return {path.resolve() for path in named if path.is_dir()}


class View:
    """The file system as some programs see it. Closing the view kills them, and discards what they wrote."""

    refusals: tuple[bytes, ...]  # how the C library words a write that this form forbids

    def __init__(self, scope: Scope, scratch: Path, keeper: Keeper, cleanup: contextlib.ExitStack) -> None:
        self.scope = scope
        self.scratch = scratch  # the same inside and outside
        self._keeper, self._cleanup = keeper, cleanup
        self._state = scratch / "state"  # all that the programs have written
        self._stores: dict[Path, str] = {}  # for a real folder, where in the state its files are
        self._environment = dict(_ENVIRONMENT)
        self._all_writable = True  # false if a part of the project had to stay read-only
        self._state.mkdir()
        self.close = weakref.finalize(self, cleanup.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def isolation(self) -> str:
        """Names the mechanism that keeps the view's programs from the real files."""
        raise NotImplementedError

    def moved(self, text: str) -> str:
        """Rewrites the project's paths in `text` as the view's programs must name them."""
        return text

    def path(self, real: Path) -> Path:
        return Path(self.moved(str(real)))

    def holds(self, path: Path) -> bool:
        """Whether a path, as the view's programs name it, is in the project or near it."""
        return any(path.is_relative_to(self.path(real)) for real in (*self.scope.project, *self.scope.nearby))

    def spawn(
        self, start: Callable[[Launch], T], argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> T:
        """Calls `start` so that the process that it starts is in the view. `env` adds to the environment."""
        raise NotImplementedError

    def swap(self) -> None:
        """Exchanges the view's files with the files that `set_aside` kept."""
        raise NotImplementedError

    def set_aside(self) -> None:
        """Keeps the files as they are now, for `swap`."""
        raise NotImplementedError

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """During the block, programs see the files that were set aside."""
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def read(self, path: Path) -> bytes:
        return self.tool("cat", "--", path)

    def write(self, path: Path, data: bytes, executable: bool = False) -> None:
        """The file is written from inside the view, where no link can lead to a real file."""
        script = 'rm -f "$0" && cat > "$0"' + (' && chmod +x "$0"' if executable else "")
        self.tool("sh", "-c", script, path, given=data)

    def tool(self, *words: str | Path, given: bytes = b"") -> bytes:
        """Runs one of the system's file tools in the view, and gives its output."""

        def start(launch: Launch) -> subprocess.Popen[bytes]:
            pipe = subprocess.PIPE
            return subprocess.Popen(
                launch.argv, cwd=launch.cwd, env=launch.env, stdin=pipe, stdout=pipe, stderr=pipe
            )

        with self.spawn(start, list(map(str, words)), self.scratch, {}) as process:
            output, errors = process.communicate(given)
        if process.returncode:
            said = errors.decode(errors="replace").strip().partition("\n")[0]
            raise InputError(f"cannot prepare the private view of the project: {said}")
        return output

    def changed_files(self) -> dict[Path, tuple[Path, int]]:
        """For each file that differs from the real one at its path: where to read it, and its time."""
        changed = {}
        for real, name in self._stores.items():
            for folder, _, names in os.walk(store := self._state / name):
                for file in (Path(folder, each) for each in names):
                    path, time = real / file.relative_to(store), _time_of_regular(file)
                    if time is not None and time != _time_of_regular(path):
                        changed[path] = file, time
        return changed

    def explain(self, outcome: Outcome, guess: bool = True) -> str:
        """What to add to the message of a failure that the view may have caused.

        A program that cannot open its output often just crashes, so with `guess` no evidence is needed.
        """
        if outcome.returncode in _NOT_STARTED:
            return ""
        folders = ", ".join(map(str, self.scope.project)) or "a current folder other than /"
        rule = f"so that your files stay as they are, it may write only in a private view of {folders}"
        rule += " and in $TMPDIR"
        if not self._all_writable:
            rule += ", and files that are too large to copy there are read-only"
        for line in (outcome.stderr + outcome.stdout).splitlines():
            if any(refusal in line for refusal in self.refusals):
                return f"; a write was refused ({line.decode(errors='replace').strip()[:200]}): {rule}"
        return f"; a write may have been refused: {rule}" if guess and self._refuses_usual_writes() else ""

    def _refuses_usual_writes(self) -> bool:
        return not (self._all_writable and self.scope.project)

    def _redirect_unless_within(self, writable: Sequence[Path]) -> None:
        """Compilers need a temporary folder, and OpenCL drivers a cache."""
        for name, usual in (("TMPDIR", "/tmp"), ("XDG_CACHE_HOME", f"{os.environ.get('HOME')}/.cache")):
            if not any(map(Path(os.path.realpath(os.environ.get(name) or usual)).is_relative_to, writable)):
                (self.scratch / name).mkdir()
                self._environment[name] = str(self.scratch / name)

    def _copy_state(self, to: Path) -> None:
        """An overlay's state has device files and extended attributes, which `cp` keeps."""
        self.tool("cp", "-a", "--reflink=auto", "-T", self._state, to)


def _time_of_regular(path: Path) -> int | None:
    try:
        about = path.lstat()
    except OSError:
        return None
    return about.st_mtime_ns if stat.S_ISREG(about.st_mode) else None
