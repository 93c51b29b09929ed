"""What a parallel loop asks of the guard, and where threads are not added."""

import pytest
from small_nests import I, J, K, applied, refusal_of


def test_threads_ask_for_the_guard_that_their_proof_assumed():
    nest = applied("parallel(i)", f"{I} p[i] = q[i];", "float *p, *q;\n")

    assert nest.assumptions.apart
    assert (nest.reordered, nest.entered) == (True, True)


def test_threads_do_not_hide_that_an_earlier_step_reordered_a_sum():
    body = f"{I} {J} {K} v[i] += a[k][j];"

    assert not applied("parallel(i)", body, reassociate=True).reassociated
    assert applied("interchange(j,k); parallel(i)", body, reassociate=True).reassociated


@pytest.mark.parametrize(
    "schedule",
    ["parallel(i); parallel(j)", "parallel(j); parallel(i)", "vectorize(i,4); parallel(i.lanes.1)"],
)
def test_threads_are_not_nested_nor_given_lanes(schedule):
    assert "parallel already" in refusal_of(schedule, f"{I} {J} a[i][j] = 0;").reason
