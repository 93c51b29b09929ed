"""Against a real server; and against a scripted one for answers that a real one seldom gives."""

import csv
import http.server
import json
import threading
import time
from datetime import date

import pytest
from servers import reserve_port

from loopwright import client as module
from loopwright.client import Client, Refused, Unavailable
from loopwright.errors import InputError

SUMS = """\
#include "real.h"
void sums(int n, const real *table, real *totals) {
    for (int c = 0; c < n; c++) /* caf\xe9 */
        for (int r = 0; r < n; r++) totals[c] += table[r * n + c];
}
"""
FILES = {"real.h": "typedef double real;"}


def test_a_job_from_submission_to_export(client, monkeypatch):
    options = {"mode": "dynamic", "top_k": 3, "args": {"n": 512}, "budget": 120, "function": "sums"}
    job_id = client.submit(SUMS.encode("latin-1"), FILES, **options)["id"]
    events = list(client.events(job_id))
    job = client.wait(job_id)
    assert (events[-1].kind, events[-1].data, job["state"]) == ("end", job, "done")
    assert b"caf\xe9" in client.download(job_id, "rewritten")
    assert client.wait(client.submit(SUMS.encode("latin-1"), FILES, **options)["id"])["cached_from"] == job_id

    monkeypatch.setattr(module, "_PAGE", 2)
    history = list(client.history("local", function="sums", since=date(2020, 1, 1)))
    assert len(history) >= 3
    assert {m["schedule"] for m in history} == {
        data["schedule"] for kind, data in events if kind == "measurement"
    }
    assert list(client.history("local", function="sums", limit=3)) == history[:3]
    assert list(client.history("local", until=date(2020, 1, 1))) == []
    rows = csv.DictReader(b"".join(client.export("local", "csv", function="sums")).decode().splitlines())
    assert [row["schedule"] for row in rows] == [m["schedule"] for m in history]

    described = [
        (module.Job, job),
        (module.Loop, job["loops"][0]),
        (module.Candidate, job["loops"][0]["candidates"][0]),
        (module.JobSummary, next(client.list(function="sums"))),
        (module.Measurement, history[0]),
        (module.Artifact, client.artifacts(job_id)[0]),
        (module.Target, client.targets()[0]),
        (module.Model, client.models()[0]),
    ]
    for kind, answer in described:
        assert kind.__required_keys__ <= answer.keys(), kind


def test_waiting_gives_up_and_cancelling_ends_the_job(client):
    job_id = client.submit(SUMS, FILES, mode="exhaustive", idempotency_key="once")["id"]
    assert client.submit(SUMS, FILES, mode="exhaustive", idempotency_key="once")["id"] == job_id
    with pytest.raises(TimeoutError):
        client.wait(job_id, timeout=0.1)
    assert client.cancel(job_id)["state"] == client.wait(job_id)["state"] == "cancelled"


def test_refusals_carry_the_status_and_the_reason(client, server):
    with pytest.raises(Refused, match="local") as refusal:
        client.submit(SUMS, target="nowhere")
    assert refusal.value.status == 422
    with pytest.raises(Refused) as refusal:
        client.get("../targets")
    assert refusal.value.status == 404
    with Client(server.url, "wrong") as stranger, pytest.raises(Refused, match="set LOOPWRIGHT_TOKEN"):
        stranger.targets()
    with pytest.raises(InputError, match="looks like http"):
        Client("localhost:8000")


def test_an_address_that_never_answered_is_given_up_soon(monkeypatch):
    monkeypatch.setattr(module, "_FIRST_CONTACT", 0.2)
    with reserve_port() as closed:
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Client(url, patience=1e6) as client, pytest.raises(Unavailable, match="cannot reach"):
            client.targets()


@pytest.fixture
def scripted():
    """Gives a client whose requests get these answers in turn, and the list of those requests."""
    answers, seen = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append((time.monotonic(), self.headers, body))
            if reply := answers.pop(0):
                self.wfile.write(f"HTTP/1.0 {reply}".encode())

        do_GET = do_POST = answer  # noqa: N815

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,)).start()
        with Client(f"http://127.0.0.1:{listener.server_port}") as client:
            yield lambda *replies: answers.extend(replies) or (client, seen)
        listener.shutdown()


def test_a_submission_is_repeated_under_one_key_after_the_pause_that_is_asked_for(scripted):
    client, seen = scripted(
        "429 Slow\r\nRetry-After: 1\r\n\r\n", None, "503 Away\r\n\r\n", '202 Ok\r\n\r\n{"id": "a"}'
    )
    assert client.submit("int a;")["id"] == "a"
    assert len({headers["Idempotency-Key"] for _, headers, _ in seen}) == 1
    assert seen[1][0] - seen[0][0] >= 1


def test_a_file_is_sent_whole_on_every_attempt(scripted, tmp_path):
    (tmp_path / "blob").write_bytes(b"content")
    client, seen = scripted("503 Away\r\n\r\n", '201 Ok\r\n\r\n{"hash": "h"}')
    assert client.upload(tmp_path / "blob") == "h"
    assert [body for *_, body in seen] == [b"content"] * 2


def test_a_broken_stream_resumes_after_its_last_whole_event(scripted):
    def event(name, number):
        return f"id: {number}\nevent: {name}\ndata: {json.dumps({'n': number})}\n\n"

    first = f"200 Ok\r\n\r\n: waiting\n\n{event('measurement', 1)}{event('measurement', 2)[:-5]}"
    client, seen = scripted(first, f"200 Ok\r\n\r\n{event('measurement', 2)}{event('end', 3)}")
    assert [data["n"] for _, data in client.events("a")] == [1, 2, 3]
    assert seen[1][1]["Last-Event-ID"] == "1"


def test_another_kind_of_server_is_told_apart(scripted):
    client, _ = scripted("200 Ok\r\n\r\n<html>", "500 Broken\r\n\r\n")
    with pytest.raises(Unavailable, match="does not answer as a Loopwright server does"):
        client.targets()
    with pytest.raises(Unavailable, match="failed: 500 Broken"):
        client.targets()
