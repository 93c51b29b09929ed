"""A view for machines without mount namespaces: a copy at another path, with Landlock guarding the rest."""

import contextlib
import ctypes
import os
import re
import stat
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from loopwright.errors import Unavailable
from loopwright.sandbox.child import Launch
from loopwright.sandbox.scratch import remove_folder
from loopwright.sandbox.views.copying import (
    Listing,
    copy_entries,
    link_target,
    outermost,
    replace_content,
    unless_replaced,
)
from loopwright.sandbox.views.keeper import Keeper
from loopwright.sandbox.views.outside_files import SOURCES, find_outside_files
from loopwright.sandbox.views.search_paths import make_search_paths_relative
from loopwright.sandbox.views.view import Scope, T, View, temporary_folders

_TEXT_BYTES = 16 << 20
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14
_REMOVE = 1 << 4 | 1 << 5
_libc = ctypes.CDLL(None, use_errno=True)


class RelocatedView(View):
    """The project's paths are rewritten in commands, in the environment and in the copy's text files.

    That lets a configured CMake or libtool build work in the copy. `landlock` is Landlock's version. With 0,
    nothing stops a write to a real file, so the copy gets no links to the real files that it lacks.
    """

    refusals = (b"Permission denied",)

    def __init__(
        self,
        scope: Scope,
        scratch: Path,
        keeper: Keeper,
        cleanup: contextlib.ExitStack,
        listing: Listing,
        landlock: int,
    ) -> None:
        super().__init__(scope, scratch, keeper, cleanup)
        self._landlock, self._folders = landlock, outermost(scope.project)
        self._stores = {folder: str(folder.relative_to("/")) for folder in self._folders}
        outside = find_outside_files(scope, listing)
        self._files = outside.movable
        self._names = {str(path): str(self._place(path)) for path in (*self._folders, *self._files)}
        # The shell may know the current folder by a path through a link.
        if self._folders and Path(shells := os.environ.get("PWD", "/")).resolve() == scope.cwd != Path("/"):
            self._names[shells] = str(self._place(scope.cwd))
        names = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        # A path may follow an option, as in -I/project, but is not the end of a longer path.
        self._paths = re.compile(rf"(?<![\w./~+-])(-{{1,2}}[A-Za-z]+|file://)?({names})(?![\w.~+@%-])")
        # Landlock cannot tell new files from old, so a temporary folder with one in use is refused whole.
        self.scope = replace(scope, nearby=(*scope.nearby, *outside.existing))
        self._copy(listing)
        self._environment = {
            name: self.moved(value) for name, value in os.environ.items()
        } | self._environment
        # In the other temporary folders a program may only add files, since it could compute any path.
        guarded = temporary_folders() if landlock and scope.project else set()
        guarded -= {*outside.worked_in, *scope.shared}
        self._kept = {folder: set(folder.glob("*")) for folder in self.scope.writable() if folder in guarded}
        self._redirect_unless_within([path for path in self.scope.writable() if path not in self._kept])
        if (temporary := Path(os.environ.get("TMPDIR", "")).resolve()) in (f.parent for f in self._files):
            self._environment["TMPDIR"] = str(self._place(temporary))  # for a path such as $TMPDIR/input
        self._ruleset = self._make_ruleset() if landlock else None

    @property
    def isolation(self) -> str:
        return "Landlock" if self._landlock else "nothing"

    def moved(self, text: str) -> str:
        if not self._names:
            return text
        return self._paths.sub(lambda found: self._replacement(text, found), text)

    def spawn(
        self, start: Callable[[Launch], T], argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> T:
        """Landlock restricts one thread and what it starts, so each launch has a thread of its own."""
        started: Future[T] = Future()
        # The thread must not refer to the view, or it might be the one to close it, without the right to.
        ruleset, launch = self._ruleset, Launch(argv, cwd, {**self._environment, **env, **self._keeper.mark})
        self._allow_new_files()

        def restricted() -> None:
            try:
                if ruleset is not None:
                    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
                    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
                process = start(launch)
            except BaseException as error:
                started.set_exception(error)
                return
            started.set_result(process)
            # A program may ask to be killed when its parent ends, and to the kernel that is this thread.
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)

        threading.Thread(target=restricted, daemon=True).start()
        return started.result()

    def set_aside(self) -> None:
        remove_folder(self.scratch / "spare")
        self._copy_state(self.scratch / "spare")

    def swap(self) -> None:
        between = self._state.rename(self.scratch / "between")
        (self.scratch / "spare").rename(self._state)
        between.rename(self.scratch / "spare")

    def _refuses_usual_writes(self) -> bool:
        return bool(self._landlock) or not self._all_writable

    def _place(self, real: Path) -> Path:
        return self._state / real.relative_to("/")

    def _replacement(self, text: str, found: re.Match[str]) -> str:
        """The temporary folder, and so the copy itself, may be inside the project."""
        if text.startswith(tuple(map(str, (self.scratch, *self.scope.shared))), found.start(2)):
            return found[0]
        return (found[1] or "") + self._names[found[2]]

    def _copy(self, listing: Listing) -> None:
        entries = list(listing.entries)
        for file in self._files:
            self._place(file).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # most do not exist yet
                if stat.S_ISREG((about := file.stat()).st_mode):
                    entries.append((file, about))
        left = [*copy_entries(entries, self._place, self.scope.allowance), *listing.unread]
        self._all_writable = not left
        for path, about in listing.entries:
            if stat.S_ISLNK(about.st_mode):
                self._relocate_link(path)
            elif stat.S_ISREG(about.st_mode) and about.st_size <= _TEXT_BYTES and path.suffix not in SOURCES:
                self._relocate_text(self._place(path), about)
            if stat.S_ISREG(about.st_mode):
                make_search_paths_relative(self._place(path), path, self._folders)
        if self._landlock:
            # With links to its neighbours, a path such as ../include still leads to the same files.
            for parent in {parent for path in (*self._folders, *self._files) for parent in path.parents}:
                with contextlib.suppress(OSError):
                    left += parent.iterdir()
            for path in left:
                with contextlib.suppress(FileExistsError):
                    self._place(path).symlink_to(path)

    def _relocate_link(self, link: Path) -> None:
        target, copy = link_target(link), self._place(link)
        if not copy.is_symlink():  # it vanished before it was copied
            return
        if target is None:
            copy.unlink()
        elif copy.readlink().is_absolute() or not any(map(target.is_relative_to, self._folders)):
            copy.unlink()
            copy.symlink_to(self.path(target))

    def _relocate_text(self, copy: Path, about: os.stat_result) -> None:
        data = copy.read_bytes() if copy.exists() else b""
        if b"\0" not in data and any(os.fsencode(name) in data for name in self._names):
            replace_content(copy, os.fsencode(self.moved(os.fsdecode(data))), about)

    @property
    def _rights(self) -> int:
        refer = _REFER if self._landlock >= 2 else 0
        truncate = _TRUNCATE if self._landlock >= 3 else 0
        return _WRITE_FILE | _REMOVE_AND_MAKE | refer | truncate

    def _make_ruleset(self) -> int:
        rights = self._rights
        ruleset = _checked(_libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), ctypes.c_size_t(8), 0))
        self._cleanup.callback(os.close, ruleset)
        devices = [Path("/dev")]
        if self.scope.holds_users_files(devices[0]):  # as in /dev/shm
            devices = [
                p for p in devices[0].iterdir() if not (p.is_symlink() or self.scope.holds_users_files(p))
            ]
        for path in (self.scratch, Path("/proc"), *devices, *self.scope.writable()):
            with unless_replaced():
                _allow(ruleset, path, rights & ~(_REMOVE | _TRUNCATE) if path in self._kept else rights)
        return ruleset

    def _allow_new_files(self) -> None:
        """Lets a program overwrite the files that its earlier run left in a temporary folder."""
        for folder, old in self._kept.items():
            for path in set(folder.glob("*")) - old:
                with contextlib.suppress(OSError, Unavailable):  # it is gone already
                    if self._ruleset is not None and not path.is_symlink():
                        _allow(self._ruleset, path, self._rights)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        allowed = rights if stat.S_ISDIR(os.fstat(descriptor).st_mode) else rights & (_WRITE_FILE | _TRUNCATE)
        _checked(_libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0))
    finally:
        os.close(descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise Unavailable(f"Landlock cannot protect your files: {os.strerror(ctypes.get_errno())}")
    return result
