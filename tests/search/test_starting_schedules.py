"""The schedules that a search starts from, and those that it takes from similar nests."""

import pytest
from support import parse_nest

from loopwright.backends.c.rewrite import render
from loopwright.search.space import Space
from loopwright.search.structural_hash import StructuralHash
from loopwright.transform.schedule import Schedule

HEAD = "void kernel(int n, int m, double a[restrict n][n], double b[restrict n][n], double c[restrict n][n])"
EVERY = "for (int {0} = 1; {0} < n - 1; {0}++)"
ROWS, COLUMNS, DEPTH = map(EVERY.format, "ijk")
PRODUCT = f"{ROWS} {COLUMNS} {DEPTH} c[i][j] += a[i][k] * b[k][j];"
RELAXATION = f"for (int t = 0; t < m; t++) {ROWS} {COLUMNS} a[i][j] = a[i-1][j+1] + a[i][j-1] + a[i+1][j+1];"


def nest_of(body):
    return parse_nest(f"{HEAD} {{\n{body}\n}}", cflags="-O3")  # vectors of 16 bytes


@pytest.mark.parametrize(
    ("body", "family", "expected"),
    [
        (
            PRODUCT,
            "panel",
            "interchange(i,j); replace(k); vectorize(j,6); vectorize(j.rest,2); pack(b,i); jam(i,4)",
        ),
        (
            f"{ROWS} {DEPTH} for (int j = 0; j <= i; j++) c[i][j] += a[i][k] * a[j][k];",
            "panel",
            (
                "interchange(k,j); interchange(i,j); replace(k); "
                "vectorize(j,6); vectorize(j.rest,2); pack(a,i); jam(i,4)"
            ),
        ),
        (RELAXATION, "wavefront", "wavefront(t,8,2)"),
        (RELAXATION, "pipeline", "skew(i,j,2); jam(i,4)"),
        (f"{DEPTH} {ROWS} {COLUMNS} a[i][j] += a[i][k] * a[k][j];", "pivot", "split(j,k)"),
        (f"{ROWS} {{ {COLUMNS} a[i][j] = b[i][j]; {DEPTH} c[i][k] = a[i][k + 1]; }}", "fusion", "fuse(j,k)"),
    ],
)
def test_the_first_of_a_family(body, family, expected):
    space = Space(nest_of(body), "default")

    first = next(space.seeds()[family])

    assert str(first) == expected
    assert render(space.nest(first)).text


def test_isl_finds_the_skews_that_let_a_relaxation_be_tiled():
    space = Space(nest_of(RELAXATION), "default")

    skewed, tiled = space.seeds()["isl"]

    assert {step.name for step in skewed.steps} == {"skew"}
    assert str(tiled) == f"{skewed}; tile(t,i,j,32,32,256)"


def test_threads_go_to_the_outermost_loop_that_allows_them():
    space = Space(nest_of(PRODUCT), "default")

    assert str(space.threaded(Schedule())) == "parallel(i)"
    assert str(space.threaded(Schedule.parse("reorder(k,i,j)"))).endswith("; parallel(i)")


def test_a_schedule_carries_over_to_a_nest_with_other_names_and_sizes():
    other = """
        void f(long rows, long cols, double *out, double *left, double *secret) {
            for (long r = 0; r < rows; r++)
                for (long c = 0; c < cols; c++)
                    for (long s = 0; s < rows; s++)
                        out[r * cols + c] += left[r * rows + s] * secret[s * cols + c];
        }"""
    mine, theirs = StructuralHash(nest_of(PRODUCT)), StructuralHash(parse_nest(other))

    text = theirs.anonymous(
        Schedule.parse("interchange(r,c); vectorize(c,8); pack(secret,r); unroll(s.rest,2)")
    )

    assert (
        mine.digest == theirs.digest != StructuralHash(nest_of(PRODUCT.replace("b[k][j]", "b[j][k]"))).digest
    )
    assert "secret" not in text
    assert str(mine.adopted(text)) == "interchange(i,j); vectorize(j,8); pack(b,i); unroll(k.rest,2)"
    assert mine.adopted("unroll(loop7,2)") is None
