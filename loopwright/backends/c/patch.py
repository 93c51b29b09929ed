"""Puts rewrites into the user's file, and says the difference as a unified diff."""

import difflib
import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.source.edits import Edit, edited
from loopwright.frontend.source.tokens import Source

_CONTEXT = 3
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class _Change(NamedTuple):
    start: int
    end: int
    new_start: int
    new_end: int


def rewritten(source: Source, rewrites: Iterable[Rewrite], others: Iterable[Edit] = ()) -> bytes:
    """Bytes outside the nests and the other edits are untouched; inside, lines end as the file's do."""
    edits = list(others)
    for rewrite in rewrites:
        site, text = rewrite.site, rewrite.in_file()
        before = source.text[source.line_start(source.line(site.start)) : site.start]
        if text.startswith("#") and before.strip():
            text = "\n" + text
        elif site.text.startswith("#") and not before:
            text = site.indent + text
        if text.endswith("#endif") and source.text[site.end : site.end + 1] != "\n":
            text += "\n"
        edits.append(Edit(site.start, site.end, text))
    return edited(source, edits)


def unified_diff(old: bytes, new: bytes, name: str) -> str:
    """For `patch -p1` and `git apply`. Bytes that are not UTF-8 are kept as surrogates."""
    if old == new:
        return ""
    before, after = _lines(old), _lines(new)
    lines = [f"--- {_path('a', name)}\n", f"+++ {_path('b', name)}\n"]
    for hunk in _hunks(_changes(before, after)):
        lines += _hunk(hunk, before, after)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _path(side: str, name: str) -> str:
    path = f"{side}/{posixpath.normpath(name).lstrip('/')}"
    escaped = path.translate(_ESCAPES)
    if escaped != path:
        return f'"{escaped}"'
    return f"{path}\t" if " " in path else path


def _changes(before: list[str], after: list[str]) -> Iterator[_Change]:
    # The common ends are cut off first, since difflib is quadratic in what it is given.
    head = _common(before, after)
    tail = _common(before[head:][::-1], after[head:][::-1])
    matcher = difflib.SequenceMatcher(
        None, before[head : len(before) - tail], after[head : len(after) - tail]
    )
    for tag, *places in matcher.get_opcodes():
        if tag != "equal":
            yield _Change(*(head + int(place) for place in places))


def _common(first: list[str], second: list[str]) -> int:
    shorter = min(len(first), len(second))
    return next((at for at in range(shorter) if first[at] != second[at]), shorter)


def _hunks(changes: Iterable[_Change]) -> list[list[_Change]]:
    hunks: list[list[_Change]] = []
    for change in changes:
        if hunks and change.start - hunks[-1][-1].end <= 2 * _CONTEXT:
            hunks[-1].append(change)
        else:
            hunks.append([change])
    return hunks


def _hunk(changes: list[_Change], before: list[str], after: list[str]) -> list[str]:
    """With full context at both ends: one with less is taken to lie at the edge of the file."""
    first, last = changes[0], changes[-1]
    lead, trail = min(_CONTEXT, first.start), min(_CONTEXT, len(before) - last.end)
    old, new = (
        _span(first.start - lead, last.end + trail),
        _span(first.new_start - lead, last.new_end + trail),
    )
    lines, done = [f"@@ -{old} +{new} @@\n"], first.start - lead
    for change in changes:
        lines += [f" {line}" for line in before[done : change.start]]
        lines += [f"-{line}" for line in before[change.start : change.end]]
        lines += [f"+{line}" for line in after[change.new_start : change.new_end]]
        done = change.end
    return lines + [f" {line}" for line in before[done : done + trail]]


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def _lines(data: bytes) -> list[str]:
    *whole, last = data.decode(errors="surrogateescape").split("\n")
    return [f"{line}\n" for line in whole] + [last] * bool(last)
