"""A guard does little work beside its loop, and still finds every overlap between rows."""

import re

import pytest
from comparing import STRICT
from support import output_of, request, rewrite

from loopwright.sandbox import Runner
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer

ROWS = """
    #include <stdio.h>
    #include <stdlib.h>
    static int rewritten;
    static long steps;
    void kernel(int n, int m, float **a, float **b) {
        for (int j = 0; j < m; j++)
            for (int i = 1; i <= n; i++)
                a[i][j] += b[i - 1][j];
    }
"""


def instrumented(source, schedule):
    """Counts the steps of the guard's loops in `steps`, and sets `rewritten` where the guard passes."""
    text = re.sub(r"\b(row|other)\+\+", r"(steps++, \1++)", rewrite(source, schedule).decode())
    text, count = re.subn(r"\n *\} else \{", r" rewritten = 1;\g<0>", text)
    assert count == 1
    return text


@pytest.mark.parametrize(
    ("n", "m", "place", "rewritten"),
    [
        (100000, 16, "2 * i + table", 1),  # allocated in turns
        (100000, 16, "table * n + i", 1),
        (2000, 200, "i < 7 ? 2 * (n + 7 - i) + table : 2 * i + table", 1),  # the first rows were recycled
        (20, 2000, "2 * (n - i) + table", 1),  # falling, and few enough to compare in pairs
        (100000, 16, "2 * (n - i) + table", 0),
        (100000, 16, "2 * (i * 7919L % n) + table", 0),
        (100000, 1, "2 * i + table", 0),
    ],
)
def test_comparing_rows_is_a_small_part_of_the_loop(tmp_path, n, m, place, rewritten):
    main = f"""
        int main(void) {{
            int n = {n}, m = {m};
            float *all = calloc((2L * n + 20) * m, sizeof *all), **rows[2];
            for (int table = 0; table < 2; table++) {{
                rows[table] = malloc((n + 1) * sizeof **rows);
                for (int i = 0; i < n; i++) rows[table][i + !table] = all + (long)({place}) * m;
            }}
            kernel(n, m, rows[0], rows[1]);
            printf("%d %ld", rewritten, steps);
        }}"""
    printed = output_of(instrumented(ROWS, "interchange(j,i)") + main, tmp_path, *STRICT, cost_limits=True)

    passed, steps = map(int, printed.split())
    assert passed == rewritten
    assert steps <= 3 * n * m / 8


def test_the_guard_passes_exactly_where_no_written_row_overlaps_another_row(tmp_path):
    main = """
        static int overlap(float *x, float *y) { return x < y + 3 && y < x + 3; }
        int main(void) {
            static float all[200];
            int wrong = 0, passed = 0;
            for (int trial = 0; trial < 200000; trial++) {
                float *a[6], *b[5];
                int n = 1 + rand() % 5, at[2] = {rand() % 9, rand() % 9}, apart = 1;
                for (int i = 0; i < 2 * n; i++) {
                    at[i % 2] = rand() % 5 ? at[i % 2] + rand() % 14 : rand() % 60;
                    *(i % 2 ? &b[i / 2] : &a[i / 2 + 1]) = all + at[i % 2];
                }
                for (int i = 1; i <= n; i++)
                    for (int k = 0; k < n; k++)
                        apart &= !overlap(a[i], b[k]) && (k + 1 == i || !overlap(a[i], a[k + 1]));
                rewritten = 0;
                kernel(n, 3, a, b);
                wrong += rewritten != apart;
                passed += rewritten && n > 2;
            }
            printf("%d %d", wrong, passed > 1000);
        }"""

    assert output_of(instrumented(ROWS, "interchange(j,i)") + main, tmp_path) == "0 1"


def test_a_tiny_call_allocates_no_buffer(tmp_path):
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        static int rewritten;
        void kernel(int n, const float *a, const float *b, float *c) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++)
                    for (int k = 0; k < n; k++)
                        c[i * n + j] += a[i * n + k] * b[k * n + j];
        }"""
    main = """
        int main(void) {
            static float a[400], b[400], c[400];
            for (int n = 2; n <= 20; n *= 10) { kernel(n, a, b, c); printf("%d", rewritten); }
        }"""

    assert output_of(instrumented(source, "pack(b,i)") + main, tmp_path, cost_limits=True) == "01"


@pytest.mark.parametrize(("m", "reordered"), [(16, True), (2, False)])
def test_no_gain_is_predicted_for_sizes_that_the_guard_turns_away(m, reordered):
    result = tune(request(ROWS, mode="static", args={"n": 100000, "m": m}, budget=2), Runner(), Observer())

    (loop,) = result.loops
    assert (
        any("sink" in each.schedule or "interchange" in each.schedule for each in loop.candidates)
        == reordered
    )
