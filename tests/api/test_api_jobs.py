import hashlib
import time
from dataclasses import fields

import pytest
from live_server import SOURCE, events, eventually, is_running
from scripted_tuner import BEST, INEXACT, MODEST

from loopwright.api import responses
from loopwright.api.requests import JobRequest
from loopwright.tuning.request import Options

pytestmark = pytest.mark.xdist_group("service")


def test_source_alone_makes_a_job_that_runs_confined(server):
    response = server.http.post("/v1/jobs", json={"source": SOURCE})
    job = server.http.get(response.headers["Location"], params={"wait": 30}).json()

    assert (response.status_code, response.json()["id"]) == (202, job["id"])
    assert (job["state"], job["error"], job["target"], job["mode"]) == ("done", None, "local", "search")
    assert (job["speedup"], job["patch"]) == (4.0, "-" + SOURCE)
    assert job["loops"][0]["recommended"] == BEST.schedule
    assert "confined: True" in job["notes"]


def test_every_option_is_a_field_with_the_same_default():
    assert {field.name for field in fields(Options)} <= JobRequest.model_fields.keys()
    assert JobRequest(source=SOURCE).submission().options == Options()


def test_options_are_kept_and_an_exhaustive_job_gets_a_budget(server):
    options = {"mode": "exhaustive", "args": {"n": 64, "alpha": 1.5}, "defines": ["N=4"], "cc": "clang"}

    kept = server.ended(server.submit(**options))["options"]

    assert kept == {**kept, **options, "budget": 3600}


def test_files_are_laid_out_around_the_source(server):
    blob = server.http.post("/v1/blobs", content=b"caf\xe9\n").json()["hash"]
    files = {"src/a b.h": "text\n", "include/b.h": {"blob": blob}}

    job = server.ended(server.submit(source="code\n", name="src/k.c", files=files, function="list_files"))

    assert job["notes"][0] == "src"
    assert {"./src/a b.h:text", "./src/k.c:code", "./include/b.h:café"} == set(job["notes"][1:])


def test_latin1_source_comes_back_byte_for_byte(server):
    source = b"/* caf\xe9 */\r\nint x;"
    upload = server.http.post("/v1/blobs", content=source)
    job = server.ended(server.submit(source_blob=upload.json()["hash"], name="é.c"))

    listed = server.http.get(f"/v1/jobs/{job['id']}/artifacts").json()["items"]
    downloads = {artifact["name"]: server.http.get(artifact["url"]) for artifact in listed}

    assert (upload.status_code, upload.json()["hash"]) == (201, hashlib.sha256(source).hexdigest())
    assert job["patch"] == "-/* café */\r\nint x;"
    assert downloads["patch"].content == b"-" + source
    assert downloads["rewritten"].content == source + b"/* tuned */"
    assert downloads["patch"].headers["Content-Disposition"].endswith("%C3%A9.c.patch")


@pytest.mark.parametrize(
    ("function", "error"),
    [
        ("reject", "input.c:3: unexpected 'café'"),
        ("fault", "a fault in Loopwright: ZeroDivisionError: division by zero"),
    ],
)
def test_a_failed_job_says_why_and_the_next_one_runs(server, function, error):
    failed, following = server.submit(function=function), server.submit()

    assert server.ended(following)["state"] == "done"
    assert (server.job(failed)["state"], server.job(failed)["error"]) == ("failed", error)
    assert server.http.get(f"/v1/jobs/{failed}/artifacts/patch").status_code == 404


def test_a_running_job_shows_its_ranking_and_can_be_cancelled(server):
    running, waiting = server.hanging(), server.submit()
    children = server.children()

    began = time.monotonic()
    job = server.job(running, wait=0.3)
    assert time.monotonic() - began >= 0.3
    assert (job["state"], job["progress"], job["speedup"]) == ("running", 0.5, None)
    ranking = [(each["rank"], each["schedule"], each["max_error"]) for each in job["loops"][0]["candidates"]]
    assert ranking == [(1, BEST.schedule, 0.0), (2, MODEST.schedule, 0.0), (3, INEXACT.schedule, None)]
    assert (server.job(waiting)["state"], job["waiting"]) == ("queued", None)
    assert "busy" in server.job(waiting)["waiting"]

    for job_id in (waiting, running, running):
        assert server.http.post(f"/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    eventually(lambda: not any(map(is_running, children)))
    finished = server.ended(server.submit())["id"]
    assert server.job(waiting)["attempt"] == 0
    assert server.http.post(f"/v1/jobs/{finished}/cancel").status_code == 409


def test_events_follow_a_job_to_its_end(server):
    job_id = server.hanging()
    with server.http.stream("GET", f"/v1/jobs/{job_id}/events") as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: progress"
        server.http.post(f"/v1/jobs/{job_id}/cancel")
        names = [line.removeprefix("event: ") for line in lines if line.startswith("event: ")]

    assert stream.headers["Content-Type"].startswith("text/event-stream")
    assert (names.count("measurement"), names[-1]) == (3, "end")


def test_events_resume_after_the_last_one_seen(server):
    job = server.ended(server.submit())
    url = f"/v1/jobs/{job['id']}/events"
    progress, first, *rest = events(server.http.get(url))

    assert list(events(server.http.get(url, headers={"Last-Event-ID": first["id"]}))) == [progress, *rest]
    assert rest[-1] == {"event": "end", "data": job}


def test_jobs_are_paged_newest_first_and_keep_their_filter(server):
    ids = [server.submit(function=function) for function in ("paged", "other", "paged", "paged")]

    first = server.http.get("/v1/jobs", params={"function": "paged", "limit": 2}).json()
    second = server.http.get(first["next"]).json()

    assert [job["id"] for job in first["items"] + second["items"]] == [ids[3], ids[2], ids[0]]
    assert second["next"] is None


def test_a_targets_history_keeps_samples_and_the_machine(server):
    job = server.ended(server.submit())

    page = server.http.get("/v1/targets/local/history", params={"limit": 3}).json()
    oldest = server.http.get(page["next"]).json()["items"][0]

    assert page["items"][0]["confirmation"]
    assert (oldest["job"], oldest["schedule"], oldest["samples"]) == (job["id"], MODEST.schedule, [0.5, 0.6])
    assert (oldest["machine"]["cpu"], oldest["machine"]["flags"]) == ("Test CPU", "-O3")
    assert server.http.get("/v1/targets/local/history?function=absent").json()["items"] == []


def test_answers_have_the_shapes_that_openapi_describes(server):
    job = server.ended(server.submit())
    shapes = {
        f"/v1/jobs/{server.ended(server.submit(targets=['local']))['id']}": responses.Job,
        "/v1/models": responses.Page[responses.Model],
        f"/v1/jobs/{job['id']}": responses.Job,
        f"/v1/jobs/{job['id']}/artifacts": responses.Page[responses.Artifact],
        "/v1/jobs": responses.Page[responses.JobSummary],
        "/v1/targets": responses.Page[responses.NamedTarget],
        "/v1/targets/local/history": responses.Page[responses.RecordedMeasurement],
    }

    for path, shape in shapes.items():
        shape.model_validate_json(server.http.get(path).content, extra="forbid")
    assert "202" in server.http.get("/openapi.json").json()["paths"]["/v1/jobs"]["post"]["responses"]


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_pass(server, path):
    assert server.http.get(path).json() == {"status": "ok"}
