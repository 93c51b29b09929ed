"""Temporary folders, which the next command removes if this one is killed."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "loopwright-"
_LOCK = ".scratch-lock"  # locked while the folder is in use, and holding the folder's identity


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new folder in `parent`, or else in the temporary folder. It is removed after the block."""
    with contextlib.ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent or Path(tempfile.gettempdir()).resolve()))
        try:
            if parent is None:
                with contextlib.suppress(OSError):  # without a lock, it is never taken for abandoned
                    lock = stack.enter_context((folder / _LOCK).open("xb", buffering=0))
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    lock.write(_identity(folder))
            yield folder
        finally:
            remove_folder(folder)


def remove_abandoned_folders() -> None:
    """Removes this user's scratch folders whose command has ended. The lock file must prove each one."""
    with contextlib.suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):
                if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
                    continue
                with (folder / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if lock.read() == _identity(folder):
                        remove_folder(folder)


def _identity(folder: Path) -> bytes:
    """Includes the host's name, since on a cluster's file system only one machine may see a lock."""
    return os.fsencode(f"{os.uname().nodename} {folder.name}")


def remove_folder(folder: Path) -> None:
    """Works even where a program made subfolders unreadable, or nested them very deeply."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder) and not folder.is_symlink():  # noqa: PTH112 (Path.is_dir can raise)
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL, check=False)
