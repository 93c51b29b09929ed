"""Finding library calls in C, and what the patched programs then compute."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from forked import run_command
from support import output_of, request

from loopwright.libraries import learned
from loopwright.libraries.matching.finding import Matcher
from loopwright.libraries.spec.catalogue import shipped_libraries
from loopwright.sandbox import Runner
from loopwright.tuning.libraries import match_file
from loopwright.tuning.load_source import read_program

pytestmark = pytest.mark.xdist_group("libraries")
SAMPLES = Path(__file__).parents[2] / "benchmarks" / "libraries"
KINDS = {"f01": "relu", "f02": "softmax", "f03": "spmv"}
# Small whole numbers add up exactly in any order.
MAIN = """
#include <stdio.h>
static double u[900], v[900], w[900];
void show(void) {
    double s = 0;
    for (int i = 0; i < 900; i++) s += (u[i] + 3 * v[i] + 7 * w[i]) * (i % 11);
    printf("%.0f ", s);
}
int main(void) {
    for (int i = 0; i < 900; i++) u[i] = i % 3, v[i] = i % 5 - 2, w[i] = i % 2;
    CALLS
}
"""


def matched(source, *names, own=None, **options):
    known = (*[own] * bool(own), *shipped_libraries().values())
    return match_file(replace(request(source, reassociate=True, **options), libraries=known), names, Runner())


def called(found):
    assert [match.problem for match in found.matches] == [None] * len(found.matches)
    return [call.function for match in found.matches for call in match.calls]


def named(file, own):
    """The functions in which what their name says is found, and the others."""
    asked = request((SAMPLES / file).read_bytes(), reassociate=True)
    libraries = [learned.from_json(each) for each in (shipped_libraries()["openblas"], own)]

    def read(source):
        return read_program(replace(asked, source=source), Runner())

    program = read(asked.source)
    found = Matcher(libraries, (), read).matches(program, program.functions())
    pairs = ((match.found.function, call.signature.name) for match in found for call in match.calls)
    right = {function for function, name in pairs if function.startswith(f"{KINDS.get(name, name[7:])}_")}
    return right, {each.names[-1] for each in program.functions() if "_" in each.names[-1]} - right


def test_many_styles_are_seen_through_and_near_misses_are_not(unnamed):
    found, missed = named("snippets.c", unnamed[1])
    mistaken, passed = named("near_misses.c", unnamed[1])

    assert (len(found) >= 60, missed) == (True, {"gemm_row_tables"})
    assert (mistaken, len(passed) >= 30) == (set(), True)


@pytest.mark.parametrize(
    ("source", "calls", "functions"),
    [
        (
            """void f(int n, double *a, double *b, double *c) {
                for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {
                    double s = 0;
                    for (int k = 0; k < n; k++) s += a[k * n + i] * b[k * n + j];
                    c[i * n + j] = s > 0 ? s : 0;
                }
            }""",
            "f(9, u, v, w); show(); f(0, u, v, w); f(3, u, u + 4, u + 6); show(); f(1, u, u, u); show();",
            ["cblas_dgemm"],
        ),
        (
            """int f(int n, double *a, int r, int k) {
                int j;
                for (j = 1; j < n; j++) a[r + j] -= 2 * a[k + j];
                return j;
            }""",
            'printf("%d ", f(20, u, 0, 40)); f(20, u, 3, 1); f(20, v, 2, 2); show();',
            ["cblas_daxpy"],
        ),
        (
            """double f(long n, const double *x, int step, double *y, double *z) {
                double s = 1;
                long i;
                for (i = 0; i < n; i++) {
                    z[i] = z[i] > 0 ? z[i] / 2 + (i & 3) : 2;
                    s -= 2 * y[i] * x[i * step];
                }
                return s + i;
            }""",
            """for (int by = -2; by < 3; by++) printf("%g ", f(30, u + 99, by, v, w));
            printf("%g ", f(9, u, 1, v, v)); show();""",
            ["cblas_ddot"],
        ),
        (
            """void f(int n, int at, const double *l, double *x) {
                for (int j = 0; j < n; j++) x[at] -= l[j] * x[j];
            }""",
            "f(9, 9, u, v); f(9, 4, u, v); f(9, 0, w, w); show();",
            ["cblas_ddot"],
        ),
        (
            """void f(int n, const double *a, const double *x, double *y) {
                int i, j;
                #pragma omp parallel for private(j)
                for (i = 0; i < n; i++) for (j = 0; j < n; j++) y[i] += a[i * n + j] * x[j];
            }""",
            "f(9, u, v, w); show();",
            ["cblas_dgemv"],
        ),
        (
            """#define N 20
            void f(double (*a)[N], double *x, double *y) {
                for (int M = 0; M < N; M++) for (int I = 0; I < N; I++) y[M] += a[I][M] * x[I];
            }""",
            "f((double (*)[N])u, v, w); show(); f((double (*)[N])u, w, w); show();",
            ["cblas_dgemv"],
        ),
    ],
)
def test_a_patched_program_prints_the_same_also_where_arrays_overlap(source, calls, functions, tmp_path):
    whole = source + MAIN.replace("CALLS", calls)
    found = matched(whole, "openblas", function="f")

    assert called(found) == functions
    flags = (
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-misleading-indentation",
        "-fopenmp",
        "-Wl,--no-as-needed",
        *found.flags,
    )
    assert output_of(found.rewritten, tmp_path, *flags) == output_of(whole, tmp_path)


AXPY = "void f(int n, {}, double *x, double *y) {{ for (int i = 0; i < n; i++) y[i] += {}; }}"
GEMV = """void f(int n, double *a, double *x, double *y) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) y[i] += a[i * n + j] * x[j];
}"""


@pytest.mark.parametrize(
    ("source", "arguments", "functions"),
    [
        # A rounding to float, which the call would leave out.
        (AXPY.format("double p", "(float)(p * x[i])"), "16777217, u, v", []),
        # Scalars whose product is too large for their own type.
        (AXPY.format("int p, int q", "x[i] * p * q"), "100000, 100000, u, v", ["cblas_daxpy"]),
        (AXPY.format("float p, float q", "x[i] * p * q"), "4097, 4097, u, v", ["cblas_daxpy"]),
        # A difference that would cancel if it were multiplied out.
        (
            AXPY.format("double p, double q", "(p - q) * (p - q) * x[i]"),
            "1e9 + 1, 1e9, u, v",
            ["cblas_daxpy"],
        ),
        # Names of the library's that the user has given another meaning.
        (
            "static int cblas_daxpy = 3;\n" + AXPY.format("double p", "p * x[i]"),
            "cblas_daxpy, u, v",
            ["cblas_daxpby"],
        ),
        ("enum { CblasRowMajor = 102, CblasNoTrans = 112 };\n" + GEMV, "u, v, w", ["cblas_dgemv"]),
        # And one that its header would define first.
        (
            "#ifndef I\n#define I 3\n#endif\n" + AXPY.format("double p", "p * I * x[i]"),
            "2, u, v",
            ["cblas_daxpy"],
        ),
    ],
)
def test_roundings_and_names_keep_their_meaning(source, arguments, functions, tmp_path):
    whole = source + MAIN.replace("CALLS", f"f(20, {arguments}); show();")
    found = matched(whole, "openblas", function="f")

    assert called(found) == functions
    assert output_of(found.rewritten, tmp_path, "-Wl,--no-as-needed", *found.flags) == output_of(
        whole, tmp_path
    )


def test_a_sparse_product_checks_its_indices_before_the_call(unnamed, tmp_path):
    source = """void f(int m, const int *s, const int *c, const double *a, const double *x, double *y) {
        for (int i = 0; i < m; i++) {
            double t = 0;
            for (int e = s[i]; e < s[i + 1]; e++) t += a[e] * x[c[e]];
            y[i] = t;
        }
    }"""
    calls = """int s[] = {0, 2, 2, 5, 6}, c[] = {7, 1, 0, 9, 1, 2}, below[] = {-3, 1, 0, 9, 1, 2};
        f(4, s, c, v, u, w); show(); f(3, s + 1, c, v, u, w); show(); f(4, s, c, v, u, u + 7); show();
        f(4, s, below, v, u + 5, u + 1); show();"""
    whole = source + MAIN.replace("CALLS", calls)
    found = matched(whole, "unnamed", own=unnamed[1], function="f")

    assert called(found) == ["f03"]
    assert output_of(found.rewritten, tmp_path, "-Wl,--no-as-needed", *found.flags) == output_of(
        whole, tmp_path
    )


def test_a_loop_and_a_call_become_one_and_calls_move_to_another_library(tmp_path):
    source = """#include <cblas.h>
    void f(int n, double t, const double *x, double *y) {
        for (int i = 0; i < n; i++) y[i] *= 1 - t;
        cblas_daxpy(n, t, x, 1, y, 1);
    }
    void g(int n, int width, const double *a, const double *b, double *c) {
        cblas_dgemm(CblasRowMajor, CblasTrans, CblasNoTrans, n, 3, 4, 2.0,
                    a, width, b + 2, 5, 0.0, c, 3);
    }"""
    whole = source + MAIN.replace("CALLS", "f(50, 3, u, v); f(0, 3, u, v); g(6, 8, u, v, w); show();")
    merged, moved = matched(whole, "openblas", function="f"), matched(whole, "blis", function="g")
    linking = ("-Wl,--no-as-needed", "-lopenblas", "-lblis")

    assert (called(merged), called(moved)) == (["cblas_daxpby"], ["bli_dgemm"])
    assert merged.matches[0].calls[0].arguments["beta"] == "1.0 - t"
    assert {output_of(text, tmp_path, *linking) for text in (merged.rewritten, moved.rewritten)} == {
        output_of(whole, tmp_path, *linking)
    }


def test_a_call_that_differs_from_the_loop_is_not_offered():
    stored = json.loads(json.dumps(shipped_libraries()["openblas"]))
    (misnamed,) = (each for each in stored["functions"] if each["signature"]["name"] == "cblas_ddot")
    misnamed["cases"][0]["effects"][0][3][0][0] = 2.0
    source = "void f(int n, double *x, double *s) { for (int i = 0; i < n; i++) *s += 2 * x[i] * x[i]; }"
    found = matched(source, "openblas", own=stored)

    assert ("differs" in found.matches[0].problem, found.patch) == (True, "")


def test_tune_takes_a_call_only_where_it_is_faster(tmp_path, timings):
    timings({"cblas_dgemm": 4.0})
    (file := tmp_path / "two.c").write_text(
        """void product(int n, const double *a, const double *b, double *c) {
            for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
        }
        void tiny(int n, float *restrict x, float *restrict y) {
            for (int i = 0; i < n; i++) {
                y[i] = x[i] / (y[i] + 9);
                for (int j = 0; j < 2; j++) x[n + 2 * i + j] *= y[i];
            }
        }"""
    )
    common = (
        "tune",
        file,
        "--library",
        "openblas",
        "--mode",
        "dynamic",
        "--threshold",
        999,
        "--budget",
        100,
        "--json",
    )
    jobs = [
        json.loads(run_command(*common, "--reassociate", "--function", name, "--arg", size).stdout)
        for name, size in (("product", "n=200"), ("tiny", "n=5000"))
    ]
    (product,), (tiny,) = (job["loops"] for job in jobs)

    assert (product["recommended"], product["candidates"][0]["guarantee"]) == (
        "call(openblas.cblas_dgemm)",
        "tested",
    )
    assert ("+#include <cblas.h>" in jobs[0]["patch"], jobs[0]["flags"]) == (True, ["-lopenblas"])
    assert (tiny["recommended"], jobs[1]["patch"]) == (None, "")
    assert "call(openblas.cblas_sscal)" in [
        each["schedule"] for each in tiny["candidates"] if each["measured"]
    ]
    for wrong, message in (
        ((), "needs --reassociate"),
        (("--reassociate", "--library", "moon"), "unknown library"),
    ):
        refused = run_command(*common, *wrong)
        assert (refused.returncode, message in refused.stderr) == (2, True)


def test_tune_times_a_call_that_stands_for_several_nests(tmp_path, timings):
    (file := tmp_path / "both.c").write_text(
        """void both(int n, double *a, double *b, double *c) {
            for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) c[i * n + j] = 0;
            for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
        }"""
    )
    arguments = ("--mode", "dynamic", "--threshold", 999, "--budget", 100, "--arg", "n=150", "--json")
    job = json.loads(run_command("tune", file, "--reassociate", "--library", "openblas", *arguments).stdout)
    (spanning,) = (loop for loop in job["loops"] if loop["label"] == "line 2")

    assert spanning["candidates"][0]["measured"] > 0
    assert job["patch"].count("cblas_dgemm(") == 1


@pytest.mark.parametrize(
    ("statement", "functions"),
    [
        (
            (
                "{ double s = 0; for (int j = 0; j < n; j++) s += a[i * n + j] * x[j];"
                " y[i] = s > 1 ? s : -1e30; }"
            ),
            ["cblas_ddot"],
        ),
        ("y[i] += (u - 3) * x[i];", []),
    ],
)
def test_choices_and_wrapping_are_left_in_the_users_words(statement, functions):
    head = "void f(int n, unsigned u, double *a, double *x, double *y)"
    source = f"{head} {{ for (int i = 0; i < n; i++) {statement} }}"

    assert called(matched(source, "openblas")) == functions


def test_a_size_can_still_be_set_although_the_librarys_header_uses_its_name(tmp_path):
    source = """
        #include <stdio.h>
        #ifndef N
        #define N 20
        #endif
        static double x[N], y[N];
        void f(double a) { for (int i = 0; i < N; i++) y[i] += a * x[i]; }
        int main(void) { x[N - 1] = 3; f(2); printf("%g", y[N - 1]); }"""
    found = matched(source, "openblas")

    assert called(found) == ["cblas_daxpy"]
    assert output_of(found.rewritten, tmp_path, "-DN=30", "-Wl,--no-as-needed", *found.flags) == "6"


@pytest.mark.parametrize("real", ["float", "double"])
def test_a_guard_tests_the_scalars_in_the_order_of_the_parameters(real):
    source = f"""void kernel(int n, {real} p, {real} q, {real} *a, {real} *x, {real} *y) {{
        for (int i = 0; i < n; i++) {{
            {real} sum = 0;
            for (int j = 0; j < n; j++) sum += a[i * n + j] * x[j];
            y[i] = p * y[i] + q * sum;
        }}
    }}"""
    program = read_program(request(source, reassociate=True), Runner())
    library = learned.from_json(shipped_libraries()["openblas"])

    (match,) = Matcher([library], (), None).matches(program, program.functions())

    assert [name for test in match.calls[0].tests for name in "pq" if f"({name})" in test] == ["q", "p"]
