"""Iterations run side by side only where that keeps the dataflow."""

import pytest
from small_nests import OMP, I, J, K, applied, assert_keeps_dataflow, refusal_of

from loopwright.backends.c.rewrite import render
from loopwright.ir import tree
from loopwright.transform.vector.unfuse import unfusings

BEFORE = "#define SCALED(x) (t * (x))\n#define ADD(x) t += x\n"
UPDATE = "a[i][j] += b[j][i];"
SUM = f"{I} {{ float s = w[i] * 2;\n{J} s += a[i][j];\nv[i] += s; }}"
LEGAL = [
    ("unroll(i,3)", "for (int i = 1; i < n; i += 2) v[i] += v[i - 2];"),
    ("unroll(i,3)", "for (int i = n; i > 0; i -= 2) v[i] += v[i + 2];"),
    ("unroll(i,4)", "for (int i = 0; i < 4; i++) v[i] += v[i - 1];"),
    ("jam(i,3)", SUM),
    ("vectorize(i,4)", SUM),
    ("strip(i,4); sink(i)", SUM),
    ("vectorize(i,2)", f"{I} {J} {{ float t = a[i][j] * 2;\nb[i][j] += t; }}"),
    ("vectorize(i,2)", f"{I} {{ float t = v[i] * 2;\n{J} b[i][j] += t; }}"),
    ("vectorize(i,2)", f"{I} {{ float t; {J} {{ if (j == 0) t = v[i] * 2;\nb[i][j] += t; }} }}"),
    ("jam(i,3)", f"{I} for (int j = i; j < m; j++) {UPDATE}"),
    ("jam(i,3)", f"{I} {K} for (int j = i; j >= 0; j--) c[i][k][j] += 1;"),
    ("jam(i,2)", f"{I} {{ {K} b[k][i] += 1;\nfor (int j = i; j < m; j += 2) a[i][j] += 1; }}"),
    ("jam(i,2)", f"{I} {K} {{ b[k][i] += 1;\nfor (int j = i; j < m; j += 2) a[i][j] += 1; }}"),
    ("jam(i,3)", f"{I} {{ {K} b[k][i] += 1;\nfor (int j = i % 2; j < m; j++) a[i][j] += 1; }}"),
    ("jam(i,2)", f"{I} {J} a[i][j] += a[i][j - 1] + a[i - 1][j];"),
]


@pytest.mark.parametrize(("schedule", "body"), LEGAL)
def test_a_legal_step_keeps_the_dataflow(schedule, body):
    assert_keeps_dataflow(schedule, body)


HIDDEN = f"{I} {{ float t = v[i]; {J} a[i][j] = SCALED(2); }}"
NOT_SHARED = "no inner loop that its iterations could share"
NO_SUM = "adds to no variable of its own"
REFUSED = [
    ("jam(i,2)", HIDDEN, "a macro uses `t` by name"),
    ("unroll(i,2)", HIDDEN, "a macro uses `t` by name"),
    ("jam(i,4096)", f"{I} {J} {UPDATE}", "limit of 2000 statements"),
    ("unroll(i,2); unroll(i,2)", "for (int i = 1; i < n; i *= 2) v[i] = 0;", "unrolled already"),
    (
        "unroll(i,2)",
        f"float s = 0;\n#pragma omp parallel for reduction(+:s)\n{I} s += v[i]; w[0] = s;",
        "shared out differently",
    ),
    ("sink(i)", f"{OMP} {I} {J} {UPDATE}", "keeps i outermost"),
    # A test that differs between the iterations of a group cannot be made once for all of them.
    ("jam(i,2)", f"{I} if (v[i] > 0) {J} {UPDATE}", NOT_SHARED),
    ("jam(i,2)", f"{I} {{ float t = v[i]; if (t > 0) {J} {UPDATE} }}", NOT_SHARED),
    ("jam(i,2)", f"{I} if (w[0] + a[3][3] > 0) {J} {{ v[i] = 1; {UPDATE} }}", NOT_SHARED),
    ("sink(i)", f"{I} if (w[0] > 0) {J} {UPDATE}", NOT_SHARED),
    ("jam(i,2)", f"{I} for (int j = i; j < m; j += 2) {UPDATE}", NOT_SHARED),
    ("accumulate(j,4)", f"{I} {{ unsigned s = 0; {OMP} {J} s += 1; at[i] = s; }}", "not a plain innermost"),
    ("accumulate(j,4)", f"{I} {{ unsigned s = 0; {J} {K} s += 1; at[i] = s; }}", "not a plain innermost"),
    ("accumulate(j,4)", f"{I} {{ int s = 0; {J} s += at[j]; v[i] = s; }}", NO_SUM),
    ("accumulate(j,4)", f"{I} {{ unsigned short s = 1; {J} s *= (unsigned)at[j]; v[i] = s; }}", NO_SUM),
    ("accumulate(j,4)", f"{I} {{ unsigned s = 0; {J} {{ s += 1; s *= 3; }} at[i] = s; }}", NO_SUM),
    ("accumulate(j,4)", f"{I} {{ unsigned s[2] = {{0}}; {J} s[0] += 1; at[i] = s[0]; }}", NO_SUM),
    ("accumulate(j,4)", f"{I} {{ unsigned t = 0; {J} ADD(1); at[i] = t; }}", "a macro uses `t` by name"),
    ("unfuse(j)", f"{I} {J} v[i] += a[i][j];", "no floating-point sum of products"),
    ("unfuse(j)", f"{I} {J} a[i][j] += v[i] * w[j];", "no floating-point sum of products"),
    ("unfuse(j)", f"{I} {J} v[i] = a[i][j] * w[j];", "no floating-point sum of products"),
]


@pytest.mark.parametrize(("schedule", "body", "reason"), REFUSED)
def test_an_illegal_step_is_refused(schedule, body, reason):
    assert reason in refusal_of(schedule, body, BEFORE).reason


def test_a_group_shares_a_test_that_is_the_same_for_all_its_iterations():
    nest = applied("jam(i,2)", f"{I} if (w[0] > 0) {J} {UPDATE}")

    assert len(tree.find(nest, "j")[0].body) == 2


def test_a_test_is_not_shared_if_a_store_may_alias_what_it_reads():
    before = "float *p, *q;\n"

    assert NOT_SHARED in refusal_of("jam(i,2)", f"{I} if (*q > 0) {J} p[at[j]] = 0;", before).reason


def test_an_exact_sum_does_not_hide_that_an_earlier_one_was_reordered():
    body = f"{I} {{ unsigned c = 0; float s = 0; {J} s += w[j]; {K} c += 1; v[i] = s / c; }}"

    assert not applied("accumulate(k,4)", body, reassociate=True).reassociated
    assert applied("accumulate(j,4); accumulate(k,4)", body, reassociate=True).reassociated


def test_a_floating_point_sum_beside_an_unsigned_one_needs_leave_and_is_reported():
    body = f"{I} {{ unsigned c = 0; float s = 0; {J} {{ c += 1; s += w[j]; }} v[i] = s / c; }}"

    assert "--reassociate" in refusal_of("accumulate(j,4)", body).remedy
    nest = applied("accumulate(j,4)", body, reassociate=True)
    assert (nest.reordered, nest.reassociated) == (True, True)


@pytest.mark.parametrize(
    ("statement", "unfused"),
    [
        ("v[i] += a[i][j] * w[j];", "v[i] += a[i][j] * w[j] * one;"),
        ("v[i] = v[i] + a[i][j] * w[j];", "v[i] = v[i] + a[i][j] * w[j] * one;"),
        ("v[i] = a[i][j] * w[j] + v[i];", "v[i] = a[i][j] * w[j] * one + v[i];"),
    ],
)
def test_unfusing_multiplies_the_product_by_a_hidden_one(statement, unfused):
    body = f"{I} {J} {{ {statement} b[i][j] = 0; }}"

    assert unfused in render(applied("unfuse(j)", body)).text
    assert [str(step) for step in unfusings(applied("", body))] == ["unfuse(j)"]
