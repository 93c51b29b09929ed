"""A unified diff, side by side."""

import difflib
import re
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup

from loopwright.api.pages.highlighting import Highlighter

_MOST_LINES = 1200
_HUNK = re.compile(r"^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@.*\n", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    code: Markup


@dataclass(frozen=True, slots=True)
class Block:
    """Neighbouring lines that all changed, or that all stayed."""

    changed: bool
    old: list[Line]
    new: list[Line]


@dataclass(frozen=True, slots=True)
class Diff:
    hunks: list[list[Block]]
    removed: int
    added: int
    left_out: int  # how many lines are not shown


def of_patch(patch: str, highlight: Highlighter) -> Diff:
    pieces = _HUNK.split(patch)[1:]
    hunks, removed, added, room = [], 0, 0, _MOST_LINES
    for old, new, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        lines = [line for line in body.split("\n") if line.startswith((" ", "-", "+"))]
        removed += sum(line[0] == "-" for line in lines)
        added += sum(line[0] == "+" for line in lines)
        if room > 0:
            hunks.append(_hunk(int(old), int(new), lines[:room], highlight))
        room -= len(lines)
    return Diff(hunks, removed, added, max(0, -room))


def between(old: str, new: str, highlight: Highlighter) -> Diff:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), n=2, lineterm="")
    return of_patch("\n".join(lines), highlight)


def _hunk(old_start: int, new_start: int, lines: list[str], highlight: Highlighter) -> list[Block]:
    old, new = (
        iter([Line(*each) for each in enumerate(highlight([x[1:] for x in lines if x[0] != other]), start)])
        for start, other in ((old_start, "+"), (new_start, "-"))
    )
    blocks = []
    for changed, run in groupby((line[0] for line in lines), key=lambda mark: mark != " "):
        marks = list(run)
        left = [next(old) for mark in marks if mark != "+"]
        right = [next(new) for mark in marks if mark != "-"]
        blocks.append(Block(changed, left, right))
    return blocks
