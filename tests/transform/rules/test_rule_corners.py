"""Awkward but legal C, on which a rule must keep the results or be refused."""

import pytest
from support import output_of, rewrite

from loopwright.errors import InputError

COMPILER = ["gcc", "-w", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
MAIN = """
int printf(const char *, ...);
int main(void) {
    static int v[400], w[400];
    for (int at = 0; at < 7 * 7; at++) {
        for (int i = 0; i < 400; i++) v[i] = i % 11, w[i] = i % 13;
        unsigned long sum = kernel(at / 7 - 2, at % 7 - 2, at % 5, v + 200, w + 200);
        for (int i = 0; i < 400; i++) sum = sum * 31 + v[i] * 7 + w[i];
        printf("%lu\\n", sum);
    }
}
"""
EACH = "for (int i = 0; i < n; i++)"
TWICE = "#define TWICE(s) s s"
NEXT = "static int f(int x) { return x + 1; }"
SWAP = "a = b; b = s; }"


def program(before, body):
    header = "long kernel(int n, int m, unsigned u, int *v, int *w)"
    return f"{before}\n{header} {{\nlong r = 0;\n{body}\nreturn r;\n}}\n{MAIN}"


@pytest.mark.parametrize(
    ("step", "before", "body"),
    [
        # The start and the limit differ in signedness.
        ("normalise(i)", "", "for (unsigned i = 10; i > m; i--) v[i] = 1;"),
        ("normalise(i)", "", "for (long i = n; i < u; i += 2) v[i] = 1;"),
        ("collapse(i)", "", "for (long i = n; i < u; i++) for (long j = u; j < m; j++) v[i * 8 + j]++;"),
        ("lift(t,i)", "", "for (unsigned i = 0; i < m; i++) { int t = n; if (i > 6) break; v[i] = t; }"),
        # A comma needs its brackets.
        ("lift(t,i)", "", f"{EACH} {{ int t = (m, u); v[i] = t; }}"),
        ("lower(t,i)", "", f"int t; t = (m, u); {EACH} v[i] = t;"),
        ("count(loop)", "", "int i; i = (m, 1); while (i < n) { v[i] = 1; i++; }"),
        ("inline(f,i)", "static int f(int x) { return x++, x * 2; }", f"{EACH} v[i] = f((m, i));"),
        # Text that is moved or removed.
        ("count(loop)", "#define K 1", "int i = K;\n#undef K\n#define K 2\nwhile (i < n) { v[i] = K; i++; }"),
        ("count(p)", "", "int *p; for (p = ({ int *q = v; q; }); p < v + n; p++) *p = 1;"),
        ("unindex(k,i)", TWICE, f"int k = 0; {EACH} {{ TWICE(v[k] = i; k++;) }} r = k;"),
        ("unswap(i)", "", f"int *a = v, *b = w; {EACH} {{ *b = i; int i = *a; b[1] = i; int *s = a; {SWAP}"),
        # Types.
        ("count(loop)", "", "int (*p)[3] = (void *)v, (*e)[3] = (void *)(v + u); while (p < e) **p++ = 9;"),
        ("flatten(a,i)", "", f"int *const a[2][2] = {{{{v, w}}, {{w, v}}}}; {EACH} r += a[i & 1][1][i];"),
        ("unindex(q,i)", "", f"int k = u + 1, (*q)[k] = (void *)v; {EACH} {{ **q = i; q++; }}"),
        (
            "inline(f,i)",
            "struct s { int k; }; static int f(int k, struct s *s, int a[][s->k + k]) { return a[1][0]; }",
            f"struct s q = {{2}}; {EACH} v[i] = f(i, &q, (void *)w);",
        ),
    ],
)
def test_a_rule_keeps_the_results(step, before, body, tmp_path):
    source = program(before, body)
    texts = (source, rewrite(source, step, function="kernel"))

    assert len({output_of(text, tmp_path, compiler=COMPILER) for text in texts}) == 1


@pytest.mark.parametrize(
    ("step", "before", "body", "reason"),
    [
        ("count(p)", "", "for (int *p = v; p != w; p++) if (!*p) break;", "need not lie ahead"),
        ("count(loop)", TWICE, "int i = 0; while (i < n) { TWICE(v[i] = 1; i++;) }", "a macro's call"),
        ("lower(t,i)", "#define K 1", f"int t = K;\n#undef K\n#define K 2\n{EACH} v[i] = t;", "a directive"),
        ("lift(q,i)", "", f"{EACH} {{ m++; int (*q)[m] = (void *)v; q[1][0] = i; }}", "`m`, in the type"),
        ("lower(q,i)", "", f"int (*q)[m] = (void *)v; {EACH} {{ m++; q[1][0] = i; }}", "`m`, in the type"),
        (
            "unindex(k,i)",
            "typedef int T;",
            f"T k = 300; typedef char T; {EACH} v[i] = k++;",
            "`T`, in the type",
        ),
        (
            "select(i)",
            "typedef int T; T x;",
            f"typedef char T; {EACH} if (v[i]) x = 300.5; else x = 2;",
            "`T`, in the type",
        ),
        (
            "unswap(i)",
            "",
            f"int *a = v, *b = w; {EACH} {{ *b = *a; int q = r++, *s = a; {SWAP}",
            "shares its declaration",
        ),
        (
            "unswap(i)",
            "",
            f"int (*a)[n] = (void *)v, (*b)[m] = (void *)w; {EACH} {{ *b[1] = *a[1]; void *s = a; {SWAP}",
            "differ in length",
        ),
        ("inline(f,i)", NEXT, f"char q; {EACH} {{ long q = f(sizeof q); v[i] = q; }}", "it initialises"),
        ("inline(f,i)", NEXT, f"{EACH} v[i] = ({{ f(i); }});", "statement expression"),
        (
            "inline(g,i)",
            f"{NEXT} static int g(int (*h)(int)) {{ return h(1); }}",
            f"{EACH} v[i] = g(f);",
            "has no name",
        ),
        (
            "inline(f,i)",
            "struct c { const int a; }; static struct c f(int x) { struct c c = {x}; return c; }",
            f"{EACH} {{ struct c c = f(i); v[i] = c.a; }}",
            "`const` member",
        ),
    ],
)
def test_a_rule_that_would_change_the_results_is_refused(step, before, body, reason):
    with pytest.raises(InputError) as refusal:
        rewrite(program(before, body), step, function="kernel")

    assert reason in refusal.value.cause
