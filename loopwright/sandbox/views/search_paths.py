"""Makes a copied program load the copies of its project's libraries, even if no build links it again."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from loopwright.sandbox.views.copying import replace_content

_SEARCH_PATH = re.compile(rb"\((?:RUNPATH|RPATH)\)[^[\n]*\[(.+)\]")
_PROGRAM_OR_LIBRARY = re.compile(rb"\x7fELF.{12}[\x02\x03]\x00", re.DOTALL)  # by the header's e_type


def make_search_paths_relative(copy: Path, real: Path, project: Sequence[Path]) -> None:
    """In an ELF file's RUNPATH or RPATH, the project's folders come to start with $ORIGIN, if that fits."""
    if not copy.exists():
        return
    with copy.open("rb") as file:
        header = file.read(18)
        data = header + file.read() if _PROGRAM_OR_LIBRARY.match(header) else b""
    if not any(bytes(folder) in data for folder in project):
        return

    def relative(entry: str) -> str:
        if not any(map(Path(entry).is_relative_to, project)):
            return entry
        return f"$ORIGIN/{os.path.relpath(entry, real.parent)}".removesuffix("/.")

    about, changed = copy.stat(), data
    listed = subprocess.run(["readelf", "--dynamic", copy], capture_output=True, check=False).stdout
    for old in _SEARCH_PATH.findall(listed):
        new = os.fsencode(":".join(map(relative, os.fsdecode(old).split(":"))))
        if len(new) <= len(old):
            changed = changed.replace(b"\0%s\0" % old, b"\0%s\0" % new.ljust(len(old), b"\0"), 1)
    if changed != data:
        replace_content(copy, changed, about)
