"""Lets a search that fills the temporary folder confirm what it has found."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from loopwright.errors import DISK_FULL

_RESERVED_BYTES = 1 << 20  # enough to build a few variants


@contextmanager
def until_disk_is_full(folder: Path, keep_results: Callable[[], bool]) -> Iterator[None]:
    """Holds some room back during the block. A full disk ends the block quietly if `keep_results` agrees."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as reserve:
            reserve.write(bytes(min(_RESERVED_BYTES, shutil.disk_usage(folder).free // 4)))
            yield
    except OSError as error:
        if error.errno not in DISK_FULL or not keep_results():
            raise


def no_room(error: OSError) -> str:
    """The words for a full disk. Raises any other error again."""
    if error.errno not in DISK_FULL:
        raise error
    return f"there was no room: {error.strerror}"
