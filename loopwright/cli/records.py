"""`loopwright history`, `loopwright targets` and `loopwright db`: what is stored."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

import typer

from loopwright.cli import arguments
from loopwright.errors import InputError
from loopwright.measure.verdict import Status

_LIMIT = 20
_TIMES = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S"]

_Document = Mapping[str, Any]
_Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Ask there; '' reads the database. [default: LOOPWRIGHT_SERVER]"),
]

database = typer.Typer(help="Look after the database.", no_args_is_help=True, rich_markup_mode=None)


def history(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A job's id, or its beginning, to show it whole.")
    ] = None,
    function: arguments.Function = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1_000_000, help=f"[default: {_LIMIT}; no limit with --format]"),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="List what was measured on this target, not jobs.")
    ] = None,
    outcome: Annotated[Status | None, typer.Option(help="Only measurements that ended so.")] = None,
    since: Annotated[
        datetime | None, typer.Option(metavar="DATE", formats=_TIMES, help="Only from then on, in UTC.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(metavar="DATE", formats=_TIMES, help="Only before then.")
    ] = None,
    form: Annotated[
        Literal["csv", "jsonl"] | None, typer.Option("--format", help="Export the measurements.")
    ] = None,
    server: _Server = None,
    as_json: arguments.Json = False,
) -> None:
    """List past jobs or a target's measurements, newest first, or show one job."""
    if target is None and (outcome or since or until or form):
        raise InputError(
            "--outcome, --since, --until and --format are for measurements, so they need --target"
        )
    if (job is not None and target is not None) or (form and as_json):
        raise InputError(f"give either {'--format or --json' if form and as_json else 'a job or --target'}")

    from loopwright.cli import history_source, port_report, report
    from loopwright.store.selection import Selection

    with history_source.open_history(server) as source:
        if job is not None:
            document = source.job(job)
            if as_json:
                print(json.dumps(document, indent=2))
            elif document["options"].get("to") and not document["children"]:
                port_report.show_port(document, document["file"])
            else:
                report.show_job(document, document["file"])
        elif target is None:
            headings = (
                "Job",
                "When (UTC)",
                "File",
                "Function",
                "Target",
                "Mode",
                "State",
                "Speedup",
                "Confirmed",
                "Schedule",
            )
            show_list(source.jobs(function, limit or _LIMIT), "jobs", headings, _job_row, as_json)
        elif form:
            sys.stdout.buffer.writelines(
                source.export(Selection(target, function, outcome, since, until), form, limit)
            )
            sys.stdout.flush()
        else:
            found = source.measurements(Selection(target, function, outcome, since, until), limit or _LIMIT)
            columns = (
                "Job",
                "When (UTC)",
                "Function",
                "Outcome",
                "Speedup",
                "Confirmed",
                "Port's time",
                "Schedule",
            )
            show_list(found, "measurements", columns, _measurement_row, as_json)


def targets(server: _Server = None, as_json: arguments.Json = False) -> None:
    """List the targets, with their hardware, toolchains, live workers and queues."""
    from loopwright.cli import history_source

    with history_source.open_history(server) as source:
        headings = "Target", "Kind", "CPU", "Cores", "Compilers", "Ports to", "Workers", "Noise", "Queued"
        show_list(source.targets(), "targets", headings, _target_row, as_json)


def show_list(
    found: Iterable[_Document],
    noun: str,
    headings: Sequence[str],
    row: Callable[[_Document], Sequence[str]],
    as_json: bool,
) -> None:
    from loopwright.cli import report

    items = list(found)
    if as_json:
        print(json.dumps({"items": items}, indent=2))
        return
    listing = report.table(*headings, numbers=["Speedup", "Cores", "Noise", "Queued"])
    for item in items:
        # An admin reads text that other users chose, which must not drive the terminal.
        listing.add_row(*("".join(c if c.isprintable() else " " for c in cell) for cell in row(item)))
    report.console().print(listing if items else f"No {noun} yet.", soft_wrap=False)


def _job_row(job: _Document) -> Sequence[str]:
    from loopwright.cli.report import outcome, timed_in, times

    first, several, _ = (job["function"] or "").partition(", ")
    asked = job["file"], f"{first}, ..." if several else first, job["target"] or "(several)", job["mode"]
    result = times(job["speedup"]), timed_in(job), job["error"] or outcome(job, " | ")
    return job["id"][:8], minute(job["created"]), *asked, job["state"], *result


def _measurement_row(measured: _Document) -> Sequence[str]:
    from loopwright.cli.report import duration, timed_in, times

    figures = measured["figures"] or {}
    time = f"{duration(figures['seconds'])}, {figures['basis']}" if figures.get("seconds") else ""
    outcome = (
        measured["status"],
        times(measured["speedup"]),
        timed_in(measured) if measured["speedup"] else "",
        time,
        measured["schedule"],
    )
    return (
        measured["job"][:8],
        minute(measured["created"]),
        f"{measured['function']}:{measured['line']}",
        *outcome,
    )


def _target_row(target: _Document) -> Sequence[str]:
    machine, workers = target["machine"] or {}, target["workers"]
    compilers = dict.fromkeys(f"{each['family']} {each['version']}" for each in target["toolchains"])
    busy = sum(worker["state"] == "busy" for worker in workers)
    noise = max((worker["noise"] for worker in workers if worker["noise"] is not None), default=None)
    return (
        target["name"],
        target["kind"],
        machine.get("cpu", ""),
        str(machine.get("cores", "")),
        ", ".join(compilers),
        "; ".join(_platform(each) for each in target["platforms"] if each["builds"]),
        f"{len(workers)} ({busy} busy)" if workers else "none",
        "" if noise is None else f"{noise:.1%}",
        str(target["queued"]),
    )


def _platform(platform: _Document) -> str:
    where = platform["device"] if platform["runs"] else "cannot run"
    return f"{platform['name']} ({where})" if where not in (None, "CPU") else str(platform["name"])


def minute(time: str | None) -> str:
    return (time or "")[:16].replace("T", " ")


@database.command()
def upgrade(
    worker_role: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Also set up this restricted PostgreSQL role for workers, with LOOPWRIGHT_WORKER_PASSWORD.",
        ),
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Bring the database up to this version. For SQLite, other commands do so themselves."""
    from loopwright.service import database as stored

    revision = stored.upgrade(worker_role=worker_role)
    print(json.dumps({"revision": revision}) if as_json else f"The database is at revision {revision}.")


@database.command()
def remove_snapshots(as_json: arguments.Json = False) -> None:
    """Erase every uploaded snapshot of a program's inputs. Sources, results and measurements stay."""
    from loopwright.service.database import connect
    from loopwright.service.history import retention

    with connect() as opened:
        count = retention.remove_snapshots(opened)
    print(
        json.dumps({"removed": count})
        if as_json
        else f"Removed {count} upload{'s' * (count != 1)} of snapshots."
    )
