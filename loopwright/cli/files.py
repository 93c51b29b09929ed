"""Reads the user's file, and writes results so that a file is never left half written."""

import errno
import os
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.tokens import MAX_SOURCE_BYTES

_NOT_REPLACEABLE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS, errno.EINVAL, errno.ENOTSUP)


def read_source(path: Path, limit: int = MAX_SOURCE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)  # one byte more, so that the caller can refuse a larger file
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None


def check_writable(path: Path) -> None:
    """Called before the work starts, so that a mistake in a path is found early."""
    target = path.resolve()
    if target.is_dir():
        raise InputError("cannot be written: it is a folder", str(path))
    if not target.parent.is_dir():
        raise InputError("cannot be written: its folder does not exist", str(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError("cannot be written: it is read-only", str(path))


def rewrite(changes: Mapping[Path, tuple[bytes, bytes]]) -> None:
    """Maps each file to its old and new content. Nothing is written unless every file still has the old."""
    for path, (old, _) in changes.items():
        if read_source(path) != old:
            raise InputError("it changed in the meantime, and is left alone", str(path))
        check_writable(path)
    for path, (old, new) in changes.items():
        if new != old:
            write_whole(path, new, keep_links=True)


def write_patched(file: Path, old: bytes, new: bytes, destination: Path | None, in_place: bool) -> None:
    """Writes a patched file where -o or --in-place asks, if either does."""
    if in_place:
        rewrite({file: (old, new)})
    elif destination:
        write_whole(destination, new)


def write_whole(path: Path, data: bytes, keep_links: bool = False) -> None:
    """Writes through any symbolic link, and keeps the file's owner, group, mode and extended attributes.

    With `keep_links`, the file's other hard links get the new content too. A failure leaves the old content.
    """
    try:
        if path.exists() and not path.is_file():  # a device or a pipe
            path.write_bytes(data)
            return
        target = path.resolve()
        links = target.stat().st_nlink if target.exists() else 0
        if keep_links and links > 1:
            _overwrite(target, data)
            return
        try:
            _replace(target, data)
        except OSError as error:
            # The folder may be closed to us, the owner not ours to give, or the file a mount point.
            if not links or error.errno not in _NOT_REPLACEABLE:
                raise
            _overwrite(target, data)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", str(path)) from None


def _replace(target: Path, data: bytes) -> None:
    """Renames a finished file over the target."""
    new = _write_temporary(data, target.parent, ".loopwright-")
    try:
        if target.exists():
            about = target.stat()
            if (about.st_uid, about.st_gid) != (new.stat().st_uid, new.stat().st_gid):
                os.chown(new, about.st_uid, about.st_gid)
            _copy_attributes(target, new)
            new.chmod(stat.S_IMODE(about.st_mode))
        else:
            os.umask(mask := os.umask(0))
            new.chmod(0o666 & ~mask)
        new.replace(target)
    finally:
        new.unlink(missing_ok=True)


def _copy_attributes(source: Path, new: Path) -> None:
    """Extended attributes include access control lists, and the new file may have inherited one."""
    wanted, present = _attributes(source), _attributes(new)
    for name in present.keys() - wanted.keys():
        os.removexattr(new, name)
    for name, value in wanted.items() - present.items():
        os.setxattr(new, name, value)


def _attributes(path: Path) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _overwrite(target: Path, data: bytes) -> None:
    """Writes into the file itself, which is not atomic, so a backup exists until the write is complete."""
    old = target.read_bytes()
    beside = target.parent if os.access(target.parent, os.W_OK) else None
    with target.open("r+b", buffering=0) as file:
        backup = _write_temporary(old, beside, f"{target.name[:100]}.backup-")
        try:
            _write_and_sync(file.fileno(), data)
        except BaseException:  # Ctrl-C too
            try:
                if target.read_bytes() != old:
                    _write_and_sync(file.fileno(), old)
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror}; its old content is in {backup}") from None
            backup.unlink()
            raise
    backup.unlink()


def _write_and_sync(descriptor: int, data: bytes) -> None:
    """Writes the part past the file's end first, so that a full disk shows before an old byte is lost."""
    size = min(os.fstat(descriptor).st_size, len(data))
    for start, end in ((size, len(data)), (0, size)):
        while start < end:
            start += os.pwrite(descriptor, data[start:end], start)
        os.fsync(descriptor)
    os.ftruncate(descriptor, len(data))


def _write_temporary(data: bytes, folder: Path | None, prefix: str) -> Path:
    """Writes a new private file, and flushes it to the disk."""
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=prefix)
    try:
        _write_and_sync(descriptor, data)
    except BaseException:
        Path(name).unlink()
        raise
    finally:
        os.close(descriptor)
    return Path(name)
