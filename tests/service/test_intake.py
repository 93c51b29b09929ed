"""Submitting, with no server and no worker, so that the test moves each job itself."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from scripted_tuner import BEST
from sqlalchemy import func, select, update

import loopwright
from loopwright.errors import InputError
from loopwright.service.access import policy
from loopwright.service.access.users import User
from loopwright.service.errors import Backlogged, Conflict, TooLarge
from loopwright.service.history import retention
from loopwright.service.history.lookup import History
from loopwright.service.jobs.submission import BlobName, Intake, Submission
from loopwright.service.settings import Settings
from loopwright.store import blobs, measurements, tables, targets
from loopwright.store.claims import Claim
from loopwright.store.database import Database
from loopwright.tuning.request import Options

pytestmark = pytest.mark.xdist_group("service")

USER, OTHER = User("student"), User("visitor")
PLAIN = Submission("k.c", "int x;", {}, Options(), "small")
BOTH = replace(PLAIN, target=("small", "large"))
DAY = 86400


class Woken(list):
    def wake(self, job_id, queue):
        self.append((job_id, queue))


@pytest.fixture
def lab(empty_url):
    with Database(empty_url, upgrade=True) as database:
        with database.write() as connection:
            for name in ("small", "large"):
                targets.define(connection, name, {"cpu": name})
        yield Lab(database)


class Lab:
    def __init__(self, database):
        self.database, self.woken = database, Woken()
        self.intake, self.history = Intake(database, self.woken, 5), History(database, USER)

    def submit(self, submission=PLAIN, user=USER, **changes):
        return self.intake.submit(user, replace(submission, **changes)).job

    def upload(self, content, user=USER):
        self.intake.upload(user, name := blobs.name_of(content), len(content), io.BytesIO(content))
        return name

    def set(self, job, **values):
        with self.database.write() as connection:
            connection.execute(update(tables.jobs).where(tables.jobs.c.id == job["id"]).values(**values))

    def finish(self, job, seconds=1.0, speedup=4.0, inputs="n=512"):
        loop = {"function": "kernel", "line": 3, "recommended": BEST.schedule, "inputs": inputs}
        result = {"loops": [{**loop, "seconds": seconds, "speedup": speedup}], "notes": []}
        self.set(job, state="done", progress=1.0, finished=2e9, speedup=speedup, result=result)

    def expire_after(self, days):
        with self.database.write() as connection:
            for column in (tables.uploads.c.used, tables.blobs.c.created):
                connection.execute(update(column.table).values({column: column - days * DAY}))
        return retention.expire(self.database, Settings())

    def content(self, name):
        return self.database.ask(lambda connection: blobs.get(connection, name))


def test_a_retry_gets_its_job_even_when_a_new_one_would_be_refused(lab):
    first = lab.intake.submit(USER, PLAIN, "k")
    for _ in range(4):
        lab.submit()

    again = lab.intake.submit(USER, PLAIN, "k")

    assert (again.job["id"], again.replayed, len(lab.woken)) == (first.job["id"], True, 5)
    with pytest.raises(Backlogged):
        lab.intake.submit(USER, PLAIN, "another")


def test_the_cap_holds_though_not_every_job_is_counted(lab, monkeypatch):
    monkeypatch.setattr("loopwright.service.jobs.submission._NEAR_CAP", 3)
    monkeypatch.setattr("loopwright.service.jobs.submission._UNCOUNTED_JOBS", 3)
    for _ in range(5):
        lab.submit()

    with pytest.raises(Backlogged):
        lab.submit()


def test_a_parent_has_a_child_for_each_target_and_compares_them(lab):
    parent = lab.submit(BOTH)
    small, large = parent["children"]
    assert lab.woken == [(small["id"], "small"), (large["id"], "large")]
    assert (parent["state"], parent["target"], lab.history.job(small["id"])["parent"]) == (
        "queued",
        None,
        parent["id"],
    )
    assert parent["waiting"].startswith("small: there is no live worker for target 'small'")

    lab.finish(small, seconds=8.0, speedup=4.0)
    halfway = lab.history.job(parent["id"])
    assert [halfway[field] for field in ("state", "progress", "finished", "fastest")] == [
        "running",
        0.5,
        None,
        None,
    ]
    assert [job["id"] for job in lab.history.jobs(limit=9, state="running").items] == [parent["id"]]

    lab.finish(large, seconds=2.0, speedup=2.0)
    done = lab.history.job(parent["id"])
    assert (done["state"], done["fastest"], done["waiting"], done["finished"][:4]) == (
        "done",
        "large",
        None,
        "2033",
    )
    assert [(row["speedup"], row["tuned_seconds"]) for row in done["children"]] == [(4.0, 2.0), (2.0, 1.0)]

    lab.finish(large, inputs="n=4096")
    unlike = lab.history.job(parent["id"])
    assert (unlike["fastest"], "different inputs" in unlike["notes"][0]) == (None, True)


def test_a_parent_fails_with_a_child_and_cancelling_it_spares_what_has_ended(lab):
    failing, cancelled = lab.submit(BOTH), lab.submit(BOTH)
    lab.set(failing["children"][0], state="failed", error="k.c:1: no")
    lab.finish(failing["children"][1])
    lab.finish(cancelled["children"][0])

    job = lab.intake.cancel(USER, cancelled["id"])

    assert (job["state"], [child["state"] for child in job["children"]]) == (
        "cancelled",
        ["done", "cancelled"],
    )
    assert lab.history.job(failing["id"])["error"] == "small: k.c:1: no"
    with pytest.raises(Conflict, match="it is failed"):
        lab.intake.cancel(USER, failing["id"])


def test_the_ranking_so_far_follows_a_measurement_that_is_replaced(lab):
    lab.set(job := lab.submit(), state="running", attempt=1)

    for speedup in (2.0, 3.0):
        with lab.database.write() as connection:
            measurements.add(connection, Claim(job["id"], 1, "small"), None, replace(BEST, speedup=speedup))
        for _ in range(2):
            [loop] = lab.history.job(job["id"])["loops"]
            assert [candidate["measured"] for candidate in loop["candidates"]] == [speedup]


def test_an_unknown_target_lists_the_known_ones_and_a_new_one_is_known_at_once(lab):
    with pytest.raises(InputError, match="unknown target 'new'; choose from large, local, small"):
        lab.submit(target="new")

    with lab.database.write() as connection:
        targets.define(connection, "new", {})

    assert lab.submit(target="new")["target"] == "new"


def test_a_static_job_goes_to_the_static_queue(lab):
    job = lab.submit(options=Options(mode="static"))

    assert (lab.woken, job["target"]) == ([(job["id"], "static")], "small")


def test_history_answers_only_for_the_same_target_hardware_and_version(lab, monkeypatch):
    lab.finish(first := lab.submit())
    lab.woken.clear()

    small, large = lab.submit(BOTH)["children"]
    assert (small["cached_from"], large["cached_from"]) == (first["id"], None)
    assert lab.woken == [(large["id"], "large")]

    with monkeypatch.context() as patch:
        patch.setattr(loopwright, "__version__", "next")
        assert lab.submit()["cached_from"] is None
    with lab.database.write() as connection:
        targets.redefine(connection, "small", {"cpu": "replaced"})
    assert lab.submit()["cached_from"] is None


def test_a_users_unfinished_jobs_are_capped_exactly(lab):
    def attempt(_):
        try:
            return lab.submit(fresh=True)
        except Backlogged:
            return None

    with ThreadPoolExecutor(8) as pool:
        accepted = list(filter(None, pool.map(attempt, range(16))))

    assert len(accepted) == len(lab.woken) == len(lab.history.jobs(limit=99).items) == 5
    assert lab.submit(user=OTHER)["state"] == "queued"
    lab.finish(accepted[0])
    with pytest.raises(Backlogged):
        lab.submit(BOTH, fresh=True)
    assert attempt(0)
    assert lab.submit()["cached_from"] == accepted[0]["id"]


@pytest.mark.parametrize("size", [0, 2 * blobs.CHUNK_BYTES, 2 * blobs.CHUNK_BYTES + 1])
def test_a_blob_comes_back_whole_from_its_chunks(lab, tmp_path, size):
    content = random.Random(size).randbytes(size)

    with ThreadPoolExecutor(4) as pool:
        [name] = set(pool.map(lambda user: lab.upload(content, user), [USER, OTHER] * 2))

    with lab.database.read() as connection:
        assert blobs.save(connection, name, tmp_path / "saved")
        assert max(map(len, blobs.read(connection, name))) <= blobs.CHUNK_BYTES
        assert not blobs.save(connection, "0" * 64, tmp_path / "absent")
    assert (tmp_path / "saved").read_bytes() == lab.content(name) == content


def test_a_users_uploads_are_capped(lab, monkeypatch):
    monkeypatch.setattr(policy, "UPLOAD_BYTES", 10)
    lab.upload(b"six b.")

    with pytest.raises(TooLarge, match="your uploads"):
        lab.upload(b"five.")

    assert lab.content(blobs.name_of(b"five.")) is None
    assert lab.upload(b"five.", OTHER)


def test_snapshots_and_stray_uploads_expire_but_not_what_a_job_needs(lab):
    stray, old, awaited, reused, source, artifact = (
        lab.upload(content)
        for content in (bytes(3 << 20), b"old", b"awaited", b"reused", b"int y;", b"patch")
    )
    lab.finish(lab.submit(inputs=old, source=BlobName(source)))
    waiting = lab.submit(inputs=awaited)
    with lab.database.write() as connection:
        blobs.put(connection, b"patch")

    assert lab.expire_after(days=6) == 0
    lab.finish(lab.submit(inputs=reused))
    assert lab.expire_after(days=2) == 2

    assert [lab.content(name) for name in (stray, old)] == [None, None]
    assert (
        lab.database.ask(
            lambda connection: connection.scalar(select(func.count()).select_from(tables.chunks))
        )
        == 0
    )
    assert all(map(lab.content, (awaited, reused, source, artifact)))
    with pytest.raises(InputError, match="upload it first"):
        lab.submit(inputs=old)
    lab.finish(waiting)
    assert (lab.expire_after(days=0), lab.content(awaited)) == (1, None)
