"""What the pages say of jobs and history, with results that the test chooses."""

import csv
import io
import itertools
import logging
import re
import secrets
import tarfile
from dataclasses import replace
from types import SimpleNamespace

import pytest
import scripted_tuner
from scripted_tuner import BEST, MACHINE
from sqlalchemy import select, text
from visitor import Visitor, recorded, won

from loopwright import migrations
from loopwright.api.pages import diffs, scales
from loopwright.api.pages.highlighting import Highlighter
from loopwright.backends.c.patch import unified_diff
from loopwright.cli.output import duration
from loopwright.service import logs
from loopwright.service.access.users import OPERATOR
from loopwright.service.history.trends import Trends
from loopwright.service.settings import Settings
from loopwright.store import artifacts, measurements, models, outcomes, tables
from loopwright.store.claims import Claim
from loopwright.store.database import Database
from loopwright.store.selection import Selection, conditions_of
from loopwright.tuning.request import Options
from loopwright.tuning.result import Candidate, Figures, LoopReport, Preparation, RefusalReport, StepReport

pytestmark = pytest.mark.xdist_group("pages")

X = "\N{MULTIPLICATION SIGN}"


@pytest.fixture
def target():
    return f"t{secrets.token_hex(4)}"


def test_a_port_shows_its_designs_and_its_folder(lab):
    job_id = recorded(lab, options=Options(to="verilog"), tuner=scripted_tuner.tune)

    shown = Visitor(lab).read(f"/jobs/{job_id}")

    for words in (
        "Ported to verilog",
        "80 cycles · 80.0 MHz · 279 cells",
        "rows do not overlap",
        "Download port",
    ):
        assert words in shown
    assert "loopwright port k.c --to verilog --out ported" in shown
    archive = Visitor(lab).http.get(f"/jobs/{job_id}/artifacts/ported.tar.gz").content
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        assert {name.split("/")[0] for name in opened.getnames()} == {f"k-ported-{job_id[:8]}"}
        assert opened.extractfile(f"k-ported-{job_id[:8]}/Makefile").read() == b"all:\n"


def test_a_ports_page_opens_with_the_time_that_the_command_prints(lab):
    loop = won(schedule="to(cuda); threads(i,128)")
    figures = Figures("measured", "GPU", 0.0123, 0.002)
    timed = replace(loop.candidates[0], figures=figures)
    loop = replace(loop, candidates=(timed,), seconds=7.0, speedup=2.0, platform="cuda")

    job_id = recorded(lab, loop, options=Options(to="cuda"))

    shown = " ".join(Visitor(lab).read(f"/jobs/{job_id}").split())
    assert f"24.6 ms → {duration(figures.seconds)}" in shown


def test_preparation_steps_a_librarys_flags_and_unknown_artifacts_are_shown(lab):
    steps = (
        StepReport(None, "while (n--) ;", {"loops": 0}, ()),
        StepReport("count(n)", "for (;;)", {"loops": 1}, ()),
    )
    prepared = Preparation("f", 1, "count(n)", True, steps, (RefusalReport(1, "it jumps"),), "it agrees", 1.5)
    call = won(schedule="call(blas.gemm)")
    call = replace(call, candidates=(replace(call.candidates[0], predicted=None, guarantee="tested"),))
    patch = unified_diff(b"int a;\n", b"int b;\n", "k.c")
    job_id = recorded(lab, call, patch=patch, preparations=(prepared,), flags=("-lblas",))
    with lab.database.write() as connection:
        artifacts.add(connection, job_id, "novel.s", b"<html>ret")
        artifacts.add(connection, job_id, "reordered.s", b"ret")
    visitor = Visitor(lab)

    shown, saved = visitor.read(f"/jobs/{job_id}"), visitor.http.get(f"/jobs/{job_id}/artifacts/novel.s")

    assert "count(n) loops 0 → 1 BeforeAfter 1while (n--) ; 1for (;;)" in shown
    for words in ("1int a; It jumps.", "1.50 times as long", "with -lblas", "GuaranteeTested", "novel.s9 B"):
        assert words in shown
    assert (saved.content, saved.headers["Content-Type"]) == (b"<html>ret", "application/octet-stream")
    assert saved.headers["Content-Disposition"] == 'attachment; filename="k-novel.s"'
    reordered = visitor.http.get(f"/jobs/{job_id}/artifacts/reordered.s")
    assert "The reordered assembly3 B" in shown
    assert reordered.headers["Content-Disposition"] == 'attachment; filename="k-reordered.s"'


def test_a_huge_job_makes_a_bounded_page_that_says_what_it_left_out(lab):
    first = won()
    many = tuple(replace(first.candidates[0], rank=at, schedule=f"unroll(i,{at})") for at in range(2, 500))
    wrong = replace(many[-1], status="wrong", measured=None, interval=None, max_error=float("inf"))
    loops = [replace(first, candidates=(*first.candidates, *many[:-1], wrong)), *[won("g")] * 30]
    loops += [LoopReport("h", line, "i", reason="it is cold") for line in range(1, 101)]
    patch = unified_diff(b"", b"a = 1;\n" * 5000, "k.c")

    answer = Visitor(lab).http.get(f"/jobs/{recorded(lab, *loops, patch=patch)}")

    assert len(answer.content) < 600_000
    for words in ("3,800 more lines", "47 more loops", "492 more candidates", "a bug in Loopwright"):
        assert words in answer.text


def test_a_diff_numbers_both_sides_and_colours_a_comment_that_began_above_it():
    old = b"/* one\ntwo\nint three\n*/\n\nint a;\r\n-- b;\nend"
    new = old.replace(b"int a;\r\n-- b;", "x; // \u202e".encode())

    [[above, changed, below]] = diffs.of_patch(unified_diff(old, new, "k.c"), Highlighter()).hunks

    def plain(lines):
        return [(line.number, line.code.striptags()) for line in lines]

    assert '<span class="comment">int three</span>' in above.old[0].code
    assert (plain(changed.old), plain(changed.new)) == (
        [(6, "int a;"), (7, "-- b;")],
        [(6, "x; // <U+202E>")],
    )
    assert (plain(below.old), plain(below.new)) == ([(8, "end")], [(7, "end")])


@pytest.mark.parametrize("speedups", [[], [1.0], [0.3, 7.9], [1e-300, 1e300]])
def test_a_scale_holds_its_values_with_few_ticks(speedups):
    for scale in (scales.from_zero(speedups), scales.of_ratios(speedups)):
        places = [float(scale.across(value)[:-1]) for value, _ in scale.ticks]
        assert places == sorted(set(places))
        assert 2 <= len(places) <= 7
        assert all(0 <= float(scale.up(value)[:-1]) <= 100 for value in (1, *speedups))


def test_history_sums_up_what_matches_its_filters(either, target):
    loops = won("gemm", "tile(i,j,8); jam(i,2)", 8.0), won("blur", "jam(y,2); jam(t,4)", 2.0)
    kept, untimed = won("copy", speedup=1.0, recommended=None), LoopReport("cold", 9, "i")
    recorded(either, *loops, kept, won("slow", "parallel(i)", 0.25), untimed, target=target)
    visitor = Visitor(either)

    def listed(**query):
        page = visitor.http.get(f"/targets/{target}", params=query).text
        return re.findall(r'class="first"><a [^>]*>(\w+)', page)

    shown = visitor.read(f"/targets/{target}")
    assert f"Loops timed4 Rewritten75% Geometric mean1.41{X} Best8.00{X}" in shown
    assert f"Mean jam 24.00{X} tile 18.00{X} Loop" in shown
    assert listed() == listed(search="", since="2001-01-01", to="") == ["slow", "copy", "blur", "gemm"]
    assert listed(search="JAM( gcc") == ["blur", "gemm"]
    assert listed(function="gemm") == listed(search="til") == ["gemm"]
    assert listed(search="%") == listed(search="g_mm") == listed(to="2001-01-01") == []


def test_a_search_goes_on_from_where_it_gave_up(either, target, monkeypatch):
    names = [f"{'hit' if at in (0, 1, 2, 9) else 'miss'}{at}" for at in range(12)]
    recorded(either, *map(won, names), target=target)
    monkeypatch.setattr(outcomes, "SEARCHED", 4)
    trends, pages, before = Trends(either.database, OPERATOR), [], None

    while not pages or before:
        found = trends.loops(Selection(target), "hit", limit=2, before=before)
        pages.append([loop.function for loop in found.page])
        before = found.before

    assert pages == [["hit9"], [], ["hit2", "hit1"], ["hit0"]]


def test_one_loop_is_compared_across_targets_and_compilers(either, target):
    source, clang = target.encode(), replace(MACHINE, compiler="clang", compiler_version="15")
    first = recorded(either, won("other"), won(speedup=9.0), source=source, target=target)
    recorded(either, won(speedup=2.0), source=source, target=target)
    recorded(either, won(speedup=5.0), source=source, target=f"{target}b", machine=clang)
    recorded(either, won(speedup=7.0), source=b"another kernel", target=target)

    shown = Visitor(either).read(f"/targets/{target}/compare", job=first, loop=1)

    rows = re.findall(rf"(\w+) · (gcc|clang) .*?(\d\.00){X} (\d+) ms", shown)
    assert rows == [(target, "gcc", "2.00", "250"), (f"{target}b", "clang", "5.00", "100")]
    assert "the latest of 2" in shown


def test_every_page_says_where_a_winner_was_timed(lab, target):
    loops = won(confirmed_in="program"), won("other", line=9, confirmed_in="function")
    job_id, visitor = recorded(lab, *loops, target=target), Visitor(lab)
    with lab.database.write() as connection:
        confirmation = replace(BEST, confirmation=True, confirmed_in="program")
        measurements.add(connection, Claim(job_id, 1, target), None, confirmation)

    shown = visitor.read(f"/jobs/{job_id}")
    assert "Each winner was timed in your program or timed in its function." in shown
    assert f"4.00{X}, timed in your program" in shown
    assert f"4.00{X}timed in its function" in visitor.read("/jobs", function="other")
    assert f"4.00{X}timed in its function" in visitor.read(f"/targets/{target}")
    assert "timed in your program" in visitor.read(f"/targets/{target}/compare", job=job_id)
    assert "The winner, timed in your program" in visitor.read(f"/targets/{target}/measurements")
    exported = visitor.http.get(f"/targets/{target}/history.csv").text
    assert [row["confirmed_in"] for row in csv.DictReader(io.StringIO(exported))] == ["program"]


def test_a_wrong_setting_of_a_kernel_is_no_bug_of_ours(lab, target):
    wrong = Candidate(1, "TILE=4", None, None, None, "wrong", "tested", None, "out[7] is 1, not 2")
    loop, machine = LoopReport("smooth", 1, "a/b", candidates=(wrong,)), replace(MACHINE, compiler="nvcc")
    options = Options(budget=9, cflags="")
    job_id = recorded(lab, loop, name="spec.json", target=target, options=options, machine=machine)

    shown = Visitor(lab).read(f"/jobs/{job_id}")

    assert "out[7] is 1, not 2" in shown
    assert "loopwright kernel spec.json --budget 9" in shown
    assert "bug in Loopwright" not in shown
    assert "Edit and run again" not in shown


def test_a_job_that_measured_nothing_says_why_and_hides_no_earlier_result(lab, target):
    source, visitor = f"int {target};".encode(), Visitor(lab)
    real = recorded(lab, won(target), target=target, source=source)
    failed = Candidate(1, "unroll(i,2)", 3.0, None, None, "guard_failed", "proved", None)
    why = {"reason": "its inputs fail the guard", "remedy": "give real inputs with --run"}
    loops = LoopReport(target, 1, "i", candidates=(failed,), **why), LoopReport("cold", 1, "j", **why)
    job_id = recorded(lab, *loops, target=target, source=source, speedup=None)

    shown, listed = visitor.read(f"/jobs/{job_id}"), visitor.read("/jobs", function=target)

    assert (
        "Nothing was measured Its inputs fail the guard. To measure it: give real inputs with --run" in shown
    )
    assert "guard failed" in shown
    assert "Not measured: its inputs fail the guard (give real inputs with --run)" in listed
    assert not any(words in shown + listed for words in (f"1.00{X}", "Keep the original"))
    compared = visitor.read(f"/targets/{target}/compare", job=real)
    assert f"4.00{X}" in compared
    assert "the latest of" not in compared


def test_the_migration_sums_up_earlier_jobs_as_new_ones_are(empty_url):
    with Database(empty_url, upgrade=True) as database:
        server = SimpleNamespace(database=database, environment={"LOOPWRIGHT_DATABASE_URL": empty_url})
        options = Options(defines=("N=3",), threads=2, reassociate=True, library=("openblas",))
        recorded(server, LoopReport("cold", 1, "i"), won("Hot", inputs="n=3"), options=options)
        recorded(server, won(platform="opencl"), won(recommended=None, speedup=1.0))
        with database.write() as connection:
            then = select(*(column for column in tables.outcomes.c if column.name != "confirmed_in"))
            stored = connection.execute(then).all()
            for table in (tables.outcomes, tables.sign_ins):
                table.drop(connection)
            connection.execute(text("UPDATE alembic_version SET version_num = '0007'"))
            migrations.migrate(connection, "0008")

            assert len(stored) == 3
            assert connection.execute(then).all() == stored


def test_measurements_are_paged_and_exported_with_their_filters(lab, target):
    job_id = recorded(lab, target=target)
    with lab.database.write() as connection:
        for line in range(60):
            each = replace(BEST, line=line, status="slower" if line else "crashed", detail="=1+1")
            measurements.add(connection, Claim(job_id, 1, target), None, each)
    visitor, path = Visitor(lab), f"/targets/{target}/measurements?outcome=slower"

    def follow(page, pattern):
        return visitor.http.get(re.search(pattern, page)[1].replace("&amp;", "&")).text

    first = visitor.http.get(path).text
    second, export = follow(first, r'href="([^"]*)" rel="next"'), follow(first, r'href="([^"]*)">CSV')

    assert re.findall(r"line (\d+)", first + second) == [str(line) for line in range(59, 0, -1)]
    assert [row["detail"] for row in csv.DictReader(io.StringIO(export))] == ["'=1+1"] * 59


def test_models_show_held_out_quality_and_how_predictions_fared(lab, target):
    job_id = recorded(lab, target=target)
    quality = {"candidate": {"first": 0.91, "static": 2.0, "recall": None}, "current": {"first": 0.8}}
    with lab.database.write() as connection:
        models.add(connection, target, 0, {"data": {"nests": 40}, "metrics": quality}, ("abc123", b""))
        models.promote(connection, target, "abc123")
        models.add(connection, target, 0, {"message": "it had too little data"})
        for line, (predicted, speedup) in enumerate([(2.0, 4.0), (4.0, 0.5)]):
            each = replace(BEST, line=line, predicted=predicted, speedup=speedup, model="abc123")
            for timing in (each, replace(each, confirmation=True)):
                measurements.add(connection, Claim(job_id, 1, target), None, timing)

    shown = Visitor(lab).read("/models", target=target)

    assert f"abc12324.00{X}50%" in shown
    for words in (
        "First choice91.0%against 80.0%",
        f"abc123, retrained for {target}",
        "It had too little data",
    ):
        assert words in shown


def test_targets_show_hardware_workers_and_queue(lab, target):
    recorded(lab, target=target)
    lab.submit(target=target)
    [local] = [each for each in lab.items("/v1/targets") if each["name"] == "local"]

    shown = Visitor(lab).read("/targets")

    assert re.search(
        f"{target} cpu offline History of {target} Live workers0 Jobs waiting1 Longest wait", shown
    )
    for words in (local["machine"]["cpu"], local["toolchains"][0]["version"], local["workers"][0]["name"]):
        assert words in shown


def test_a_targets_noise_is_the_usual_spread_of_its_originals(lab, target):
    job_id = recorded(lab, target=target)
    timings = (0.9, 0.9, 1.0, 1.1, 1.1), (1.0,) * 5, (1.0, 1.0, 2.0, 9.0, 9.0), (1.0, 9.0), (0.0,) * 5
    with lab.database.write() as connection:
        for line, samples in enumerate(timings):
            each = replace(BEST, line=line, baseline_samples=samples)
            measurements.add(connection, Claim(job_id, 1, target), None, each)

    shown, other = (Visitor(each).read("/targets") for each in (lab, lab.user()))

    figures = f"History of {target} Live workers0 Jobs waiting0 Timing noise, in recent jobs"
    assert (f"{figures}20.0%" in shown, f"{figures}No timings yet" in other) == (True, True)


def test_history_opens_at_the_target_that_was_used_last(lab, target):
    recorded(lab, target=target)

    places = [Visitor(each).http.get("/history").headers["Location"] for each in (lab, lab.user())]

    assert places == [f"/targets/{target}", "/targets/local"]


def test_a_detail_that_candidates_share_is_said_once_and_reordering_is_no_rival(lab):
    loop = won()
    [best] = loop.candidates
    reordered = replace(
        best, schedule=f"{best.schedule}; instructions(znver3)", measured=5.0, detail="its own"
    )
    others = [replace(best, schedule=f"unroll(i,{n})", measured=2.0, detail="timed alike") for n in (2, 4)]
    lucky = replace(best, schedule="jam(i,2)", measured=4.1)

    plain, outrun = (
        Visitor(lab).read(f"/jobs/{recorded(lab, replace(loop, candidates=candidates))}")
        for candidates in ((best, reordered, *others), (best, lucky))
    )

    assert (plain.lower().count("timed alike"), plain.count("†"), "its own" in plain) == (1, 3, True)
    assert ("timed afresh" in plain, "timed afresh" in outrun) == (False, True)


def test_every_filter_of_measurements_is_one_range_of_an_index(lab):
    for owner, function, outcome in itertools.product((None, "ada"), (None, "f"), (None, "slower")):
        row, selection = tables.measurements.c, Selection("local", function, outcome)
        conditions = conditions_of(tables.measurements, selection, owner, None)
        query = select(row.record).where(*conditions).order_by(row.created.desc(), row.number.desc())
        with lab.database.read() as connection:
            written = query.compile(connection, compile_kwargs={"literal_binds": True})
            [step] = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {written}").all()

        assert step.detail.count("=?") == len(conditions), step.detail


def test_an_exceptions_text_cannot_forge_a_line_of_the_log(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.configure(Settings())
    logging.captureWarnings(False)

    logging.getLogger("loopwright").error("a fault", exc_info=ValueError("x\n2030 INFO forged\x1b[2J"))

    first, *rest = capsys.readouterr().err.splitlines()
    assert (first.endswith("a fault"), rest) == (True, ["  ValueError: x", r"  2030 INFO forged\x1b[2J"])
