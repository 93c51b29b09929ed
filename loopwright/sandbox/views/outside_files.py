"""Finds the files outside a project that a relocated view must move with it, or protect where they are."""

import contextlib
import io
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from loopwright.sandbox.views.copying import Listing, open_listed
from loopwright.sandbox.views.view import SHARED_MEMORY, Scope, temporary_folders

SOURCES = (".c", ".h")  # a patch is made from these, so the paths in them are not rewritten
_SCANNED_BYTES = 1 << 20
_PATH_START = rb'(?=/)(?<![\w.~)}])(?<![\w)}]")'  # not within $(OUT)/tmp/x or "$OUT"/tmp/x


@dataclass(frozen=True, slots=True)
class OutsideFiles:
    movable: list[Path]  # some do not exist yet
    existing: list[Path]
    worked_in: set[Path]  # temporary folders in which the project names a file that cannot move


def find_outside_files(scope: Scope, listing: Listing) -> OutsideFiles:
    """The files that the commands name, and temporary files that the project's text files name."""
    temporary = {*temporary_folders(), SHARED_MEMORY}
    named, built_in, existing = set(scope.files), set[Path](), set[Path]()
    worked_in = {path.parent for path in named if path.suffix in SOURCES}
    for file, path, is_prefix in _mentions(listing, temporary):
        if is_prefix or file.suffix in SOURCES or path.suffix in SOURCES:
            worked_in.add(path.parent)
        if is_prefix:
            existing.update(path.parent.glob(f"{path.name}*"))
        else:
            (built_in if file.suffix in SOURCES else named).add(path)
    existing.update(path for path in named | built_in if os.path.lexists(path))

    def is_movable(path: Path) -> bool:
        if path.suffix in SOURCES or path in scope.shared or not set(scope.project).isdisjoint(path.parents):
            return False
        if path not in existing:
            return path not in built_in
        # An installed program may find its other parts by its own path.
        return os.path.isfile(path) and (path.parent in temporary or not os.access(path, os.X_OK))  # noqa: PTH113

    return OutsideFiles(sorted(filter(is_movable, named)), sorted(existing - set(scope.shared)), worked_in)


def _mentions(listing: Listing, folders: set[Path]) -> Iterator[tuple[Path, Path, bool]]:
    """Yields a text file, a path in `folders` that the file names, and whether a % or $ follows."""
    alternatives = b"|".join(re.escape(bytes(folder)) for folder in sorted(folders, reverse=True))
    paths = re.compile(_PATH_START + rb"((?:%s)/\.?\w[\w.+-]{0,200})([%%$]?)" % alternatives)
    for file, about in listing.entries:
        if stat.S_ISREG(about.st_mode) and about.st_size <= _SCANNED_BYTES:
            with contextlib.suppress(OSError), open_listed(file) or io.BytesIO() as opened:
                data = opened.read(_SCANNED_BYTES)
                wanted = b"\0" not in data and any(bytes(folder) in data for folder in folders)
                for name, more in paths.findall(data) if wanted else ():
                    yield file, Path(os.fsdecode(name)), bool(more)
