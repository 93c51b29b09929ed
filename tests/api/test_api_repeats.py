"""Requests that come twice: retries with a key, and answers from history."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from live_server import SOURCE, problem

from loopwright.service.access.users import OPERATOR
from loopwright.service.jobs.submission import Intake, Submission
from loopwright.store import claims, targets
from loopwright.tuning.request import Options

pytestmark = pytest.mark.xdist_group("service")


def test_a_key_gives_the_same_job_to_its_user_and_its_request_alone(server):
    user = server.user()
    first, again = user.post("k"), user.post("k", mode="search")

    assert (again.status_code, again.json()["id"]) == (202, first.json()["id"])
    assert again.headers["Location"] == first.headers["Location"]
    assert (first.headers.get("Idempotent-Replayed"), again.headers["Idempotent-Replayed"]) == (None, "true")
    for change in ({"top_k": 2}, {"source": "int x;"}, {"fresh": True}, {"targets": ["local"]}):
        assert "different request" in problem(user.post("k", **change), 422)
    assert len(user.items("/v1/jobs")) == 1
    assert server.user().post("k").json()["id"] != first.json()["id"]


def test_a_refused_request_does_not_use_up_its_key(server):
    user = server.user()

    assert problem(user.post("k", target="moon"), 422)
    assert user.post("k").status_code == 202
    assert "idempotency-key" in problem(user.post("k" * 256), 422)


def test_simultaneous_retries_make_one_job(server):
    user = server.user()

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: user.post("k", fresh=True).raise_for_status(), range(16)))

    assert {answer.json()["id"] for answer in answers} == {job["id"] for job in user.items("/v1/jobs")}
    assert sum("Idempotent-Replayed" not in answer.headers for answer in answers) == 1


def test_a_repeated_request_is_answered_from_history_with_its_artifacts(server):
    user = server.user()
    first = user.ended(user.submit(fresh=False))

    again, third = user.post().json(), user.post(source_blob=user.upload(SOURCE.encode())).json()

    assert (again["state"], again["attempt"], first["cached_from"]) == ("done", 0, None)
    assert again["cached_from"] == third["cached_from"] == first["id"] != again["id"]
    assert all(again[field] == first[field] for field in ("speedup", "patch", "loops", "machine", "notes"))
    assert user.http.get(f"/v1/jobs/{again['id']}/artifacts/rewritten").text == SOURCE + "/* tuned */"
    assert len({tuple(job["schedules"]) for job in user.items("/v1/jobs", function="kernel")}) == 1
    assert {row["job"] for row in user.items("/v1/targets/local/history")} == {first["id"]}


def test_fresh_timings_become_the_answer(server):
    user = server.user()
    user.ended(user.submit(fresh=False))

    newer = user.ended(user.submit(fresh=True))

    assert (newer["cached_from"], newer["attempt"]) == (None, 1)
    assert user.post().json()["cached_from"] == newer["id"]


def test_any_other_request_or_user_is_tuned_anew(server):
    user = server.user()
    user.ended(user.submit())
    changes = [{"source": SOURCE + " "}, {"name": "b.c"}, {"files": {"a.h": ""}}, {"cflags": "-O2"}]

    for change in (*changes, {"inputs_blob": user.upload(b"inputs")}):
        assert user.post(**change).json()["cached_from"] is None
    assert server.user().post().json()["cached_from"] is None


def test_an_answer_is_repeated_only_for_the_machine_that_gave_it(database):
    intake = Intake(database, SimpleNamespace(wake=lambda *_: None), 10)

    def ask():
        return intake.submit(OPERATOR, Submission("k.c", SOURCE, {}, Options(), "local")).job["cached_from"]

    def answer():
        with database.write() as connection:
            while claim := claims.take_next(connection, "local", "elsewhere/1/1", 60):
                claims.end(connection, claim, "done", speedup=1.0)

    def become(cpu):
        with database.write() as connection:
            targets.redefine(connection, "local", {"cpu": cpu})

    ask()
    answer()
    assert ask() is None  # no machine is known yet
    become("old")
    ask()
    become("new")
    answer()
    become("old")
    assert ask() is None
    answer()
    assert ask() is not None


@pytest.mark.parametrize(("function", "state"), [("reject", "failed"), ("hang", "cancelled")])
def test_only_a_success_is_repeated(server, function, state):
    user = server.user()
    for _ in range(2):
        job_id = user.submit(fresh=False, function=function)
        if state == "cancelled":
            user.http.post(f"/v1/jobs/{job_id}/cancel")
        job = user.ended(job_id)
        assert (job["state"], job["cached_from"]) == (state, None)
