"""Puts rewrites into the user's file, and writes the difference as a unified diff."""

import difflib
import io
import posixpath
from collections.abc import Iterable
from itertools import takewhile

from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.source.edits import Edit, apply_edits
from loopwright.frontend.source.tokens import Source

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class _SharedLine(str):
    """A line at either end of the file that both versions have.

    It equals no other line, since difflib takes quadratic time where lines repeat, as in a table of numbers.
    """

    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__


def apply_rewrites(source: Source, rewrites: Iterable[Rewrite], others: Iterable[Edit] = ()) -> bytes:
    """The file with the rewrites and edits made, in its own line endings. Other bytes are untouched."""
    edits = list(others)
    for rewrite in rewrites:
        site, text = rewrite.site, rewrite.in_file()
        before = source.text[source.line_start(source.line(site.start)) : site.start]
        if text.startswith("#") and before.strip():
            text = "\n" + text
        elif site.has_pragma and not before:
            text = site.indent + text
        if text.endswith("#endif") and source.text[site.end : site.end + 1] != "\n":
            text += "\n"
        edits.append(Edit(site.start, site.end, text))
    return apply_edits(source, edits)


def unified_diff(old: bytes, new: bytes, name: str) -> str:
    """A diff for `patch -p1` and `git apply`. Bytes that are not UTF-8 are kept as surrogates."""

    before, after = _lines(old), _lines(new)
    head = _common_start(before, after)
    tail = _common_start(before[head:][::-1], after[head:][::-1])
    for at in (*range(head), *range(-tail, 0)):
        before[at] = after[at] = _SharedLine(before[at])
    lines = difflib.unified_diff(before, after, _path("a", name), _path("b", name))
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _path(side: str, name: str) -> str:
    path = f"{side}/{posixpath.normpath(name).lstrip('/')}"
    escaped = path.translate(_ESCAPES)
    if escaped != path:
        return f'"{escaped}"'
    return f"{path}\t" if " " in path else path


def _lines(data: bytes) -> list[str]:
    """Only a line feed ends a line, as for `patch`."""
    return [line.decode(errors="surrogateescape") for line in io.BytesIO(data)]


def _common_start(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
