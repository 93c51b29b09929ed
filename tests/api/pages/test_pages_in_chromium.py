"""The pages as a person meets them. `browse` also fails a test whose page breaks the policy."""

import subprocess
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from scripted_tuner import BEST, MACHINE
from visitor import recorded, won

from loopwright.backends.c.patch import unified_diff
from loopwright.store import measurements
from loopwright.store.claims import Claim
from loopwright.tuning.request import Options
from loopwright.tuning.result import LoopReport, Preparation, RefusalReport, StepReport

pytestmark = pytest.mark.xdist_group("pages")
expect.set_options(timeout=15_000)

MARKUP = "\"'></textarea></title></svg><img src=x onerror=alert(1)>{{7*7}}`<u>`"
# The elements that stick out of the window, and the text whose contrast is under WCAG's 4.5.
FLAWS = """() => {
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((c) => linear(c / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour.startsWith("rgba") ? behind(node.parentElement) : colour;
  };
  const flaws = [];
  for (const node of document.querySelectorAll("body *")) {
    if (!node.checkVisibility() || node.closest("svg")) continue;
    if (node.getBoundingClientRect().right > innerWidth) flaws.push(`wide: ${node.outerHTML.slice(0, 90)}`);
    const ratio = light(getComputedStyle(node).color) / light(behind(node));
    const written = [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
    if (written && Math.max(ratio, 1 / ratio) < 4.5) flaws.push(`faint: ${node.outerHTML.slice(0, 90)}`);
    const unlabelled = node.labels?.length === 0 && node.tagName !== "BUTTON";
    if (unlabelled && !node.ariaLabel) flaws.push(`unnamed: ${node.name}`);
  }
  return flaws;
}"""


def tab_to(tab, control):
    for _ in range(40):
        tab.keyboard.press("Tab")
        if control.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"the keyboard does not reach {control}")


def test_an_example_is_tuned_by_keyboard_and_its_patch_applies(real, browse, tmp_path):
    tab = browse(real)
    tab.goto("/")
    tab_to(tab, tab.get_by_role("link", name="Bare loop"))
    tab.keyboard.press("Enter")
    tab.wait_for_url("/?example=moments")
    tab_to(tab, tab.get_by_role("radio", name="Search"))
    tab.keyboard.press("ArrowDown")
    tab_to(tab, tune := tab.get_by_role("button", name="Tune"))
    assert tune.evaluate("node => getComputedStyle(node).outlineStyle") == "solid"
    tab.keyboard.press("Enter")

    expect(tab.locator(".verdict")).to_contain_text("faster")  # with no reload by the test
    job = real.job(tab.url.rpartition("/")[2])
    winner = tab.locator("tr.winner")
    assert (job["mode"], job["loops"][0]["recommended"] in winner.inner_text()) == ("dynamic", True)
    bar, interval, chart = (winner.locator(part).bounding_box() for part in (".measured", ".interval", "svg"))
    most = float(tab.locator(".axis text").last.text_content()[:-1])
    assert bar["width"] / chart["width"] * most == pytest.approx(job["loops"][0]["speedup"], rel=0.02)
    assert interval["x"] - 1 <= bar["x"] + bar["width"] <= interval["x"] + interval["width"] + 1
    old, new = (tab.locator(f".changed .{side}").first.bounding_box() for side in ("old", "new"))
    assert old["x"] + old["width"] <= new["x"] + 1
    assert tab.locator(".diff ins .keyword").count() > 0

    for name, link in (
        ("moments.c", "The original"),
        ("p", "Download patch"),
        ("new.c", "The rewritten file"),
    ):
        with tab.expect_download() as download:
            tab.get_by_role("link", name=link).press("Enter")
        download.value.save_as(tmp_path / name)
    subprocess.run(["git", "apply", "p"], cwd=tmp_path, check=True)
    assert (tmp_path / "moments.c").read_bytes() == (tmp_path / "new.c").read_bytes()

    tab.goto("/models")
    assert tab.locator(".plot .dot").count() > 0


def test_an_error_points_at_its_line_in_the_job_and_in_the_form(real, browse):
    source = "\nvoid f(int n, int *a) {\n  for (int i = 0; i < n; i++)\n    a[i] = 1 +;\n}\n"
    tab = browse(real)
    tab.goto("/")
    tab.get_by_label("Source").fill(source)
    tab.keyboard.press("Control+Enter")

    expect(tab.locator(".marked")).to_have_text("4 a[i] = 1 +;")
    expect(tab.locator(".marked + .remark")).to_contain_text("expression")
    tab.get_by_role("link", name="Edit and run again").click()
    tab.wait_for_load_state()

    editor = tab.get_by_label("Source")
    assert editor.input_value() == source
    assert (
        editor.evaluate("node => node.value.slice(node.selectionStart, node.selectionEnd)")
        == "    a[i] = 1 +;"
    )


def test_an_error_in_an_uploaded_header_shows_the_header(real, browse):
    tab = browse(real)
    tab.goto("/")
    for label, name, content in (
        ("upload a file", "k.c", b'#include "a.h"\r\n'),
        ("Headers", "a.h", b"\n#error caf\xe9"),
    ):
        tab.get_by_label(label).set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
    tab.get_by_role("button", name="Tune").click()

    expect(tab.locator(".problem h2")).to_have_text("It failed at line 2 of a.h")
    expect(tab.locator(".marked")).to_have_text("2#error café")
    assert "/source/" not in tab.content()


def test_progress_arrives_without_a_reload_and_leaves_the_focus_alone(lab, browse):
    user, ahead = lab.user(), lab.hanging()
    tab = browse(user)
    tab.goto(f"/jobs/{user.submit(function='hang')}")
    expect(tab.get_by_role("status").first).to_contain_text("busy")
    tab.get_by_role("button", name="Cancel").focus()

    lab.http.post(f"/v1/jobs/{ahead}/cancel")

    expect(tab.locator("#share")).to_have_text("50%")
    expect(tab.locator(".ranking tbody tr")).to_have_count(3)
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_contain_text("cancelled")
    expect(tab.locator(".ranking tbody tr")).to_have_count(3)


def test_everything_works_without_javascript(lab, browse):
    ahead, tab = lab.hanging(), browse(lab.user(), java_script_enabled=False)
    tab.get_by_label("Source").fill("int a;")
    tab.get_by_role("button", name="Tune").click()
    expect(tab.locator("h1")).to_contain_text("queued")

    lab.http.post(f"/v1/jobs/{ahead}/cancel")

    expect(tab.locator(".verdict")).to_contain_text("4.00")
    tab.get_by_role("button", name="Sign out").click()
    tab.goto("/jobs")
    expect(tab.locator("h1")).to_have_text("Sign in")


@pytest.fixture(scope="module")
def hostile(on_sqlite):
    """The pages of a job that has markup, and a long word, wherever its owner could put text."""
    said = f"{MARKUP} {'w' * 150}"
    source, refusals = f"/* {said} */ {said}\n".encode(), (RefusalReport(1, said, said),)
    loop = won(said, said, reason=said, inputs=said, guards=(said,), assumed=(said,), refusals=refusals)
    steps = StepReport(None, "", {said: 0}, ()), StepReport(said, said, {said: 1}, ())
    job_id = recorded(
        on_sqlite,
        loop,
        LoopReport(said, 1, said, refusals),
        source=source,
        name=f"{said}.c",
        options=Options(cflags=said, function=said, defines=(said,)),
        patch=unified_diff(source, source * 2, "k.c"),
        machine=replace(MACHINE, flags=said),
        preparations=(Preparation(said, 1, said, True, steps, refusals, said),),
        notes=(said,),
        flags=(said,),
    )
    measured = replace(BEST, function=said, schedule=said, detail=said, model="abc")
    with on_sqlite.database.write() as connection:
        measurements.add(connection, Claim(job_id, 1, "local"), None, measured)
    history = [f"/targets/local{tail}" for tail in ("", "/measurements", f"/compare?job={job_id}")]
    return [
        f"/jobs/{job_id}",
        f"/?from={job_id}",
        "/jobs",
        "/models?target=local",
        *history,
        f"/?example={said}",
    ]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_users_text_stays_text_and_every_page_fits_and_is_legible(lab, hostile, browse, width, scheme):
    tab = browse(lab, viewport={"width": width, "height": 740}, color_scheme=scheme)

    for path in (*hostile, "/targets"):
        tab.goto(path)
        tab.evaluate("document.querySelectorAll('details').forEach(node => node.open = true)")
        assert (
            path == "/targets" or "<img src=x onerror=alert(1)>{{7*7}}" in tab.locator("main").text_content()
        )
        assert tab.locator("main img, u, [style], style, script:not([src])").count() == 0
        assert (path, tab.evaluate(FLAWS)) == (path, [])

    red = tab.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 64) == (scheme == "dark")
