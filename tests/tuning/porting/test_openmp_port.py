"""Ports to OpenMP: what is refused, what a search measures, and the folder."""

import subprocess

import pytest
from kernels_of import APPLICATIONS, request_of

from loopwright.backends.c.rewrite import render
from loopwright.folders import write_folder
from loopwright.ir.refusal import Refusal
from loopwright.measure.platforms.openmp import OpenMP
from loopwright.model.ranker import Analytic, Ranker
from loopwright.sandbox import Runner
from loopwright.search.space import Space
from loopwright.search.strategy import Search
from loopwright.transform.schedule import Schedule
from loopwright.tuning.candidates.ports.openmp import check_threadable
from loopwright.tuning.jobs.port import port
from loopwright.tuning.load_source import open_request, target_of
from loopwright.tuning.observer import Observer
from loopwright.tuning.result import Measurement
from loopwright.tuning.tasks import tasks_of

HEAD = "void show(float);\nvoid f(int n, float a[restrict n][n], float *restrict v) {\n"


def task_of(source, **options):
    request = request_of(source, **options)
    return tasks_of(open_request(request, Runner()).found, request)[0][0]


@pytest.mark.parametrize("path", sorted(APPLICATIONS.glob("*.c")), ids=lambda path: path.stem)
def test_every_application_has_a_loop_for_threads(path):
    task = task_of(path)
    check_threadable(task)

    space = Space(task.nest, "default")
    assert "#pragma omp parallel for" in render(space.nest(space.threaded(Schedule()))).text


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("for (int i = 1; i < n; i++) v[i] = v[i - 1] * 2;", "flow dependence from `v[i]` to `v[i - 1]`"),
        ("for (int i = 0; i < n; i++) v[0] += a[0][i];", "dependence from `v[0]`"),
        ("for (int i = 0; v[i] > 0; i++) v[i] = 1;", "not affine"),
    ],
)
def test_a_refusal_names_the_line_and_the_reason(body, reason):
    with pytest.raises(Refusal) as refusal:
        check_threadable(task_of(f"{HEAD}{body}\n}}"))

    assert (refusal.value.line, reason in refusal.value.reason) == (3, True), refusal.value.reason


def test_a_loop_that_is_parallel_only_after_other_steps_is_not_refused():
    mixed = "for (int i = 1; i < n; i++) { v[i] += v[i - 1]; a[0][i] *= 2; }"
    task = task_of(f"{HEAD}{mixed}\n}}")

    assert Space(task.nest, "default").threaded(Schedule()) == Schedule()
    check_threadable(task)


def searching(**options):
    request = request_of(APPLICATIONS / "multiply.c", **options)
    opened = open_request(request, Runner())
    task, target = tasks_of(opened.found, request)[0][0], target_of(request, opened.program, Runner())
    # At these sizes the ranker expects nothing of threads.
    ranker = Ranker(Analytic(), task.nest, task.generator.sizes.at(8), target, request.options.threads)
    search = Search(Space(task.nest, "default"), ranker, request.options)

    def proposed(results):
        for text, gain in results.items():
            search.observe(Measurement("f", 1, "i", text, "verified", 1.0, gain))
        return list(map(str, search.propose(8, 0)))

    return proposed


def test_a_search_measures_the_parallel_forms_of_its_serial_leaders_and_then_their_settings():
    proposed = searching(threads=4)

    assert proposed({"unroll(k,4)": 3.0})[:2] == ["unroll(k,4); parallel(i)", "parallel(i)"]
    later = [*proposed({"parallel(i)": 9.0}), *proposed({}), *proposed({})]
    assert {f"parallel(i); {step}" for step in ("dynamic(i)", "coalesce(i,j)", "threads(i,2)")} <= set(later)
    assert not any("threads(i,4)" in text for text in proposed({"parallel(i); threads(i,2)": 20.0}))


def test_a_port_proposes_only_parallel_schedules_and_one_thread_none():
    results = {"unroll(k,4)": 3.0}

    assert all("parallel(" in text for text in searching(threads=2, to="openmp")(results))
    assert not any("parallel(" in text for text in searching()(results))


def test_a_compiler_without_openmp_is_reported(tmp_path, monkeypatch):
    assert OpenMP(Runner(), 2).tools.runs
    monkeypatch.setenv("PATH", str(tmp_path))

    tools = OpenMP(Runner(), 2).tools

    assert (tools.builds, tools.runs, "install gcc" in tools.missing[0]) == (False, False, True)


def ported(source, **options):
    return port(request_of(source, to="openmp", cflags="-O1", threads=2, **options), Runner(), Observer())


def test_a_port_is_parallel_confirmed_and_checked_by_its_folder(tmp_path):
    result = ported(APPLICATIONS / "threshold.c", budget=4, args={"in->height": 301, "in->width": 203})
    write_folder(tmp_path, result.folder)

    (loop,) = result.loops
    best = loop.candidates[0]
    assert (best.schedule, best.figures.basis, best.max_error) == (loop.recommended, "measured", 0)
    assert loop.reason.startswith("threads share")
    assert b"#pragma omp parallel for reduction(+ : foreground_part)" in result.rewritten
    made = subprocess.run(
        ["make", "-s", "-C", tmp_path, "check"], capture_output=True, text=True, check=False
    )
    assert (made.returncode, made.stdout.count("agrees exactly") > 2) == (0, True), made.stdout + made.stderr


def test_a_port_says_where_its_sizes_start_no_threads():
    (loop,) = ported(APPLICATIONS / "dot.c", budget=1, args={"n": 50}).loops

    assert "too little work" in loop.reason
