"""Measures the API with real PostgreSQL (flushing its commits), Redis and workers, all on this machine.

The load comes from this process, on the same cores. The million measurements are copies of a real one,
written straight into the database. Exits with status 1 if an aim is missed.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from statistics import median, quantiles

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

from lab import ENDLESS_JOB, PRODUCT, SMALL_JOB, Lab, until
from servers import Postgres, Redis
from sqlalchemy import Connection, Table, text

from loopwright.api.bodies import BODY_BYTES
from loopwright.service.access.policy import BLOB_BYTES
from loopwright.store import tables
from loopwright.store.database import Database

TARGET = "bench"
SUBMITTERS = 8
POLLERS, POLLS_A_SECOND = 50, 4
RANKED = 30  # candidates in the unfinished ranking that is polled
FIRST_TIME, YEAR = 1.7e9, 365 * 86400


class DurablePostgres(Postgres):
    def _command(self) -> list[str]:
        return [*super()._command(), "--fsync=on"]


def fill_history(url: str, rows: int, job: str) -> None:
    """A year of ten users. Half the rows are of `kernel`, and only the oldest few timed out."""
    status = "CASE WHEN n < 600 THEN 'timeout' WHEN n % 3 = 0 THEN 'slower' ELSE 'verified' END"
    with Database(url) as database, database.write() as connection:
        varied = {**a_year_of(rows), "key": "CAST(n AS TEXT)", "status": status}
        copy_row(connection, tables.measurements, f"job = '{job}'", rows, varied)


def a_year_of(rows: int) -> dict[str, str]:
    """In SQL, for the row numbered n."""
    return {
        "owner": "CASE WHEN n % 10 = 0 THEN owner ELSE 'user' || (n % 10) END",
        "function": f"CASE WHEN n / 10 % 2 = 0 THEN 'kernel' ELSE 'f' || (n * 500 / {rows}) END",
        "created": f"{FIRST_TIME} + n * {YEAR / rows}",
    }


def copy_row(connection: Connection, table: Table, which: str, rows: int, varied: dict[str, str]) -> None:
    """Adds copies of a real row, with the columns of `varied` worked out in SQL."""
    postgres = connection.dialect.name == "postgresql"
    if postgres:
        connection.execute(text("SET session_replication_role = replica; SET maintenance_work_mem = '256MB'"))
        if table is tables.measurements:  # halves the writing; reads are the same
            connection.execute(text("ALTER TABLE measurements SET UNLOGGED"))
    for index in table.indexes:  # building them afterwards is several times quicker
        index.drop(connection)
    names = [name for name in table.c.keys() if name != "number"]  # noqa: SIM118
    connection.execute(
        text(
            f"""INSERT INTO {table.name} ({", ".join(names)})
            WITH RECURSIVE counted(n) AS
                (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM counted WHERE n < {rows})
            SELECT {", ".join(varied.get(name, name) for name in names)}
            FROM (SELECT * FROM {table.name} WHERE {which} LIMIT 1) AS one, counted"""
        )
    )
    for index in table.indexes:
        index.create(connection)
    if postgres:
        connection.execute(text(f"ANALYZE {table.name}"))  # as autovacuum would have


class Wire:
    """A bare HTTP connection. A full client would cost more than the server does."""

    def __init__(self, lab: Lab, token: str) -> None:
        self._port, self._token = lab.http.base_url.port, token

    async def __aenter__(self) -> "Wire":
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._writer.close()

    async def ask(self, line: str, status: int, body: bytes = b"", headers: str = "") -> None:
        head = f"Host: localhost\r\nAuthorization: Bearer {self._token}\r\nContent-Length: {len(body)}\r\n"
        self._writer.write(f"{line} HTTP/1.1\r\n{head}{headers}\r\n".encode() + body)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        content = await self._reader.readexactly(int(answer.split(b"content-length: ")[1].split()[0]))
        if int(answer.split()[1]) != status:
            raise SystemExit(f"{line}: {content.decode()}")


class Bench:
    def __init__(self, lab: Lab, seconds: float) -> None:
        self.lab, self.seconds, self.missed = lab, seconds, False
        self.token = lab.output("token", "create", "student").strip()
        self.as_user = {"Authorization": f"Bearer {self.token}"}

    def report(self, what: str, figure: str, aim: str = "", met: bool = True) -> None:
        self.missed |= not met
        print(f"| {what} | {figure} | {aim}{'' if met else ': MISSED'} |", flush=True)

    def static_answers(self) -> None:
        def answer(number: int) -> float:
            began = time.perf_counter()
            body = {"source": f"{PRODUCT}/* {number} */", "mode": "static", "target": TARGET}
            path = f"/v1/jobs/{self.lab.submit(body, self.as_user)}?wait=60"
            if not (job := self.lab.http.get(path).json())["patch"]:
                raise SystemExit(f"a static job is {job['state']} with no patch: {job['error']}")
            return time.perf_counter() - began

        times = [answer(number) for number in range(8)][1:]  # the first warms the worker
        figure = f"{median(times):.2f} s median, {max(times):.2f} s at most"
        self.report("A static answer for a matrix product", figure, "under 1 s", median(times) < 1)

    def jobs_to_poll(self) -> list[str]:
        """One is done, one waits, and one was stopped halfway, so it shows a ranking so far."""
        lab = self.lab
        done = lab.ended(lab.submit(SMALL_JOB, self.as_user, target=TARGET))["id"]
        halfway = lab.submit(ENDLESS_JOB, self.as_user, target=TARGET)
        until(lambda: sum(len(loop["candidates"]) for loop in lab.job(halfway)["loops"]) >= RANKED)
        lab.cancel(halfway)
        return [done, halfway, lab.submit(SMALL_JOB, self.as_user)]

    async def submissions(self) -> None:
        """Each has new source and an idempotency key. Their target has no worker, so the backlog grows."""
        numbers, cpu, began = itertools.count(), self._cpu_seconds(), time.perf_counter()

        async def submit() -> None:
            async with Wire(self.lab, self.token) as wire:
                while time.perf_counter() - began < self.seconds:
                    number = next(numbers)
                    body = json.dumps({"source": f"{PRODUCT}/* {number} */"}).encode()
                    headers = f"Content-Type: application/json\r\nIdempotency-Key: {number}\r\n"
                    await wire.ask("POST /v1/jobs", 202, body, headers)

        await asyncio.gather(*(submit() for _ in range(SUBMITTERS)))
        rate = (count := next(numbers)) / (time.perf_counter() - began)
        figure = f"{rate:.0f} a second; {(self._cpu_seconds() - cpu) / count * 1e3:.1f} ms of API CPU each"
        self.report(f"Submissions, from {SUBMITTERS} clients", figure, "100 a second", rate >= 100)

    async def polling(self, jobs: list[str], *, paced: bool) -> None:
        times: list[float] = []
        cpu, began = self._cpu_seconds(), time.perf_counter()

        async def poll(client: int) -> None:
            due = began + random.Random(client).random() / POLLS_A_SECOND
            async with Wire(self.lab, self.token) as wire:
                while time.perf_counter() < began + self.seconds:
                    await asyncio.sleep(due - time.perf_counter())
                    await wire.ask(f"GET /v1/jobs/{jobs[client % len(jobs)]}", 200)
                    # From when it was due, so that a server that falls behind is charged for it.
                    times.append(time.perf_counter() - due)
                    due = due + 1 / POLLS_A_SECOND if paced else time.perf_counter()

        await asyncio.gather(*map(poll, range(POLLERS)))
        rate = len(times) / (time.perf_counter() - began)
        p95, each = quantiles(times, n=20)[-1] * 1e3, (self._cpu_seconds() - cpu) / len(times) * 1e3
        figure = f"p95 {p95:.0f} ms; {rate:.0f} a second; {each:.1f} ms of API CPU each"
        if paced:
            what = f"Polling, {POLLERS} clients at {POLLS_A_SECOND} a second each"
            self.report(what, figure, "p95 under 50 ms", p95 < 50)
        else:
            self.report(f"Polling, {POLLERS} clients with no pause", figure)

    def history(self, rows: int) -> None:
        early, late = (datetime.fromtimestamp(FIRST_TIME + YEAR * share, UTC).date() for share in (0.1, 0.2))
        filters = {
            "no filter": "",
            "halfway down": f"before={FIRST_TIME + YEAR / 2}_1",
            "a common function": "function=kernel",
            "an old, rare function": "function=f3",
            "an absent function": "function=absent",
            "a common outcome": "outcome=slower",
            "an old, rare outcome": "outcome=timeout",
            "old dates": f"since={early}&until={late}",
            "a common function, a rare outcome": "function=kernel&outcome=timeout",
            "all filters": f"function=kernel&outcome=slower&since={early}&until={late}",
        }
        for what, query in filters.items():
            user, admin = (self._page_ms(query, headers) for headers in (self.as_user, None))
            figure = f"{user:.0f} ms for a user, {admin:.0f} ms for an admin"
            self.report(
                f"A page of {rows:,} measurements: {what}", figure, "under 100 ms", max(user, admin) < 100
            )

    def memory(self) -> None:
        http = self.lab.http

        def largest_blob(fill: int) -> Iterator[bytes]:
            return itertools.repeat(random.Random(fill).randbytes(1 << 20), BLOB_BYTES >> 20)

        # One wide character makes Python hold the whole text at four bytes a character.
        wide = json.dumps({"source": "\U0001f600" + "x" * (BODY_BYTES - 99)}, ensure_ascii=False).encode()
        as_json = {"Content-Type": "application/json"}
        with ThreadPoolExecutor(8) as pool:
            expected = {pool.submit(http.post, "/v1/blobs", content=largest_blob(0)): 201}
            expected[pool.submit(http.get, f"/v1/targets/{TARGET}/history?format=csv&limit=20000")] = 200
            expected |= {
                pool.submit(http.post, "/v1/jobs", content=wide, headers=as_json): 413 for _ in range(6)
            }
            for request, status in expected.items():
                if (response := request.result()).status_code != status:
                    raise SystemExit(f"{response.url}: {response.text[:300]}")
        peak = self._megabytes("VmHWM")
        what = "The API's peak, with the largest blob, six of the largest bodies and an export at once"
        self.report(what, f"{peak:.0f} MB", "under 250 MB", peak < 250)

    def memory_so_far(self) -> None:
        peak = self._megabytes("VmHWM")
        self.report("The API's peak memory in all of the above", f"{peak:.0f} MB", "under 250 MB", peak < 250)

    def _page_ms(self, query: str, headers: dict[str, str] | None) -> float:
        """The median of enough requests for PostgreSQL to have prepared the statement."""
        path = f"/v1/targets/{TARGET}/history?{query}"
        answers = (self.lab.http.get(path, headers=headers).raise_for_status() for _ in range(21))
        return median(answer.elapsed.total_seconds() for answer in answers) * 1e3

    def _cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.lab.api.popen.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.lab.api.popen.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="how long each load lasts")
    parser.add_argument("--rows", type=int, default=1_000_000, help="measurements in the history")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the database's files are removed
    with (
        tempfile.TemporaryDirectory() as folder,
        DurablePostgres() as postgres,
        Redis() as redis,
        Lab(folder, postgres, redis, max_unfinished=10**6, rate_limit=10**6) as lab,
    ):
        lab.worker("--target", TARGET).ready()
        lab.worker("--static").ready()
        bench = Bench(lab, options.seconds)
        print("| What | Measured | Aim |\n|---|---|---|")
        bench.static_answers()
        jobs = bench.jobs_to_poll()
        asyncio.run(bench.submissions())
        for paced in (True, False):
            asyncio.run(bench.polling(jobs, paced=paced))
        fill_history(lab.database_url, options.rows, jobs[0])
        bench.history(options.rows)
        bench.memory_so_far()
        bench.memory()
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()
