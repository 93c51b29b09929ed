"""PostgreSQL behind PgBouncer, which refuses start-up options and shares sessions among clients."""

import pytest
from servers import PgBouncer
from sqlalchemy import text

from loopwright.store import targets
from loopwright.store.database import Database

pytestmark = pytest.mark.xdist_group("service")

LIMITS = text(
    "SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('lock_timeout')"
)


def assert_limited(database):
    for transaction in (database.read, database.write):
        with transaction() as connection:
            assert connection.execute(LIMITS).one() == ("15s", "30s")


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_database_is_created_and_used_through_pgbouncer(mode, empty_postgres_url):
    with (
        PgBouncer(empty_postgres_url, mode) as pooler,
        Database(pooler.url, upgrade=True) as one,
        Database(pooler.url) as other,
    ):
        # psycopg would prepare a statement that is repeated, under a name that both clients use.
        for _ in range(10):
            assert one.ask(targets.names) == other.ask(targets.names) == ["local"]
        # While one client holds a session, the other is given a new one.
        with one.read(), one.read():
            assert_limited(other)


def test_a_direct_connection_has_the_limits_unless_its_url_sets_them(postgres_url):
    with Database(postgres_url) as database:
        assert_limited(database)
        assert database.ask(lambda connection: connection.execute(LIMITS).one())[1] == "30s"
    with (
        Database(f"{postgres_url}?options=-c%20lock_timeout%3D7s") as database,
        database.write() as connection,
    ):
        assert connection.execute(LIMITS).one() == ("15s", "7s")
