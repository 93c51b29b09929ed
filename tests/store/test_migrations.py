import contextlib
import importlib
import json
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from scripted_tuner import BEST
from sqlalchemy import MetaData, NullPool, create_engine, insert, select

from loopwright import migrations, store
from loopwright.errors import InputError
from loopwright.service.history.lookup import History
from loopwright.store import blobs, jobs
from loopwright.store.database import Database
from loopwright.store.job_spec import Spec
from loopwright.store.tables import metadata
from loopwright.tuning.request import Options

pytestmark = pytest.mark.xdist_group("service")

PATCH = b"-caf\xe9\0" * 300_000  # longer than a chunk, and in one piece
HASH = blobs.name_of(PATCH)
SPEC = json.dumps({"format": 1, "source": HASH, "files": {}, "options": {"function": None, "mode": "search"}})
_JOB = {"origin": "server", "target": "local", "file": "k.c", "attempt": 1, "lost_attempts": 0, "spec": SPEC}
_JOB |= {"progress": 1.0, "created": 1e9}
# As the first revision stored them.
ROWS = [
    ("blobs", {"hash": HASH, "size": len(PATCH), "created": 1e9, "content": PATCH}),
    ("jobs", {**_JOB, "id": "measured", "mode": "search", "state": "done", "speedup": 4.0}),
    ("jobs", {**_JOB, "id": "ranked", "mode": "static", "state": "queued"}),
    ("artifacts", {"job": "measured", "name": "patch", "blob": HASH}),
    ("loops", {"job": "measured", "position": 0, "function": "kernel", "recommended": BEST.schedule}),
    (
        "measurements",
        {"job": "measured", "key": "k", "attempt": 1, "target": "local", "function": "kernel"}
        | {"status": "verified", "created": 1e9, "record": json.dumps({"format": 1, **asdict(BEST)})},
    ),
]


@contextlib.contextmanager
def plainly(url):
    """A connection that does not mind an old schema."""
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.begin() as connection:
        yield connection


def tables_in(connection):
    found = MetaData()
    found.reflect(connection)
    return {name: table for name, table in found.tables.items() if name != "alembic_version"}


def contents(connection, tables):
    return {name: set(connection.execute(select(table))) for name, table in tables.items()}


def differences(database):
    for module in pkgutil.iter_modules(store.__path__):  # any of them may declare tables
        importlib.import_module(f"{store.__name__}.{module.name}")
    with database.read() as connection:
        return compare_metadata(MigrationContext.configure(connection), metadata)


def test_every_revision_is_listed():
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))

    assert tuple(script.revision for script in scripts.walk_revisions())[::-1] == migrations.REVISIONS


def test_an_empty_database_gets_the_declared_tables(empty_url):
    with Database(empty_url, upgrade=True) as database:
        assert differences(database) == []


@pytest.mark.parametrize("revision", migrations.REVISIONS[:-1])
def test_an_upgrade_keeps_the_data_and_ends_at_the_declared_tables(empty_url, revision):
    with plainly(empty_url) as connection:
        migrations.migrate(connection, migrations.REVISIONS[0])
        first = tables_in(connection)
        for table, row in ROWS:
            connection.execute(insert(first[table]), row)
        migrations.migrate(connection, revision)
        old = tables_in(connection)
        before = contents(connection, old)

    with Database(empty_url, upgrade=True) as database:
        assert differences(database) == []
        with database.write() as connection:
            assert contents(connection, old) == before
            assert blobs.get(connection, HASH) == PATCH
            added = jobs.add(connection, "server", "local", "k.c", Spec(HASH, {}, Options()).to_json())
            heads = [jobs.head(connection, job_id) for job_id in ("measured", "ranked", added)]
        job = History(database).job("measured")

    assert [(head.number, head.owner, head.queue) for head in heads] == [
        (1, "local", "local"),
        (2, "local", "static"),
        (3, "local", "local"),
    ]
    assert (job["speedup"], job["loops"][0]["candidates"][0]["schedule"]) == (4.0, BEST.schedule)


@pytest.mark.parametrize("revision", [None, migrations.REVISIONS[0]])
def test_postgres_is_upgraded_only_on_request(empty_postgres_url, revision):
    url = empty_postgres_url
    if revision:
        with plainly(url) as connection:
            migrations.migrate(connection, revision)

    with pytest.raises(InputError, match="run `loopwright db upgrade`"):
        Database(url)


def test_upgrades_started_together_take_turns(empty_url):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Database(empty_url, upgrade=True).close(), range(3)))

    with Database(empty_url) as database:
        assert differences(database) == []
