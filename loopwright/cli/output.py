"""What the commands print with. rich loads slowly, so it is imported on first use."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from loopwright.measure.verdict import TIMED_IN

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

Document = Mapping[str, Any]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else 160
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)


def table(rows: Sequence[Mapping[str, str]], numbers: Iterable[str], best: Sequence[bool] = ()) -> "Table":
    """Each row maps headings to cells. `numbers` are aligned right, and `best` rows are highlighted."""
    from rich import box
    from rich.table import Table

    made, right = Table(box=box.SIMPLE_HEAD, show_edge=False), set(numbers)
    for heading in rows[0] if rows else ():
        made.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row, is_best in zip_longest(rows, best):
        made.add_row(*row.values(), style="bold green" if is_best else None)
    return made


def show_list(
    found: Iterable[Document], noun: str, row: Callable[[Document], Mapping[str, str]], as_json: bool
) -> None:
    items = list(found)
    if as_json:
        print_json({"items": items})
        return
    rows = [{heading: printable(cell) for heading, cell in row(item).items()} for item in items]
    listing = table(rows, ("Speedup", "Cores", "Noise", "Queued")) if rows else f"No {noun} yet."
    console().print(listing, soft_wrap=False)


def printable(text: str) -> str:
    """Text that a server or another user chose must not drive the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def times(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}x"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def minute(time: str | None) -> str:
    return (time or "")[:16].replace("T", " ")


def timed_in(document: Document) -> str:
    """Where a job, a loop or a measurement was confirmed, in words; empty if it was not."""
    return TIMED_IN[document["confirmed_in"]] if document.get("confirmed_in") else ""


def with_place(figure: str, document: Document) -> str:
    return ", ".join(filter(None, (figure, timed_in(document))))


def outcome(job: Document, separator: str) -> str:
    """A job's schedules, or why nothing was measured, for a cell of a table."""
    if why := job.get("unmeasured"):
        return f"not measured: {why['reason']}" + (f" ({why['remedy']})" if why["remedy"] else "")
    return separator.join(job["schedules"])
