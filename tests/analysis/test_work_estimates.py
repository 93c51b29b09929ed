"""The estimate of a nest's work, against which its guard weighs its own cost."""

import pytest
from support import parse_nest

SIZES = {"n": 1000, "m": 100, "low": 990}


@pytest.mark.parametrize(
    ("loops", "iterations"),
    [
        ("for (int i = 0; i < n; i++) for (int j = 0; j < m; j++)", 1000 * 100),
        ("for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++)", 1000 * 1001 / 2),
        ("for (int i = 0; i < n; i++) for (int j = i + 1; j < n; j++)", 1000 * 999 / 2),
        ("for (int i = 0; i < n; i++) for (int k = i; k < n; k++) for (int j = 0; j < m; j++)", 500500 * 100),
        ("for (int i = low; i < n; i++) for (int j = low; j < n; j++)", 10 * 10),
    ],
)
def test_the_work_is_close_to_the_number_of_iterations(loops, iterations):
    nest = parse_nest(f"void f(int n, int m, int low, int *a) {{ {loops} a[j] = i; }}")

    work = nest.site.work.evaluate({symbol: SIZES[symbol.name] for symbol in nest.site.work.symbols})

    assert 0.9 * iterations <= work <= 1.1 * iterations


def test_a_minor_loop_is_left_out_as_a_whole():
    nest = parse_nest("""void f(int n, int m, int low, int *a) {
        for (int i = low; i < n; i++) { a[i] = 0; for (int j = 0; j < m; j++) a[j] = i; } }""")

    work = nest.site.work.evaluate({symbol: SIZES[symbol.name] for symbol in nest.site.work.symbols})

    assert work == 10 * 100
