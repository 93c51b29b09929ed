"""What `loopwright kernel` answers, as JSON and for a person."""

from collections import Counter
from typing import Any

from rich.console import Console

from loopwright.cli.output import Document, console, table, times
from loopwright.tuning.jobs.user_kernel import KernelAnswer
from loopwright.user_kernels.failures import KINDS
from loopwright.user_kernels.spec import Spec

_ROWS, _BAR = 8, 40


def document(spec: Spec, job: str | None, answer: KernelAnswer) -> dict[str, Any]:
    (report,), best, space = answer.result.loops, answer.setting, spec.space
    seconds = {space.label(row.setting): row.seconds for row in answer.rows}
    winner = next((each for each in report.candidates if each.schedule == report.recommended), None)
    return {
        "id": job,
        "kernel": spec.name,
        "device": answer.device,
        "default": space.values(spec.default),
        "default_seconds": report.seconds,
        "best": None if best is None else space.values(best),
        "speedup": report.speedup,
        "interval": winner and winner.interval,
        "reason": report.reason,
        "remedy": report.remedy,
        "flags": None if best is None else spec.flags(best),
        "header": None if best is None else spec.header(best),
        "sensitivities": dict(answer.sensitivities),
        "settings": [
            {
                "setting": each.schedule,
                "status": each.status,
                "seconds": seconds.get(each.schedule),
                "speedup": each.measured,
                "predicted": each.predicted,
                "detail": each.detail,
            }
            for each in report.candidates
        ],
        "notes": list(answer.result.notes),
    }


def show(answer: Document) -> None:
    out = console()
    out.print(answer["kernel"] + (f", on {answer['device']}" if answer["device"] else ""), style="bold")
    _show_settings(out, answer["settings"])
    default = " ".join(f"{name}={value}" for name, value in answer["default"].items())
    if interval := answer["interval"]:
        gain = f"{times(answer['speedup'])} (95% interval {interval[0]:.2f} to {interval[1]:.2f})"
        out.print(f"\nThe best is {gain} as fast as the default, timed afresh.", style="bold green")
        out.print(f"The default, {default}, takes {_microseconds(answer['default_seconds'])} us.")
    elif answer["speedup"]:
        out.print(f"\nThe default stays: {answer['reason']}.")
    else:
        remedy = f" To measure it: {answer['remedy']}." if answer["remedy"] else ""
        out.print(f"\nNot timed: {answer['reason']}.{remedy}", style="yellow")
    if answer["header"]:
        out.print(f"\n{answer['flags']}\n\n{answer['header']}", end="")
    if losses := answer["sensitivities"]:
        out.print("\nSpeed lost on average by changing one parameter of that setting (partly predicted):")
        for name, loss in losses.items():
            out.print(f"  {name:{max(map(len, losses))}} {loss:4.0%} {'#' * round(_BAR * loss)}")
    for note in answer["notes"]:
        out.print(f"\n{note}", style="yellow")


def _microseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e6:,.1f}"


def _show_settings(out: Console, settings: list[Document]) -> None:
    if ranked := [each for each in settings if each["speedup"] or each["status"] == "predicted"]:
        rows = [
            {"setting": each["setting"], "us": _microseconds(each["seconds"])}
            | {name: times(each[name]) for name in ("speedup", "predicted")}
            for each in ranked[:_ROWS]
        ]
        out.print(table(rows, ("us", "speedup", "predicted")))
    counts = Counter("timed" if each["speedup"] else each["status"] for each in settings)
    if counts:
        out.print(f"Settings: {', '.join(f'{count} {status}' for status, count in counts.items())}.")
    for kind in KINDS:
        if first := next((each for each in settings if each["status"] == kind), None):
            out.print(f"  {kind}, such as {first['setting']}: {first['detail']}", style="yellow")
