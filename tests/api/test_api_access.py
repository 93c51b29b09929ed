"""Tokens, and what one user can learn of another."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from live_server import SOURCE, problem

from loopwright.api.guards import PUBLIC, RateLimit
from loopwright.errors import InputError
from loopwright.service.access.users import Access
from loopwright.store import blobs
from loopwright.store.database import Database

pytestmark = pytest.mark.xdist_group("service")


def test_every_route_but_the_probes_needs_a_token_and_says_so(server):
    strangers = server.caller(), server.caller("lw_guess")
    for path, operations in strangers[0].http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            for stranger in strangers:
                response = stranger.http.request(method, path)
                if path in PUBLIC:
                    assert (response.status_code, operation["security"]) == (200, [])
                else:
                    assert "token" in problem(response, 401)
                    assert response.headers["WWW-Authenticate"] == "Bearer"
                    assert operation["security"] == [{"bearer": []}]


def test_the_first_token_closes_a_server_and_revoking_it_does_not_open_it(start_server, home):
    server = start_server()
    before = server.submit()

    token = server.command("token", "create", "student").removesuffix("\n")
    user = server.caller(token)
    assert user.job(user.submit())["owner"] == "student"
    assert problem(user.http.get(f"/v1/jobs/{before}"), 404)
    assert problem(server.http.get("/v1/jobs"), 401)
    assert not any(token.encode() in file.read_bytes() for file in home.glob("loopwright.db*"))

    assert server.command("token", "revoke", "student") == "Revoked 1 token.\n"
    assert problem(user.http.get("/v1/jobs"), 401)
    assert problem(start_server().http.get("/v1/jobs"), 401)
    [listed] = json.loads(server.command("token", "list", "--json"))["items"]
    assert (listed["name"], listed["role"], bool(listed["revoked"])) == ("student", "user", True)


def test_one_token_is_revoked_by_its_id_and_the_users_others_still_work(server):
    access = Access(server.database)
    old = server.caller(access.create_token("rotating"))
    [token] = [token for token in access.tokens() if token["name"] == "rotating"]
    new, job_id = server.caller(access.create_token("rotating")), old.submit()

    assert old.job(job_id)
    assert access.revoke(token["id"]) == 1

    assert problem(old.http.get(f"/v1/jobs/{job_id}"), 401)
    assert new.job(job_id)["owner"] == "rotating"


def test_revoking_a_token_ends_its_open_stream_and_long_poll(server):
    user = server.user()
    job = user.job(user.submit(function="hang"))
    path = f"/v1/jobs/{job['id']}"

    with ThreadPoolExecutor(1) as pool, user.http.stream("GET", f"{path}/events") as stream:
        poll = pool.submit(user.http.get, path, params={"wait": 120})
        Access(server.database).revoke(job["owner"])

        assert b"event: end" not in stream.read()
        assert "revoked" in problem(poll.result(), 401)
    assert server.job(job["id"])["state"] in ("queued", "running")


def test_tokens_are_needed_off_loopback_and_on_postgres_even_before_there_are_any(database, postgres_url):
    with Database(postgres_url) as shared:
        assert Access(shared).identify(None) is None
    assert Access(database, exposed=True).identify(None) is None
    assert Access(database).identify(None).admin


@pytest.mark.parametrize("name", ["", "a b", "-a", "é", "x" * 65, "a\n"])
def test_a_users_name_is_plain(database, name):
    with pytest.raises(InputError, match="a user's name"):
        Access(database).create_token(name)


def test_anothers_job_is_answered_like_one_that_does_not_exist(server):
    owner, other = server.user(), server.user()
    job_id, absent = owner.ended(owner.submit())["id"], "0" * 32

    for method, tail in [
        *(("GET", t) for t in ("", "?wait=9", "/events", "/artifacts", "/artifacts/patch")),
        ("POST", "/cancel"),
    ]:
        hidden, missing = (
            problem(other.http.request(method, f"/v1/jobs/{each}{tail}"), 404) for each in (job_id, absent)
        )
        assert hidden.replace(job_id, absent) == missing

    assert other.items("/v1/jobs") == other.items("/v1/jobs", function="kernel") == []
    assert [job["id"] for job in owner.items("/v1/jobs")] == [job_id]
    assert server.job(job_id) == owner.job(job_id)


def test_only_its_owner_or_an_admin_cancels_a_job(server):
    owner = server.user()
    job_id = owner.submit(function="hang")

    assert problem(server.user().http.post(f"/v1/jobs/{job_id}/cancel"), 404)
    assert owner.job(job_id)["state"] in ("queued", "running")
    assert server.http.post(f"/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"


def test_a_targets_history_holds_only_ones_own_measurements(server):
    owner, other = server.user(), server.user()
    job_id = owner.ended(owner.submit())["id"]
    path = "/v1/targets/local/history"

    for query in ({}, {"function": "kernel"}, {"outcome": "verified"}, {"since": "2001-01-01"}):
        assert other.http.get(path, params=query).json() == {"items": [], "next": None}
        assert {row["job"] for row in owner.items(path, **query)} == {job_id}
    assert other.http.get(path, params={"format": "jsonl"}).text == ""
    assert len(other.http.get(path, params={"format": "csv"}).text.splitlines()) == 1
    assert server.items(path)[0]["job"] == job_id


@pytest.mark.parametrize("field", ["source_blob", "inputs_blob", "files"])
def test_a_hash_neither_gives_nor_confirms_anothers_bytes(server, field):
    owner, other = server.user(), server.user()
    content = f"int {field};".encode()
    owner.ended(owner.submit(files={"a.h": {"blob": owner.upload(content)}}))

    def naming(blob):
        return other.post(
            **{"source": "int z;", field: {"a.h": {"blob": blob}}} if field == "files" else {field: blob}
        )

    for blob in (blobs.name_of(content), blobs.name_of(SOURCE.encode()), "0" * 64):
        assert problem(naming(blob), 422).endswith(f"there is no blob {blob}; upload it first")
    assert naming(other.upload(content)).status_code == 202


def test_a_bucket_allows_a_burst_then_refills_steadily():
    limit = RateLimit(2)

    assert [limit.take("a", 0) for _ in range(4)] == [0, 0, 0.5, 0.5]
    assert (limit.take("b", 0), limit.take("a", 0.25), limit.take("a", 0.5)) == (0, 0.25, 0)
    assert [limit.take("a", 99) for _ in range(3)] == [0, 0, 0.5]
    assert not any(map(RateLimit(0).take, "aaaa", [0] * 4))


def test_too_many_requests_hold_back_only_their_sender(start_server, tmp_path):
    server = start_server(database_url=f"sqlite:///{tmp_path}/lab.db", rate_limit=0.001)

    for caller, first in ((server.caller("guess"), 401), (server.user(), 200), (server, 200)):
        assert caller.http.get("/v1/jobs").status_code == first
        refused = caller.http.get("/v1/jobs")
        assert "too many requests" in problem(refused, 429)
        assert 800 < int(refused.headers["Retry-After"]) <= 1000
        assert caller.http.get("/readyz").status_code == 200
