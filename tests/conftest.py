import gc
import json
import os
import platform
import signal
from importlib.util import find_spec

import psycopg
import pytest
import scripted_timings
from servers import Postgres

from loopwright.errors import Unavailable
from loopwright.store.database import Database

pytest_plugins = ["service_fixtures"]

# A shell ignores SIGINT in what it runs in the background, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(200_000)  # as the command does; at the usual rate, collecting takes a sixth of the time


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Off x86-64, the decoder of x86-64 assembly is an extra. Without it, the tests that need it skip."""
    try:
        return (yield)
    except (AssertionError, Unavailable) as error:
        if platform.machine() != "x86_64" and not find_spec("iced_x86") and "needs iced-x86" in str(error):
            pytest.skip("iced-x86 is not installed")
        raise


@pytest.fixture(autouse=True)
def _private_home(tmp_path_factory, monkeypatch):
    """No test may touch the history, or the server, of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("LOOPWRIGHT_")]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(home))
    monkeypatch.setenv("LOOPWRIGHT_MEASURING_LOCK", f"{home}.lock")


@pytest.fixture
def timings(monkeypatch):
    """Every variant wins, here and in forked commands. Call it with a script to decide otherwise."""

    def decide(script, in_context=None):
        scripted_timings.install(script, monkeypatch.setattr, in_context)
        monkeypatch.setenv(scripted_timings.VARIABLE, json.dumps(script))

    decide(scripted_timings.ALL_WIN)
    return decide


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def _scratch_url(postgres):
    return postgres.new_database()


@pytest.fixture
def empty_postgres_url(_scratch_url):
    """One database is emptied for each test, since a new one is hundreds of files."""
    with psycopg.connect(_scratch_url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return _scratch_url


@pytest.fixture
def postgres_url(empty_postgres_url):
    """A database that has its tables."""
    Database(empty_postgres_url, upgrade=True).close()
    return empty_postgres_url


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, tmp_path):
    """A database with no tables, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/empty.db"
    return request.getfixturevalue("empty_postgres_url")
