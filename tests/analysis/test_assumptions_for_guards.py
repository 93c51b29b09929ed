"""What the analysis takes for granted is left for a guard, and what a guard could not check is not taken."""

from itertools import product

import pytest
from support import find, output_of, parse_nest, rewrite

from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop


def holds(nest, **values):
    facts = nest.assumptions.conditions
    return all(fact.evaluate({s: values[s.name] for s in fact.symbols}) >= 0 for fact in facts)


def pairs(nest):
    return {frozenset((a.base.text, b.base.text)) for a, b in nest.assumptions.apart}


def test_a_flat_subscript_needs_rows_that_cover_the_inner_loop():
    nest = parse_nest("""\
        void f(int n, int m, int ld, int *a) {
            for (int j = 0; j < m; j++)
                for (int i = 0; i < n; i++) a[i * ld + j]++;
        }""")

    assert holds(nest, n=3, m=5, ld=5)
    assert not holds(nest, n=3, m=5, ld=4)


def test_a_row_length_that_is_also_a_bound_is_checked(tmp_path):
    source = """\
        #include <stdio.h>
        unsigned a[16];
        void f(int n) {
            for (int j = 0; j < 4; j++)
                for (int i = 0; i < n; i++) a[i * n + j] = a[i * n + j] * 3 + j;
        }
        int main(void) { f(2); printf("%u %u\\n", a[2], a[3]); }"""

    assert output_of(rewrite(source, "interchange(j,i)"), tmp_path) == output_of(source, tmp_path)


def test_a_counter_that_may_wrap_is_checked(tmp_path):
    source = """\
        #include <stdio.h>
        int a[256];
        void f(unsigned char from, unsigned char to) { for (unsigned char i = from; i != to; i++) a[i]++; }
        int main(void) { f(250, 9); printf("%d %d\\n", a[255], a[0]); }"""

    assert output_of(rewrite(source, "unroll(i,4)"), tmp_path) == "1 1\n"


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("float *a, float *b", {frozenset("ab")}),
        ("float *a, int *b", {frozenset("ab")}),
        ("float *restrict a, float *b", set()),
    ],
)
def test_pointers_are_checked_unless_restricted(parameters, expected):
    nest = parse_nest(f"void f(int n, {parameters}) {{ for (int i = 0; i < n; i++) a[i] = b[i]; }}")

    assert pairs(nest) == expected


def test_an_extent_covers_every_element_that_is_touched():
    nest = parse_nest(
        "void f(int n, int *a, int *b) { for (int i = 1; i < n; i++) a[i] = b[i - 1] + b[2 * i]; }"
    )

    (extent,) = (extent for extent in nest.assumptions.apart[0] if extent.base.text == "b")
    assert [end.evaluate(dict.fromkeys(end.symbols, 10)) for end in extent.elements] == [0, 18]


def test_rows_that_are_written_are_checked_against_each_other():
    nest = parse_nest("""\
        void f(int n, float **t) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++) t[i][j] = 0;
        }""")

    assert any(a == b and a.rows for a, b in nest.assumptions.apart)


def test_a_bound_in_memory_is_protected_from_the_stores():
    nest = parse_nest("void f(int *n, int *a) { for (int i = 0; i < *n; i++) a[i] = 0; }")

    assert pairs(nest) == {frozenset("an")}
    assert nest.assumptions.always_apart


@pytest.mark.parametrize(
    "code",
    [
        "for (int i = 0; i < s.n; i++) s.n -= a[i];",
        "for (int i = 0; i < s.n; i++) s = *p;",
        "int limit[2] = {n, n}; for (int i = 0; i < limit[0]; i++) limit[a[i]]--;",
        "for (int i = 0; i < p->n; i++) p->n -= a[i];",
        "for (int i = 0; i < a[0]; i++) a[i] = 0;",
        "for (int i = 0; i < size; i++) shrink();",
        "int *q = &n; for (int i = 0; i < n; i++) q[a[i]] = 0;",
    ],
)
def test_a_bound_that_the_nest_may_change_is_not_invariant(code):
    nest = parse_nest(f"""\
        struct list {{ int n; }};
        int size;
        void shrink(void);
        void f(int n, int *a, struct list s, struct list *p) {{ {code} }}""")

    assert isinstance(nest.body[0], IrregularLoop)


@pytest.mark.parametrize(
    "statement",
    [
        "if (p) a[i] = p->data[i];",
        "if (d) a[i] = b[i + n / d];",
        "a[i] = b[i + (p ? p->next->n : 0)];",
        "{ if (!d) __builtin_abort(); a[i] = b[i + n / d]; }",
    ],
)
def test_a_guard_evaluates_nothing_that_the_original_may_skip(statement):
    (found,) = find(f"""\
        struct list {{ int n, *data; struct list *next; }};
        void f(int n, int d, int *a, int *b, struct list *p) {{
            for (int i = 0; i < n; i++) {statement}
        }}""")

    assumed = found.nest.assumptions
    extents = [extent for pair in assumed.apart for extent in pair]
    polys = [*assumed.conditions, *(end for extent in extents for end in extent.elements or ())]
    texts = {s.name for poly in polys for s in poly.symbols} | {extent.base.text for extent in extents}
    assert texts <= {"n", "a", "b", "p"}
    assert tree.labels(found.nest.body) == ["i"]


def test_a_padded_grid_needs_only_that_its_loops_run():
    nest = parse_nest("""\
        void f(int n, int m, int l, float *a) {
            for (int k = 0; k < l; k++)
                for (int j = 0; j < m; j++)
                    for (int i = 0; i < n; i++) a[((i + 1) * (m + 2) + j + 1) * (l + 2) + k + 1] *= 2;
        }""")

    assert [len(access.path) for access in tree.accesses(nest.body)] == [3, 3]
    assert nest.assumptions.conditions == nest.assumptions.entry
    assert holds(nest, n=9, m=8, l=7)


@pytest.mark.parametrize(
    "loop",
    [
        "for (int i = 0; i < n; i++) if (a[i] > 0) t[i][0] = a[i];",
        "for (int i = 0; i < n; i++) { t[0][i] = a[i]; if (a[i] > 0) t[i][i] = 0; }",
        "for (int i = 0; i < n; i++) a[i] = a[i] > 0 ? t[i][0] : 0;",
    ],
)
def test_a_guard_reads_no_row_pointer_that_the_original_may_not_read(loop):
    nest = parse_nest(f"void f(int n, float **t, float *a) {{ {loop} }}")

    assert not any(extent.rows for pair in nest.assumptions.apart for extent in pair)
    assert nest.assumptions.may_alias


def test_an_array_of_unknown_length_is_guarded_by_its_subscripts():
    nest = parse_nest("extern int all[];\nvoid f(int *a) { for (int i = 0; i < 9; i++) a[i] = all[i + 2]; }")

    (extent,) = (extent for extent in nest.assumptions.apart[0] if extent.base.text == "all")
    assert [end.constant for end in extent.elements] == [2, 10]


def test_a_wide_offset_is_limited_before_the_guard_computes_an_address_with_it():
    nest = parse_nest("void f(long at, int *a, int *b) { for (int i = 0; i < 9; i++) a[at + i] = b[i]; }")

    assert holds(nest, at=1000)
    assert not holds(nest, at=2**62)


@pytest.mark.parametrize(
    ("loop", "invariant"),
    [
        ("for (int i = 0; i < p->n; i++) p->data[i] = 0;", True),
        ("for (int i = 0; i < a[0]; i++) a[1] += i;", True),
        ("for (int i = 0; i < p[1].n; i++) p[i].n = 0;", False),
        ("for (int k = 0; k < 9; k++) for (int i = 0; i < q[1][0]; i++) q[k][0] = q[k][1] = 0;", False),
    ],
)
def test_a_bound_is_invariant_only_if_the_stores_miss_it_in_every_iteration(loop, invariant):
    found = find(
        f"struct list {{ int n, data[9]; }};\nvoid f(struct list *p, int *a, int q[9][9]) {{ {loop} }}"
    )

    assert isinstance(tree.find(found[-1].nest, "i")[0], IrregularLoop) != invariant


def test_the_entry_conditions_hold_only_where_every_loop_runs():
    nest = parse_nest("""\
        void f(int n, int m, float a[restrict 99][99]) {
            for (int i = 0; i < n; i++)
                for (int j = m; j < i; j++) a[i][j] = 0;
        }""")

    for n, m in product(range(-1, 5), repeat=2):
        assert holds(nest, n=n, m=m) == any(m < i for i in range(n)), (n, m)


@pytest.mark.parametrize(
    ("body", "always"),
    [
        ("for (int j = 0; j < m; j++) a[i * ld + j] = 0;", False),
        # Where `m` is 0, the first statement still runs, and nothing else says that its rows are apart.
        ("a[i * m] += 1; for (int j = 0; j < m; j++) a[i * m + j] = 0;", True),
        # `n >= 4` has taken the place of `n >= 1`.
        ("for (int j = 0; j < 4; j++) a[i * n + j] = 0;", True),
    ],
)
def test_an_entry_condition_that_the_layout_relies_on_is_always_tested(body, always):
    nest = parse_nest(f"void f(int n, int m, int ld, int *a) {{ for (int i = 0; i < n; i++) {{ {body} }} }}")

    assert nest.assumptions.always_entry == always


def test_a_bound_that_may_trap_is_evaluated_only_behind_the_entry_conditions():
    nest = parse_nest("""\
        void f(int n, int m, int d, float a[restrict 99][99]) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < m / d; j++) a[i][j] = 0;
        }""")

    assert nest.assumptions.always_entry
