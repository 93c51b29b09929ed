"""Bounds and implications are true, and those that the steps need are found."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from polynomials import POLYS, SEEDED, SMALL, I, J, N

from loopwright.analysis.facts import Facts
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, LONG

M, WIDE = Symbol("m", "m", INT, "parameter"), Symbol("wide", "wide", LONG, "parameter")
n, m, wide, i, j = map(Poly.of, (N, M, WIDE, I, J))
TRIANGLE = [Range(I, ZERO, n, 1), Range(J, i, Poly.of(-2), -1)]


def op(kind, *operands):
    return combine(kind, map(Poly.of, operands))


def values_in_triangle(poly, size):
    return [poly.evaluate({N: size, I: i, J: j}) for i in range(size + 1) for j in range(-2, i + 1)]


def bounds_in_triangle(poly, size):
    """None where there is no bound, or the size fails what the bounds rely on."""
    facts = Facts()
    ends = [facts.extreme(poly, kind, TRIANGLE) for kind in ("min", "max")]
    holds = all(fact.evaluate({N: size}) >= 0 for fact in facts.known)
    return [end.evaluate({N: size}) for end in ends] if holds and None not in ends else None


@SEEDED
@given(SMALL, SMALL, SMALL, SMALL, st.integers(0, 5))
def test_the_extremes_of_a_linear_function_are_found_and_exact(a, b, c, d, size):
    poly = i * a + j * b + n * c + d
    values = values_in_triangle(poly, size)

    assert bounds_in_triangle(poly, size) == [min(values), max(values)]


@pytest.mark.parametrize(
    ("poly", "expected"),
    [
        (i * n + j, [-2, 30]),
        (j - i * n, [-27, 0]),
        (op("rem", i, 3), [0, 2]),
        (op("rem", j, 3), [-2, 2]),
        (-op("rem", i, 3) * n, [-10, 0]),
        (op("div", i + 1, 2), [0, 3]),
        (op("min", j, 3), [-2, 3]),
        (op("max", j, 0), [0, 5]),
        (op("max", j, i - 1) * -2, [-10, 2]),
    ],
    ids=str,
)
def test_the_extremes_of_strides_remainders_and_clamps_are_found(poly, expected):
    values = values_in_triangle(poly, 5)

    assert bounds_in_triangle(poly, 5) == expected
    assert expected[0] <= min(values) <= max(values) <= expected[1]


@pytest.mark.parametrize("poly", [i * i, i * j, op("min", i * j, j), op("div", i, 2) * j], ids=str)
def test_a_product_of_counters_has_no_bound(poly):
    assert Facts().extreme(poly, "min", TRIANGLE) is None


@SEEDED
@given(POLYS, st.integers(0, 5))
def test_every_bound_that_is_found_holds(poly, size):
    assume(not poly.invariant and (ends := bounds_in_triangle(poly, size)))
    values = values_in_triangle(poly, size)

    assert ends[0] <= min(values) <= max(values) <= ends[1]


def test_a_bound_relies_on_the_sign_of_its_stride():
    for poly in (i * m, op("rem", i, 3) * m):
        facts = Facts()
        facts.extreme(poly, "max", TRIANGLE)
        assert facts.known == [m]
        assert Facts([-m - 1]).extreme(poly, "max", TRIANGLE) is None


def test_a_condition_bounds_a_counter_on_its_own_side():
    ends = [Facts().extreme(i + 1, kind, TRIANGLE, [m - i]) for kind in ("min", "max")]

    assert ends == [Poly.of(1), m + 1]


@SEEDED
@given(SMALL, SMALL, SMALL)
def test_a_linear_condition_is_implied_exactly_if_it_is_true(slope, offset, least):
    assert Facts([n - least]).imply(n * slope + offset) == (slope >= 0 and least * slope + offset >= 0)


@SEEDED
@given(POLYS, SMALL, st.integers(0, 5))
def test_everything_that_is_implied_is_true(poly, least, excess):
    poly = poly.substitute({I: n, J: n + 1})
    assume(poly.constant is None and Facts([n - least]).imply(poly))

    assert poly.evaluate({N: least + excess}) >= 0


@pytest.mark.parametrize(
    ("known", "poly", "implied"),
    [
        ([n - 2, m - 3], n * m - 6, True),
        ([n - 2, m - 3], n * m - 7, False),
        ([n - 2], n * m, False),
        ([n + 2, m - 3], n * m, False),
        ([n - m, m - 1], n - 1, True),
        ([n - m], n - m - 1, False),
        ([], -n + INT.maximum, True),
        ([], -wide + INT.maximum, False),
        ([], -n * m + INT.maximum, False),
        ([], -op("min", n, 3) * op("min", m, 3) + 3, False),
    ],
    ids=str,
)
def test_what_facts_imply(known, poly, implied):
    assert Facts(known).imply(poly) == implied


def test_a_hull_keeps_the_operand_that_decides_it():
    facts = Facts([n - m])

    assert [facts.hull(kind, [n, m]) for kind in ("min", "max")] == [m, n]
    assert Facts().hull("min", [n, m]) == op("min", n, m)


def test_a_contradiction_is_not_added_even_in_part():
    facts = Facts([n - 5])

    assert not facts.add(op("min", m, -n + 4))
    assert not facts.add(Poly.of(-1))
    assert not facts.ensure(-i + 4, TRIANGLE)
    assert not facts.ensure(i * j, TRIANGLE)
    assert facts.known == [n - 5]
    assert facts.add(ZERO)


def test_a_stronger_fact_takes_the_place_of_a_weaker_one():
    facts = Facts([n - 1, m])

    assert facts.add(n - 3) and facts.add(n - 2)  # noqa: PT018
    assert facts.known == [n - 3, m]


def test_a_wide_operand_is_limited_before_a_guard_computes_with_it():
    facts = Facts()

    assert facts.add(wide * 4 - n)
    assert facts.known == [wide + INT.maximum + 1, -wide + INT.maximum, wide * 4 - n]


def test_a_subscript_is_kept_from_overflowing_by_a_round_limit():
    facts = Facts([n])

    assert facts.ensure(-i * 4 + INT.maximum, TRIANGLE)
    assert facts.known == [n, -n + 100_000_000]
