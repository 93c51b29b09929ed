"""Replaces pieces of a source file, and leaves every other byte as it is."""

from collections.abc import Container, Iterable
from itertools import chain, count
from typing import NamedTuple

from loopwright.frontend.source.tokens import Source


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def apply_edits(source: Source, edits: Iterable[Edit]) -> bytes:
    """The file with the edits made, in its own line endings. The edits must not overlap."""
    parts, done = [], 0
    for edit in sorted(set(edits)):
        assert source.byte_offset(edit.start) >= done
        parts += [source.data[done : source.byte_offset(edit.start)]]
        parts += [edit.text.replace("\n", source.newline(edit.start)).encode("latin-1")]
        done = source.byte_offset(edit.end)
    return b"".join([*parts, source.data[done:]])


def unused_name(wanted: str, *taken: Container[str]) -> str:
    """The wanted name, or else the first of `wanted_2`, `wanted_3` and so on that is not taken."""
    names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
    return next(name for name in names if not any(name in each for each in taken))
