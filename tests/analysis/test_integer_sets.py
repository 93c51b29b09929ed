"""isl is asked the question that C's arithmetic poses."""

import pytest
from polynomials import I, J, N

from loopwright.analysis import sets
from loopwright.analysis.sets import System, TooHard
from loopwright.ir.nest import Range
from loopwright.ir.poly import ZERO, Poly, combine

n, i, j = map(Poly.of, (N, I, J))


@pytest.mark.parametrize("kind", ["min", "max", "div", "rem"])
def test_an_operator_has_exactly_the_value_that_it_has_in_c(kind):
    poly = combine(kind, [i, Poly.of(3)])

    for x in range(-7, 8):
        fixed = [i - x, -i + x]
        possible = [y for y in range(-9, 10) if System().require([*fixed, poly - y, -poly + y]).feasible()]
        assert possible == [poly.evaluate({I: x})]


def test_two_instances_share_the_parameters_but_not_a_product_with_a_counter():
    def may_differ(poly):
        return System().require([poly], 0).require([-poly - 1], 1).feasible()

    assert [may_differ(poly) for poly in (n, i, i * n)] == [False, True, True]


def test_a_loop_is_sure_to_run_only_under_facts_that_say_so():
    def runs(*facts):
        return System().inside([Range(I, ZERO, n - 1, 1)]).always_feasible(facts)

    assert [runs(), runs(n), runs(n - 1)] == [False, False, True]


def test_a_shadow_keeps_both_sides_of_an_equality():
    constraints, exact = System().require([i - n, n - i, i - 4, -i + 4]).shadow()

    assert (set(constraints), exact) == ({n - 4, -n + 4}, True)


def test_too_many_directions_are_not_cut_short_in_silence(monkeypatch):
    monkeypatch.setattr(sets, "MAX_DIRECTIONS", 8)

    with pytest.raises(TooHard):
        System().require([n - 12345]).signs([I, J])


def test_isl_gives_up_at_the_limit_of_effort(monkeypatch):
    monkeypatch.setattr(sets, "MAX_OPERATIONS", 1)

    with pytest.raises(TooHard):
        System().require([i - j - 54321, j]).feasible()
