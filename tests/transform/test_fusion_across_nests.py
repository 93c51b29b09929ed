"""Fusing nests that follow each other: what is exact, what is guarded, and what is refused."""

import re

import pytest
from comparing import same_output
from support import find, output_of, request, rewrite

from loopwright.analysis.nests import join_nests
from loopwright.errors import InputError
from loopwright.sandbox import Runner
from loopwright.tuning.adjacent_nests import find_fusible_runs
from loopwright.tuning.explain import explain
from loopwright.tuning.variants import apply, variants

PRODUCTS = """
    int i, j;
    for (i = 0; i < n; i++)
        for (j = 0; j < m; j++)
            b[i] += a[i * m + j] * 0.5;
    /* And by columns. */
    for (i = 0; i < m; i++)
        for (j = 0; j < n; j++)
            c[i] += a[j * m + i] * 0.25;
    return 0;
"""
# Every size includes the empty one, and the arrays are passed apart, as one, and overlapping.
MAIN = """
int main(void) {
    static double data[3][200];
    int places[][3] = {{0, 200, 400}, {0, 200, 0}, {0, 200, 1}, {0, 0, 400}, {0, 200, 201}};
    int n, m, at, k;
    for (n = 0; n < 12; n += 1 + n)
        for (m = 0; m < 12; m += 1 + m)
            for (at = 0; at < 5; at++) {
                double *all = (double *)data, sum = 0;
                for (k = 0; k < 600; k++) all[k] = 1.0 / (k + 3);
                k = kernel(n, m, all + places[at][0], all + places[at][1], all + places[at][2]);
                printf("%d ", k);
                for (k = 0; k < 600; k++) sum = sum * 0.99 + all[k];
                printf("%a\\n", sum);
            }
    return 0;
}
"""


def program(body, before=""):
    head = "int kernel(int n, int m, double *a, double *b, double *c) {"
    return f"{before}\n{head}\n    (void)n, (void)m, (void)a, (void)b, (void)c;{body}}}\n{MAIN}"


def passes(between="", first="i = 0; i < n; i++", second="i = 0; i < n; i++", result="0"):
    return f"""
    int i = -1;
    for ({first})
        b[i] = a[i] * 2;
{between}
    for ({second})
        c[i] = b[i] + 1;
    return {result};
"""


EXACT = {
    "after an interchange": (PRODUCTS, "interchange(i#2,j#2); fuse(i,j#2); fuse(j,i#2); jam(i,2)"),
    "other bounds, and the counter read afterwards": (
        passes(second="i = 1; i < m; i++", result="i"),
        "fuse(i,i#2)",
    ),
    "each counter read afterwards": (
        """
    int i = -1, k = -2;
    for (i = 0; i < n; i++) b[i] = a[i] * 2;  // doubled
    for (k = 0; k < m; k++) c[k] = b[k] + 1;
    return 100 * i + k;
""",
        "fuse(i,k)",
    ),
    "a blur that may be in place": (
        """
    for (int i = 1; i < n; i++) b[i] = a[i - 1] + a[i + 1];
    for (int i = 1; i < n; i++) c[i] = b[i - 1] + b[i + 1];
    return 0;
""",
        "fuse(i,i#2)",
    ),
    "a scalar that is private to one and a result of the next": (
        """
    double t = 0;
    for (int i = 0; i < n; i++) { t = a[i] * 3; b[i] = t * t; }
    for (int i = 0; i < n; i++) { t = b[i] + 1; c[i] = t; }
    for (int k = 0; k < n; k++) { int i = k + 1; a[k] = c[k] * i; }
    return 0;
""",
        "fuse(i,i#2); fuse(i,k)",
    ),
}


@pytest.mark.parametrize("case", EXACT)
def test_fused_nests_compute_the_same(tmp_path, case):
    body, schedule = EXACT[case]
    new = same_output(tmp_path, program(body), schedule)
    assert new.count("} else") == 1
    assert all(new.count(comment) == 2 for comment in re.findall(r"/\* And.*|// .*", body))


def test_fused_nests_stay_c89(tmp_path):
    same_output(tmp_path, program(PRODUCTS), "interchange(i#2,j#2); fuse(i,j#2); jam(i,4)", "-std=c89")


def test_only_a_step_that_spans_nests_gives_them_one_guard():
    asked = request(program(PRODUCTS), function="kernel")
    _, apart = apply(asked, Runner(), "jam(i,2); interchange(i#2,j#2)")
    _, (together,) = apply(asked, Runner(), "interchange(i#2,j#2); fuse(i,j#2)")
    overlaps = [{guard for guard in each.guards if "overlap" in guard} for each in (*apart, together)]
    assert [len(each) for each in overlaps] == [1, 1, 3]


SIZED = "struct box { int n, d; };\nstatic struct box box;"
REFUSED = {
    "a statement": (passes("    b[0] = 1;"), "does not follow"),
    "a pragma": (passes("#pragma GCC diagnostic push"), "`#pragma` stands between"),
    "another build's statement": (passes("#ifdef RESET\n    b[0] = 0;\n#endif"), "`#ifdef` stands between"),
    "a new meaning": (passes("#define b a"), "`#define` stands between"),
    "a macro that is empty here": (passes("    TRACE"), "TRACE"),
    "a parallel loop": (passes("#pragma omp parallel for"), "i#2 is parallel"),
    "a start at the last one's end": (
        passes(second="int k = i; k < m; k++").replace("c[i] = b[i]", "c[k] = b[k]"),
        "its last value is needed",
    ),
    "the last one's counter in the body": (
        passes(second="int k = 0; k < n; k++").replace("c[i] = b[i]", "c[k] = b[i]"),
        "its last value is needed",
    ),
    "the last one's counter in another build's check": (
        passes(second="int k = 0; k < n; k++").replace("c[i] = b[i] + 1;", "{ CHECK(i == n); c[k] = b[k]; }"),
        "its last value is needed",
    ),
    "a bound that the first changes": (
        """
    for (int i = 0; i < n; i++) m += a[i] > 0.1;
    for (int k = 0; k < m; k++) b[k] = a[k];
""",
        "its test `k < m`",
    ),
    "a field that the first changes": (
        """
    for (int i = 0; i < n; i++) box.n += a[i] > 0.1;
    for (int k = 0; k < box.n; k++) b[k] = a[k];
""",
        "its test `k < box.n`",
    ),
    "a divisor that the first may set": (
        """
    int *fields = (int *)a;
    struct box *p = (struct box *)b;
    for (int i = 0; i < n; i++) fields[i] = 2;
    for (int k = 0; k < m / p->d; k++) c[k] = 1;
""",
        "works out its sizes",
    ),
    "a sum that the second needs whole": (
        """
    double sum = 0;
    for (int i = 0; i < n; i++) sum += a[i];
    for (int k = 0; k < n; k++) b[k] = a[k] / sum;
""",
        "from `sum` to `sum` may reach back by any distance",
    ),
    "a running index": (
        """
    int at = 0;
    for (int i = 0; i < n; i++) b[at++] = a[i];
    for (int k = 0; k < n; k++) b[at++] = a[k];
""",
        "may reach back by any distance",
    ),
    "a counter that is read afterwards, and hidden": (
        passes(second="int k = 0; k < n; k++", result="i").replace(
            "c[i] = b[i] + 1;", "for (int i = 0; i < m; i++) c[k] += b[k];"
        ),
        "declares another `i`",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_stands_in_the_way_is_named(case):
    body, reason = REFUSED[case]
    second = "k" if "int k" in body else "i#2"
    with pytest.raises(InputError, match=re.escape(reason)):
        rewrite(
            program(body, f"#define TRACE\n#define CHECK(test) (void)0\n{SIZED}"),
            f"fuse(i,{second})",
            function="kernel",
            cflags="-fopenmp",
        )


def test_a_loop_under_an_if_is_not_joined_to_the_one_after_it():
    plain = program(passes().replace("int i = -1;", "int i;\n    if (m)"))
    hidden = program(passes().replace("int i = -1;", "int i;\n#ifdef CHECKED\n    if (m)\n#endif"))
    for source, reason in ((plain, "does not follow"), (hidden, "may govern it alone")):
        with pytest.raises(InputError, match=reason):
            rewrite(source, "fuse(i,i#2)", function="kernel")


def test_a_runs_outline_takes_what_any_part_reads_first_and_leaves_what_is_read_after_all():
    body = """
    double t = 0, u = 0, sum = 0;
    for (int i = 0; i < n; i++) { t = a[i]; u += t; }
    for (int k = 0; k < m; k++) sum += b[k] * u;
    return sum;
"""
    live = {v.name: v for v in join_nests(find(program(body), function="kernel")).outline().live_ins}
    assert {name for name, v in live.items() if v.read} == {"n", "m", "a", "b", "u", "sum"}
    assert {name for name, v in live.items() if v.result} == {"sum"}


def test_explain_lists_fusions_with_the_next_nest_or_why_not():
    first, second = explain(request(program(PRODUCTS), function="kernel"), Runner())
    assert {"fuse(i,i#2)", "interchange(i#2,j#2); fuse(i,j#2)"} <= set(first.legal)
    assert not any("fuse" in step for step in second.legal)
    for case in ("a pragma", "a sum that the second needs whole"):
        body, reason = REFUSED[case]
        first, _ = explain(request(program(body), function="kernel"), Runner())
        assert any(reason in refusal.reason for refusal in first.refusals)


def test_variants_offer_fusions_that_replay_and_compute_the_same(tmp_path):
    source = "#include <stdio.h>\n" + program(PRODUCTS)
    fused = [v for v in variants(request(source, function="kernel"), Runner(), 15) if "fuse" in v.schedule]
    assert len(fused) == 5
    assert all(rewrite(source, each.schedule, function="kernel") == each.text for each in fused)
    assert output_of(fused[-1].text, tmp_path) == output_of(source, tmp_path)


def test_a_run_is_promising_as_far_as_it_reuses_a_stream_and_can_be_fused():
    body = """
    double sum = 0;
    for (int i = 0; i < n; i++) b[i] = a[i] * 2;
    for (int i = 0; i < n; i++) c[i] = b[i] + 1;
    for (int i = 0; i < n; i++) sum += a[i];
    for (int i = 0; i < n; i++) a[i] /= sum;
    for (int i = 0; i < n; i++) b[i] = a[i];
    for (int i = 0; i < n; i++) c[i] = 0;
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) c[i] += a[j];
"""
    runs = find_fusible_runs(find(program(body), function="kernel"))
    assert [run.found.label for run in runs] == ["i+i#2+i#3", "i#4+i#5"]
