"""Each step on loops runs the same instances in an order with the same dataflow, or refuses."""

from dataclasses import replace

import pytest
from dataflow import assert_same_dataflow
from small_nests import OMP, I, J, K, applied, assert_keeps_dataflow, nest_of, refusal_of

from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.transform.schedule import Schedule

DOWN = "for (int i = n; i > 0; i--)"
TIME = "for (int t = 0; t < m; t++)"
UPDATE = "a[i][j] += b[j][i];"
CHAIN = "v[i] += v[i - 1];"
LEGAL = [
    ("tile(i,j,2,3)", f"{I} for (int j = 0; j <= i; j++) {UPDATE}"),
    ("tile(i,j,2,3)", f"{I} for (int j = i; j < m; j++) {UPDATE}"),
    ("tile(i,j,3,2)", f"{I} for (int j = n - i; j < 2 * n - i; j++) {UPDATE}"),
    ("tile(i,j,3,2)", f"{I} for (int j = i; j < i + 4; j++) {UPDATE}"),
    ("tile(i,j,3,2)", f"{DOWN} for (int j = i; j >= 0; j--) {UPDATE}"),
    ("tile(i,j,3,2)", f"{DOWN} for (int j = m; j >= i; j--) {UPDATE}"),
    ("strip(i,4); separate(i.outer)", f"{I} {CHAIN}"),
    ("strip(i,3); separate(i.outer)", f"{DOWN} {CHAIN}"),
    ("interchange(i,j)", f"{I} for (int j = i; j < m; j++) {UPDATE}"),
    ("peel(i,2)", f"{I} {CHAIN}"),
    ("peel(i,2)", f"{DOWN} {CHAIN}"),
    ("interior(i,2)", f"{DOWN} {CHAIN}"),
    ("split(k,j)", f"{I} {J} {K} c[i][j][k] += c[i][j][j];"),
    ("skew(i,j); interchange(i,j)", f"{I} {J} a[i][j] += a[i - 1][j + 1];"),
    ("fuse(i,j)", f"{K} {{ {I} a[k][i] += w[i];\n{J} w[j] += a[k][j + 2]; }}"),
    ("fuse(i,j)", f"{K} {{ {DOWN} a[k][i] += w[i];\nfor (int j = m; j > 0; j--) w[j] += a[k][j - 2]; }}"),
    ("wavefront(t,3,2)", f"{TIME} {{ {I} w[i] += v[i - 1] + v[i + 1];\n{K} v[k] += w[k + 2]; }}"),
    ("wavefront(t,2,2,3)", f"{TIME} {I} {K} a[i][k] += a[i - 1][k] + a[i][k + 1] + a[i + 1][k];"),
    ("wavefront(t,2,2)", f"{TIME} {{ {J} a[0][j] += w[t];\n{I} {K} a[i][k] += a[i - 1][k]; }}"),
    ("absorb(i)", f"{I} {{ float t = v[i] * 2;\n{J} a[i][j] += t; }}"),
    ("distribute(i)", f"{I} {{ v[i] += a[0][i - 1];\nw[i] += v[i];\na[0][i] += w[i];\nb[0][i] += v[i]; }}"),
    ("distribute(i)", f"{I} {{ v[i] += w[i - 1];\nb[0][i] += 1;\nw[i] += b[0][i]; }}"),
]


@pytest.mark.parametrize(("schedule", "body"), LEGAL)
def test_a_legal_step_keeps_the_dataflow(schedule, body):
    assert_keeps_dataflow(schedule, body)


def test_the_comparison_of_dataflow_sees_a_reversed_dependence_and_a_lost_iteration():
    nest = nest_of(f"{I} {J} a[i][j] += a[i - 1][j + 1];")

    for wrong in (f"{J} {I}", f"{I} for (int j = 1; j < m; j++)"):
        with pytest.raises(AssertionError):
            assert_same_dataflow(nest, nest_of(f"{wrong} a[i][j] += a[i - 1][j + 1];"))


def test_a_dependence_of_inner_loops_is_not_hidden_by_an_outer_loop_that_does_not_carry_it():
    refusal = refusal_of("reorder(i,k,j)", f"{I} {J} {K} c[i][j][k] = c[i][j - 1][k + 1];")

    assert refusal.dependence.direction == ("=", "<", ">")


STRIDED = "for (int i = 0; i < n; i += 2)"
SUMMING = "float s = 0;\n#pragma omp parallel for reduction(+:s)\n"
REFUSED = [
    ("absorb(i)", f"{I} {J} {UPDATE}", "not some statements and then one loop"),
    ("absorb(i)", f"{I} {{ {K} v[k] = 0; {J} {UPDATE} }}", "not some statements and then one loop"),
    ("parallel(j); absorb(i)", f"{I} {{ float t = v[i]; {J} a[i][j] = t; }}", "not some statements and then"),
    ("absorb(i)", f"{I} {{ v[i] += w[i]; {J} {UPDATE} }}", "do more than set its variables"),
    ("absorb(i)", f"{I} {{ float t = v[i]; {J} a[i][j] = t *= 2; }}", "j changes one of its variables"),
    ("interchange(i,j)", f"{I} for (int j = 0; j < 2 * i; j++) {UPDATE}", "would need a division"),
    ("tile(j,i,4)", f"{I} {J} {UPDATE}", "not perfectly nested in that order"),
    ("tile(i,k,4)", f"{I} {J} {K} {UPDATE}", "not perfectly nested in that order"),
    ("tile(i,j,4)", f"{I} for (int j = i; j < m; j += 2) {UPDATE}", "has a step, and a start that moves"),
    ("tile(i,j,4)", f"{I} {J} a[i][j] = a[i - 1][j + 1];", "direction (<, >)"),
    ("fuse(i,j)", f"{K} {{ {I} v[i] = 0; w[0] = v[1]; {J} v[j] = 1; }}", "does not follow i directly"),
    ("fuse(j,i)", f"{K} {{ {I} v[i] = 0; {J} v[j] = 1; }}", "does not follow j directly"),
    ("fuse(i,j)", f"{K} {{ {DOWN} v[i] = 0; {J} w[j] = 1; }}", "steps are not both 1"),
    ("fuse(i,i#2)", f"{K} {{ {STRIDED} v[i] = 0; {STRIDED} w[i] = 1; }}", "steps are not both 1"),
    ("parallel(i); fuse(i,j)", f"{K} {{ {I} v[i] = 0; {J} w[j] = v[j]; }}", "one of them is parallel"),
    ("peel(i); fuse(i.edge,i)", f"{I} {{ float t = v[i]; w[i] = t * t; }}", "copies of one loop"),
    ("distribute(i); interchange(i.2,j); fuse(i.1,j)", f"{I} {{ v[i] = 0; {J} {UPDATE} }}", "copies of one"),
    ("vectorize(i,4); skew(j,i.lanes.1)", f"{I} {J} {UPDATE}", "runs over lanes"),
    ("vectorize(i,4); peel(i.lanes.1)", f"{I} {J} {UPDATE}", "runs over lanes"),
    (
        "vectorize(i,4); distribute(i.lanes.1); fuse(i.lanes.1.1,i.lanes.1.2)",
        f"{I} {J} {{ a[i][j] = 0; b[i][j] = 1; }}",
        "one of them is parallel",
    ),
    (
        "reorder(i,k,j)",
        f"{OMP} {I} for (int j = 0; j < i; j++) for (int k = 0; k < j; k++) a[j][k] += 1;",
        "shared out differently",
    ),
    ("peel(i)", f"{OMP} {I} v[i] = 0;", "the loop is parallel"),
    ("peel(i)", f"{STRIDED} v[i] = 0;", "its step is not 1"),
    ("split(i,k)", f"{K} {STRIDED} v[i] = k;", "its step is not 1"),
    ("split(i,j)", f"{K} {I} {J} {UPDATE}", "j is not a loop around it"),
    ("separate(i)", f"{STRIDED} v[i] = 0;", "not a loop over tiles"),
    ("wavefront(i,2,4)", f"{STRIDED} {J} v[j] += 1;", "its step is not 1"),
    ("wavefront(t,2,4)", f"{OMP} {TIME} {I} a[t][i] += 1;", "it is parallel"),
    ("wavefront(t,2,4)", f"{TIME} {{ float x = w[t]; {I} v[i] += x; }}", "variables of its own"),
    ("wavefront(t,2,4)", f"{TIME} {DOWN} {CHAIN}", "does not sweep upward over a fixed rectangle"),
    ("wavefront(t,2,4)", f"{TIME} for (int i = t; i < n; i++) {CHAIN}", "fixed rectangle"),
    ("parallel(i); wavefront(t,2,4)", f"{TIME} {I} v[i] += 1;", "fixed rectangle"),
    ("wavefront(t,2,4,4)", f"{TIME} {I} {CHAIN}", "fixed rectangle"),
    ("wavefront(t,2,4,4)", f"{TIME} {I} for (int j = 0; j < i; j++) {UPDATE}", "fixed rectangle"),
    ("strip(i,4)", f"{SUMMING} {I} s += v[i]; w[0] = s;", "shared out differently"),
    ("distribute(i)", f"{SUMMING} {I} {{ s += v[i]; a[i][0] = 0; }} w[0] = s;", "shared out differently"),
    (
        "distribute(i)",
        f"float t[99];\n#pragma omp parallel for private(t)\n{I} {{ t[i] = v[i]; w[i] = t[i]; }}",
        "`t` is private to each thread",
    ),
]


@pytest.mark.parametrize(("schedule", "body", "reason"), REFUSED)
def test_an_illegal_step_is_refused(schedule, body, reason):
    assert reason in refusal_of(schedule, body).reason


def test_a_wavefront_reorders_no_sum_within_a_sweep():
    body = f"{TIME} {I} for (int k = 0; k < 3; k++) v[i + k] += a[i][k];"

    assert "would reorder a sum" in refusal_of("wavefront(t,2,4,4)", body, reassociate=True).reason


@pytest.mark.parametrize(
    ("schedule", "body"),
    [
        ("absorb(i)", f"{I} {{ float t = v[i]; {J} a[i][j] += t; }}"),
        ("distribute(i)", f"{I} {{ v[i] = 0; w[i] = 1; }}"),
        ("tile(i,j,4)", f"{I} {J} {UPDATE}"),
    ],
)
def test_a_step_that_relies_on_dependences_asks_for_the_guard(schedule, body):
    assert applied(schedule, body).reordered


def test_each_distributed_loop_declares_the_variables_that_it_uses():
    nest = applied("distribute(i)", f"{I} {{ float t = v[i]; w[i] = t * t; a[i][0] = 1; }}")

    assert [[local.name for local in loop.locals] for loop in nest.body] == [["t"], []]


@pytest.mark.parametrize(
    ("schedule", "header", "parts"),
    [
        ("peel(i,2)", "for (int i = 0; i < 9; i++)", [(0, 1), (2, 8)]),
        ("peel(i,2)", "for (int i = 8; i >= 0; i--)", [(8, 7), (6, 0)]),
        ("interior(i,2)", "for (int i = 0; i < 9; i++)", [(0, 1), (2, 6), (7, 8)]),
        ("interior(i,2)", "for (int i = 8; i >= 0; i--)", [(8, 7), (6, 2), (1, 0)]),
    ],
)
def test_peeling_takes_the_iterations_that_run_first(schedule, header, parts):
    loops = tree.loops(applied(schedule, f"{header} v[i] = 0;").body)

    assert [(loop.range.first.constant, loop.range.last.constant) for loop in loops] == parts


def test_a_step_must_be_legal_in_every_build():
    free, skewed = (nest_of(f"{I} {J} a[i][j] = a[i - 1][j + {lag}];") for lag in (0, 1))

    with pytest.raises(Refusal, match="in the other build, cannot interchange"):
        Schedule.parse("interchange(i,j)").apply(replace(free, other_builds=(("the other build", skewed),)))
