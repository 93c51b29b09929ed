import psycopg
import pytest
from live_server import Server
from servers import Postgres

from loopwright.service.database import connect
from loopwright.store.database import Database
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
    return _shared(request, tmp_path_factory.mktemp("home"))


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
