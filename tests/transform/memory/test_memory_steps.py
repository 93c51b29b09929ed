"""Variables and buffers stand in for memory only where they hold the same values, and touch nothing new."""

import pytest
from dataflow import Values, element, instances
from small_nests import OMP, I, J, K, applied, assert_keeps_dataflow, refusal_of

from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.transform.memory.stack import with_large_arrays_on_heap

BEFORE = """\
union { float f[99]; int i[99]; } u;
struct pair { float x, y; } pairs[99];
#define SCALED(x) (t * (x))
#define NEXT v[i]
"""
FEW = "for (int i = 0; i < 4; i++)"
PACKED = [
    ("pack(b,i)", f"{I} {J} {K} c[i][j][k] += b[k][j];"),
    ("pack(b,i)", f"{I} {J} {K} c[i][j][k] += b[k][j] * b[k + 1][j];"),
    ("pack(b,i)", f"{I} for (int j = 1; j < m; j += 3) a[i][j] += b[j][0];"),
    ("pack(b,i)", f"{I} for (int j = 1; j < 9; j += 3) a[i][j] += b[j][0];"),
    ("pack(b,i)", f"{I} for (int j = 0; j < i; j++) a[i][j] += b[j][0];"),
    ("pack(b,i)", f"for (int i = 0; i < n; i += 2) {J} a[i][j] += b[j][0];"),
    ("pack(b,i)", f"{I} {J} a[i][j] += b[j][0] * b[i][j];"),
    ("strip(j,4); interchange(i,j.outer); pack(b,i)", f"{I} {J} a[i][j] += b[j][0];"),
]
LEGAL = [
    *PACKED,
    ("strip(i,4); expand(t,i); distribute(i)", f"{I} {{ float t = v[i] * 2;\nw[i] += t; }}"),
    ("strip(i,4); expand(t,i)", "for (int i = n; i > 0; i--) { float t = v[i] * 2;\nw[i] += t; }"),
    ("replace(j)", f"{I} {J} v[i] += a[i][j];"),
    ("hoist(j)", f"{I} {J} a[i][j] += v[i];"),
    ("reuse(j)", f"{I} {J} {{ v[j] += a[i][j];\nv[j] *= b[i][j]; }}"),
    ("reuse(j)", f"{I} {J} {{ v[j] = a[i][j] * 2;\nw[j] += v[j]; }}"),
    ("reuse(j)", f"{I} {J} {{ w[j] += v[j];\nv[j] = a[i][j] * 2; }}"),
]


@pytest.mark.parametrize(("schedule", "body"), LEGAL)
def test_a_legal_step_keeps_the_dataflow(schedule, body):
    assert_keeps_dataflow(schedule, body)


def local_elements(nest, values):
    runs = instances(nest.body, values)
    return {element(a, at) for statement, at in runs for a in statement.accesses if a.base.kind == "local"}


@pytest.mark.parametrize(("schedule", "body"), PACKED)
def test_a_buffer_is_long_enough_along_every_axis(schedule, body):
    nest, values = applied(schedule, body), Values(n=7, m=8)

    (buffer,) = nest.buffers
    used = zip(*(subscripts for _, subscripts in local_elements(nest, values)), strict=True)
    assert [(min(axis), max(axis) + 1) for axis in used] == [(0, n.evaluate(values)) for n in buffer.extents]
    assert (nest.reordered, nest.entered) == (True, True)
    reads = [access for access in tree.accesses(tree.siblings(nest, "i")[-1:]) if not access.writes]
    assert buffer.symbol in {access.base.symbol for access in reads}


def test_an_expanded_variable_is_indexed_from_the_start_of_its_strip():
    body = f"{I} for (int j = i; j < m; j++) {{ float t = v[j]; a[i][j] = t * t; }}"
    nest = applied("tile(i,j,4); expand(t,j)", body)

    assert {path for _, path in local_elements(nest, Values(n=9, m=9))} == {(0,), (1,), (2,), (3,)}
    assert tree.find(nest, "j")[0].locals == ()


UNSAFE = "safe to hold"
REFUSED = [
    ("expand(x,i)", f"{FEW} {{ float t = v[i]; w[i] = t; }}", "not private to that loop's body"),
    ("expand(t,i)", f"{OMP} {FEW} {{ float t = v[i]; w[i] = t; }}", "the loop is parallel"),
    ("expand(t,i)", "for (int i = 0; i < 8; i += 2) { float t = v[i]; w[i] = t; }", "the step is not 1"),
    ("expand(t,i)", f"{FEW} {{ float t = v[i]; w[i] = SCALED(2); }}", "a macro uses `t` by name"),
    ("expand(t,i)", f'{FEW} {{ char t[2] = "a"; w[i] = t[0]; }}', "an initialiser in braces"),
    ("expand(t,i)", f"{FEW} {{ struct pair t = {{v[i], 1}}; w[i] = t.x; }}", "an initialiser in braces"),
    ("expand(t,i)", f"{FEW} {{ const struct pair t = pairs[i]; w[i] = t.x; }}", "`t` is constant"),
    ("replace(j)", f"{I} {{ {OMP} {J} v[i] = 1; }}", "the loop is parallel"),
    ("replace(j)", f"{I} {J} a[i][j] += v[i];", UNSAFE),
    ("hoist(j)", f"{I} {J} v[i] += a[i][j];", UNSAFE),
    ("replace(j)", f"{I} {J} u.f[i] += a[i][j];", UNSAFE),
    ("hoist(j)", f"{I} {J} a[i][j] += v[at[j]];", UNSAFE),
    ("hoist(j)", f"{I} {J} pairs[j + n] = pairs[i];", UNSAFE),
    ("replace(j)", f"{I} {J} {{ v[i] += a[i][j]; b[i][j] = NEXT; }}", UNSAFE),
    ("replace(j)", f"{I} {J} {{ v[i] += a[i][j]; if (v[i] > 0) {K} c[i][j][k] = 0; }}", UNSAFE),
    # The inner loop may not run. A read beside it shows neither that a store is safe, nor another element.
    ("replace(j)", f"{I} {{ w[i] = v[i]; for (int j = 0; j < i; j++) v[i] += a[i][j]; }}", UNSAFE),
    ("hoist(j)", f"{I} {{ w[i] = v[i]; for (int j = 0; j < i; j++) a[i][j] += v[i - 1]; }}", UNSAFE),
    ("reuse(i)", f"{I} {{ v[i] += 1; v[i] *= 2; {J} a[i][j] = 0; }}", "not an innermost loop"),
    ("reuse(i)", f"{I} {{ v[i] += 1; v[at[i]] = 0; v[i] *= 2; }}", UNSAFE),
    ("pack(b,i)", f"{I} {J} a[i][j] += b[i][j];", "repeat no plain read"),
    (
        "pack(b,i)",
        f"{I} for (int j = m; j < n; j++) a[i][j] += b[j][0] * at[i];",
        "do not start at a constant",
    ),
    ("pack(b,i)", f"{I} {J} b[j][0] += a[i][j];", "repeat no plain read"),
    ("pack(b,i)", f"{I} {J} a[i][j] += b[j][at[i]];", "repeat no plain read"),
    (
        "pack(b,i)",
        "for (int i = 0; i < n; i += 2) for (int j = i; j <= i; j++) a[i][j] += b[j][0];",
        "depends on i, which has a step",
    ),
    (
        "pack(b,i)",
        f"{K} for (int i = 0; i < k; i++) {J} c[k][i][j] += b[k - 1][j];",
        "the loop may not run, and then the elements may not exist",
    ),
]


@pytest.mark.parametrize(("schedule", "body", "reason"), REFUSED)
def test_an_illegal_step_is_refused(schedule, body, reason):
    assert reason in refusal_of(schedule, body, BEFORE).reason


@pytest.mark.parametrize(
    ("first", "loaded"), [("v[i] = 1;", False), ("if (w[i] > 0) v[i] = 1;", True), ("v[i] += 1;", True)]
)
def test_a_reused_element_is_loaded_unless_it_is_surely_set_first(first, loaded):
    nest = applied("reuse(i)", f"{I} {{ {first} v[i] *= 2; }}")

    assert any(a.base.text == "v" and not a.writes for a in tree.accesses(nest.body)) == loaded


@pytest.mark.parametrize(
    ("schedule", "body", "made"),
    [
        ("hoist(j)", f"{I} {J} a[i][j] += v[i];", [(1, False)]),
        ("replace(j)", f"{I} {J} v[i] += a[i][j];", [(1, False), (1, True)]),
    ],
)
def test_a_held_element_is_stored_only_if_the_original_stores_it(schedule, body, made):
    leaves = tree.leaves(applied(schedule, body).body)

    own = [(len(leaf.around), a) for leaf in leaves for a in leaf.statement.accesses if a.base.text == "v"]
    assert [(depth, access.writes) for depth, access in own if access.always] == made


def test_no_array_moves_to_the_heap_across_a_call_that_may_not_return():
    body = f"{I} {{ float t = v[i]; report(); w[i] = t * t; }}"

    with pytest.raises(Refusal, match="may never return"):
        with_large_arrays_on_heap(applied("strip(i,2048); expand(t,i)", body, "void report(void);\n"))


def test_a_large_expanded_array_moves_to_the_heap_unless_threads_would_share_it():
    body = f"{I} {J} {{ float t = v[j]; a[i][j] = t * t; }}"
    schedule = "strip(j,2048); expand(t,j)"

    assert [b.symbol.name for b in with_large_arrays_on_heap(applied(schedule, body)).buffers] == ["t_of"]
    with pytest.raises(Refusal, match="the threads of the loop around them would share a buffer"):
        with_large_arrays_on_heap(applied(schedule, OMP + body))
