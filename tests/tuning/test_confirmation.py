"""Winners are timed again in their program. The builds and runs are real, and the seconds are scripted."""

import pytest
from support import output_of, request

from loopwright.measure.bench import Bench
from loopwright.sandbox import Runner
from loopwright.transform.space import Space
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request
from loopwright.tuning.tune import tune

SCALE = """\
void kernel(int n, double *a, const double *b) {
    for (int i = 0; i < n; i++)
        a[i] += 3 * b[i];
}
"""
MAIN = """\
#include <stdio.h>
double x[40001], y[40000];
int main(void) {
    y[7] = 2;
    kernel(40000, x, y);
    printf("%g\\n", x[7]);
    return 0;
}
"""
SCREENED = {r"i \+= 4": 6.0, r"i \+= 8": 3.0, r"i \+= 2": 0.5}
CLOSED = {"mode": "exhaustive", "space": "looplearner", "ranker": "analytic", "cflags": "-O1"}


@pytest.fixture(autouse=True)
def _few_schedules(monkeypatch):
    everything = Space.everything
    monkeypatch.setattr(
        Space, "everything", lambda space: (s for s in everything(space) if "tile" not in str(s))
    )


def tuned(asked):
    rows, observer = [], Observer()
    observer.measured = rows.append
    return tune(asked, Runner(), observer), [row for row in rows if row.confirmation]


def project(folder, source, makefile=None, **options):
    (folder / "kernel.c").write_text(source)
    (folder / "main.c").write_text("void kernel(int, double *, const double *);\n" + MAIN)
    (folder / "Makefile").write_text(makefile or "app: kernel.c main.c\n\tcc -O1 kernel.c main.c -o app\n")
    asked = Options(**CLOSED | {"build": "make -s", "run": "./app"} | options)
    return Request(source.encode(), "kernel.c", folder, folder, asked)


@pytest.mark.parametrize(("source", "context"), [(SCALE + MAIN, "program"), (SCALE, "function")])
def test_the_claim_is_what_the_context_shows(timings, source, context):
    timings(SCREENED, in_context={"": 1.5})
    result, (row,) = tuned(request(source, **CLOSED))

    assert (result.speedup, result.loops[0].confirmed_in) == (pytest.approx(1.5), context)
    assert (row.schedule, row.speedup, row.confirmed_in) == ("unroll(i,4)", pytest.approx(1.5), context)
    assert result.loops[0].candidates[0].measured == pytest.approx(1.5)


@pytest.mark.parametrize("source", [SCALE + MAIN, SCALE])
def test_a_gain_that_the_context_does_not_show_is_not_recommended(timings, source):
    timings(SCREENED, in_context={})
    result, _ = tuned(request(source, **CLOSED))
    (loop,) = result.loops

    assert (result.speedup, result.patch, loop.confirmed_in, loop.guards) == (1.0, "", None, ())
    assert "no gain beyond the noise" in loop.reason


def test_the_next_finalist_gets_its_turn_in_the_program(timings, tmp_path):
    timings(SCREENED, in_context={r"i \+= 8": 2.0})
    result, rows = tuned(request(SCALE + MAIN, **CLOSED))

    assert [(row.schedule, row.speedup) for row in rows] == [("unroll(i,4)", 1.0), ("unroll(i,8)", 2.0)]
    assert (result.loops[0].recommended, result.speedup) == ("unroll(i,8)", 2.0)
    assert b"i += 8" in result.rewritten
    assert output_of(result.rewritten, tmp_path) == "6\n"


def test_the_users_own_build_is_timed_and_their_files_stay_as_they_are(timings, tmp_path):
    timings(SCREENED, in_context={"": 2.5})
    result, _ = tuned(project(tmp_path, SCALE))

    assert (result.speedup, result.loops[0].confirmed_in) == (2.5, "program")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Makefile", "kernel.c", "main.c"]
    assert (tmp_path / "kernel.c").read_text() == SCALE


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        ("! grep -q 'i += 4' kernel.c", "compile_error"),
        ("sed -i 's/i += 4/__builtin_trap()/' kernel.c", "crashed"),
    ],
)
def test_a_patch_that_breaks_the_users_build_or_run_gives_way(timings, tmp_path, trouble, status):
    timings(SCREENED)
    makefile = f"app: kernel.c main.c\n\t{trouble}\n\tcc -O1 kernel.c main.c -o app\n"
    result, rows = tuned(project(tmp_path, SCALE, makefile))

    assert [(row.schedule, row.status) for row in rows] == [
        ("unroll(i,4)", status),
        ("unroll(i,8)", "verified"),
    ]
    assert result.loops[0].recommended == "unroll(i,8)"


def test_variants_whose_guard_the_programs_call_fails_have_no_speedup(timings):
    source = """\
        void kernel(int n, double *a, const double *b) {
            for (int j = 0; j < n; j++)
                for (int i = 0; i < n; i++)
                    a[i * n + j] += b[i * n + j];
        }
        double x[90001];
        int main(void) { kernel(300, x + 1, x); return 0; }
        """
    result, _ = tuned(request(source, mode="dynamic", top_k=2, budget=120))
    (loop,) = result.loops

    assert (result.speedup, loop.speedup, result.patch) == (None, None, "")
    assert {c.status for c in loop.candidates if c.status != "predicted"} == {"guard_failed"}
    assert "guard" in loop.reason
    assert loop.remedy


def test_all_nests_are_confirmed_in_the_same_runs(timings, tmp_path):
    timings(SCREENED)
    log = tmp_path.parent / f"{tmp_path.name}.builds"
    compiler = tmp_path / "logging-cc"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *program.c*) echo >> {log};; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)
    source = (
        SCALE
        + SCALE.replace("kernel", "other")
        + MAIN.replace("    printf", "    other(40000, x, y);\n    printf")
    )
    result, _ = tuned(request(source, **CLOSED | {"cc": str(compiler)}))

    assert [loop.confirmed_in for loop in result.loops] == ["program", "program"]
    assert len(log.read_text()) == 3  # to take inputs, without the patches, and with them


def test_a_program_that_never_ends_is_timed_on_its_first_calls(timings):
    timings(SCREENED)
    endless = "double x[4000], y[4000]; int main(void) { for (;;) kernel(4000, x, y); }"
    result, _ = tuned(request(SCALE + endless, **CLOSED | {"budget": 15}))

    assert result.loops[0].confirmed_in == "program"


def test_a_function_that_cannot_be_called_leaves_the_nests_own_timing_and_says_why(timings):
    timings(SCREENED, in_context={"": 1.5})
    result, _ = tuned(request(SCALE.replace("{\n", "{\n    if (n > 9) return;\n", 1), **CLOSED))

    assert (result.speedup, result.loops[0].confirmed_in) == (pytest.approx(6), "nest")
    assert any("not timed in its function: the function does not reach the nest" in n for n in result.notes)


THREADED = {"mode": "dynamic", "top_k": 8, "threads": 2, "budget": 120, "threshold": 0.01}


def test_threads_are_not_timed_in_a_program_that_is_built_without_them(timings, tmp_path, monkeypatch):
    timings({"omp parallel": 2.0})
    monkeypatch.setattr(Bench, "first_call_seconds", lambda *_: 0.0)
    result, _ = tuned(project(tmp_path, SCALE, **THREADED | {"space": "default"}))

    assert "parallel(" in result.loops[0].recommended
    assert result.loops[0].confirmed_in == "function"
    assert any("not built with -fopenmp" in note for note in result.notes)


def test_starting_threads_counts_against_the_programs_calls(timings, tmp_path, monkeypatch):
    timings({"omp parallel": 2.0})
    monkeypatch.setattr(Bench, "first_call_seconds", lambda *_: 5.0)
    result, _ = tuned(project(tmp_path, SCALE, **THREADED | {"space": "default"}))

    assert (result.speedup, result.patch) == (1.0, "")


def test_without_a_program_the_answer_says_from_how_many_calls_threads_pay(timings, monkeypatch):
    timings({"omp parallel": 2.0})
    monkeypatch.setattr(Bench, "first_call_seconds", lambda *_: 5.0)
    result, _ = tuned(request(SCALE, **THREADED, args={"n": 400000}))
    needed = int(5.0 / (result.loops[0].seconds / 2)) + 1

    assert result.speedup == pytest.approx(2)
    assert any(
        f"to start its threads, so the patch pays only from {needed:,} calls" in n for n in result.notes
    )
