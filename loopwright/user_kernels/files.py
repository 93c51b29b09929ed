"""The files that a spec names, which must lie in its folder or below."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from loopwright.errors import InputError

MAX_BYTES = 2 << 30
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]', re.MULTILINE)


class SpecFolder:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self.files_read: list[Path] = []

    def _inside(self, name: str) -> Path | None:
        """Links are followed first, so that none leads out."""
        if "\0" in name or os.path.normpath(name).split("/")[0] in ("", ".."):
            return None
        path = Path(os.path.realpath(self._path / name))
        return path if path.is_relative_to(self._path) else None

    def read(self, name: str) -> bytes:
        if (path := self._inside(name)) is None:
            raise InputError(f"{name} is outside the spec's folder; put it there, and name it from there")
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
            raise InputError(f"there is no file {name} beside the spec")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{name} is larger than {MAX_BYTES >> 30} GiB")
        self.files_read.append(path)
        return path.read_bytes()

    def sources(self, name: str, include_folders: Sequence[str]) -> dict[str, bytes]:
        """A kernel's file, and the headers in this folder that it may include."""
        found = {os.path.normpath(name): self.read(name)}
        waiting = list(found)
        for file in waiting:
            found[file] = found[file].removeprefix(b"\xef\xbb\xbf")
            for header in map(os.fsdecode, _INCLUDE.findall(found[file])):
                for folder in (file.rpartition("/")[0], name.rpartition("/")[0], *include_folders):
                    candidate = os.path.normpath(PurePosixPath(folder, header))
                    if candidate not in found and os.path.isfile(self._inside(candidate) or ""):  # noqa: PTH113
                        found[candidate] = self.read(candidate)
                        waiting.append(candidate)
        return found
