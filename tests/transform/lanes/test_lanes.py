"""What `lanes` takes and refuses, and that its patches are right where the sample kernels are odd."""

import re
import subprocess

import pytest
from support import CASES, output_of, parse_nest, rewrite

from loopwright.errors import InputError
from loopwright.ir.refusal import Refusal
from loopwright.search.space import Space
from loopwright.transform.lanes.step import Lanes
from loopwright.transform.step import DependenceViolation

SHOW = """
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
static __inline__ float *reals(int n) {
    float *made = malloc(n * sizeof *made);
    for (int i = 0; i < n; i++) made[i] = (float)(i * 37 % 11) / 4;
    return made;
}
static void show(const float *a, int n) { for (int i = 0; i < n; i++) printf("%a ", a[i]); puts(""); }
"""


def assert_same_output(source, schedule, folder, *flags, **options):
    new = rewrite(SHOW + source, schedule, function="kernel", **options).decode()
    assert output_of(new, folder, *flags) == output_of(SHOW + source, folder, *flags)
    return new


def test_a_sparse_product_is_right_also_where_its_result_overlaps_its_operand(tmp_path):
    source = """
    void kernel(int first, int last, int width, const int *column, const float *x, float *y) {
        for (int c = 0; c < width; c++) {
            float sum = 0;
            for (int e = first; e < last; e++) sum += 0.5f * x[column[e] * width + c] + x[column[e]];
            y[c] = sum;
        }
    }
    int main(void) {
        int column[] = {2, 0, 1};
        for (int shift = 0; shift < 70; shift++) {
            float *x = reals(100);
            kernel(0, 3, 19, column, x, x + shift);
            show(x, 100);
        }
    }"""

    assert "goto" in assert_same_output(source, "lanes(c,8)", tmp_path)


@pytest.mark.parametrize("lanes", [4, 16])
def test_a_chain_of_loads_stops_before_one_that_an_earlier_lane_would_have_changed(lanes, tmp_path):
    """A stale index would lead far outside the array."""
    source = """
    void kernel(int n, const int *from, const int *table, int *out) {
        for (int i = 0; i < n; i++) {
            int at = from[i], hops = 0;
            while (at >= 0 && table[table[at]] > hops) hops++;
            out[i] = hops;
        }
    }
    int main(void) {
        int from[32], *table = malloc(64 * sizeof *table);
        for (int shared = 0; shared < 2; shared++) {
            for (int i = 0; i < 32; i++) from[i] = i % 5 ? shared && i > 20 ? 31 + i : i : -1;
            for (int i = 0; i < 32; i++) table[i] = i * 7 % 32, table[32 + i] = 1 << 28;
            int *out = shared ? table + 32 : calloc(32, sizeof *out);
            kernel(32, from, table, out);
            for (int i = 0; i < 32; i++) printf("%d ", out[i]);
        }
    }"""

    assert "goto" in assert_same_output(source, f"lanes(i,{lanes})", tmp_path)


def test_stores_that_may_overlap_each_other_are_not_watched():
    nest = parse_nest("""
        void kernel(int n, const int *at, float *x, float *y) {
            for (int i = 0; i < n; i++) x[at[i]] = y[i] = y[i] * 2;
        }""")

    with pytest.raises(DependenceViolation, match="would join two lanes"):
        Lanes("i", 8).apply(nest)


def test_a_floating_point_sum_and_a_compaction_keep_their_order(tmp_path):
    source = """
    float kernel(int n, const float *restrict a, float *restrict kept) {
        float sum = 0;
        int count = 0;
        for (int i = 0; i < n; i++) {
            float x = a[i];
            while (x > 0.3f) x *= 0.7f;
            sum += x * 1e-3f + (float)i;
            if (x > 0.25f) kept[count++] = sum;
        }
        return sum + (float)count;
    }
    int main(void) { float *a = calloc(45, 4); printf("%a", kernel(45, reals(45), a)); show(a, 45); }"""

    assert "LW_ANY" in assert_same_output(source, "lanes(i,16)", tmp_path)


@pytest.mark.parametrize("threads", ["", "; parallel(b)"])
def test_a_table_holds_the_calls_that_an_outer_loop_would_repeat(threads, tmp_path):
    source = """
    void kernel(int frames, int size, int bins, const float *signal, float *power) {
        for (int b = 0; b < bins; b++) {
            float last = 1;
            for (int f = 0; f < frames; f++) {
                float sum = 0;
                for (int t = 0; t < size; t++) {
                    sum += last;
                    last = 0.1f * (float)(b * t);
                    sum += signal[f * size + t] * cosf(last);
                }
                power[f * bins + b] = sum;
            }
        }
    }
    int main(void) { float *power = reals(105); kernel(3, 5, 35, reals(15), power); show(power, 105); }"""

    new = assert_same_output(source, f"lanes(b,8){threads}", tmp_path, "-fopenmp")

    assert "cos_table" in new


def test_errno_is_set_by_the_lanes_that_would_have_set_it_and_by_no_other(tmp_path):
    source = """
    void kernel(int n, float limit, float *a) {
        for (int i = 0; i < n; i++) if (a[i] - 1 > limit) a[i] = sqrtf(a[i] - 1);
    }
    int main(void) {
        for (int limit = 0; limit > -2; limit--) {
            float *a = reals(32);
            errno = 0;
            kernel(32, (float)limit, a);
            printf("%d ", errno == EDOM);
            show(a, 32);
        }
    }"""

    new = assert_same_output(source, "lanes(i,8)", tmp_path)

    assert [line[0] for line in output_of(new, tmp_path).splitlines()] == ["0", "1"]


@pytest.mark.parametrize("define", ["-DGAIN=3.0f", "-DOFFSET=1+2", "-DTAPS=9"])
def test_another_build_s_macros_keep_their_meaning(define, tmp_path):
    source = """
    #ifndef GAIN
    #define GAIN 2.0f
    #endif
    #ifndef OFFSET
    #define OFFSET 1
    #endif
    #ifndef TAPS
    #define TAPS 2
    #endif
    static float scaled(float x) { return GAIN * x; }
    void kernel(int n, float *a) {
        for (int i = 0; i < n; i++)
            if (a[i] > 0) {
                float taps[TAPS];
                for (int t = 0; t < TAPS; t++) taps[t] = scaled(a[i]) * OFFSET;
                a[i] = taps[0] + taps[TAPS - 1];
            }
    }
    int main(void) { float *a = reals(20); kernel(20, a); show(a, 20); }"""

    assert_same_output(source, "lanes(i,8)", tmp_path, define)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a[i + 1] = a[i] * 2;", "flow dependence"),
        ("switch (a[i]) { case 1: a[i] = 2; }", "switch"),
        ('{ a[i] *= 2; puts(""); }', "puts"),
        ("{ int t[n]; t[0] = a[i]; a[i] = t[0]; }", "variable length"),
        ("{ union { int i; float f; } u; u.i = a[i]; a[i] = u.f > 0; }", "union"),
    ],
)
def test_what_cannot_run_in_lanes_is_refused_with_its_reason(body, reason):
    nest = parse_nest(
        f"int puts(const char *); void kernel(int n, int *a) {{ for (int i = 0; i < n; i++) {body} }}"
    )

    with pytest.raises(Refusal, match=reason):
        Lanes("i", 8).apply(nest)


@pytest.mark.parametrize(
    "schedule", ["lanes(i,6)", "lanes(i,8); unroll(i.lanes,2)", "lanes(i,8); lanes(i,4)"]
)
def test_the_lanes_are_a_multiple_of_four_and_no_step_takes_them_apart(schedule):
    source = "void kernel(int n, int *a) { for (int i = 0; i < n; i++) a[i] = a[i] > 0 ? a[i] * 3 : 1; }"

    with pytest.raises(InputError, match="lanes"):
        rewrite(source, schedule)


@pytest.mark.parametrize(
    "name",
    [
        "edit_distances",
        "escape_time",
        "filter_bank",
        "pair_forces",
        "similarity_search",
        "sparse_times_dense",
        "spectrum_frames",
    ],
)
def test_the_first_seed_of_a_sample_builds_without_a_warning(name, tmp_path):
    source = (CASES / "mixed" / f"{name}.c").read_bytes()
    seed = next(Space(parse_nest(source, function="kernel"), "default").seeds()["lanes"])
    (file := tmp_path / "new.c").write_bytes(rewrite(source, str(seed), function="kernel"))

    def warnings(compiler, path):
        flags = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wpedantic", "-fsyntax-only"]
        built = subprocess.run(
            [compiler, *flags, "-I", CASES / "kernels", path], capture_output=True, text=True, check=True
        )
        return set(re.findall(r"\[(-W.*)\]$", built.stderr, re.MULTILINE))

    for compiler in ("gcc", "clang"):
        assert warnings(compiler, file) <= warnings(compiler, CASES / "mixed" / f"{name}.c")
