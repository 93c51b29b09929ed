"""Winners are timed again in their program. The builds and runs are real, and the seconds are scripted."""

import errno
from dataclasses import replace

import pytest
from support import output_of, request

from loopwright.libraries.spec.catalogue import shipped_libraries
from loopwright.measure.bench import Bench
from loopwright.measure.profile.clocks import Clocks
from loopwright.measure.profile.launch import UserProgram
from loopwright.sandbox import Runner
from loopwright.search.space import Space
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.program.whole_program import tune_program
from loopwright.tuning.request import Options, Request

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
TWO = (
    SCALE
    + SCALE.replace("kernel", "other")
    + MAIN.replace("    printf", "    other(40000, x, y);\n    printf")
)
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
    result, _ = tuned(request(TWO, **CLOSED | {"cc": str(compiler)}))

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


def test_a_patch_that_crashes_in_its_function_gives_way(timings, monkeypatch):
    timings(SCREENED)
    around = Clocks.around
    monkeypatch.setattr(
        Clocks, "around", lambda *given: around(*given).replace(b"i += 4", b"__builtin_trap()")
    )
    result, rows = tuned(request(SCALE, **CLOSED))

    assert [(row.schedule, row.status) for row in rows] == [
        ("unroll(i,4)", "crashed"),
        ("unroll(i,8)", "verified"),
    ]
    assert (result.loops[0].recommended, result.loops[0].confirmed_in) == ("unroll(i,8)", "function")


def test_patches_that_break_the_program_only_together_are_not_both_offered(timings, monkeypatch):
    timings({r"i \+= 4": 6.0})
    around = Clocks.around

    def fragile(*given):
        text = around(*given)
        return text.replace(b"i += 4", b"__builtin_trap()") if text.count(b"i += 4") > 1 else text

    monkeypatch.setattr(Clocks, "around", fragile)
    result, _ = tuned(request(TWO, **CLOSED))

    assert result.rewritten.count(b"i += 4") == 1


def test_a_parent_that_waits_for_the_process_with_the_nest_is_ended_with_it(timings, monkeypatch):
    timings(SCREENED)
    run, limits = UserProgram.run, []

    def recorded(program, seconds, *rest, **named):
        limits.append((outcome := run(program, seconds, *rest, **named)).seconds >= seconds)
        return outcome

    monkeypatch.setattr(UserProgram, "run", recorded)
    forking = """\
#include <unistd.h>
double x[40000], y[40000];
int main(void) {
    int ends[2];
    if (pipe(ends)) return 1;
    if (fork()) return read(ends[0], x, 8) != 8;
    kernel(40000, x, y);
    return write(ends[1], x, 8) != 8;
}
"""
    result, _ = tuned(request(SCALE + forking, **CLOSED | {"budget": 60}))

    assert result.loops[0].confirmed_in == "program"
    assert not any(limits)


def test_a_failing_exit_that_the_original_has_too_is_no_crash(timings, tmp_path):
    timings(SCREENED)
    asked = project(
        tmp_path, SCALE, run="if grep -q 'i += 4' kernel.c; then ./app; else ./app; ./app; fi; exit 1"
    )
    result, _ = tuned(asked)

    assert (result.loops[0].recommended, result.loops[0].confirmed_in) == ("unroll(i,4)", "program")


def test_a_disk_that_fills_before_the_program_is_rebuilt_loses_no_winner(timings, monkeypatch):
    timings(SCREENED)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Clocks, "around", full)
    result, _ = tuned(request(SCALE + MAIN, **CLOSED))

    assert (result.loops[0].recommended, result.loops[0].confirmed_in) == ("unroll(i,4)", "nest")
    assert any("no room" in note for note in result.notes)


def test_a_library_call_gets_its_turn_when_the_schedule_that_beat_it_fails(timings):
    timings({"axpy": 2.5} | SCREENED, in_context={})
    asked = request(SCALE + MAIN, **CLOSED, library=("blis",), reassociate=True)
    result, _ = tuned(replace(asked, libraries=tuple(shipped_libraries().values())))
    (loop,) = result.loops

    assert (loop.recommended, loop.speedup) == ("call(blis.bli_daxpyv)", pytest.approx(2.5))
    assert [each.schedule for each in loop.candidates].count(loop.recommended) == 1


def test_a_build_with_dependency_files_still_works_after_the_job(timings, tmp_path):
    timings({"": 4.0})
    hot = MAIN.replace("    kernel(", "    for (int t = 0; t < 20000; t++) kernel(")
    asked = project(
        tmp_path, SCALE, "app: kernel.o main.c\n\tcc $^ -o app\nCFLAGS = -O1 -MMD\n-include *.d\n"
    )
    (tmp_path / "main.c").write_text("void kernel(int, double *, const double *);\n" + hot)

    def tune_file(each, observer):
        return {}, tune(each, Runner(each.view), observer)

    result = tune_program(tmp_path, asked.options, (), Runner(), Observer(), tune_file)

    assert result.accepted, result.reason
