"""What a job's processes and folder hold now, read from /proc and the file system."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_RESIDENT = re.compile(rb"^(?:RssAnon|VmSwap|VmPTE|HugetlbPages):\s*(\d+)", re.MULTILINE)
_ANONYMOUS = re.compile(rb"^(Anonymous|Pss_Anon):\s*(\d+)", re.MULTILINE)
_LEAST_FILE_BYTES = 64 << 10  # what any file is charged, so that one cap bounds their number too


@dataclass(frozen=True, slots=True)
class Process:
    place: str  # in /proc: a live thread's, since the first thread may have ended before the others
    memory_bytes: int  # including the pages that the process still shares with its parent


@dataclass(frozen=True, slots=True)
class Tree:
    processes: list[Process]
    threads: int


def tree(root: int, wrappers: int, most: int) -> Tree:
    """The processes below `root`'s first `wrappers` generations. Stops counting past `most` threads."""
    processes, threads, waiting = [], 0, [(root, 0)]
    while waiting and threads + len(waiting) <= most + 1:
        pid, depth = waiting.pop()
        places = [f"/proc/{pid}/task/{name}" for name in _listing(f"/proc/{pid}/task")]
        for place in places[: most + 1]:
            waiting += [(int(child), depth + 1) for child in _read(f"{place}/children").split()]
        if depth >= wrappers:
            threads += len(places)
            for place in places:
                if sizes := _RESIDENT.findall(_read(f"{place}/status")):
                    processes.append(Process(place, 1024 * sum(map(int, sizes))))
                    break
    return Tree(processes, threads + len(waiting))


def counted_twice(process: Process) -> int:
    """The part of a process's memory that is other processes' share of common pages. Slow to read."""
    sizes = dict(_ANONYMOUS.findall(_read(f"{process.place}/smaps_rollup")))
    return 1024 * (int(sizes[b"Anonymous"]) - int(sizes[b"Pss_Anon"])) if len(sizes) == 2 else 0


def folder_bytes(folder: Path, most: int) -> int:
    """Stops counting past `most`. A folder that cannot be listed counts as more than `most`."""
    total, waiting = 0, [str(folder)]
    while waiting:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        total += _charge(entry.stat(follow_symlinks=False))
                    if total > most:
                        return total
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return most + 1
    return total


def deleted_bytes(processes: Iterable[Process], folder: Path) -> int | None:
    """The size of the deleted files that the processes hold open. None if that cannot be seen."""
    sizes: dict[int, int] = {}
    mapped: set[int] = set()
    inside = os.fsencode(f"{folder}/")
    for process in processes:
        try:
            for name in os.listdir(f"{process.place}/fd"):  # noqa: PTH208
                with contextlib.suppress(FileNotFoundError):
                    if not (about := Path(process.place, "fd", name).stat()).st_nlink:
                        sizes[about.st_ino] = _charge(about)
        except PermissionError:
            if _RESIDENT.search(_read(f"{process.place}/status")):  # and it is not merely exiting
                return None
        except OSError:
            continue
        for line in _read(f"{process.place}/maps").splitlines():
            if line.endswith(b" (deleted)") and inside in line:
                mapped.add(int(line.split()[4]))
    return sum(sizes.values()) if mapped <= sizes.keys() else None


def used_bytes(place: Path) -> int:
    """The bytes in use on the whole file system that holds `place`."""
    try:
        about = os.statvfs(place)
    except OSError:
        return 0
    return max(
        (about.f_blocks - about.f_bfree) * about.f_frsize, (about.f_files - about.f_ffree) * about.f_frsize
    )


def _charge(about: os.stat_result) -> int:
    return max(512 * about.st_blocks, _LEAST_FILE_BYTES)


def _listing(path: str) -> list[str]:
    try:
        return os.listdir(path)  # noqa: PTH208
    except OSError:
        return []


def _read(path: str) -> bytes:
    """Returns no bytes if the process has ended."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError:
        return b""
