"""Signing in and out, forms from elsewhere, and what one user can see of another."""

import re
import time

import pytest
from live_server import SOURCE, problem
from sqlalchemy import func, select, update
from visitor import Visitor, text_of

from loopwright.service.access.users import Access
from loopwright.store import sign_ins, tables

pytestmark = pytest.mark.xdist_group("pages")

PAGES = ["/", "/jobs", "/targets", "/targets/local", "/targets/local/measurements", "/targets/local/compare"]
PAGES += ["/models", "/targets/local/history.csv"]


def test_a_stranger_is_sent_to_sign_in_and_then_on_to_the_page(lab):
    user, stranger = lab.user(), Visitor(lab.caller())
    job = f"/jobs/{user.ended(user.submit())['id']}"

    for path in (*PAGES, job, f"{job}/source", f"{job}/json", f"{job}/artifacts/patch"):
        assert stranger.http.get(path).headers["Location"].startswith("/sign-in")
    form = stranger.http.get(f"{job}?a=b", follow_redirects=True).text
    wanted = re.search(r'name="next" value="(.*)"', form)[1]
    refused = stranger.send("/sign-in", token="lw_guess", next=wanted)
    accepted = stranger.send("/sign-in", token=f" {user.token}\n", next=wanted)

    assert (refused.status_code, "lw_guess" in refused.text) == (403, False)
    assert "unknown, or was revoked" in text_of(refused)
    assert accepted.headers["Location"] == f"{job}?a=b"
    assert "4.00" in stranger.read(job)


@pytest.mark.parametrize("wanted", ["//a.test", "/\\a.test", "/\t/a.test", "http://a.test", "/\r\nA: b", "a"])
def test_signing_in_leads_to_no_other_host(lab, wanted):
    answer = Visitor(lab.caller()).send("/sign-in", token=lab.token, next=wanted)

    assert answer.headers["Location"] == "/"


def test_the_cookie_is_not_the_token_and_opens_only_pages(lab):
    user, visitor = lab.user(), Visitor(lab.caller())
    cookie = visitor.send("/sign-in", token=user.token).headers["Set-Cookie"]
    [secret] = visitor.http.cookies.values()

    assert {"HttpOnly", "SameSite=lax", "Path=/"} <= set(cookie.split("; "))
    assert user.token not in cookie
    assert not any(secret.encode() in file.read_bytes() for file in lab.database.path.parent.iterdir())
    assert problem(visitor.http.get("/v1/jobs"), 401)
    assert problem(lab.caller(secret).http.get("/v1/jobs"), 401)
    assert Visitor(lab.caller()).send("/sign-in", token=secret).status_code == 403


def test_behind_tls_the_cookie_is_secure(lab):
    proxied = {"Origin": lab.url.replace("http:", "https:")}

    assert (
        "Secure"
        in Visitor(lab.caller()).send("/sign-in", None, proxied, token=lab.token).headers["Set-Cookie"]
    )


def test_signing_out_ends_copies_of_the_cookie_but_no_other_sign_in(either):
    user = either.user()
    leaving, staying, copy = Visitor(user), Visitor(user), Visitor(either.caller())
    copy.http.cookies.update(leaving.http.cookies)
    assert copy.http.get("/jobs").status_code == 200

    assert leaving.send("/sign-out").headers["Location"] == "/sign-in"

    assert [each.http.get("/jobs").status_code for each in (leaving, copy, staying)] == [303, 303, 200]


def test_a_sign_in_ends_with_its_token_or_with_age_and_the_oldest_make_way(either):
    access = Access(either.database)
    token, aged = access.create_token("leaver"), access.sign_in(either.token)
    secrets = [access.sign_in(token) for _ in range(52)]
    with either.database.write() as connection:
        own = tables.sign_ins.c.token.in_(select(tables.tokens.c.hash).filter_by(name="leaver"))
        assert connection.scalar(select(func.count()).select_from(tables.sign_ins).where(own)) == 50
        connection.execute(
            update(tables.sign_ins).where(~own).values(created=time.time() - sign_ins.SECONDS - 9)
        )

    assert (access.identify(aged), access.identify(secrets[-1]).name) == (None, "leaver")
    access.revoke("leaver")
    assert access.identify(secrets[-1]) is None


@pytest.mark.parametrize("forgery", ["no proof", "another's proof", "Origin", "null", "Sec-Fetch-Site"])
def test_a_form_from_elsewhere_changes_nothing(lab, forgery):
    user = lab.user()
    visitor, job_id = Visitor(user), user.submit(function="hang")
    forged = {
        "no proof": {"csrf": "é"},
        "another's proof": {"csrf": Visitor(lab.user()).proof()},
        "Origin": {"headers": {"Origin": "http://127.0.0.1:1"}},
        "null": {"headers": {"Origin": "null"}},
        "Sec-Fetch-Site": {"headers": {"Sec-Fetch-Site": "same-site"}},
    }[forgery]

    for path in ("/", f"/jobs/{job_id}/cancel", "/sign-out", "/sign-in"):
        answer = visitor.send(path, source=SOURCE, target="local", token=lab.token, **forged)
        assert (answer.status_code, "Set-Cookie" in answer.headers) == (403, False)

    assert [job["state"] in ("queued", "running") for job in user.items("/v1/jobs")] == [True]
    assert visitor.send(f"/jobs/{job_id}/cancel").status_code == 303
    assert "It was cancelled" in visitor.read(f"/jobs/{job_id}")


def test_a_server_without_tokens_has_no_sign_in_and_refuses_other_sites_and_names(real):
    visitor, before = Visitor(real), real.items("/v1/jobs")
    job = {"source": SOURCE, "target": "local"}

    assert visitor.http.get("/sign-in").headers["Location"] == "/"
    assert "Sign out" not in visitor.http.get("/").text
    assert real.http.post("/", data=job).status_code == 403
    assert visitor.send("/", headers={"Origin": "http://a.test"}, **job).status_code == 403
    for path in (*PAGES, "/sign-in", "/static/pages.js"):
        rebound = visitor.http.get(path, headers={"Host": "a.test"})
        assert (rebound.status_code, "Host header" in text_of(rebound)) == (403, True)
    assert real.items("/v1/jobs") == before


def test_anothers_job_and_history_are_as_if_they_did_not_exist(either):
    owner, other = either.user(), Visitor(either.user())
    job_id, absent = owner.ended(owner.submit(name="private.c"))["id"], "0" * 32
    paths = [f"/jobs/ID{tail}" for tail in ("", "/source", "/json", "/artifacts/patch")]

    for path in (*paths, "/?from=ID", "/targets/local/compare?job=ID"):
        hidden, missing = (other.http.get(path.replace("ID", each)) for each in (job_id, absent))
        assert (hidden.status_code, hidden.text.replace(job_id, absent)) == (404, missing.text)
        assert Visitor(owner).http.get(path.replace("ID", job_id)).status_code == 200
    assert other.send(f"/jobs/{job_id}/cancel").status_code == 404
    assert other.send("/", source=SOURCE, target="local", earlier=job_id).status_code == 404
    for path in PAGES:
        assert not re.search(f"{job_id}|private|interchange", other.http.get(path).text)
    assert job_id in Visitor(either).http.get("/targets/local").text


def test_every_answer_has_the_policy_and_refusals_are_pages(lab):
    visitor = Visitor(lab.user())
    statuses = dict.fromkeys((*PAGES, "/static/pages.css"), 200) | {"/sign-out": 405, "/sign-in": 303}
    statuses |= dict.fromkeys(("/nowhere", "/jobs/%00", "/targets/%00", "/static/..%2Fassets.py"), 404)
    statuses |= dict.fromkeys(
        ("/?example=../x", "/models?target=moon", "/targets/local/compare?job=%00"), 404
    )
    statuses |= dict.fromkeys(("/jobs?state=x", "/jobs?before=-1", "/targets/local?since=May"), 422)
    statuses |= dict.fromkeys(
        ("/targets/local?search=%00%25&to=9999-12-31", "/jobs?function=%00&state="), 200
    )

    for path, status in statuses.items():
        answer = visitor.http.get(path)
        policy = answer.headers["Content-Security-Policy"]
        assert (path, answer.status_code) == (path, status)
        assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy) == (True, True)
        assert not re.search(r"unsafe|\*|http|data:", policy)
        assert status < 400 or f"Error {status}" in text_of(answer)


def test_a_stranger_cannot_send_a_large_form(lab):
    answer = Visitor(lab.caller()).send("/sign-in", token="x" * 200_000)

    assert (answer.status_code, "at most 128 KiB" in text_of(answer)) == (413, True)


def test_pages_are_left_out_of_the_description(lab):
    paths = lab.http.get("/openapi.json").json()["paths"]

    assert {path for path in paths if not path.startswith("/v1/")} == {"/healthz", "/readyz", "/metrics"}
