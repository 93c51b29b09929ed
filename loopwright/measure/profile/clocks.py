"""Puts a clock around nests in a copy of their file, and reads what the clocks have added up."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.source.tokens import BOM, Source
from loopwright.measure.build.toolchain import c_string, overwrite, read_regular, runtime_source, write_new
from loopwright.measure.reading import Reading

_HEADER, _CLOCK = struct.Struct("6Q"), struct.Struct("4Q")  # as in clocks.h


@dataclass(frozen=True, slots=True)
class Totals:
    readings: list[Reading | None]  # None for a nest that no pass went through
    passes: int  # through all the nests
    stopped: bool  # the clocks ended the program
    openmp: bool  # the file was built with it


class Clocks:
    """The totals are in a file, so they outlast a program that ends early, and count all its processes."""

    def __init__(self, folder: Path, count: int, headers: Path | None = None) -> None:
        """`headers` is the folder for their header, where that must outlast the totals."""
        self._totals, self._header = folder / "clocks", (headers or folder) / "clocks.h"
        self._bytes = _HEADER.size + count * _CLOCK.size
        settings = f"#define LOOPWRIGHT_TOTALS {c_string(self._totals)}\n#define LOOPWRIGHT_CLOCKS {count}\n"
        sources = map(runtime_source, ("unseen.h", "stopwatch.h", "clocks.h"))
        write_new(self._header, "".join([settings, *sources]).encode())
        write_new(self._totals, bytes(self._bytes))

    def around(self, source: Source, rewrites: Sequence[Rewrite]) -> bytes:
        """The file with each rewrite in place, inside the clock of its number. See `Rewrite.unchanged`."""
        clocked = []
        for number, rewrite in enumerate(rewrites):
            text = rewrite.marked(f"loopwright_fall_back({number});").in_file()
            start = (
                "struct loopwright_pass loopwright_pass __attribute__((cleanup(loopwright_end_pass)));"
                f" loopwright_pass.clock = {number};"
                " loopwright_pass.start = loopwright_start_clock(LOOPWRIGHT_TURN);"
                " LOOPWRIGHT_KEEP(loopwright_pass.start);"
            )
            clocked.append(Rewrite(rewrite.site, f"{{ {start} {{\n{text}\n}} }}", ()))
        body = apply_rewrites(source, clocked).removeprefix(BOM.encode("latin-1"))
        return b'#include "' + bytes(self._header) + b'"\n' + body

    def reset(self, stop_after: int = 0, window: float = 0) -> None:
        """Zeroes the totals. A process that is running keeps counting into the same file.

        The program is ended after `stop_after` passes, or `window` seconds after the first; 0 is never.
        """
        header = _HEADER.pack(stop_after, int(1e9 * window), 0, 0, 0, 0)
        overwrite(self._totals, header.ljust(self._bytes, b"\0"))

    def read(self) -> Totals:
        try:
            data = read_regular(self._totals, self._bytes).ljust(self._bytes, b"\0")
        except OSError:
            data = bytes(self._bytes)
        *_, passes, stopped, openmp = _HEADER.unpack_from(data)
        readings = [
            Reading(max(taken, 1) / count / 1e9, min(waited, taken) / count / 1e9, count, fallbacks)
            if count
            else None
            for count, taken, waited, fallbacks in _CLOCK.iter_unpack(data[_HEADER.size :])
        ]
        return Totals(readings, passes, bool(stopped), bool(openmp))
