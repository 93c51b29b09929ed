"""What only a database in another process can do: go away, and run writers side by side."""

import socket
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from live_server import eventually, problem
from scripted_tuner import BEST, MODEST
from servers import Postgres, Redis, reserve_port
from sqlalchemy import make_url, text

from loopwright.api.guards import PUBLIC
from loopwright.errors import InputError
from loopwright.store import jobs, measurements, targets
from loopwright.store.claims import Claim
from loopwright.store.database import Database, DatabaseUnavailable
from loopwright.store.job_spec import Spec
from loopwright.store.watched import WatchedConnection
from loopwright.tuning.request import Options

pytestmark = pytest.mark.xdist_group("service")


def test_the_api_accepts_jobs_without_redis_gives_503_without_postgres_and_recovers(start_server):
    with Postgres() as postgres, Redis() as redis:
        server = start_server(database_url=postgres.new_database(), broker_url=redis.url)
        paths = server.http.get("/openapi.json").json()["paths"]

        redis.stop()
        job_id = server.submit()
        eventually(lambda: server.http.get("/readyz").raise_for_status().json()["status"] == "degraded")

        with postgres.frozen(), ThreadPoolExecutor(20) as pool:
            asking = [lambda: server.post("k"), lambda: server.http.get(f"/v1/jobs/{job_id}")] * 9
            for answer in [pool.submit(ask) for ask in (*asking, lambda: server.http.get("/readyz"))]:
                assert problem(answer.result(), 503)
        eventually(lambda: server.post("k").status_code == 202)

        postgres.stop()
        assert problem(server.post(), 503)
        eventually(lambda: server.http.post("/v1/jobs").status_code == 503)  # the token is forgotten
        for path in paths.keys() - PUBLIC | {"/readyz"}:
            for method in paths[path]:
                response = server.http.request(method, path)
                assert str(postgres.port) not in problem(response, 503)
                assert response.headers["Retry-After"]
        assert server.http.get("/healthz").status_code == 200

        postgres.start()
        redis.start()
        assert server.job(job_id)["state"] == "queued"
        eventually(lambda: server.http.get("/readyz").json() == {"status": "ok"})


@pytest.mark.parametrize("kind", ["read", "write", "ask"])
def test_connections_that_died_in_the_pool_cause_no_error(postgres_url, kind):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with Database(postgres_url) as database, Database(postgres_url) as operator:
        with database.read(), database.read(), database.read():
            pass
        with operator.write() as connection:
            assert sum(connection.scalars(text(f"SELECT pg_terminate_backend(pid, 60000) {others}"))) >= 3

        if kind == "ask":
            assert database.ask(targets.names) == ["local"]
        else:
            with getattr(database, kind)() as connection:
                assert targets.names(connection) == ["local"]


def test_a_slow_statement_is_not_taken_for_a_frozen_server(postgres_url, monkeypatch):
    monkeypatch.setattr("loopwright.store.watched._SUSPECT_SECONDS", 0.1)

    with Database(postgres_url) as database, database.write() as connection:
        assert connection.scalar(text("SELECT 7 FROM pg_sleep(0.6)")) == 7


def test_a_transaction_that_raises_leaves_nothing(postgres_url):
    with Database(postgres_url) as database:
        with pytest.raises(ZeroDivisionError), database.write() as connection:  # noqa: PT012
            targets.define(connection, "lab", {})
            raise ZeroDivisionError

        assert database.ask(targets.names) == ["local"]


def test_a_jobs_measurements_commit_in_the_order_of_their_numbers(postgres_url):
    """Otherwise a follower who saw the second would never ask for the first."""
    blocked = text(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )
    with Database(postgres_url) as database, ThreadPoolExecutor(1) as pool:
        with database.write() as connection:
            claim = Claim(
                jobs.add(connection, "server", "local", "k.c", Spec(None, {}, Options()).to_json()),
                1,
                "local",
            )

        def second():
            with database.write() as connection:
                measurements.add(connection, claim, None, BEST)

        def visible():
            return [each.measurement for each in database.ask(lambda c: measurements.of_job(c, claim.job))]

        with database.write() as connection:
            measurements.add(connection, claim, None, MODEST)
            later = pool.submit(second)
            eventually(lambda: later.done() or database.ask(lambda c: c.scalar(blocked)))
            assert visible() == []
        later.result()

        assert visible() == [MODEST, BEST]


def test_a_server_that_has_gone_silent_is_given_up_on_and_not_waited_for_twice(postgres_url, monkeypatch):
    monkeypatch.setattr("loopwright.store.database._FAIL_FAST_SECONDS", 600)
    with Database(postgres_url) as database, socket.create_server(("127.0.0.1", 0)) as silent:
        database.close()  # empties the pool

        def divert(*_, **parameters):
            assert parameters["connect_timeout"] == "5"
            return psycopg.connect(**parameters | {"port": silent.getsockname()[1], "connect_timeout": 2})

        monkeypatch.setattr(WatchedConnection, "connect", divert)

        for cause in ("timeout", "did not answer a moment ago"):
            with pytest.raises(DatabaseUnavailable, match=cause):
                database.ask(targets.names)


def test_no_message_holds_the_password(postgres):
    with reserve_port() as closed:
        wrong = make_url(postgres.url).set(password="secret")
        unescaped = f"postgresql://lab:a@secret@127.0.0.1:{postgres.port}/lab?hostaddr=127.0.0.1"
        for url in (
            wrong,
            wrong.set(port=closed.getsockname()[1]),
            wrong.set(query={"colour": "red"}),
            unescaped,
        ):
            with pytest.raises(InputError) as refusal:
                Database(url)

            assert "secret" not in str(refusal.value)
