"""Where a subscript is not affine, the extent that a guard checks still covers every element that is read."""

import pytest
from support import output_of, parse_nest

KERNEL = """\
void f(int n, int m, const unsigned char *byte, const int *in, int *out) {{
    for (int i = 0; i < n; i++) {{ {} out[i] = in[{}]; }}
}}
"""
# Each element of `in` is its own index, so `out` records the subscripts.
DRIVER = """\
#include <stdio.h>
int main(void) {
    static int in[2000], out[20];
    unsigned char byte[20];
    for (int k = 0; k < 2000; k++) in[k] = k - 1000;
    for (int k = 0; k < 20; k++) byte[k] = 255 * (k % 2);
    f(20, 7, byte, in + 1000, out);
    for (int k = 0; k < 20; k++) printf("%d ", out[k]);
}
"""


def extent(before, subscript):
    nest = parse_nest(KERNEL.format(before, subscript))
    found = {e.base.text: e for pair in nest.assumptions.apart for e in pair}.get("in")
    sizes = {"n": 20, "m": 7}
    return found and [end.evaluate({s: sizes[s.name] for s in end.symbols}) for end in found.elements]


@pytest.mark.parametrize(
    ("before", "subscript", "ends"),
    [
        ("", "byte[i]", [0, 255]),
        ("", "out[i] % m", [-6, 6]),
        ("", "(byte[i] >> 4) * 2 - 3", [-3, 27]),
        ("", "n - (i * i & 7)", [13, 20]),
        ("", "(i + 1) % m * n", [0, 120]),
        ("int k = i - 3;", "k < 0 ? 0 : k >= m ? m - 1 : k", [0, 6]),
        ("int k = i - 3; if (k < 0) k = 0; if (k >= m) { k = m - 1; }", "k", [0, 6]),
        (
            "int k = byte[i] * 1.5 - 9; if (k < 0) k = 0; else if (k > 99) k = 99; int at = k * 2;",
            "at",
            [0, 198],
        ),
        ("int k = byte[i], at = k; k = 0;", "at", [0, 255]),
    ],
)
def test_the_extent_covers_the_subscripts(before, subscript, ends, tmp_path):
    read = list(map(int, output_of(KERNEL.format(before, subscript) + DRIVER, tmp_path).split()))

    assert extent(before, subscript) == ends
    assert ends[0] <= min(read) <= max(read) <= ends[1]


@pytest.mark.parametrize(
    ("before", "subscript"),
    [
        ("", "out[i]"),
        ("int k = byte[i]; k += out[i];", "k"),
        ("int k = byte[i]; for (int j = 0; j < m; j++) k *= 2;", "k"),
        ("int k = out[i]; if (k < 0) k = 0;", "k"),
        ("int k = out[i]; if (m) k = byte[i];", "k"),
        ("int k = out[i]; if (m) out[0] = 1; else k = 0;", "k"),
        ("int k = byte[i];", "(k = out[i]) ? k : 0"),
    ],
)
def test_an_unbounded_subscript_has_no_extent(before, subscript):
    assert extent(before, subscript) is None
