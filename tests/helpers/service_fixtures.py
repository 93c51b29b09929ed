"""Fixtures for the tests of the API, the service and the store: a data folder, a database, servers."""

import pytest
from live_server import Server

from loopwright.service.database import connect
from loopwright.tuning.request import Options, Request


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A data folder that does not exist yet."""
    folder = tmp_path / "data 100%"
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(folder))
    monkeypatch.delenv("LOOPWRIGHT_DATABASE_URL", raising=False)
    return folder


@pytest.fixture
def database(home):
    with connect() as opened:
        yield opened


@pytest.fixture
def tuning_request(tmp_path):
    def make(source=b"void kernel(void) {}\n", name="kernel.c", **options):
        return Request(source, name, tmp_path, tmp_path, Options(**options))

    return make


@pytest.fixture
def start_server(home):
    started = []

    def start(tuner="scripted", **settings):
        started.append(Server(home, tuner, **settings))
        return started[-1]

    yield start
    for server in started:
        if not server.http.is_closed:
            server.kill()


def _shared(request, home, **settings):
    started = Server(home, "scripted", **settings)
    request.addfinalizer(started.kill)
    return started


@pytest.fixture(scope="session")
def open_server(request, tmp_path_factory):
    """With no configuration, and so no tokens."""
    return _shared(request, tmp_path_factory.mktemp("home"), ports="openmp")


@pytest.fixture(scope="session")
def sqlite_server(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return _shared(request, home, database_url=f"sqlite:///{home}/loopwright.db")


@pytest.fixture(scope="session")
def postgres_server(request, tmp_path_factory, postgres):
    return _shared(request, tmp_path_factory.mktemp("home"), database_url=postgres.new_database())


@pytest.fixture(params=["sqlite", "postgres"])
def server(request):
    """A scripted server with tokens, on each kind of database in turn. Tests share it."""
    shared = request.getfixturevalue(f"{request.param}_server")
    yield shared
    for state in ("queued", "running"):  # so that no job of this test runs during the next
        for job in shared.items("/v1/jobs", state=state):
            shared.http.post(f"/v1/jobs/{job['id']}/cancel")
