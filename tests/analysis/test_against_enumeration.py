"""What the analysis says of a nest agrees with a list of every access that the nest makes at small sizes."""

from collections import defaultdict
from itertools import combinations, product

import pytest
from dataflow import Values, element, holds, instances
from small_nests import I, J, K, nest_of
from support import parse_nest

from loopwright.analysis.dependences import dependences
from loopwright.analysis.distances import max_distance
from loopwright.ir import tree
from loopwright.ir.poly import Poly


def enumerated_dependences(nest, values):
    """Each as the accesses' texts and the direction, for the loops around both."""
    around = {id(leaf.statement): leaf.around for leaf in tree.leaves(nest.body)}
    touches = defaultdict(list)
    for statement, at in instances(nest.body, values):
        for access in statement.accesses:
            if access.base.kind != "local" and all(each.evaluate(at) >= 0 for each in access.conditions):
                touches[element(access, at)].append((access, around[id(statement)], at, statement))
    for same in touches.values():
        for (a, a_loops, first, one), (b, b_loops, second, other) in combinations(same, 2):
            common = [p for p, q in zip(a_loops, b_loops, strict=False) if p is q]
            gaps = [(second[loop.var] - first[loop.var]) * loop.range.sign for loop in common]
            if (a.writes or b.writes) and (any(gaps) or one is not other):
                yield a.text, b.text, tuple("<" if gap > 0 else ">" if gap < 0 else "=" for gap in gaps)


@pytest.mark.parametrize(
    "body",
    [
        f"{I} {J} a[i][j] = a[j][i];",
        f"{I} {J} v[i + j] += w[j];",
        f"{I} {{ {J} a[i][j] = v[j]; {K} v[k] = a[i][k + 1]; }}",
        f"{I} for (int j = m; j > i; j--) a[i][j] = a[i - 1][j - 1] + a[i][j + 1];",
        f"{I} for (int j = i; j < m; j += 2) v[j] = v[j + 1];",
        f"{I} {J} {{ if (j < i) a[i][j] = 0; w[j] = a[j][i]; }}",
        f"{I} {{ v[i] = w[i]; w[i] = v[i + 1]; }}",
        f"{I} {J} v[j / 2] = v[i % 3];",
    ],
)
def test_the_dependences_are_exactly_those_that_occur(body):
    nest = nest_of(body)

    found = dependences(nest, nest.body[0], ())

    assert {(d.source.access.text, d.sink.access.text, d.direction) for d in found} == set(
        enumerated_dependences(nest, Values(n=7, m=8))
    )


@pytest.mark.parametrize(("read", "distance"), [("a[t - 1][i + 3]", 3), ("a[t][i + 3]", None)])
def test_with_a_carrier_only_sinks_in_its_later_iterations_count(read, distance):
    (time,) = (nest := nest_of(f"for (int t = 0; t < m; t++) {I} a[t][i] = {read};")).body
    sweep = time.body[0], Poly.of(time.body[0].var)

    assert max_distance(nest, (), sweep, sweep, time).distance == (distance or float("-inf"))


FLAT = [
    f"{I} {J} p[i * s + j] += q[i];",
    f"{I} {J} p[i * s + j] = p[i * s + j + 1] + q[j];",
    f"{I} {J} p[i * s + j] = p[(i + 1) * s + j - 1] + q[j * s - i];",
    f"{I} {J} p[i * s - 2 * j] += q[i * 2 * s + j];",
    f"{I} {J} p[j - i * s] += q[i];",
    f"{I} {J} p[i * 2 * s + j] = p[i * 3 * s + j] + q[i];",
    f"{I} {J} for (int k = 0; k < 2; k++) p[(i * m + j) * s + k] += q[k];",
    f"{I} {J} for (int k = 0; k < 2; k++) p[(i * s + j) * s + k] += q[k];",
    f"for (int i = 0; i < n; i += 2) {J} p[i + j] = q[i * s + j];",
]


def flat_accesses(body):
    """For each of many sizes that pass the guard: the nest, the sizes, and each access with its counters."""
    nest = parse_nest(f"void kernel(int n, int m, int s, float *p, float *q) {{ {body} }}")
    sizes = [{"n": n, "m": m, "s": s} for n, m, s in product((1, 4), (1, 2, 3), range(-3, 8))]
    passing = [each for each in sizes if holds(nest.assumptions.conditions, **each)]
    assert any(each["n"] > 1 and each["m"] > 1 for each in passing)
    for each in passing:
        runs = instances(nest.body, Values(each))
        yield nest, Values(each), [(access, at) for statement, at in runs for access in statement.accesses]


def address(access, at):
    return (access.flat_path or access.path)[0].evaluate(at)


@pytest.mark.parametrize("body", FLAT)
def test_under_the_guard_an_address_has_only_one_row_and_column(body):
    for _, sizes, made in flat_accesses(body):
        places = {
            (address(access, at), element(access, at)) for access, at in made if access.base.text == "p"
        }
        assert all(None not in path for _, (_, path) in places)
        assert len(places) == len(dict(places)), sizes


@pytest.mark.parametrize("body", FLAT)
def test_the_extents_that_the_guard_compares_hold_every_access(body):
    for nest, sizes, made in flat_accesses(body):
        (pair,) = nest.assumptions.apart
        for extent in pair:
            addresses = [address(access, at) for access, at in made if access.base == extent.base]
            low, high = (end.evaluate(sizes) for end in extent.elements)
            assert low <= min(addresses) <= max(addresses) <= high, sizes


@pytest.mark.parametrize(
    "body",
    [
        f"{I} for (int j = 0; j <= m; j++) p[i * m + j] += 1;",
        f"{I} {J} for (int k = 0; k <= s; k++) p[(i * m + j) * s + k] += 1;",
        f"{I} for (int j = 0; j <= m; j++) for (int k = 0; k < s; k++) p[(i * m + j) * s + k] += 1;",
        f"{I} {J} p[i * s + j * j] += 1;",
    ],
)
def test_rows_that_may_overlap_are_not_taken_to_be_apart(body):
    nest = parse_nest(f"void kernel(int n, int m, int s, float *p) {{ {body} }}")

    assert any(found.carried for found in dependences(nest, nest.body[0], ()))
    assert holds(nest.assumptions.conditions, n=3, m=3, s=3)


@pytest.mark.parametrize("subscript", ["i * j", "at[i]"])
def test_one_unknown_subscript_leaves_its_array_without_an_extent(subscript):
    head = "void kernel(int n, int m, float *p, float *q, int *restrict at)"
    nest = parse_nest(f"{head} {{ {I} {J} p[j] = q[i] + q[{subscript}]; }}")

    assert not nest.assumptions.apart
    assert nest.assumptions.may_alias


@pytest.mark.parametrize(("lag", "kinds"), [(2, {"flow"}), (-2, {"anti"}), (0, set())])
def test_the_guard_checks_the_sign_of_a_macro_that_decides_a_direction(lag, kinds):
    nest = nest_of(f"{I} v[i] = v[i - LAG];", f"#ifndef LAG\n#define LAG ({lag})\n#endif\n")

    assert {found.kind for found in dependences(nest, nest.body[0], ())} == kinds
    facts = [fact for fact in nest.assumptions.conditions if {s.name for s in fact.symbols} == {"(LAG)"}]
    passing = [x for x in (-1, 0, 1) if all(f.evaluate(dict.fromkeys(f.symbols, x)) >= 0 for f in facts)]
    assert passing == [lag // 2]
