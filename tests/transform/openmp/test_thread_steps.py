"""Collapsing, schedules, thread counts and reductions: what each refuses, and what the patch computes."""

import pytest
from comparing import same_output
from support import output_of, parse_nest, rewrite

from loopwright.backends.c.rewrite import render
from loopwright.errors import InputError
from loopwright.ir.refusal import Refusal
from loopwright.search.openmp_variants import settings
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule
from loopwright.transform.step import DependenceViolation

HEAD = "void kernel(int n, int m, int a[restrict n][n], int b[restrict n][n], int *restrict v) {\n"
SQUARE = "for (int i = 1; i < n; i++) for (int j = 1; j < n; j++) a[i][j] = b[i][j];"


def written(schedule, body, before="", **options):
    return render(Schedule.parse(schedule).apply(parse_nest(f"{before}{HEAD}{body}\n}}", **options))).text


def test_a_clause_takes_the_place_of_its_kind():
    text = written(
        "parallel(i); dynamic(i,4); coalesce(i,j); threads(i,2); static(i,1); threads(i,3)", SQUARE
    )

    assert "#pragma omp parallel for collapse(2) schedule(static, 1) num_threads(3) if (" in text


def test_only_a_chunk_may_be_one():
    with pytest.raises(InputError, match="between 2 and"):
        Schedule.parse("threads(i,1)")
    with pytest.raises(InputError, match="between 1 and"):
        Schedule.parse("dynamic(i,0)")


@pytest.mark.parametrize(
    ("schedule", "body", "reason"),
    [
        ("guided(i)", SQUARE, "i is not parallel"),
        ("dynamic(i)", f"\n#pragma omp parallel for\n{SQUARE}", "the file's own"),
        ("parallel(i); threads(i,2)", f"\n#define num_threads 4\n{SQUARE}", "may be a macro"),
        ("parallel(i); coalesce(i,j)", SQUARE.replace("j < n", "j < i"), "bounds of j depend"),
        ("parallel(i); coalesce(i,j)", SQUARE.replace("b[i][j]", "a[i][j - 1]"), "carried by one of them"),
        ("parallel(i); coalesce(i,j); unroll(j,2)", SQUARE, "no longer perfectly nested"),
        ("parallel(i); coalesce(i,j); skew(i,j)", SQUARE, "bounds of j depend"),
        ("parallel(i); coalesce(i,j); strip(i,8)", SQUARE, "bounds of i depend"),
    ],
)
def test_a_clause_that_would_be_wrong_is_refused(schedule, body, reason):
    with pytest.raises(Refusal, match=reason):
        written(schedule, body)


def test_a_loop_that_later_moves_into_a_collapse_is_proved():
    body = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 1; k < m; k++) a[i][j] = k;"

    assert "collapse(2)" in written("parallel(i); coalesce(i,j)", body)
    with pytest.raises(Refusal, match="after the steps that follow"):
        written("parallel(i); coalesce(i,j); interchange(j,k)", body)


def test_collapsed_iterations_are_not_counted_in_an_int():
    fixed = SQUARE.replace("< n", "< 500")

    assert "for (long i" in written("parallel(i); coalesce(i,j)", SQUARE)
    assert "for (long" not in written("parallel(i); coalesce(i,j)", fixed)


def test_no_more_threads_start_than_there_are_buffers():
    body = """
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++)
                for (int k = 0; k < n; k++) a[i][j] += b[k][i];"""

    text = written("pack(b,j); parallel(i); threads(i,6)", body)

    assert "num_threads(omp_get_max_threads() < 6 ? omp_get_max_threads() : 6)" in text


@pytest.mark.parametrize(
    "update",
    [
        "s += 0.5 * v[i];",  # it is rounded each time
        "s += (long)v[i];",
        "s += s > v[i];",
        "{ s += v[i]; a[0][i] = s; }",
        "{ s += v[i]; s *= 3; }",
        "if (v[i] > s) { s = v[i]; a[0][i] = 1; }",
        "if (v[i] > s) s = v[i] + 1;",
        "if (v[i] > s) s = v[i]; else s = 0;",
        "if (3L * v[i] > s) s = 3L * v[i];",
        "if ((unsigned)v[i] > s) s = (unsigned)v[i];",
        "f = f > 0.5f * v[i] ? f : 0.5f * v[i];",  # which of two zeros it keeps depends on the order
        "v[0] += v[i];",
        "a[0][v[i]] += a[0][0];",
    ],
)
def test_what_only_looks_like_a_reduction_is_refused(update):
    body = f"int s = 0; float f = 0; for (int i = 0; i < n; i++) {update} b[0][0] = s + (int)f;"

    with pytest.raises(DependenceViolation):
        written("parallel(i)", body)


@pytest.mark.parametrize("update", ["if (x < f) f = x;", "f = f < x ? f : x;", "f = fminf(x, f);"])
def test_a_floating_point_extreme_is_reduced_with_leave(update):
    body = f"float f = 9; for (int i = 0; i < n; i++) {{ float x = v[i]; {update} }} b[0][0] = f;"

    assert "reduction(min : f)" in written("parallel(i)", body, "#include <math.h>\n", reassociate=True)


def test_an_extreme_is_not_named_where_a_macro_would_replace_it():
    body = "int s = 0; for (int i = 0; i < n; i++) if (v[i] > s) s = v[i]; b[0][0] = s;"

    assert "reduction(max : s)" in written("parallel(i)", body, "#define max(x, y) x\n")
    assert "max" not in written("parallel(i)", body, "#define max 100\n")


REDUCTIONS = """\
    #include <limits.h>
    #include <stdio.h>
    #define N 60000
    struct tally { long sum; int scale; };
    static int steps[N], calls;
    static void kernel(int n, const int *restrict v, struct tally *restrict t, int *restrict never) {
        int sum = INT_MIN, most = INT_MIN, product = 0;
        signed char small = 0, least = 0;
        for (int i = 0; i < n; i++) {
            sum += v[i];
            product *= v[i] | 1;
            small = small - i;
            t->sum += v[i] * 3L * t->scale;
            calls++;
            if (v[i] < 0) *never += 1;
            if (v[i] - i > most) most = v[i] - i;
            least = least < (signed char)i ? least : (signed char)i;
        }
        printf("%d %d %d %d %d %ld %d\\n", sum, most, product, small, least, t->sum, calls);
    }
    int main(void) {
        struct tally t = {7, 2};
        steps[N - 2] = steps[N - 1] = INT_MAX;
        kernel(N, steps, &t, 0);
        return 0;
    }"""


def test_parts_of_a_signed_sum_may_overflow_where_the_whole_does_not(tmp_path):
    """The last thread's part is twice INT_MAX, and `never` is a null pointer."""
    patched = rewrite(REDUCTIONS, "parallel(i); threads(i,3)", function="kernel")

    assert patched.count(b"reduction(") == 8
    flags = "-fopenmp", "-Wall", "-Wextra", "-Werror"
    assert output_of(patched, tmp_path, *flags) == output_of(REDUCTIONS, tmp_path)


def test_a_sum_of_an_outer_loop_is_reduced_under_its_printed_name():
    body = """
        for (int i = 1; i < n; i++) {
            int s = v[i - 1], most = 0;
            for (int j = 0; j < n; j++) { s += a[i][j]; if (b[i][j] > most) most = b[i][j]; }
            v[i] = s + most;
        }"""

    assert "reduction(+ : s_part) reduction(max : most)" in written("parallel(j)", body)


def test_every_kind_of_setting_is_offered_around_a_schedule():
    space = Space(parse_nest(f"{HEAD}{SQUARE}}}"), "default")

    offered = set(map(str, settings(space, Schedule.parse("parallel(i); guided(i)"), 8)))

    assert offered >= {
        *("parallel(i); dynamic(i)", "parallel(i); dynamic(i,8)", "parallel(i); static(i,1)", "parallel(j)"),
        *(f"parallel(i); guided(i); {more}" for more in ("coalesce(i,j)", "threads(i,4)", "threads(i,6)")),
    }


def test_a_sum_that_threads_gather_can_then_be_held_in_a_variable(tmp_path):
    source = """
        static int kernel(int n) {
            int total = -5;
            for (int j = 0; j < n; j++) {
                total += total > j;
                for (int k = 0; k < n; k++) total = total - (k % 11 - 7);
            }
            return total;
        }
        int main(void) { printf("%d", kernel(9)); }"""

    assert "total_value += total_part;" in same_output(
        tmp_path, source, "parallel(k); replace(j)", "-fopenmp"
    )


def test_threads_run_a_loop_that_counts_an_unsigned_down(tmp_path):
    source = """
        static int a[300][300];
        static void kernel(unsigned n) {
            for (unsigned i = n; i > 0; i--)
                for (unsigned j = 0; j < n; j++) a[i][j] += 2;
        }
        int main(void) { kernel(299); printf("%d", a[7][7]); }"""

    same_output(tmp_path, source, "parallel(i); dynamic(i,3)", "-fopenmp")
