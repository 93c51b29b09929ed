"""The timed build knows what the compiler knows in the nest's file, and nothing else relies on that."""

import math
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import find

from loopwright.ir.outline import Knowledge
from loopwright.measure import records
from loopwright.measure.baseline import Timing, closest_build
from loopwright.measure.bench import Variant
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.inputs.recipe import Recipe
from loopwright.tuning import inputs

ADD = "for (int i = 0; i < n; i++) a[i] += s * b[i];"
KERNEL = f"#include <stdlib.h>\nstatic void kernel(int n, int s, int *a, int *b) {{ {ADD} }}\n"
PROGRAM = (
    KERNEL + "int main(void) { static int a[600], b[600] = {1, 2}; kernel(600, 3, a, b); return a[1] != 6; }"
)
PASSED = ("verified", "slower")


def known(source):
    return find(source, function="kernel")[-1].knowledge()


@pytest.mark.parametrize(
    ("callers", "constants"),
    [
        ("void f(int *p, int s) { int n = 2 * 50; kernel(n, s, p, p); }", ("n",)),
        ("enum { N = 8 }; void f(int *p) { kernel(N, 1, p, p); kernel(N, 2, p, p); }", ("n",)),
        ("static void g(int m, int *p) { kernel(m + 1, m, p, p); } void f(int *p) { g(7, p); }", ("n", "s")),
        ("static int size = 9; void f(int *p, int s) { kernel(size, s, p, p); }", ("n",)),
        ("static int size = 9; void f(int *p, int s) { size++; kernel(size, s, p, p); }", ()),
        ("void f(int *p, int s) { int n = 5; if (s) n = 6; kernel(n, s, p, p); }", ()),
        ("void *f(int *p) { kernel(1, 1, p, p); return kernel; }", ()),
        ("void *table[] = {kernel}; void f(int *p) { kernel(1, 1, p, p); }", ()),
    ],
)
def test_a_constant_must_come_from_all_callers(callers, constants):
    assert known(KERNEL + callers).constants == constants


def test_a_function_that_other_files_can_call_has_unknown_callers():
    assert known(PROGRAM.replace("static void", "void")) == Knowledge(integers=("n", "s"))


@pytest.mark.parametrize(
    ("body", "distinct", "aligned"),
    [
        ("int *p = malloc(n), *q; q = (int *)calloc(n, 4); kernel(n, n, p, q + 1);", ("a", "b"), ()),
        ("kernel(n, n, x, &y[0]);", ("a", "b"), ("a", "b")),
        ("kernel(n, n, make(n), aligned_alloc(64, n));", ("a", "b"), ("b",)),
        ("int *p = malloc(n); kernel(n, n, p, p + 8);", (), ()),
        ("kernel(n, n, x, given);", (), ("a",)),
        ("kernel(n, n, shared(), shared());", (), ()),
    ],
)
def test_pointers_are_traced_to_their_arrays(body, distinct, aligned):
    helpers = "int x[9], y[9]; int *make(int n) { return malloc(n); } int *shared(void) { return x; }"
    found = known(f"{KERNEL} {helpers} void f(int n, int *given) {{ {body} }}")
    assert (found.distinct, found.aligned) == (distinct, aligned)


def test_the_functions_own_code_is_read():
    found = known("""
        struct s { int rows, columns; }; void use(float *);
        void kernel(struct s *s, float *a, float *b) {
            const float taps[2] = {0.5f, 2}; float row[9], lent[9], sized[9];
            b = __builtin_assume_aligned(b, 32), use(lent), a += s->rows;
            for (int i = 0; i < s->rows + s->columns; i++)
                a[i] = row[i] = sized[i] = lent[i] * taps[i & 1] + b[i] + sizeof sized;
        }""")
    assert (found.local_arrays, found.loaded, found.aligned) == (("row",), ("s->rows",), ("b",))
    assert [name for name, _ in found.tables] == ["taps"]


@pytest.fixture
def sources(monkeypatch):
    """The text of each library that is built, by its digest."""
    texts, build = {}, Toolchain.library

    def recorded(toolchain, source, *rest, **named):
        built = build(toolchain, source, *rest, **named)
        texts[built.digest] = source
        return built

    monkeypatch.setattr(Toolchain, "library", recorded)
    return texts


def vectorised(source, folder):
    """gcc's report on the loops that it vectorises."""
    (folder / "unit.c").write_text(source)
    command = ["gcc", "-O3", "-fPIC", "-fopt-info-vec-optimized", "-S", "-o", "/dev/null", folder / "unit.c"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


SCRATCH = """
    void kernel(int n, double **u) {
        double row[64];
        for (int i = 0; i < n; i++) {
            for (int k = 0; k < n; k++) row[k] = u[i][k] * 2;
            u[i][0] = row[i];
        }
    }"""


@pytest.mark.parametrize("source", [PROGRAM, SCRATCH], ids=["distinct arrays", "a local array"])
def test_the_timed_build_needs_no_test_of_overlap_that_the_file_does_not(source, prepare, sources, tmp_path):
    bench, task, _ = prepare(source)
    assert "aliasing" in vectorised(units.nest_unit(task.outline, task.nest.site.text), tmp_path)
    report = vectorised(sources[bench._timed.digest], tmp_path)
    assert "vectorized" in report
    assert "aliasing" not in report


def test_variants_are_timed_with_the_constants_and_checked_without(prepare):
    bench, *_ = prepare(PROGRAM, cflags="-O2")
    # This is right only if the timed build knows the constants, and the build for random inputs does not.
    knowing = "if (__builtin_constant_p(n) && __builtin_constant_p(s)) { if (n != 600) a[0]++; %s }"
    right = Variant(f"{knowing % ADD} else if (n != 600) {ADD}")
    relying = Variant(ADD.replace("s *", "3 *"))
    verdicts = bench.measure([right, relying], math.inf)
    assert verdicts[0].status in PASSED
    assert verdicts[1].status == "wrong"


def test_a_guess_that_changes_the_results_is_not_taken(prepare):
    source = PROGRAM.replace("static void", "void").replace("3, a, b", "1, b + 1, b").replace("600,", "500,")
    bench, *_ = prepare(source.replace("a[1] != 6", "a[0]"), cflags="-O3")
    assert bench.original_seconds("sizes", math.inf)
    assert bench.original_seconds("restrict", math.inf) is None


def compared(seconds, program, calls=1, size=0, growth=1):
    """`seconds` has the time of each build that there is."""
    timer = SimpleNamespace(harnesses=[SimpleNamespace(seconds={"timed": seconds["file"]})])
    bench = SimpleNamespace(timer=timer, original_seconds=lambda how, _: how in seconds and [seconds[how]])
    return closest_build(bench, [Timing(calls, program, growth, size)], math.inf)


def test_the_closest_build_is_kept():
    assert compared({"file": 1.1, "sizes": 1.0}, 1) == ("file", None)
    assert compared({"file": 5, "sizes": 4.9, "restrict": 1.1, "sizes and restrict": 1}, 1) == (
        "restrict",
        None,
    )
    assert compared({"file": 0.2, "nothing": 0.9}, 1) == ("nothing", None)
    assert compared({"file": 0.05, "sizes": 0.01}, 1, growth=100) == ("sizes", None)


def test_what_no_build_explains_is_said():
    assert "3.0 times as long" in compared({"file": 5, "sizes": 3}, 1)[1]
    assert "20% of its time" in compared({"file": 0.2}, 1)[1]


def test_first_touches_and_an_interruption_are_no_disagreement():
    assert compared({"file": 0.1, "nothing": 0.3}, 0.4, size=300 << 20) == ("file", None)
    assert compared({"file": 1e-4}, 1e-2) == ("file", None)
    assert compared({"file": 1e-4}, 1e-2, calls=1000)[1]


def test_doubtful_timings_teach_nothing_and_a_worker_gets_the_same_build(prepare, monkeypatch):
    chosen, choose = [], inputs.Inputs.choose
    monkeypatch.setattr(inputs, "closest_build", lambda *_: ("sizes and restrict", "they differ"))
    monkeypatch.setattr(inputs.Inputs, "choose", lambda *given: chosen.append(choose(*given)) or chosen[0])
    bench, task, origin = prepare(PROGRAM.replace("static void", "void"))
    (prepared,) = chosen
    assert origin.endswith("; they differ")
    assert prepared.timed is None
    assert replace(prepared, faithful=True).timed is not None

    def followed(recipe):
        other = inputs.Inputs(bench._toolchain, task, math.inf).follow(recipe)
        other.close()
        return other._timed.digest

    sent = records.from_json(Recipe, records.to_json(prepared.recipe))
    assert followed(sent) == bench._timed.digest != followed(replace(sent, assuming="file"))
