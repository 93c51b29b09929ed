"""A corpus on disk: a folder of xz-compressed JSON Lines, to which files are only ever added.

`entries-*.jsonl.xz` hold nests that wait to be measured, and `measured-*.jsonl.xz` what was measured, each
with its nest. `explored-*.jsonl.xz` hold what rules made of whole functions. The first line of a file
is `{"format": 1}`.
"""

import hashlib
import json
import lzma
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from loopwright.errors import InputError
from loopwright.model.strategy.exploration import Exploration
from loopwright.training.entry import Entry
from loopwright.training.record import Record

FORMAT = 1
T = TypeVar("T")


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def entries(self) -> list[Entry]:
        entries = self._read("entries", lambda line: Entry(**line))
        return list({entry.name: entry for entry in entries}.values())

    def records(self) -> list[Record]:
        records = self._read("measured", Record.from_json)
        return list({record.entry.name: record for record in records}.values())

    def waiting(self) -> list[Entry]:
        done = set(self._read("measured", lambda line: line["entry"]["name"]))
        return [entry for entry in self.entries() if entry.name not in done]

    def add(self, entries: Iterable[Entry]) -> int:
        """Adds the entries that are new, and returns their number."""
        known = {entry.name for entry in self.entries()}
        new = {entry.name: asdict(entry) for entry in entries if entry.name not in known}
        self._write("entries", list(new.values()))
        return len(new)

    def store(self, records: Iterable[Record]) -> None:
        self._write("measured", [record.to_json() for record in records])

    def explorations(self) -> dict[str, Exploration]:
        """The explorations, by the name of each one's function."""
        return dict(self._read("explored", lambda line: (line["name"], Exploration.from_json(line))))

    def store_explorations(self, found: Mapping[str, Exploration], machine: str) -> None:
        self._write(
            "explored", [{"name": name, "machine": machine, **e.to_json()} for name, e in found.items()]
        )

    def _read(self, kind: str, parse: Callable[[Any], T]) -> Iterator[T]:
        for file in sorted(self.folder.glob(f"{kind}-*.jsonl.xz")):
            try:
                head, *lines = map(json.loads, lzma.decompress(file.read_bytes()).splitlines())
                if head["format"] != FORMAT:
                    cause = f"it has format {head['format']}; this Loopwright reads {FORMAT}"
                    raise InputError(cause, str(file))
                yield from map(parse, lines)
            except (OSError, lzma.LZMAError, ValueError, LookupError, TypeError) as error:
                cause = f"this part of the corpus is damaged ({error}); remove it"
                raise InputError(cause, str(file)) from None

    def _write(self, kind: str, lines: list[dict[str, Any]]) -> None:
        if not lines:
            return
        text = "".join(
            json.dumps(line, separators=(",", ":")) + "\n" for line in [{"format": FORMAT}, *lines]
        )
        number = len(list(self.folder.glob(f"{kind}-*.jsonl.xz")))
        # The digest lets two machines' folders be merged by copying.
        file = self.folder / f"{kind}-{number:04}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.jsonl.xz"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (partial := file.with_suffix(".partial")).write_bytes(lzma.compress(text.encode()))
            partial.replace(file)
        except OSError as error:
            raise InputError(f"cannot write the corpus: {error.strerror}", str(self.folder)) from None
