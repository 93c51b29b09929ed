"""`loopwright history` and `loopwright db`: what is stored."""

import json
from typing import Annotated

import typer

from loopwright.cli import arguments

database = typer.Typer(help="Look after the database.", no_args_is_help=True, rich_markup_mode=None)


def history(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A job's id, or its beginning, to show it whole.")
    ] = None,
    function: arguments.Function = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="At most this many jobs.")
    ] = 20,
    as_json: arguments.Json = False,
) -> None:
    """List past jobs, newest first, or show one."""
    from loopwright.cli import report
    from loopwright.service.history import get_job, list_jobs

    if job is not None:
        document = get_job(job)
        if as_json:
            print(json.dumps(document, indent=2))
        else:
            report.show_job(document, document["file"])
        return
    rows = list_jobs(limit, function)
    if as_json:
        print(json.dumps({"items": rows}, indent=2))
        return
    listing = report.table(
        "Job", "When (UTC)", "File", "Function", "Mode", "State", "Speedup", "Schedule", numbers=["Speedup"]
    )
    for row in rows:
        when = row["created"][:16].replace("T", " ")
        outcome = row["state"], report.times(row["speedup"]), row["error"] or " | ".join(row["schedules"])
        first, several, _ = (row["function"] or "").partition(", ")
        function = f"{first}, ..." if several else first
        listing.add_row(row["id"][:8], when, row["file"], function, row["mode"], *outcome)
    report.console().print(listing if rows else "No jobs yet.", soft_wrap=False)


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
