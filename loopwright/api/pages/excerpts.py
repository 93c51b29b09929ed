"""Remarks beside the source lines that they are about."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from markupsafe import Markup

from loopwright.api.pages.highlighting import Highlighter
from loopwright.store.text import decode

_AROUND = 2  # lines
_PLACED = re.compile(r"([^\n]{1,255}?):([0-9]{1,9}):(?:[0-9]+:)? (.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Remark:
    line: int
    reason: str
    remedy: str | None = None


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    code: Markup
    remarks: list[Remark]


def locate_error(error: str) -> tuple[str | None, Remark | None]:
    """Splits an error that starts with FILE:LINE into the file and a remark on that line."""
    found = _PLACED.fullmatch(error)
    return (found[1], Remark(int(found[2]), found[3])) if found else (None, None)


def lines_of(source: bytes | None) -> list[str]:
    """Splits a source into lines as a compiler counts them."""
    if source is None:
        return []
    return decode(source).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")


def annotate(lines: list[str], remarks: Iterable[Remark], highlight: Highlighter) -> list[list[Line]]:
    """Runs of lines around the remarks. A remark on a line past the end is shown beside an empty line."""
    beside: dict[int, list[Remark]] = defaultdict(list)
    for remark in dict.fromkeys(remarks):
        beside[remark.line].append(remark)
    near = {
        at for line in beside for at in range(max(1, line - _AROUND), min(len(lines), line + _AROUND) + 1)
    }
    runs: list[list[int]] = []
    for number in sorted(near | beside.keys()):
        if not runs or runs[-1][-1] != number - 1:
            runs.append([])
        runs[-1].append(number)
    shown = []
    for run in runs:
        codes = highlight([lines[at - 1] if 0 < at <= len(lines) else "" for at in run])
        shown.append([Line(at, code, beside.get(at, [])) for at, code in zip(run, codes, strict=True)])
    return shown
