"""A target's history, on measurements that the test stores itself."""

import csv
import io
import json
import random
import string
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from live_server import events
from scripted_tuner import BEST, INEXACT
from sqlalchemy import update

from loopwright.service.history.export import as_csv
from loopwright.service.history.lookup import LARGEST_PAGE
from loopwright.store import measurements, tables, targets
from loopwright.store.claims import Claim

pytestmark = pytest.mark.xdist_group("service")

PATH = "/v1/targets/unmanned/history"


@pytest.fixture
def user(server):
    with server.database.write() as connection:
        for name in ("unmanned", "deserted"):
            targets.define(connection, name, {"cpu": name})
    return server.user()


def store(server, job_id, measured, day=None, target="unmanned"):
    with server.database.write() as connection:
        for each in measured:
            measurements.add(connection, Claim(job_id, 1, target), {"flags": "-O3"}, each)
        if day:
            dated = update(tables.measurements).where(tables.measurements.c.job == job_id)
            connection.execute(dated.values(created=datetime(2024, 5, day, tzinfo=UTC).timestamp()))


def numbered(count, like=BEST):
    return [replace(like, line=line) for line in range(count)]


def test_filters_combine_and_hold_across_pages(server, user):
    jobs = {day: user.submit(target="unmanned") for day in (3, 1, 2)}  # stored out of their order in time
    for day, job_id in jobs.items():
        store(server, job_id, [*numbered(2), INEXACT, replace(BEST, function="other")], day)

    def days(**query):
        found, path = [], PATH
        while path:
            page = user.http.get(path, params=None if found else {"limit": 3, **query}).json()
            found, path = found + page["items"], page["next"]
        assert len({json.dumps(row) for row in found}) == len(found)
        return "".join(row["created"][9] for row in found)

    assert days() == "333322221111"
    assert days(function="other") == days(outcome="inexact") == "321"
    assert days(since="2024-05-02") == "33332222"
    assert days(until="2024-05-02") == days(until="2024-05-02T01:30:00+02:00") == "1111"
    assert days(function="kernel", outcome="verified", since="2024-05-01", until="2024-05-03") == "2211"
    assert days(function="\0") == days(outcome="crashed") == days(since="9999-12-31") == ""


def test_an_export_streams_every_page(server, user):
    count = LARGEST_PAGE + 2
    store(server, user.submit(target="unmanned"), [INEXACT, *numbered(count - 1)])

    as_lines = user.http.get(PATH, params={"format": "jsonl"})
    as_table = user.http.get(PATH, params={"format": "csv"})

    lines = [json.loads(line) for line in as_lines.text.splitlines()]
    rows = list(csv.DictReader(io.StringIO(as_table.text)))
    assert (len(lines), lines[:50]) == (count, user.items(PATH))
    assert [int(row["line"]) for row in rows] == [line["line"] for line in lines]
    assert [rows[0][name] for name in ("schedule", "low", "samples", "flags")] == [
        BEST.schedule,
        "3.9",
        "0.5 0.6",
        "'-O3",
    ]
    assert as_table.headers["Content-Type"].startswith("text/csv")
    for query, length in (({"outcome": "inexact"}, 1), ({"limit": count - 1}, count - 1)):
        assert len(user.http.get(PATH, params={"format": "jsonl", **query}).text.splitlines()) == length


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t1", "\r1", "  =1"])
def test_text_that_a_spreadsheet_would_run_is_quoted(text):
    measurement = {"detail": text, "seed": -1, "interval": None, "machine": None}

    [row] = csv.DictReader(io.StringIO("".join(as_csv([[measurement]])), newline=""))

    assert (row["detail"], row["seed"]) == (f"'{text}", "-1")


def test_odd_text_is_stored_and_found(server, user):
    long_name = "".join(random.Random(0).choices(string.ascii_letters, k=9000))
    store(server, user.submit(target="unmanned"), [replace(BEST, function=long_name, detail="a\0b\udce9")])

    [row] = user.items(PATH, function=long_name)

    assert (row["function"], row["detail"]) == (long_name, "a\0bé")


def test_a_parents_events_resume_in_each_child(server, user):
    parent = user.job(user.submit(targets=["unmanned", "deserted"]))
    first, second = parent["children"]
    for child, line in ((second, 1), (first, 2), (second, 3)):
        store(server, child["id"], [replace(BEST, line=line)], target=child["target"])
    user.http.post(f"/v1/jobs/{parent['id']}/cancel")
    path = f"/v1/jobs/{parent['id']}/events"

    _, *measured, end = events(user.http.get(path))

    assert [(each["data"]["target"], each["data"]["line"]) for each in measured] == [
        ("unmanned", 2),
        ("deserted", 1),
        ("deserted", 3),
    ]
    assert (end["event"], end["data"]["state"]) == ("end", "cancelled")
    for position, seen in enumerate(measured, start=1):
        _, *rest, _ = events(user.http.get(path, headers={"Last-Event-ID": seen["id"]}))
        assert rest == measured[position:]


def test_targets_and_metrics_show_workers_and_queues(server, user):
    def metrics():
        lines = user.http.get("/metrics").text.splitlines()
        return {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if line[0] != "#"}

    user.job(user.submit(target="unmanned"))
    before = metrics()
    job = user.job(user.submit(target="unmanned"))
    after, listed = metrics(), {target["name"]: target for target in user.items("/v1/targets")}

    assert "no live worker for target 'unmanned'" in job["waiting"]
    for series in (
        'loopwright_queue_depth{queue="unmanned"}',
        'loopwright_http_requests_total{method="POST",route="/v1/jobs",status="202"}',
        'loopwright_http_request_seconds_count{method="GET",route="/v1/jobs/{job_id}"}',
    ):
        assert after[series] == before[series] + 1
    assert after['loopwright_jobs{state="queued"}'] >= listed["unmanned"]["queued"] >= 2
    assert after['loopwright_queue_age_seconds{queue="unmanned"}'] > 0
    for queue, count in (("local", 1), ("unmanned", 0)):
        assert after[f'loopwright_workers{{queue="{queue}"}}'] == len(listed[queue]["workers"]) == count
    assert after['loopwright_workers{queue="static"}'] == 1
