"""`loopwright history`, `loopwright targets` and `loopwright db`: what is stored."""

import json
import sys
from datetime import datetime
from typing import Annotated, Literal

import typer

from loopwright.cli import arguments, resources
from loopwright.cli.output import (
    Document,
    counted,
    duration,
    minute,
    outcome,
    print_json,
    show_list,
    timed_in,
    times,
)
from loopwright.errors import InputError
from loopwright.measure.verdict import Status

_LIMIT = 20
_TIMES = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S"]

_Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Ask there; '' reads the database. [default: LOOPWRIGHT_SERVER]"),
]

database = arguments.command_group("Look after the database.")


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
    status: Annotated[
        Status | None, typer.Option("--outcome", help="Only measurements that ended so.")
    ] = None,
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
    if target is None and (status or since or until or form):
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
                print_json(document)
            elif document["options"].get("to") and not document["children"]:
                port_report.show_port(document, document["file"])
            else:
                report.show_job(document, document["file"])
        elif target is None:
            show_list(source.jobs(function, limit or _LIMIT), "jobs", _job_row, as_json)
        elif form:
            selection = Selection(target, function, status, since, until)
            sys.stdout.buffer.writelines(source.export(selection, form, limit))
            sys.stdout.flush()
        else:
            found = source.measurements(Selection(target, function, status, since, until), limit or _LIMIT)
            show_list(found, "measurements", _measurement_row, as_json)


def targets(server: _Server = None, as_json: arguments.Json = False) -> None:
    """List the targets, with their hardware, toolchains, live workers and queues."""
    from loopwright.cli import history_source

    with history_source.open_history(server) as source:
        show_list(source.targets(), "targets", _target_row, as_json)


def _job_row(job: Document) -> dict[str, str]:
    first, several, _ = (job["function"] or "").partition(", ")
    return {
        "Job": job["id"][:8],
        "When (UTC)": minute(job["created"]),
        "File": job["file"],
        "Function": f"{first}, ..." if several else first,
        "Target": job["target"] or "(several)",
        "Mode": job["mode"],
        "State": job["state"],
        "Speedup": times(job["speedup"]),
        "Confirmed": timed_in(job),
        "Schedule": job["error"] or outcome(job, " | "),
    }


def _measurement_row(measured: Document) -> dict[str, str]:
    figures = measured["figures"] or {}
    return {
        "Job": measured["job"][:8],
        "When (UTC)": minute(measured["created"]),
        "Function": f"{measured['function']}:{measured['line']}",
        "Outcome": measured["status"],
        "Speedup": times(measured["speedup"]),
        "Confirmed": timed_in(measured) if measured["speedup"] else "",
        "Port's time": f"{duration(figures['seconds'])}, {figures['basis']}"
        if figures.get("seconds")
        else "",
        "Schedule": measured["schedule"],
    }


def _target_row(target: Document) -> dict[str, str]:
    machine, workers = target["machine"] or {}, target["workers"]
    compilers = dict.fromkeys(f"{each['family']} {each['version']}" for each in target["toolchains"])
    busy = sum(worker["state"] == "busy" for worker in workers)
    noise = max((worker["noise"] for worker in workers if worker["noise"] is not None), default=None)
    return {
        "Target": target["name"],
        "Kind": target["kind"],
        "CPU": machine.get("cpu", ""),
        "Cores": str(machine.get("cores", "")),
        "Compilers": ", ".join(compilers),
        "Ports to": "; ".join(_platform(each) for each in target["platforms"] if each["builds"]),
        "Workers": f"{len(workers)} ({busy} busy)" if workers else "none",
        "Noise": "" if noise is None else f"{noise:.1%}",
        "Queued": str(target["queued"]),
    }


def _platform(platform: Document) -> str:
    where = platform["device"] if platform["runs"] else "cannot run"
    return f"{platform['name']} ({where})" if where not in (None, "CPU") else str(platform["name"])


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
    from loopwright.service.history import retention

    with resources.database() as opened:
        count = retention.remove_snapshots(opened)
    print(json.dumps({"removed": count}) if as_json else f"Removed {counted(count, 'upload')} of snapshots.")
