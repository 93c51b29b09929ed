import pytest


@pytest.fixture(autouse=True)
def _private_home(tmp_path_factory, monkeypatch):
    """No test may touch the history of whoever runs it."""
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("LOOPWRIGHT_DATABASE_URL", raising=False)
