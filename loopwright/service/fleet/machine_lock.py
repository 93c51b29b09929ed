"""A machine's measuring lock. Only one job at a time, of any user, builds and times on a machine."""

import contextlib
import fcntl
import os
import pwd
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from loopwright.errors import InputError
from loopwright.service.fleet.process_identity import this_boot

_POLL_SECONDS = 0.02
_HELD = re.compile(r"^\d+: FLOCK +\w+ +\w+ +(\d+) (\w+):(\w+):(\d+) ", re.MULTILINE)  # as in proc_locks(5)


class MachineLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._released = 0.0
        with self._opened() as descriptor:
            status = os.fstat(descriptor)
        # The same in every container that mounts the file.
        self.name = f"{this_boot() or socket.gethostname()}:{status.st_dev}:{status.st_ino}"

    @contextlib.contextmanager
    def hold(self, patience: float) -> Iterator[bool]:
        """Yields whether the lock was acquired within `patience` seconds. A killed holder frees it."""
        # Whoever was waiting goes first.
        time.sleep(max(0.0, self._released + 2 * _POLL_SECONDS - time.monotonic()))
        deadline = time.monotonic() + patience
        with self._opened() as descriptor:
            while not (locked := _try_lock(descriptor)) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            try:
                yield locked
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child would keep it past the close
                self._released = time.monotonic()

    def holder(self) -> str:
        """Describes the lock's holder, from the kernel's list. The holder need not be Loopwright."""
        with self._opened() as descriptor:
            status = os.fstat(descriptor)
        with contextlib.suppress(OSError):
            devices = {
                int(pid): os.makedev(int(major, 16), int(minor, 16))
                for pid, major, minor, inode in _HELD.findall(Path("/proc/locks").read_text())
                if int(inode) == status.st_ino and int(pid)
            }
            if devices:  # on Btrfs and overlays, the list has another device than `stat` has
                return _describe(max(devices, key=lambda pid: devices[pid] == status.st_dev))
        return f"a process that cannot be seen from {socket.gethostname()}, such as another container's"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            # Creating and opening are separate calls, since /tmp refuses O_CREAT on another user's file.
            try:
                descriptor = os.open(self._path, flags | os.O_CREAT | os.O_EXCL)
                os.fchmod(descriptor, 0o644)
            except FileExistsError:
                descriptor = os.open(self._path, flags)
        except OSError as error:
            cause = f"cannot open the measuring lock ({error.strerror}); set LOOPWRIGHT_MEASURING_LOCK"
            raise InputError(cause, str(self._path)) from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _describe(pid: int) -> str:
    process = f"process {pid} on {socket.gethostname()}"
    try:
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    except OSError:
        return f"{process} (it is hidden, or has ended and left the lock to a child)"
    fields = dict(line.partition(":")[::2] for line in status.split("\n"))
    user = fields["Uid"].split()[0]
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(int(user)).pw_name
    program = "".join(filter(str.isprintable, fields["Name"]))  # another user chose this name
    return f"user {user} ({program}, {process})"


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
