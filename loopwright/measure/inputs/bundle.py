"""One file that carries captured inputs to another machine.

Version 1 is a line that says so, and then one gzip stream: the length of a JSON header in four bytes, the
header, and the snapshots that it lists, end to end. A worker trusts none of it, and takes no path from it.
"""

import gzip
import hashlib
import json
import math
import mmap
import platform
import shutil
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import InputError
from loopwright.ir.outline import Outline
from loopwright.measure import records
from loopwright.measure.build.toolchain import MAX_SNAPSHOT_BYTES
from loopwright.measure.inputs.recipe import Call, Shape

MAX_BUNDLE_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 3 << 29
OPENING, _VERSION = b"loopwright inputs ", b"1\n"
_MAX_HEADER_BYTES, _MAX_SNAPSHOTS, _MAX_TEXT = 4 << 20, 256, 500
_CHUNK = 1 << 20


@dataclass(frozen=True, slots=True)
class Entry:
    """What the program's run showed of one nest."""

    function: str
    line: int
    label: str
    signature: str  # of the variables that it uses, which a snapshot holds by position
    shapes: tuple[Shape, ...]
    calls: tuple[Call, ...]  # each has a snapshot
    skipped: str | None
    problem: str | None


@dataclass(frozen=True, slots=True)
class Header:
    abi: str
    entries: tuple[Entry, ...]
    lengths: tuple[int, ...]  # of the snapshots, in the order of the entries' calls
    notes: tuple[str, ...]


def abi() -> str:
    return f"{platform.machine()}, {sys.byteorder}-endian, with {mmap.PAGESIZE >> 10} KiB pages"


def signature(outline: Outline) -> str:
    described = [(v.name, v.passing, v.read, v.type.kind, v.type.size) for v in outline.live_ins]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def write(path: Path, entries: Sequence[Entry], snapshots: Sequence[Path], notes: Sequence[str]) -> bool:
    """Returns False if the bundle would be too large for a server."""
    lengths = tuple(snapshot.stat().st_size for snapshot in snapshots)
    if sum(lengths) > MAX_UNPACKED_BYTES or len(lengths) > _MAX_SNAPSHOTS:
        return False
    header = json.dumps(records.to_json(Header(abi(), tuple(entries), lengths, tuple(notes)))).encode()
    with path.open("wb") as file:
        file.write(OPENING + _VERSION)
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
            packed.write(len(header).to_bytes(4, "little") + header)
            for snapshot in snapshots:
                with snapshot.open("rb") as source:
                    shutil.copyfileobj(source, packed, _CHUNK)
                if file.tell() > MAX_BUNDLE_BYTES:
                    return False
    return path.stat().st_size <= MAX_BUNDLE_BYTES


def read(path: Path, place: Callable[[Entry, Call], Path | None]) -> Header:
    """Unpacks each snapshot to the path that `place` gives, and skips it where that is None."""
    try:
        with path.open("rb") as file:
            if file.read(len(OPENING)) != OPENING:
                raise ValueError("it is not a bundle of inputs")
            if file.read(len(_VERSION)) != _VERSION:
                raise InputError("the captured inputs are from another version of Loopwright than this one")
            with gzip.GzipFile(fileobj=file) as packed:
                header = _header(packed)
                calls = [(entry, call) for entry in header.entries for call in entry.calls]
                for (entry, call), length in zip(calls, header.lengths, strict=True):
                    _unpack(packed, length, place(entry, call))
                if packed.read(1):  # which also checks the checksum
                    raise ValueError("it goes on past its end")
    except (ValueError, OverflowError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"the captured inputs cannot be read: {str(error).splitlines()[0]}") from None
    return header


def _header(packed: gzip.GzipFile) -> Header:
    length = int.from_bytes(packed.read(4), "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError("its header is too long")
    header = records.from_json(Header, json.loads(packed.read(length)))
    shapes = [s for entry in header.entries for s in (*entry.shapes, *(call.shape for call in entry.calls))]
    texts = [header.abi, *header.notes, *(name for shape in shapes for name in shape.sizes)]
    texts += [text or "" for entry in header.entries for text in (entry.skipped, entry.problem)]
    if not all(len(text) <= _MAX_TEXT and text.isprintable() for text in texts):
        raise ValueError("a text in it is too long, or is not one line")
    if header.abi != abi():
        raise InputError(
            f"the inputs were captured on {header.abi}, and cannot be replayed on {abi()};"
            " give sizes with --arg instead"
        )
    sizes = header.lengths
    if len(sizes) > _MAX_SNAPSHOTS or sum(sizes) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it holds over {_MAX_SNAPSHOTS} snapshots or {MAX_UNPACKED_BYTES >> 20} MiB")
    calls = [call for entry in header.entries for call in entry.calls]
    sound = (
        len(calls) == len(sizes)
        and all(0 < size <= 2 * MAX_SNAPSHOT_BYTES for size in sizes)
        and all(1e-9 < call.weight < 1e18 and not call.cut for call in calls)
        and all(entry.shapes or not entry.calls for entry in header.entries)
        and all(0 < s.calls < 1 << 63 and 1e-10 < s.seconds < 1e9 and 0 <= s.slot < 1 << 16 for s in shapes)
        and all(math.fabs(value) <= 1 << 63 for shape in shapes for value in shape.sizes.values())
    )
    if not sound:
        raise ValueError("its numbers are out of range")
    return header


def _unpack(packed: gzip.GzipFile, length: int, path: Path | None) -> None:
    if path is not None:
        path.unlink(missing_ok=True)
    with path.open("xb") if path else nullcontext() as file:
        while length:
            if not (chunk := packed.read(min(length, _CHUNK))):
                raise ValueError("it is cut short")
            length -= len(chunk)
            if file:
                file.write(chunk)


def printable(text: str) -> str:
    """Makes a text short and plain enough for a bundle's header."""
    return "".join(letter if letter.isprintable() else " " for letter in text)[:_MAX_TEXT]
