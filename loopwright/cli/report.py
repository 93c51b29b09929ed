"""Shows a job to a person: the ranked candidates, the verdict, and the patch."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_ROWS, _REFUSALS, _UNTUNED = 8, 4, 3
_DIFF_COLOURS = {"+": "32", "-": "31", "@": "36"}
Document = Mapping[str, Any]


def console() -> Console:
    return Console(
        markup=False, highlight=False, emoji=False, soft_wrap=True, width=None if sys.stdout.isatty() else 160
    )


def table(*headings: str, numbers: Iterable[str] = ()) -> Table:
    right = set(numbers)
    columns = (
        Column(heading, justify="right" if heading in right else "left", overflow="fold")
        for heading in headings
    )
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)


def times(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}x"


def show_refusals(out: Console, name: str, refusals: Iterable[Document]) -> None:
    for refusal in refusals:
        remedy = f" ({refusal['remedy']})" if refusal.get("remedy") else ""
        out.print(f"  {name}:{refusal['line']}: {refusal['reason']}{remedy}", style="yellow")


def show_job(job: Document, name: str, written: Path | None = None) -> None:
    out = console()
    tuned = [loop for loop in job["loops"] if loop["candidates"]]
    shown = tuned if tuned and len(job["loops"]) > len(tuned) + _UNTUNED else job["loops"]
    for loop in shown:
        _show_loop(out, name, loop)
    if others := len(job["loops"]) - len(shown):
        out.print(f"{others} other nests were not tuned; --json says why.\n")
    for note in job.get("notes", ()):
        out.print(f"Note: {note}", style="yellow")
    if job.get("error"):
        out.print(f"The job failed: {job['error']}", style="red")
    elif job["state"] != "done":
        out.print(f"The job is {job['state']}.")
    elif not job["patch"]:
        out.print("Keep the original.", style="bold")
    else:
        _show_patch(job["patch"], out.is_terminal and not out.no_color)
        measured = job["speedup"] is not None
        verdict = (
            f"{times(job['speedup'])} faster in the loops that were timed, with outputs checked."
            if measured
            else "Predicted only: nothing was run."
        )
        out.print(
            f"\n{verdict} {f'Wrote {written}.' if written else 'To use it, add -o OUT.c or --in-place.'}",
            style="bold",
        )


def _show_loop(out: Console, name: str, loop: Document) -> None:
    out.print(Text.assemble((f"{name}:{loop['line']}", "bold"), f" in {loop['function']}"))
    if loop.get("inputs"):
        out.print(f"  Inputs: {loop['inputs']}")
    candidates = loop["candidates"]
    if candidates:
        ranked = table(
            "Rank",
            "Schedule",
            "Predicted",
            "Measured",
            "95% interval",
            "Status",
            numbers=("Rank", "Predicted", "Measured"),
        )
        faulty = [
            c for c in candidates[_ROWS:] if c["status"] in ("wrong", "crashed", "compile_error", "timeout")
        ]
        for candidate in candidates[:_ROWS] + faulty[:_ROWS]:
            interval = "{:.2f} to {:.2f}".format(*candidate["interval"]) if candidate["interval"] else ""
            cells = (
                candidate["schedule"],
                times(candidate["predicted"]),
                times(candidate["measured"]),
                interval,
            )
            chosen = candidate["schedule"] == loop.get("recommended")
            ranked.add_row(
                str(candidate["rank"]), *cells, candidate["status"], style="bold green" if chosen else None
            )
        out.print(ranked, soft_wrap=False)
        if measured := sum(candidate["status"] != "predicted" for candidate in candidates):
            out.print(f"  {measured} variant{'s' * (measured > 1)} measured.")
    if loop.get("recommended"):
        gain = f"is {times(loop['speedup'])} faster" if loop["speedup"] else "is predicted to be faster"
        out.print(f"  {loop['recommended']} {gain}: {loop['reason']}.", style="green")
    elif loop.get("reason"):
        out.print(f"  Kept as it is: {loop['reason']}.")
        show_refusals(out, name, loop["refusals"][:_REFUSALS])
    out.print()


def _show_patch(patch: str, coloured: bool) -> None:
    """Not through rich, which would wrap lines and expand tabs."""
    for line in patch.removesuffix("\n").split("\n"):
        colour = "1" if line.startswith(("+++ b/", "--- a/")) else _DIFF_COLOURS.get(line[:1])
        print(f"\x1b[{colour}m{line.rstrip(chr(13))}\x1b[0m" if coloured and colour else line)
