"""A port's folder as one file, and on disk."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from loopwright.errors import InputError

PORTED = "ported.tar.gz"  # the artifact's name
MOST_BYTES, _MOST_FILES = 256 << 20, 10_000  # of an archive, unpacked


def packed(files: Mapping[str, bytes]) -> bytes:
    """The same files give the same bytes."""
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(plain.getvalue(), mtime=0)


def unpacked(data: bytes) -> dict[str, bytes]:
    """Raises ValueError for anything but a modest tree of plain files, since a server may send anything."""
    files: dict[str, bytes] = {}
    try:
        with gzip.open(io.BytesIO(data)) as compressed:
            plain = compressed.read(MOST_BYTES + 1)
        if len(plain) > MOST_BYTES:
            raise ValueError("it is too large")
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as archive:
            for member in archive:
                # A sparse file may be of any size, however small the archive.
                if member.type != tarfile.REGTYPE or member.sparse is not None or member.size < 0:
                    raise ValueError(f"{member.name!r} is not a plain file")
                if member.name in files or len(files) == _MOST_FILES:
                    raise ValueError("it has too many files, or one twice")
                file = archive.extractfile(member)
                files[member.name] = file.read() if file else b""
    except (OSError, EOFError, RecursionError, zlib.error, tarfile.TarError) as error:
        raise ValueError(f"it is damaged: {error}") from None
    if fault := _fault(files):
        raise ValueError(fault)
    return files


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes nothing unless all of it stays in the folder, in which no link is followed."""
    if fault := _fault(files):
        raise InputError(fault)
    for inner in {parent for name in files for parent in PurePosixPath(name).parents[:-1]}:
        if (folder / inner).is_symlink():
            raise InputError(
                "it is a link, and a port's files are not written through one", str(folder / inner)
            )
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content)


def _fault(files: Mapping[str, bytes]) -> str | None:
    paths = {PurePosixPath(name): name for name in files}
    for path, name in paths.items():
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name or len(name) > 4096:
            return f"the file {name[:200]!r} would lie outside the folder"
        if any(parent in paths for parent in path.parents):
            return f"the file {name!r} would lie inside another file"
    return None
