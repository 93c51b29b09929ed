"""What was not measured has no speedup: in answers, in lists, and in a database from the last release."""

import gzip
import json
from types import SimpleNamespace

import pytest
from forked import run_command
from scripted_tuner import MACHINE, UNMEASURED
from sqlalchemy import insert, select, text
from support import CASES
from test_migrations import plainly, tables_in

from loopwright import migrations
from loopwright.service.access.users import OPERATOR
from loopwright.service.history.lookup import History
from loopwright.service.history.trends import Trends
from loopwright.service.jobs.execution import store_result
from loopwright.service.jobs.submission import Intake, Submission
from loopwright.store import claims, jobs, targets
from loopwright.store.database import Database
from loopwright.store.selection import Selection
from loopwright.tuning.request import Options
from loopwright.tuning.result import LoopReport, Result

pytestmark = pytest.mark.xdist_group("service")

WHY = {"reason": "it crashes", "remedy": "give inputs with --run"}


def test_the_reason_and_the_remedy_are_in_the_job_and_its_summary_and_it_is_not_repeated(server):
    user = server.user()
    first, again = (user.ended(user.submit(function="no_inputs", fresh=False)) for _ in range(2))

    assert (again["cached_from"], again["attempt"]) == (None, 1)
    assert {name: first["loops"][0][name] for name in WHY} == WHY
    for job in (first, again, *user.items("/v1/jobs")):
        assert (job["speedup"], job["confirmed_in"], job["unmeasured"]) == (None, None, WHY)


def test_a_measured_job_says_where_it_was_timed(server):
    user = server.user()
    first, again = (user.ended(user.submit(fresh=False)) for _ in range(2))

    for job in (first, again, *user.items("/v1/jobs")):
        assert (job["speedup"], job["confirmed_in"], job["unmeasured"]) == (4.0, "function", None)


def test_a_target_that_measured_nothing_is_not_ranked_by_the_programs_own_time(server):
    parent = server.ended(server.submit(function="no_inputs", targets=["local"]))

    child = parent["children"][0]
    assert (child["unmeasured"], child["tuned_seconds"], child["basis"]) == (WHY, None, None)
    assert parent["notes"] == ["local is not ranked, since nothing was measured there"]
    assert parent["unmeasured"] is None


MEASURED = Result(1.0, "", (LoopReport("kernel", 3, "i", speedup=1.0),), MACHINE, b"")
NOTHING = Result(None, "", (UNMEASURED,), MACHINE, b"")
SIMULATED = Result(None, "", (LoopReport("kernel", 3, "i", recommended="to(verilog)"),), MACHINE, b"")


@pytest.mark.parametrize(
    ("mode", "results", "repeated"),
    [
        ("search", [MEASURED, NOTHING], 0),
        ("search", [NOTHING, NOTHING], None),
        ("search", [NOTHING, SIMULATED], 1),
        ("static", [NOTHING], 0),
    ],
)
def test_history_answers_with_the_latest_job_that_has_an_answer(empty_url, mode, results, repeated):
    with Database(empty_url, upgrade=True) as database:
        with database.write() as connection:
            targets.define(connection, "local", {"cpu": "Test CPU"})
        intake = Intake(database, SimpleNamespace(wake=lambda *_: None), 10)

        def submit(fresh):
            asked = Submission("k.c", "int a;", {}, Options(mode=mode), "local", fresh=fresh)
            return intake.submit(OPERATOR, asked).job

        ids = [submit(fresh=True)["id"] for _ in results]
        with database.write() as connection:
            for job_id, result in zip(ids, results, strict=True):
                store_result(connection, claims.take(connection, job_id, "server", "test"), result)

        assert submit(fresh=False)["cached_from"] == (None if repeated is None else ids[repeated])


# The jobs that a server of the last release ran into `released/server.db.gz`, oldest first.
RELEASED = ["won", "threshold", "budget", "no_inputs", "repeated", "no_gain", "mixed", "no_loop", "static"]


@pytest.fixture
def released(empty_url, tmp_path):
    """That database's rows, at its revision, in each kind of database. Gives its jobs as they were."""
    file = tmp_path / "released.db"
    file.write_bytes(gzip.decompress((CASES / "released/server.db.gz").read_bytes()))
    with plainly(f"sqlite:///{file}") as old, plainly(empty_url) as new:
        migrations.migrate(new, old.scalar(text("SELECT version_num FROM alembic_version")))
        source, copy = tables_in(old), tables_in(new)
        new.execute(copy["targets"].delete())
        for table in copy["jobs"].metadata.sorted_tables:
            if table.name in source and (rows := old.execute(select(source[table.name])).mappings().all()):
                new.execute(insert(table), rows)
        then = old.execute(text("SELECT id, speedup, result, question FROM jobs ORDER BY number")).all()
    return dict(zip(RELEASED, then, strict=True))


def test_the_upgrade_removes_only_the_speedups_that_were_never_measured(empty_url, released):
    with Database(empty_url, upgrade=True) as database:
        history, trends = History(database), Trends(database, OPERATOR)
        now = {name: history.job(job.id) for name, job in released.items()}
        listed = {job["id"]: job for job in history.jobs(limit=20).items}
        timed = trends.loops(Selection("local"), limit=20).page
        compared = trends.compare_loop(released["won"].id, 0)
        rows = history.measurements(Selection("local"), limit=50).items
        with database.read() as connection:
            answers = {name: jobs.latest_answer(connection, job.question) for name, job in released.items()}

    false = ("threshold", "budget", "no_inputs", "repeated", "no_loop")
    for name, then in released.items():
        assert then.speedup == 1.0 or name not in false
        assert now[name]["speedup"] == (None if name in false else then.speedup)
        assert bool(now[name]["unmeasured"]) == (answers[name] is None) == (name in false)
        assert now[name]["confirmed_in"] == ("nest" if name in ("won", "mixed") else None)
        assert all(
            listed[then.id][key] == now[name][key] for key in ("speedup", "confirmed_in", "unmeasured")
        )
        before = json.loads(then.result)["loops"]
        assert [loop["candidates"] for loop in now[name]["loops"]] == [loop["candidates"] for loop in before]
    assert now["budget"]["unmeasured"] == {
        "reason": "the budget ended before it was measured",
        "remedy": "raise --budget, or pick it out with --line",
    }
    assert now["repeated"]["loops"][0]["remedy"] == "give real inputs with --run, or sizes with --arg"
    assert [loop["speedup"] is None for loop in now["mixed"]["loops"]] == [False, True]
    assert [(each.job, each.confirmed_in) for each in timed] == [
        (released["mixed"].id, "nest"),
        (released["no_gain"].id, None),
        (released["won"].id, "nest"),
    ]
    assert [each.latest.speedup for each in compared] == [released["won"].speedup]
    assert {(row["confirmation"], row["confirmed_in"]) for row in rows} == {(True, "nest"), (False, None)}


def test_the_terminal_shows_the_upgraded_jobs(empty_url, released, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_DATABASE_URL", empty_url)
    assert run_command("db", "upgrade").returncode == 0

    won, budget, listed = (
        run_command("history", *job).stdout for job in ([released["won"].id], [released["budget"].id], [])
    )

    assert "faster, timed by itself: " in won
    assert "Not measured: the budget ended before it was measured. To measure it: raise --budget" in budget
    assert "Nothing was measured, so there is no speedup" in budget
    assert (listed.count("not measured:"), listed.count("1.00x")) == (5, 1)
