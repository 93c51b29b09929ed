import pytest
from chromium import launch
from live_server import Server
from playwright.sync_api import sync_playwright


def _started(request, tmp_path_factory, tuner, **settings):
    started = Server(tmp_path_factory.mktemp("home"), tuner, **settings)
    request.addfinalizer(started.kill)
    return started


@pytest.fixture(scope="session")
def real(request, tmp_path_factory):
    """With the real tuner and no configuration, and so no tokens."""
    return _started(request, tmp_path_factory, "real")


@pytest.fixture(scope="session")
def on_sqlite(request, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('database')}/loopwright.db"
    return _started(request, tmp_path_factory, "scripted", database_url=url, max_unfinished=3)


@pytest.fixture(scope="session")
def on_postgres(request, tmp_path_factory, postgres):
    return _started(request, tmp_path_factory, "scripted", database_url=postgres.new_database())


@pytest.fixture
def lab(on_sqlite):
    """With tokens, and a scripted tuner. Tests share it."""
    yield on_sqlite
    for state in ("queued", "running"):
        for job in on_sqlite.items("/v1/jobs", state=state):
            on_sqlite.http.post(f"/v1/jobs/{job['id']}/cancel")


@pytest.fixture(params=["sqlite", "postgres"])
def either(request):
    return request.getfixturevalue(f"on_{request.param}")


# Not for the session: Playwright holds this thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def browse(chromium):
    """Opens a tab. The test fails if a page breaks its policy, throws, or asks another host for anything."""
    contexts, faults = [], []

    def heard(said):
        if said.type in ("error", "warning") and "status of" not in said.text:  # a 404 page is no fault
            faults.append(said.text)

    def open_tab(caller, **options):
        contexts.append(context := chromium.new_context(base_url=caller.url, **options))
        context.set_default_timeout(60_000)
        context.on("request", lambda sent: sent.url.startswith(caller.url) or faults.append(sent.url))
        context.on("weberror", lambda thrown: faults.append(thrown.error.message))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        context.on("console", heard)
        tab = context.new_page()
        if caller.token:
            tab.goto("/sign-in")
            tab.get_by_label("Token").fill(caller.token)
            tab.get_by_role("button", name="Sign in").click()
            tab.wait_for_url("/")
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert faults == []
