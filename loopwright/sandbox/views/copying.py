"""Lists a project, and copies as much of it as is reasonable, for where an overlay cannot serve.

Other processes go on changing the folders meanwhile. What vanishes or changes its type after it was listed is
passed over, as if the view had been made just after its removal.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from loopwright.errors import InputError

_DATA_BYTES = 16 << 20  # a larger file is taken for data, unless a build made it
_BUILT = (".o", ".a", ".so")
_FICLONE = 0x40049409
# How opening a file or reading a link fails once it, or a folder above it, is gone or is something else.
_REPLACED = (errno.ENOENT, errno.ESTALE, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL)

Entry = tuple[Path, os.stat_result]


@dataclass(frozen=True, slots=True)
class Allowance:
    entries: int  # files and folders to look at
    file_bytes: int  # to copy, of files other than data
    data_bytes: int


FOR_A_BUILD = Allowance(100_000, 2 << 30, 256 << 20)
FOR_A_RUN = Allowance(5_000, 64 << 20, 64 << 20)  # the current folder may be a whole home


@dataclass(frozen=True, slots=True)
class Listing:
    entries: list[Entry]  # each folder comes before what is in it
    unread: list[Path]  # folders that were not entered

    def linked_folders(self) -> set[Path]:
        """The folders that the listed symbolic links lead to, or into."""
        links = (path for path, about in self.entries if stat.S_ISLNK(about.st_mode))
        targets = filter(None, map(link_target, links))
        return {target if os.path.isdir(target) else target.parent for target in targets}  # noqa: PTH112


@contextlib.contextmanager
def unless_replaced() -> Iterator[None]:
    """For looking at a real file. A write to the copy must stay outside it, so that its errors are seen."""
    try:
        yield
    except OSError as error:
        if error.errno not in _REPLACED:
            raise


def link_target(link: Path) -> Path | None:
    """The final target of a link; None if a link on the way vanished while it was followed."""
    with unless_replaced():
        return Path(os.path.realpath(link))
    return None


def open_listed(path: Path) -> BinaryIO | None:
    """Opens a listed file. None if the path is no longer a regular file; a pipe there does not block."""
    with unless_replaced():
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return os.fdopen(descriptor, "rb")
        os.close(descriptor)
    return None


def outermost(folders: Iterable[Path]) -> list[Path]:
    """The folders that lie in none of the others."""
    given = set(folders)
    return sorted(folder for folder in given if given.isdisjoint(folder.parents))


def list_folders(folders: Sequence[Path], most: int, skipped: Collection[Path]) -> Listing:
    """Breadth first and hidden folders last, so that what is left out is least likely to be written."""
    entries: list[Entry] = []
    unread: list[Path] = []
    visible, hidden = deque((folder, folder.stat()) for folder in outermost(folders)), deque[Entry]()
    needed = {each for path in (*folders, *skipped) for each in (path, *path.parents)}
    while queue := visible or hidden:
        folder, about = queue.popleft()
        if folder in skipped:
            continue
        if folder not in needed and (len(entries) >= most or not os.access(folder, os.R_OK | os.X_OK)):
            if os.path.lexists(folder):
                unread.append(folder)
            continue
        entries.append((folder, about))
        with contextlib.suppress(OSError), os.scandir(folder) as found:
            for each in {each.name: each for each in found}.values():  # a name made anew may come twice
                with unless_replaced():
                    entry = Path(each.path), each.stat(follow_symlinks=False)
                    if not stat.S_ISDIR(entry[1].st_mode):
                        entries.append(entry)
                    else:
                        (hidden if each.name.startswith(".") else queue).append(entry)
    return Listing(entries, unread)


def copy_entries(entries: Iterable[Entry], place: Callable[[Path], Path], allowance: Allowance) -> list[Path]:
    """Copies each entry to `place(path)` with its time, and returns the paths that were left out.

    A reflink costs nothing. Other copies are made until the allowance is spent, the smallest data files
    first.
    """
    left, room = [], {False: allowance.file_bytes, True: allowance.data_bytes}
    try:
        for path, about in sorted(entries, key=lambda entry: entry[1].st_size if _is_data(*entry) else 0):
            copy, kind = place(path), _is_data(path, about)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(about.st_mode):
                copy.mkdir(exist_ok=True)
            elif stat.S_ISLNK(about.st_mode):
                if target := _read_link(path):
                    copy.symlink_to(target)
            elif not stat.S_ISREG(about.st_mode) or (spent := _copy_file(path, copy, room[kind])) is None:
                left.append(path)
            else:
                room[kind] -= spent
    except OSError as error:
        raise InputError(f"cannot copy the project to the temporary folder: {error.strerror}") from None
    return left


def replace_content(copy: Path, data: bytes, about: os.stat_result) -> None:
    """Replaces a copy's content, but keeps its mode and its time, which builds depend on."""
    copy.unlink()
    copy.write_bytes(data)
    copy.chmod(stat.S_IMODE(about.st_mode))
    os.utime(copy, ns=(about.st_atime_ns, about.st_mtime_ns))


def _is_data(path: Path, about: os.stat_result) -> bool:
    if about.st_size <= _DATA_BYTES:
        return False
    with contextlib.suppress(OSError):
        # The mode alone says little: on some file systems every file is executable.
        if about.st_mode & stat.S_IXUSR and stat.S_ISREG(about.st_mode) and (file := open_listed(path)):
            with file:
                return file.read(4) != b"\x7fELF" and path.suffix not in _BUILT
    return path.suffix not in _BUILT


def _read_link(path: Path) -> Path | None:
    with unless_replaced():
        return path.readlink()
    return None


def _copy_file(path: Path, copy: Path, room: int) -> int | None:
    """The bytes that it took of the room; None if the file is too large or may not be read.

    The path is looked up once, so whatever becomes of it afterwards, any error is a real one.
    """
    try:
        source = open_listed(path)
    except PermissionError:
        return None
    if source is None:
        return 0
    with source, copy.open("xb") as target:
        size = os.fstat(source.fileno()).st_size
        spent = 0 if size and _reflink(source, target) else size
        if spent > room:
            copy.unlink()
            return None
        if spent:
            shutil.copyfileobj(source, target)
            target.flush()
        shutil.copystat(source.fileno(), target.fileno())  # type: ignore[arg-type]
    return spent


def _reflink(source: BinaryIO, target: BinaryIO) -> bool:
    try:
        fcntl.ioctl(target, _FICLONE, source.fileno())
    except OSError:
        return False
    return True
