import pytest
from live_server import get_job
from scripted_tuner import tune

from loopwright import migrations
from loopwright.errors import InputError
from loopwright.service.database import upgrade
from loopwright.service.jobs.local import run_locally
from loopwright.service.settings import Settings
from loopwright.tuning.observer import Observer


def test_sqlite_has_a_write_ahead_log_and_checks_foreign_keys_once_migrated(database):
    with database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        assert connection.exec_driver_sql("PRAGMA foreign_keys").scalar() == 1


def test_the_data_folder_is_private_and_upgrading_twice_is_harmless(home):
    assert upgrade() == upgrade() == migrations.REVISIONS[-1]
    assert home.stat().st_mode & 0o777 == 0o700


def test_the_default_home_is_the_xdg_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPWRIGHT_HOME", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert Settings().home == tmp_path / "data/loopwright"

    monkeypatch.delenv("XDG_DATA_HOME")
    assert Settings().home == tmp_path / ".local/share/loopwright"


def test_the_database_may_live_elsewhere(home, monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPWRIGHT_DATABASE_URL", f"sqlite:///{tmp_path}/other.db")

    upgrade()

    assert (tmp_path / "other.db").exists()
    assert not home.exists()


@pytest.mark.parametrize("url", ["nonsense", "sqlite://", "unknown://user:secret@/name"])
def test_an_unusable_url_is_refused_without_repeating_it(home, url):
    with pytest.raises(InputError, match="must name an SQLite file") as refusal:
        upgrade(Settings(database_url=url))

    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlite:///x.db?timeout=a", "float: 'a'"),
        ("sqlite:///x.db?timeout=1&timeout=2", "tuple"),
        ("sqlite://user:secret@host/x.db", "Invalid SQLite URL"),
        ("postgresql://user:secret@/name?host=here&port=a", "non-integer port"),
    ],
)
def test_a_bad_part_of_a_url_is_named(home, url, cause):
    with pytest.raises(InputError, match=f"LOOPWRIGHT_DATABASE_URL has a part .*{cause}") as refusal:
        upgrade(Settings(database_url=url))

    assert "secret" not in str(refusal.value)


def test_a_home_that_cannot_be_made_is_bad_input(home):
    home.touch()

    with pytest.raises(InputError, match="set LOOPWRIGHT_HOME"):
        upgrade()


def test_a_damaged_database_is_bad_input(home):
    home.mkdir()
    (home / "loopwright.db").write_text("not a database " * 100)

    with pytest.raises(InputError, match=r"loopwright\.db: cannot use the database: file is not a database"):
        upgrade()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "newer Loopwright"),
        ("""UPDATE jobs SET result = '{"format": 99}'""", "newer Loopwright"),
        ("UPDATE jobs SET result = '{'", "damaged record"),
    ],
)
def test_what_this_version_cannot_read_is_bad_input(database, tuning_request, change, cause):
    document, _ = run_locally(tuning_request(), Observer(), tuner=tune)
    with database.write() as connection:
        connection.exec_driver_sql(change)

    with pytest.raises(InputError, match=cause):
        get_job(document["id"])
