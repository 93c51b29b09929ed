"""A folder of results, such as a port: packed into an archive, or written to disk."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import tarfile
import uuid
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from loopwright.errors import InputError

PORTED = "ported.tar.gz"  # the artifact's name
MOST_BYTES, _MOST_FILES = 256 << 20, 10_000  # of an archive, unpacked
MANIFEST = ".loopwright-files.json"  # the hashes of the files that were written into its folder


def pack_archive(files: Mapping[str, bytes]) -> bytes:
    """A .tar.gz archive. The same files always give the same bytes."""
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(plain.getvalue(), mtime=0)


def unpack_archive(data: bytes) -> dict[str, bytes]:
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
    if fault := _unsafe_path(files):
        raise ValueError(fault)
    return files


def in_one_folder(archive: bytes, name: str) -> bytes:
    """The same port, in an archive that unpacks into a folder of that name."""
    files = unpack_archive(archive)
    files[MANIFEST] = _manifest_text({path: [_hash(content)] for path, content in files.items()})
    return pack_archive({f"{name}/{path}": content for path, content in files.items()})


class ResultFolder:
    """A user's folder, in which only results that Loopwright wrote earlier are ever replaced.

    The hashes of those results are kept in `manifest`, which by default is in the folder too.
    """

    def __init__(self, path: Path, manifest: Path | None = None) -> None:
        self._path, self._manifest = path, manifest or path / MANIFEST
        try:
            listed = json.loads(self._manifest.read_bytes())
            self.written = {name: list(hashes) for name, hashes in listed.items()}
        except (OSError, ValueError, AttributeError, TypeError):
            self.written = {}

    def require_replaceable(self, names: Iterable[str]) -> None:
        """Raises InputError if one of these files exists, and is not exactly as Loopwright wrote it."""
        for name in names:
            if not os.path.lexists(path := self._path / name):
                continue
            if name not in self.written:
                cause = "Loopwright did not write it here"
            elif _hash_of_file(path) not in self.written[name]:
                cause = "it has been changed since Loopwright wrote it"
            else:
                continue
            raise InputError(f"{cause}, so it is not replaced; move it, or name another folder", str(path))

    def write(self, files: Mapping[str, bytes]) -> None:
        """Writes nothing unless every file may be written."""
        if not files:
            return
        _require_inside(self._path, files)
        hashes = {name: [_hash(content)] for name, content in files.items()}
        self.require_replaceable(name for name in files if [_hash_of_file(self._path / name)] != hashes[name])
        # Until all is written, a file may have its old content or its new.
        self._record({name: self.written.get(name, []) + new for name, new in hashes.items()})
        write_folder(self._path, files)
        self._record(hashes)

    def _record(self, hashes: dict[str, list[str]]) -> None:
        self.written |= hashes
        with contextlib.suppress(OSError):  # the files are then taken for the user's, which is safe
            write_folder(self._manifest.parent, {self._manifest.name: _manifest_text(self.written)})


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes nothing unless every file stays inside the folder. Symbolic links are not followed."""
    _require_inside(folder, files)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _require_inside(folder: Path, files: Mapping[str, bytes]) -> None:
    if fault := _unsafe_path(files):
        raise InputError(fault)
    for inner in {parent for name in files for parent in PurePosixPath(name).parents[:-1]}:
        if (folder / inner).is_symlink():
            raise InputError(
                "it is a link, and a port's files are not written through one", str(folder / inner)
            )


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash_of_file(path: Path) -> str | None:
    return _hash(path.read_bytes()) if path.is_file() and not path.is_symlink() else None


def _manifest_text(hashes: Mapping[str, list[str]]) -> bytes:
    return json.dumps(hashes, indent=1, sort_keys=True).encode() + b"\n"


def _unsafe_path(files: Mapping[str, bytes]) -> str | None:
    paths = {PurePosixPath(name): name for name in files}
    for path, name in paths.items():
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name or len(name) > 4096:
            return f"the file {name[:200]!r} would lie outside the folder"
        if any(parent in paths for parent in path.parents):
            return f"the file {name!r} would lie inside another file"
    return None
