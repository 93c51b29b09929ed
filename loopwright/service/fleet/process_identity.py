"""Identifies the process that runs a job, so that its death is seen before its lease ends."""

import os
from pathlib import Path


def this_process() -> str:
    pid = os.getpid()
    return f"{_pid_space()}/{pid}/{_start_time(pid)}"


def is_alive(holder: str) -> bool | None:
    """None for a process that cannot be seen from here: another machine, boot or container."""
    space, pid, started = holder.rsplit("/", 2)
    if not space or space != _pid_space():
        return None
    if (seen := _start_time(int(pid))) is not None:
        return seen == started  # a process that reuses the id has a later start time
    try:
        os.kill(int(pid), 0)
    except PermissionError:
        return None  # /proc may hide other users' processes
    except ProcessLookupError:
        pass
    return False


def this_boot() -> str:
    """The same for all containers of a machine, and empty where it cannot be read."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _pid_space() -> str:
    try:
        return (boot := this_boot()) and f"{boot}:{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return ""


def _start_time(pid: int) -> str | None:
    try:
        # The program's name, in brackets, may itself hold spaces and brackets.
        state, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state in (b"Z", b"X") else rest[18].decode()
