"""Shows a job to a person: the ranked candidates, the verdict, and the patch."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from loopwright.measure.verdict import TIMED_IN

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


def timed_in(document: Document) -> str:
    """Where a job, a loop or a measurement was confirmed, in words; empty if it was not."""
    return TIMED_IN[document["confirmed_in"]] if document.get("confirmed_in") else ""


def with_place(figure: str, document: Document) -> str:
    return ", ".join(filter(None, (figure, timed_in(document))))


def outcome(job: Document, between: str) -> str:
    """What a job came to, for a row of a table."""
    if why := job.get("unmeasured"):
        return f"not measured: {why['reason']}" + (f" ({why['remedy']})" if why["remedy"] else "")
    return between.join(job["schedules"])


def show_kept(out: Console, name: str, loop: Document) -> None:
    """A loop that has no winner."""
    remedy = loop.get("remedy")
    if remedy and loop["speedup"] is None:
        out.print(f"  Not measured: {loop['reason']}. To measure it: {remedy}.", style="yellow")
    else:
        out.print(f"  Kept as it is: {loop['reason']}{f' ({remedy})' if remedy else ''}.")
    show_refusals(out, name, loop["refusals"][:_REFUSALS])


def show_refusals(out: Console, name: str, refusals: Iterable[Document]) -> None:
    for refusal in refusals:
        remedy = f" ({refusal['remedy']})" if refusal.get("remedy") else ""
        out.print(f"  {name}:{refusal['line']}: {refusal['reason']}{remedy}", style="yellow")


def _show_loops(out: Console, name: str, loops: Sequence[Document]) -> None:
    tuned = [loop for loop in loops if loop["candidates"]]
    shown = tuned if tuned and len(loops) > len(tuned) + _UNTUNED else loops
    for loop in shown:
        _show_loop(out, name, loop)
    if others := len(loops) - len(shown):
        out.print(f"{others} other nests were not tuned; --json says why.\n")


def show_ending(out: Console, job: Document) -> bool:
    """Its notes, and what became of a job that is not done. Returns whether it is."""
    for note in job.get("notes", ()):
        out.print(f"Note: {note}", style="yellow")
    if job.get("error"):
        out.print(f"The job failed: {job['error']}", style="red")
    elif job["state"] != "done":
        out.print(f"The job is {job['state']}.")
    return bool(job["state"] == "done")


def show_job(job: Document, name: str, written: Path | None = None) -> None:
    out = console()
    if job.get("children"):
        show_comparison(out, job)
        return
    _show_loops(out, name, job["loops"])
    if not show_ending(out, job):
        return
    if job.get("unmeasured"):
        show_unmeasured(out, job["unmeasured"])
    elif not job["patch"]:
        out.print("Keep the original.", style="bold")
    else:
        _show_patch(job["patch"], out.is_terminal and not out.no_color)
        use = f"Wrote {written}." if written else "To use it, add -o OUT.c or --in-place."
        out.print(f"\n{_verdict(job)} {use}", style="bold")


def show_unmeasured(out: Console, why: Document) -> None:
    advice = f"To measure it: {why['remedy']}." if why["remedy"] else "Keep the original."
    out.print(f"Nothing was measured, so there is no speedup: {why['reason']}. {advice}", style="bold")


def _verdict(job: Document) -> str:
    """Of a job with a patch."""
    if job["speedup"] is None:
        return "Predicted only: nothing was run." if job["mode"] == "static" else "Its speed is not known."
    places = " or ".join(dict.fromkeys(filter(None, map(timed_in, job["loops"]))))
    each = f" Each winner was {places}." if places else ""
    return f"{times(job['speedup'])} faster in the loops that were timed, with outputs checked.{each}"


def show_targets(parent: Document, children: Sequence[Document], name: str) -> None:
    out = console()
    for child in children:
        out.rule(f"Target {child['target']}", align="left", style="dim")
        _show_loops(out, name, child["loops"])
        for note in child["notes"]:
            out.print(f"Note: {note}", style="yellow")
        if child["patch"]:
            _show_patch(child["patch"], out.is_terminal and not out.no_color)
        out.print()
    show_comparison(out, parent)


def show_comparison(out: Console, parent: Document) -> None:
    numbers = ("Original", "Tuned", "Speedup")
    rows = table("Target", "Device", *numbers, "Confirmed", "Schedules", numbers=numbers)
    for child in parent["children"]:
        verdict = outcome(child, "\n") or "keep the original"
        rows.add_row(
            child["target"],
            child["device"] or (child["machine"] or {}).get("cpu", ""),
            duration(child["seconds"]),
            duration(child["tuned_seconds"])
            + f", {child['basis']}" * (child["basis"] not in (None, "measured")),
            times(child["speedup"]),
            timed_in(child),
            verdict
            if child["state"] == "done"
            else ": ".join(filter(None, (child["state"], child["error"]))),
            style="bold green" if child["target"] == parent["fastest"] else None,
        )
    out.print(rows, soft_wrap=False)
    for note in parent["notes"]:
        out.print(f"Note: {note}", style="yellow")
    if parent["fastest"]:
        out.print(f"The tuned loops are fastest on {parent['fastest']}.", style="bold")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def show_program(program: Document, written: Sequence[str]) -> None:
    out = console()
    for file in program["files"]:
        _show_loops(out, file["file"], [loop for loop in program["loops"] if loop["file"] == file["file"]])
    rows = table("File", "Time", "Hot functions", "Loops", "Job", numbers=("Time", "Loops"))
    for file in program["files"]:
        functions = ", ".join(f"{name} {share:.0%}" for name, share in file["functions"].items())
        job = f"not tuned: {file['error']}" if file["error"] else file["job"] or "not saved"
        rows.add_row(file["file"], f"{file['share']:.0%}", functions, times(file["speedup"]), job)
    if program["files"]:
        out.print(rows, "", soft_wrap=False)
    for note in program["notes"]:
        out.print(f"Note: {note}", style="yellow")
    if program["patch"]:
        _show_patch(program["patch"], out.is_terminal and not out.no_color)
    if timing := program["timing"]:
        before, after = duration(timing["seconds"]), duration(timing["tuned_seconds"])
        spread = "{:.2f} to {:.2f}".format(*timing["interval"])
        out.print(
            f"\nThe program takes {before}, and {after} with the patch ({spread} in {timing['runs']} rounds)."
        )
    if program["speedup"] is None:
        show_unmeasured(out, program["unmeasured"])
        return
    if not program["patch"]:
        out.print(f"Keep the original: {program['reason']}.", style="bold")
        return
    use = f"Wrote {', '.join(written)}." if written else "To use it, add --in-place."
    out.print(f"{times(program['speedup'])} faster from end to end; {program['reason']}. {use}", style="bold")


def _show_loop(out: Console, name: str, loop: Document) -> None:
    run = f", the nests {loop['label']} together" if "+" in loop.get("label", "") else ""
    out.print(Text.assemble((f"{name}:{loop['line']}", "bold"), f" in {loop['function']}{run}"))
    if loop.get("inputs"):
        out.print(f"  Inputs: {loop['inputs']}")
    candidates = loop["candidates"]
    if candidates:
        ranked = table(
            "Rank",
            "Schedule",
            "Predicted",
            "Chance",
            "Measured",
            "95% interval",
            "Status",
            numbers=("Rank", "Predicted", "Chance", "Measured"),
        )
        faulty = [
            c for c in candidates[_ROWS:] if c["status"] in ("wrong", "crashed", "compile_error", "timeout")
        ]
        for candidate in candidates[:_ROWS] + faulty[:_ROWS]:
            interval = "{:.2f} to {:.2f}".format(*candidate["interval"]) if candidate["interval"] else ""
            cells = (
                candidate["schedule"],
                times(candidate["predicted"]),
                "" if candidate.get("chance") is None else f"{min(candidate['chance'], 0.99):.0%}",
                times(candidate["measured"]),
                interval,
            )
            chosen = candidate["schedule"] == loop.get("recommended")
            ranked.add_row(
                str(candidate["rank"]), *cells, candidate["status"], style="bold green" if chosen else None
            )
        out.print(ranked, soft_wrap=False)
        if measured := sum(each["status"] not in ("predicted", "guard_failed") for each in candidates):
            out.print(f"  {measured} variant{'s' * (measured > 1)} measured.")
        if any(each["status"] == "guard_failed" for each in candidates):
            out.print("  guard_failed: these inputs fail the variant's guard, so it has no speedup.")
    if loop.get("recommended"):
        gain = f"is {times(loop['speedup'])} faster" if loop["speedup"] else "is predicted to be faster"
        gain = with_place(gain, loop)
        out.print(f"  {loop['recommended']} {gain}: {loop['reason']}.", style="green")
    elif loop.get("part_of"):
        out.print(f"  Taken with its neighbours: {loop['reason']}.")
    elif loop.get("reason"):
        show_kept(out, name, loop)
    out.print()


def _show_patch(patch: str, coloured: bool) -> None:
    """Not through rich, which would wrap lines and expand tabs."""
    for line in patch.removesuffix("\n").split("\n"):
        colour = "1" if line.startswith(("+++ b/", "--- a/")) else _DIFF_COLOURS.get(line[:1])
        print(f"\x1b[{colour}m{line.rstrip(chr(13))}\x1b[0m" if coloured and colour else line)
