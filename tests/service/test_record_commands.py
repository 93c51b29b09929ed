"""`loopwright history` and `loopwright targets` say the same from the database and from a server."""

import json

import pytest
from scripted_tuner import BEST, INEXACT
from servers import reserve_port
from typer.testing import CliRunner

from loopwright.cli.main import app
from loopwright.errors import InputError

pytestmark = pytest.mark.xdist_group("service")


@pytest.fixture(params=["database", "server"])
def loopwright(request, postgres_server, monkeypatch):
    if request.param == "server":
        monkeypatch.setenv("LOOPWRIGHT_SERVER", postgres_server.url)
        monkeypatch.setenv("LOOPWRIGHT_TOKEN", postgres_server.token)
    else:
        monkeypatch.setenv("LOOPWRIGHT_DATABASE_URL", postgres_server.environment["LOOPWRIGHT_DATABASE_URL"])
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_history_lists_jobs_and_shows_one(loopwright, postgres_server):
    job = postgres_server.ended(postgres_server.submit())

    row = loopwright("history", "--limit", "1").splitlines()[-1].split()

    assert row[0] == job["id"][:8]
    assert " ".join(row).endswith(f"local search done 4.00x timed in its function {BEST.schedule}")
    assert json.loads(loopwright("history", row[0], "--json")) == job
    with pytest.raises(InputError, match="there is no job 'zz'"):
        loopwright("history", "zz")


def test_history_filters_and_exports_a_targets_measurements(loopwright, postgres_server):
    postgres_server.ended(postgres_server.submit())
    asked = "history", "--target", "local", "--outcome", "inexact", "--since", "2001-01-01"
    exported = postgres_server.http.get("/v1/targets/local/history?outcome=inexact&format=csv").text

    assert loopwright(*asked).splitlines()[2].split()[-3:] == ["inexact", "9.00x", INEXACT.schedule]
    assert loopwright(*asked, "--format", "csv").splitlines() == exported.splitlines()
    assert loopwright(*asked, "--until", "2002-01-01") == "No measurements yet.\n"
    with pytest.raises(InputError, match="there is no target 'moon'"):
        loopwright("history", "--target", "moon", "--format", "csv")
    with pytest.raises(InputError, match="need --target"):
        loopwright("history", "--outcome", "inexact")


def test_targets_shows_the_machine_and_its_workers(loopwright):
    [local] = [
        each for each in json.loads(loopwright("targets", "--json"))["items"] if each["name"] == "local"
    ]

    [row] = [line for line in loopwright("targets").splitlines() if line.split()[0] == "local"]

    assert local["toolchains"][0]["version"] in row
    assert (len(local["workers"]), "busy)" in row) == (1, True)


def test_a_server_that_is_not_there_is_reported(open_server):
    with reserve_port() as closed:
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"

        assert open_server.command("targets", "--server", url, status=1).startswith(
            f"loopwright: cannot reach {url}"
        )
