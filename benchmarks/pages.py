"""Times every page, from the request to its last byte, with a million measurements stored.

A real server tunes a few jobs. Copies of their rows then make a year's history of ten users, with a job for
every 25 measurements. Each page is asked for by a user and by an admin. Exits with status 1 if a median is
over the aim.
"""

import argparse
import contextlib
import signal
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

from service import FIRST_TIME, YEAR, Postgres, a_year_of, copy_row, fill_history

# isort: split
from live_server import Caller, Server, eventually

from loopwright.api.pages import samples
from loopwright.service.access.users import Access
from loopwright.store import tables
from loopwright.store.database import Database

AIM_MS = 200
MEASUREMENTS_A_JOB = 25
REPEATS = 11  # enough for PostgreSQL to have prepared the statements


def real_jobs(user: Caller) -> dict[str, str]:
    product = {"source": samples.source_of("product"), "name": "product.c"}
    jobs = {
        "with a patch": user.submit(source=samples.source_of("blur"), mode="dynamic"),
        "static, with a long patch": user.submit(**product, mode="static"),
        "with refusals": user.submit(source=samples.source_of("refused"), mode="dynamic"),
        "comparing targets": user.submit(**product, mode="static", targets=["local"]),
        "failed": user.submit(source="void f(int *a) { for (;;) a[0] = ; }"),
    }
    for job in jobs.values():
        user.ended(job)
    jobs["stopped halfway"] = halfway = user.submit(source=samples.source_of("moments"), mode="exhaustive")
    eventually(lambda: sum(len(loop["candidates"]) for loop in user.job(halfway)["loops"]) >= 20, 300)
    user.http.post(f"/v1/jobs/{halfway}/cancel")
    return jobs


def fill(url: str, rows: int, job: str) -> None:
    fill_history(url, rows, job)
    count = rows // MEASUREMENTS_A_JOB
    year, which = a_year_of(count) | {"job": "'copy' || n"}, f"job = '{job}'"
    jobs = {"id": year["job"], "state": "CASE WHEN n < 30 THEN 'failed' ELSE 'done' END", "function": "NULL"}
    outcomes = {
        "speedup": "1 + n * 7919 % 1000 / 100.0",
        "loop": "CASE WHEN n % 10 = 0 THEN loop ELSE CAST(n AS TEXT) END",
        "compiler": "'gcc ' || (n / 10 % 12)",
    }
    with Database(url) as database, database.write() as connection:
        copy_row(connection, tables.jobs, f"id = '{job}'", count, year | jobs)
        copy_row(connection, tables.loops, which, count, year)
        copy_row(connection, tables.outcomes, which, count, year | outcomes)


def pages(jobs: dict[str, str]) -> Iterator[tuple[str, str]]:
    early, late = (datetime.fromtimestamp(FIRST_TIME + YEAR * share, UTC).date() for share in (0.1, 0.2))
    history, job = "/targets/local", jobs["with a patch"]
    yield from {"Submit": "/", "Submit, from a job": f"/?from={job}"}.items()
    yield from ((f"Job, {what}", f"/jobs/{job}") for what, job in jobs.items())
    yield from {"Jobs": "/jobs", "Targets": "/targets", "Models": "/models"}.items()
    for query in ("state=done", "state=failed", "function=kernel", "function=absent"):
        yield f"Jobs, {query}", f"/jobs?{query}"
    filters = {
        "no filter": "",
        "halfway down": f"before={FIRST_TIME + YEAR / 2}_1",
        "a common function": "function=kernel",
        "an absent function": "function=absent",
        "old dates": f"since={early}&to={late}",
    }
    searches = {"a search": "search=blur+gcc", "a search in vain": "search=gcc+absent"}
    outcomes = {
        "a rare outcome": "outcome=timeout",
        "a common function, a rare outcome": "function=kernel&outcome=timeout",
        "a rare function, a common outcome": "function=f3&outcome=verified",
    }
    for view, path, own in (
        ("Loops", history, searches),
        ("Measurements", f"{history}/measurements", outcomes),
    ):
        yield from ((f"{view}, {what}", f"{path}?{query}") for what, query in (filters | own).items())
    yield "Compare, the latest loop", f"{history}/compare"
    yield "Compare, a job's loop", f"{history}/compare?job={job}&loop=0"


def measure(name: str, url: str, folder: Path, rows: int) -> bool:
    with contextlib.ExitStack() as stack:
        server = Server(folder / "first", "real", database_url=url)
        stack.callback(server.kill)
        token = Access(server.database).create_token("student")
        jobs = real_jobs(server.caller(token))
    fill(url, rows, jobs["with a patch"])
    with contextlib.ExitStack() as stack:
        # Started anew, so that the first request of each page pays for whatever is not yet loaded.
        server = Server(folder / "second", "real", database_url=url, retrain_after=0)
        stack.callback(server.kill)
        callers, slowest = (server.caller(token), server), 0.0
        print(f"\n| {name}, {rows:,} measurements | A user | An admin | The slowest request |")
        print("|---|---|---|---|")
        for what, path in pages(jobs):
            times = [
                [
                    caller.http.get(path).raise_for_status().elapsed.total_seconds() * 1e3
                    for _ in range(REPEATS)
                ]
                for caller in callers
            ]
            user, admin = map(median, times)
            slowest = max(slowest, user, admin)
            print(f"| {what} | {user:.0f} ms | {admin:.0f} ms | {max(map(max, times)):.0f} ms |", flush=True)
    print(f"\nThe highest median is {slowest:.0f} ms; the aim is under {AIM_MS} ms.")
    return slowest < AIM_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="measurements in the history")
    parser.add_argument("--database", choices=("sqlite", "postgres"), help="only this one")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the database's files are removed
    met = True
    if options.database != "postgres":
        with tempfile.TemporaryDirectory() as folder:
            met &= measure("SQLite", f"sqlite:///{folder}/loopwright.db", Path(folder), options.rows)
    if options.database != "sqlite":
        with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
            met &= measure("PostgreSQL", postgres.new_database(), Path(folder), options.rows)
    sys.exit(not met)


if __name__ == "__main__":
    main()
