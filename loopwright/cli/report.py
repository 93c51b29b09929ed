"""Shows a job to a person: the ranked candidates, the verdict, and the patch."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from loopwright.cli.output import (
    Document,
    console,
    counted,
    duration,
    outcome,
    table,
    timed_in,
    times,
    with_place,
)

_ROWS, _REFUSALS, _UNTUNED = 8, 4, 3
_FAULTS = ("wrong", "crashed", "compile_error", "timeout")
_DIFF_COLOURS = {"+": "32", "-": "31", "@": "36"}


def show_kept(out: Console, name: str, loop: Document) -> None:
    """Says why a loop has no winner."""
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
    """Shows a job's notes, and its state unless it is done. Returns whether the job is done."""
    _show_notes(out, job)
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
        _show_patch(out, job["patch"])
        use = f"Wrote {written}." if written else "To use it, add -o OUT.c or --in-place."
        out.print(f"\n{_verdict(job)} {use}", style="bold")


def show_unmeasured(out: Console, why: Document) -> None:
    advice = f"To measure it: {why['remedy']}." if why["remedy"] else "Keep the original."
    out.print(f"Nothing was measured, so there is no speedup: {why['reason']}. {advice}", style="bold")


def _verdict(job: Document) -> str:
    """The closing sentence for a job that has a patch."""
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
        _show_notes(out, child)
        if child["patch"]:
            _show_patch(out, child["patch"])
        out.print()
    show_comparison(out, parent)


def show_comparison(out: Console, parent: Document) -> None:
    children = parent["children"]
    best = [child["target"] == parent["fastest"] for child in children]
    out.print(table(list(map(_child_row, children)), ("Original", "Tuned", "Speedup"), best), soft_wrap=False)
    _show_notes(out, parent)
    if parent["fastest"]:
        out.print(f"The tuned loops are fastest on {parent['fastest']}.", style="bold")


def _child_row(child: Document) -> dict[str, str]:
    basis = "" if child["basis"] in (None, "measured") else f", {child['basis']}"
    state = ": ".join(filter(None, (child["state"], child["error"])))
    return {
        "Target": child["target"],
        "Device": child["device"] or (child["machine"] or {}).get("cpu", ""),
        "Original": duration(child["seconds"]),
        "Tuned": duration(child["tuned_seconds"]) + basis,
        "Speedup": times(child["speedup"]),
        "Confirmed": timed_in(child),
        "Schedules": (outcome(child, "\n") or "keep the original") if child["state"] == "done" else state,
    }


def _file_row(file: Document) -> dict[str, str]:
    return {
        "File": file["file"],
        "Time": f"{file['share']:.0%}",
        "Hot functions": ", ".join(f"{name} {share:.0%}" for name, share in file["functions"].items()),
        "Loops": times(file["speedup"]),
        "Job": f"not tuned: {file['error']}" if file["error"] else file["job"] or "not saved",
    }


def _candidate_row(candidate: Document) -> dict[str, str]:
    return {
        "Rank": str(candidate["rank"]),
        "Schedule": candidate["schedule"],
        "Predicted": times(candidate["predicted"]),
        "Chance": "" if candidate.get("chance") is None else f"{min(candidate['chance'], 0.99):.0%}",
        "Measured": times(candidate["measured"]),
        "95% interval": "{:.2f} to {:.2f}".format(*candidate["interval"]) if candidate["interval"] else "",
        "Status": candidate["status"],
    }


def show_program(program: Document, written: Sequence[str]) -> None:
    out = console()
    for file in program["files"]:
        _show_loops(out, file["file"], [loop for loop in program["loops"] if loop["file"] == file["file"]])
    if program["files"]:
        out.print(table(list(map(_file_row, program["files"])), ("Time", "Loops")), "", soft_wrap=False)
    _show_notes(out, program)
    if program["patch"]:
        _show_patch(out, program["patch"])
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
    if candidates := loop["candidates"]:
        faulty = [each for each in candidates[_ROWS:] if each["status"] in _FAULTS]
        shown = candidates[:_ROWS] + faulty[:_ROWS]
        best = [each["schedule"] == loop.get("recommended") for each in shown]
        numbers = ("Rank", "Predicted", "Chance", "Measured")
        out.print(table(list(map(_candidate_row, shown)), numbers, best), soft_wrap=False)
        if measured := sum(each["status"] not in ("predicted", "guard_failed") for each in candidates):
            out.print(f"  {counted(measured, 'variant')} measured.")
        if any(each["status"] == "guard_failed" for each in candidates):
            out.print("  guard_failed: these inputs fail the variant's guard, so it has no speedup.")
    if loop.get("recommended"):
        gain = f"is {times(loop['speedup'])} faster" if loop["speedup"] else "is predicted to be faster"
        out.print(f"  {loop['recommended']} {with_place(gain, loop)}: {loop['reason']}.", style="green")
    elif loop.get("part_of"):
        out.print(f"  Taken with its neighbours: {loop['reason']}.")
    elif loop.get("reason"):
        show_kept(out, name, loop)
    out.print()


def _show_notes(out: Console, document: Document) -> None:
    for note in document.get("notes", ()):
        out.print(f"Note: {note}", style="yellow")


def _show_patch(out: Console, patch: str) -> None:
    """Not through rich, which would wrap lines and expand tabs."""
    coloured = out.is_terminal and not out.no_color
    for line in patch.removesuffix("\n").split("\n"):
        colour = "1" if line.startswith(("+++ b/", "--- a/")) else _DIFF_COLOURS.get(line[:1])
        print(f"\x1b[{colour}m{line.rstrip(chr(13))}\x1b[0m" if coloured and colour else line)
