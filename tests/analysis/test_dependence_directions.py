"""The dependences that loops carry."""

import pytest
from support import parse_nest

from loopwright.analysis.dependences import dependences

FILE = """\
struct cell {{ int x, y; }} s[99][99];
union word {{ int i[99][99]; float f[99][99]; }} u;
int a[99][99], total;
int peek(void) {{ return total; }}
void f(int n, int m, int *p, int *index) {{
    for (int i = 1; i < n; i++)
        for (int j = 1; j < m; j++) {{ {} }}
}}
"""


def carried(body):
    nest = parse_nest(FILE.format(body))
    return [d for d in dependences(nest, nest.body[0], ()) if "<" in d.direction]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[i][j] = a[i - 1][j + 1];", {("flow", "<>")}),
        ("a[i][j] = a[i + 1][j];", {("anti", "<=")}),
        ("a[0][j] = i;", {("output", "<=")}),
        ("a[2 * i][j] = a[2 * i + 1][j - 1];", set()),
        ("a[i][j] = a[i + n][j];", set()),
        ("if (j == 1) a[i][0] = 1;", set()),
        ("p[i * m + j] = p[(i - 1) * m + j];", {("flow", "<=")}),
        ("int *row = p + i * m; row[j] = row[j - 1];", {("flow", "=<")}),
        ("s[i][j].x = s[i - 1][j + 1].y;", set()),
        ("int t = a[i][j]; t *= t; a[i][j] = t;", set()),
        ("a[i][j] = a[i][j - 1 + (unsigned long)0];", {("flow", "=<")}),
    ],
)
def test_exact_directions(body, expected):
    assert {(d.kind, "".join(d.direction)) for d in carried(body)} == expected


@pytest.mark.parametrize(
    "body",
    [
        "u.i[i][j] = u.f[i - 1][j + 1];",
        "a[0][index[j]] = i;",
        "p[i * j] = 1;",
        "a[i][j] = a[i - 1][j + 18446744073709551615ul];",
        "__typeof__(p) q = &a[i][j]; q[0] = a[i - 1][j + 1];",
        "__auto_type q = &a[i][j]; q[0] = a[i - 1][j + 1];",
    ],
)
def test_what_cannot_be_ruled_out_is_a_possible_dependence(body):
    assert any(d.direction == ("<", ">") and not d.proven for d in carried(body))


def test_a_pointer_declared_with_typeof_may_point_into_anything():
    nest = parse_nest("""\
        void f(int n, int *a) {
            __typeof__(a) next = a + 1;
            for (int i = 0; i < n; i++) a[i] = next[i];
        }""")

    assert any(d.carried for d in dependences(nest, nest.body[0], ()))


def test_a_global_is_one_object_however_it_is_declared():
    nest = parse_nest("""\
        int total;
        static int peek(void) { return total; }
        void f(int n, int *restrict a) {
            extern int total;
            for (int i = 0; i < n; i++) { a[i] = peek(); total = i; }
        }""")

    assert any(d.kind == "flow" and d.carried for d in dependences(nest, nest.body[0], ()))


def test_a_descending_loop_reverses_the_kind():
    nest = parse_nest("void f(int n, int *a) { for (int i = n; i > 0; i--) a[i] = a[i - 1]; }")

    assert [(d.kind, d.direction) for d in dependences(nest, nest.body[0], ())] == [("anti", ("<",))]


@pytest.mark.parametrize(("ctype", "kind"), [("float", "float"), ("unsigned", "int"), ("int", None)])
def test_only_sums_that_cannot_overflow_are_reductions(ctype, kind):
    nest = parse_nest(f"void f(int n, {ctype} *restrict s) {{ for (int i = 0; i < n; i++) s[0] += i; }}")

    assert {d.reduction for d in dependences(nest, nest.body[0], ())} == {kind}
