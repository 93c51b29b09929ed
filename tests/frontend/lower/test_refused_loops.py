"""A loop that cannot be rewritten says where and why, and costs that loop alone."""

import pytest
from support import find

from loopwright.analysis import sets
from loopwright.frontend.c.locate import MAX_LOOP_DEPTH, MAX_NEST_TOKENS

FILE = """\
#define CLEAR(a) for (int i = 0; i < n; i++) a[i] = 0
#ifdef TRACE
#define NOTE(x) count++
#else
#define NOTE(x)
#endif
int count, g;
void work(void);
void f(int n, int *a, volatile int *port) {{
    {}
    for (int last = 0; last < n; last++) a[last] = 0;
}}
"""


@pytest.mark.parametrize(
    ("loop", "line", "words"),
    [
        ("CLEAR(a);", 10, "a macro holds part of this loop"),
        ("do a[--n] = 0; while (n);", 10, "a `do` loop"),
        ("for (int i = 0; i < n; i++) {\n#ifdef X\na[i] = 1;\n#endif\n}", 11, "`#ifdef` stands inside"),
        ("for (int i = 0; i < n; i++) { a[i] = 1; NOTE(i); }", 10, "`NOTE` several meanings"),
        ("for (int i = 0; i < n; i++) { static int s; a[i] = s++; }", 10, "static declaration of `s`"),
        ("for (int i = 0; i < n; i++) { if (a[i]) goto next; a[i] = 1; next:; }", 10, "a label"),
        ("#pragma omp simd\nfor (int i = 0; i < n; i++) a[i] = 1;", 11, "`#pragma omp simd`"),
        ("for (int i = 0; i < n; i++)\nwork();", 11, "the call to `work`"),
        ("for (int i = 0; i < n; i++) *port = i;", 10, "`*port` is volatile"),
        ("for (int i = 0; i < n; i++) if (a[i]) break;", 10, "the `break` on line 10"),
        ("for (g = 0; g < n; g++) a[g] = 1;", 10, "counter `g` is global"),
        ("for (int i = 1; i < n; i *= 2) a[i] = 1;", 10, "its step `i *= 2`"),
        ("for (int i = 0; i < n; i++) a[a[i]]++;", 10, "`a[a[i]]` is not affine"),
        ("for (int i = 0; i < 300; i = (unsigned char)(i + 1)) a[i] = 1;", 10, "its step"),
        ("for (unsigned i = n; i >= 0; i--) a[i] = 1;", 10, "may wrap around"),
        ("for (int i = 0; i < 9; i++) { int h(void) { return 1; } a[i] = h(); }", 10, "the parser"),
    ],
)
def test_a_refusal_names_its_line_and_construct(loop, line, words):
    *refused, last = sorted(find(FILE.format(loop)), key=lambda found: found.line)

    said = [(refusal.line, refusal.reason) for found in refused for refusal in found.refusals]
    assert any(at == line and words in reason for at, reason in said), said
    assert (last.label, last.refusals) == ("last", ())
    assert last.nest is not None


def test_a_collapsed_nest_stays_whole():
    (found,) = find("""\
        void f(int n, int a[n][n]) {
            #pragma omp parallel for collapse(2)
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++) a[j][i] = 0;
        }""")

    assert found.nest is None
    assert "collapse(2)" in found.refusals[0].reason


def test_the_loops_within_the_limit_of_depth_are_still_analysed():
    loops = "".join(f"for (int i{d} = 0; i{d} < 2; i{d}++)\n" for d in range(MAX_LOOP_DEPTH + 1))

    outer, inner = find(f"void f(int *a) {{\n{loops} a[i0] = 1;\n}}")

    assert f"{MAX_LOOP_DEPTH} loops deep" in outer.refusals[0].reason
    assert (inner.nest.site.label, inner.refusals) == ("i1", ())


def test_a_nest_beyond_the_limit_of_size_is_refused():
    body = "a[i] += 1;\n" * (MAX_NEST_TOKENS // 6)

    (found,) = find(f"void f(int n, int *a) {{ for (int i = 0; i < n; i++) {{ {body} }} }}")

    assert f"{MAX_NEST_TOKENS} tokens" in found.refusals[0].reason


def test_a_nest_beyond_the_limit_of_isl_effort_is_refused(monkeypatch):
    monkeypatch.setattr(sets, "MAX_OPERATIONS", 1)

    (found,) = find("void f(int n, int *a) { for (int i = 7919; i < n; i++) a[i] = 0; }")

    assert found.nest is None
    assert "limit of effort" in found.refusals[0].reason
