import pytest
from live_server import Server
from servers import Postgres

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


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, tmp_path):
    """A database with no tables, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/empty.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def tuning_request(tmp_path):
    def make(source=b"void kernel(void) {}\n", name="kernel.c", **options):
        return Request(source, name, tmp_path, tmp_path, Options(**options))

    return make


@pytest.fixture
def start_server(home):
    started = []

    def start(tuner="scripted"):
        started.append(Server(home, tuner))
        return started[-1]

    yield start
    for server in started:
        if not server.http.is_closed:
            server.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A scripted server that a module's tests share."""
    shared = Server(tmp_path_factory.mktemp("home"), "scripted")
    yield shared
    shared.kill()
