"""Polynomials compute what the integers do, and bounds on them hold at every iteration."""

from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.analysis.facts import Facts
from loopwright.ir.nest import Range
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.types import INT

N, I, J = Symbol("n", "n", INT, "parameter"), *(Symbol(f"@{v}", v, INT, "iterator") for v in "ij")  # noqa: E741
SMALL = st.integers(-4, 4)
POLYS = st.recursive(
    st.one_of(SMALL, st.sampled_from([N, I, J])).map(Poly.of),
    lambda inner: st.one_of(
        st.builds(Poly.__add__, inner, inner),
        st.builds(Poly.__sub__, inner, inner),
        st.builds(Poly.__mul__, inner, inner),
        st.builds(combine, st.sampled_from(["min", "max"]), st.tuples(inner, inner)),
        st.builds(combine, st.sampled_from(["div", "rem"]), st.tuples(inner, st.integers(1, 3).map(Poly.of))),
    ),
    max_leaves=6,
)
SEEDED = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@SEEDED
@given(POLYS, POLYS, st.fixed_dictionaries({N: SMALL, I: SMALL, J: SMALL}))
def test_arithmetic_and_substitution_agree_with_evaluation(a, b, values):
    x, y = a.evaluate(values), b.evaluate(values)

    assert [(a + b).evaluate(values), (a - b).evaluate(values), (a * b).evaluate(values)] == [
        x + y,
        x - y,
        x * y,
    ]
    assert a.substitute({I: b}).evaluate(values) == a.evaluate(values | {I: y})
    assert (a + b, a * b) == (b + a, b * a)


@SEEDED
@given(POLYS, st.integers(0, 5))
def test_extremes_bound_a_polynomial_over_a_triangle(poly, n):
    ranges = [Range(I, ZERO, Poly.of(N), 1), Range(J, Poly.of(I), Poly.of(-2), -1)]
    facts = Facts()
    low, high = facts.extreme(poly, "min", ranges), facts.extreme(poly, "max", ranges)

    if all(fact.evaluate({N: n}) >= 0 for fact in facts.known):
        values = [poly.evaluate({N: n, I: i, J: j}) for i in range(n + 1) for j in range(-2, i + 1)]
        assert low is None or low.evaluate({N: n}) <= min(values)
        assert high is None or high.evaluate({N: n}) >= max(values)


@SEEDED
@given(POLYS, SMALL, st.integers(0, 5))
def test_what_the_facts_imply_is_true(poly, least, excess):
    poly = poly.substitute({I: Poly.of(N), J: Poly.of(N) + 1})

    if Facts([Poly.of(N) - least]).imply(poly):
        assert poly.evaluate({N: least + excess}) >= 0
