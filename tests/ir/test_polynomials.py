"""Polynomials compute what the integers do."""

from hypothesis import given
from hypothesis import strategies as st
from polynomials import POLYS, SEEDED, SMALL, I, J, N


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
