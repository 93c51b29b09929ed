"""Shows a porting job to a person."""

from collections.abc import Sequence
from difflib import unified_diff
from itertools import islice, pairwise
from pathlib import Path

from rich.console import Console
from rich.text import Text

from loopwright.cli.output import Document, console, duration, table, times, with_place
from loopwright.cli.report import show_comparison, show_ending, show_kept, show_refusals

_ROWS, _REFUSALS = 8, 3
_PASSED = ("verified", "slower", "untested")


def show_port(job: Document, name: str, written: Path | None = None) -> None:
    """`written` is the folder that the port was written to, if any."""
    out = console()
    for preparation in job["preparations"]:
        _show_preparation(out, name, preparation)
    for loop in job["loops"]:
        _show_loop(out, name, loop)
    if show_ending(out, job) and written and any(loop["recommended"] for loop in job["loops"]):
        out.print(f"Wrote {written}. `make -C {written} check` compares it with the original.", style="bold")


def show_ports(parent: Document, children: Sequence[Document], name: str, written: Path) -> None:
    out = console()
    for child in children:
        out.rule(f"Target {child['target']}", align="left", style="dim")
        show_port(child, name, written / child["target"])
        out.print()
    show_comparison(out, parent)


def _show_preparation(out: Console, name: str, preparation: Document) -> None:
    steps, used = preparation["steps"], "prepared" if preparation["applied"] else "not changed"
    out.print(
        Text.assemble((f"{name}:{preparation['line']}", "bold"), f" {preparation['function']} is {used}")
    )
    for before, after in pairwise(steps):
        old = before["abstraction"]
        changes = (
            f"{n.replace('_', ' ')} {old[n]} to {v}" for n, v in after["abstraction"].items() if v != old[n]
        )
        out.print(
            Text.assemble("  ", (after["step"], "cyan"), f": {', '.join(changes) or 'the same abstraction'}")
        )
        lines = unified_diff(before["code"].splitlines(), after["code"].splitlines(), n=0, lineterm="")
        for line in (line for line in islice(lines, 2, None) if line[0] != "@" and preparation["applied"]):
            out.print(f"    {line}", style="green" if line[0] == "+" else "red")
    if preparation["check"]:
        cost = preparation["slowdown"]
        timed = f"; before it is ported, it takes {cost:.2f} times as long" if cost else ""
        out.print(f"  Check: {preparation['check']}{timed}.")
    if preparation["obstacles"]:
        out.print(
            f"  {'After those steps, this' if steps[1:] else 'No rule helps. This'} remains in the way:"
        )
        show_refusals(out, name, preparation["obstacles"][:_REFUSALS])
    out.print()


def _show_loop(out: Console, name: str, loop: Document) -> None:
    platform = f", for {loop['platform']}" if loop.get("platform") else ""
    out.print(Text.assemble((f"{name}:{loop['line']}", "bold"), f" in {loop['function']}{platform}"))
    if loop["inputs"]:
        out.print(f"  Inputs: {loop['inputs']}")
    candidates = loop["candidates"]
    failed = [each for each in candidates if each["status"] not in _PASSED]
    shown = candidates[:_ROWS] + [each for each in failed[:_ROWS] if each not in candidates[:_ROWS]]
    rows = [_cells(each) for each in shown]
    if rows:
        headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
        rows = [{heading: row[heading] for heading in headings} for row in rows]
        best = [each["schedule"] == loop["recommended"] for each in shown]
        out.print(table(rows, set(headings) - {"Design", "Area", "Basis", "Status"}, best), soft_wrap=False)
    figures = [each["figures"] for each in shown if each["figures"]]
    for basis in dict.fromkeys(each["basis"] for each in figures):
        first = next(each for each in figures if each["basis"] == basis)
        method = f" ({first['method']})" if first["method"] else ""
        out.print(f"  Figures are {basis}; device: {first['device']}{method}.")
    if untested := next((each["detail"] for each in shown if each["status"] == "untested"), None):
        out.print(f"  Untested: {untested}.", style="yellow")
    for detail in dict.fromkeys(each["detail"] for each in failed[:_REFUSALS]):
        out.print(f"  A design failed: {detail}", style="yellow")
    if loop["recommended"]:
        gain = f" runs at {times(loop['speedup'])} the original's speed" if loop["speedup"] else ""
        out.print(f"  {with_place(loop['recommended'] + gain, loop)}: {loop['reason']}.", style="green")
        if loop.get("remedy"):
            out.print(f"  Its speed was not confirmed. To measure it: {loop['remedy']}.", style="yellow")
        for assumption in loop["assumed"]:
            out.print(f"  It assumes that {assumption}.", style="yellow")
    elif loop["reason"]:
        show_kept(out, name, loop)
    out.print()


def _cells(candidate: Document) -> dict[str, str]:
    figures = candidate["figures"] or {}
    clock, area = figures.get("clock_mhz"), figures.get("area") or {}
    return {
        "Design": candidate["schedule"],
        "Time": duration(figures.get("seconds")),
        "In kernels": duration(figures.get("kernel_seconds")),
        "Speedup": times(candidate["measured"]),
        "Cycles": str(figures.get("cycles") or ""),
        "Clock": f"{clock:.1f} MHz" if clock else "",
        "Area": ", ".join(f"{count} {resource}" for resource, count in area.items() if count),
        "Basis": figures.get("basis", ""),
        "Status": "does not fit" if figures.get("fits") is False else candidate["status"],
    }
