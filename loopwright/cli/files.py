"""Reads the user's file, and writes results so that a file is never left half written."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source import MAX_SOURCE_BYTES


def read_source(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_SOURCE_BYTES + 1)  # enough to be refused
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None


def check_writable(path: Path) -> None:
    """So that a mistake in a path is found before the work, not after."""
    target = path.resolve()
    if target.is_dir():
        raise InputError("cannot be written: it is a folder", str(path))
    if not target.parent.is_dir():
        raise InputError("cannot be written: its folder does not exist", str(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError("cannot be written: it is read-only", str(path))


def rewrite(changes: Mapping[Path, tuple[bytes, bytes]]) -> None:
    """Gives each file its new content; none is touched unless all still have their old."""
    for path, (old, _) in changes.items():
        if read_source(path) != old:
            raise InputError("it changed in the meantime, and is left alone", str(path))
        check_writable(path)
    for path, (old, new) in changes.items():
        if new != old:
            write_whole(path, new)


def write_whole(path: Path, data: bytes) -> None:
    """Replaces the file in one step, through any link, keeping its permissions."""
    temporary = None
    try:
        if path.exists() and not path.is_file():  # a device or a pipe
            path.write_bytes(data)
            return
        target = path.resolve()
        descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".loopwright-")
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            shutil.copymode(target, temporary)
        else:
            os.umask(mask := os.umask(0))
            Path(temporary).chmod(0o666 & ~mask)
        Path(temporary).replace(target)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", str(path)) from None
    finally:
        if temporary is not None:
            Path(temporary).unlink(missing_ok=True)
