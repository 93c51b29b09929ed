"""Rewrites that are easy to get wrong, built and run beside their originals."""

import pytest
from comparing import same_output
from support import output_of, rewrite

from loopwright.backends.c.arithmetic import condition
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT, UNSIGNED


def test_a_macro_of_several_statements_keeps_its_braces(tmp_path):
    source = """
        #define BOTH(x) a[x] += 1; b[x] += 2
        int a[9], b[9];
        void kernel(int n) {
            int i, j;
            for (i = 0; i < n; i++)
                for (j = 0; j < n; j++) { BOTH(j); }
        }
        int main(void) { kernel(5); printf("%d %d", a[1], b[1]); }"""

    assert "BOTH(j);\n        }" in same_output(tmp_path, source, "interchange(i,j)")


def test_a_comment_does_not_swallow_what_follows_the_nest(tmp_path):
    source = """
        int a[9];
        void kernel(void) {
            for (int i = 0; i < 8; i++) {
                a[i] = i; // set
            } a[8] = 7;
        }
        int main(void) { kernel(); printf("%d", a[8]); }"""

    assert same_output(tmp_path, source, "strip(i,4)").count("// set") == 1


def test_an_else_stays_with_its_if(tmp_path):
    source = """
        int a[9];
        void kernel(int n) {
            if (n < 8)
                for (int i = 0; i < n; i++)
                    a[i] += i;
            else
                a[8] = 1;
        }
        int main(void) { kernel(0); kernel(7); printf("%d %d", a[6], a[8]); }"""

    assert "i += 2" in same_output(tmp_path, source, "unroll(i,2)")


def test_an_expanded_scalar_is_not_captured_by_a_macros_own_variable(tmp_path):
    source = """
        #define BUMP(x) { int j = 2; x += j; }
        int a[8];
        void kernel(void) {
            for (int j = 0; j < 8; j++) {
                int t = a[j];
                BUMP(t)
                a[j] = t;
            }
        }
        int main(void) { kernel(); printf("%d %d", a[0], a[2]); }"""

    assert "BUMP(t_of[j_at])" in same_output(tmp_path, source, "expand(t,j)")


def test_a_flat_subscript_is_split_only_where_its_rows_are_not_empty(tmp_path):
    source = """
        int a[64], b[8];
        void kernel(int n, int m) {
            for (int i = 0; i < n; i++) {
                a[i * m] += 1;
                for (int j = 0; j < m; j++)
                    a[i * m + j] += 2;
                b[i] = a[i * m];
            }
        }
        int main(void) { kernel(4, 0); printf("%d %d", b[0], b[3]); }"""

    assert "m > 0" in same_output(tmp_path, source, "distribute(i)")


def test_a_header_that_never_ran_does_not_overflow_after_an_interchange(tmp_path):
    source = """
        unsigned total;
        void kernel(int n, int from, int to) {
            for (int i = 0; i < n; i++)
                for (int j = from; j <= to; j++)
                    total += 1;
        }
        int main(void) { kernel(0, INT_MAX - 2, INT_MAX); kernel(2, 1, 3); printf("%u", total); }"""

    assert "n > 0" in same_output(tmp_path, source, "interchange(i,j)")


@pytest.mark.parametrize("schedule", ["unroll(i,4)", "strip(i,8); unroll(i,3)"])
def test_bounds_hold_at_both_ends_of_int(tmp_path, schedule):
    source = """
        unsigned total;
        void kernel(int from, int to) {
            for (int i = from; i < to; i++)
                total = total * 3 + (unsigned)i;
        }
        int main(void) {
            kernel(INT_MAX - 9, INT_MAX); kernel(INT_MIN, INT_MIN + 2);
            kernel(INT_MAX, INT_MIN); kernel(-5, 6);
            printf("%u", total);
        }"""

    assert "} else {" in same_output(tmp_path, source, schedule)


def test_a_guard_compares_signed_with_unsigned_by_value():
    n, m = Symbol("n", "n", UNSIGNED, "parameter"), Symbol("m", "m", INT, "parameter")

    assert condition(Poly.of(m) - n) == "m >= (long)n"


def test_temporaries_of_one_name_and_two_types_stay_apart(tmp_path):
    source = """
        long a[4], b[4];
        void kernel(void) {
            for (int i = 0; i < 4; i++) {
                { int t = i; for (int j = 0; j < 2; j++) a[i] += sizeof t; }
                { long t = i; for (int j = 0; j < 2; j++) b[i] += sizeof t; }
            }
        }
        int main(void) { kernel(); printf("%ld %ld", a[1], b[1]); }"""

    assert "long t" in same_output(tmp_path, source, "strip(i,2)")


def test_a_bit_field_is_not_held_in_a_wider_variable(tmp_path):
    source = """
        struct { unsigned x : 3; unsigned y; } s[4];
        void kernel(int n) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++) {
                    s[i].x += 3;
                    s[i].y += s[i].x;
                }
        }
        int main(void) { kernel(4); printf("%u", s[1].y); }"""

    assert "x_sum" not in same_output(tmp_path, source, "replace(j)")


def test_c89_stays_c89_and_declares_a_counter_once(tmp_path):
    source = """
        float a[9][9], v[9];
        void kernel(int n) {
            int i, j;
            for (i = 0; i < n; i++) {
                /* the sum of a row */
                float sum = 1;
                for (j = 0; j < n; j++)
                    sum += a[i][j] + (float)i;
                v[i] = sum;
            }
        }
        int main(void) { kernel(7); printf("%f %f", v[2], v[6]); return 0; }"""

    text = same_output(tmp_path, source, "vectorize(i,4); strip(j,2)", "-std=c89", "-pedantic")

    assert "lane_2" not in text


def test_threads_do_not_share_a_counter_that_is_no_longer_the_parallel_one(tmp_path):
    source = """
        int a[64][64];
        void kernel(int n) {
            int i;
        #pragma omp parallel for num_threads(3)
            for (i = 0; i < n; i++)
                for (int j = 0; j < n; j++)
                    a[i][j] += i + j;
        }
        int main(void) { kernel(61); printf("%d", a[60][60]); }"""

    assert "for (int i_2 = i_tile;" in same_output(tmp_path, source, "tile(i,j,8)", "-fopenmp")


def test_a_patch_holds_when_a_size_macro_changes(tmp_path):
    source = """
        #include <stdio.h>
        #ifndef N
        #define N 8
        #endif
        int a[N];
        void kernel(void) {
            for (int i = 0; i < N; i++)
                a[i] = i + 1;
        }
        int main(void) { kernel(); printf("%d", a[N - 1]); }"""

    patched = rewrite(source, "unroll(i,4)", function="kernel")

    assert [output_of(patched, tmp_path, "-O0", f"-DN={size}") for size in (1, 11)] == ["1", "11"]
