"""A claim that a loop is independent removes only the dependences that it can speak for."""

import pytest
from small_nests import I, J, applied, nest_of

from loopwright.analysis.annotations import guarantee_of
from loopwright.analysis.dependences import dependences

CLAIM = "\n#pragma stml iteration_independent\n"


def directions(nest):
    return {"".join(found.direction) for found in dependences(nest, nest.body[0], ())}


def test_a_claim_removes_only_what_its_own_loop_would_carry():
    assert directions(nest_of(f"{CLAIM}{I} {J} v[at[j]] = 0;")) == {"=<"}
    assert directions(nest_of(f"{I} {CLAIM}{J} v[at[j]] = 0;")) == {"<<", "<=", "<>"}


def test_a_claim_says_nothing_about_one_iteration():
    assert directions(nest_of(f"{CLAIM}{I} {{ v[at[i]] = 0; w[i] = v[i]; }}")) == {"="}


@pytest.mark.parametrize("body", ["report(); v[i] = 0;", "v[i] = 0; report();"])
def test_a_claim_does_not_let_a_call_move(body):
    nest = nest_of(f"{CLAIM}{I} {{ {body} }}", "void report(void);\n")

    carried = [found for found in dependences(nest, nest.body[0], ()) if found.carried]
    ends = {(found.source.access.barrier, found.sink.access.barrier) for found in carried}
    assert ends == {(True, True), (True, False), (False, True)}


@pytest.mark.parametrize(
    "body", ["if (w[i] > 0) v[0] = 1; a[i][0] = v[0];", "a[i][0] = v[0]; if (w[i] > 0) v[0] = 1;"]
)
def test_an_access_that_may_not_happen_disproves_no_claim(body):
    assert guarantee_of(nest_of(f"{CLAIM}{I} {{ {body} }}")) == "assumed"


def test_a_result_is_called_proved_only_if_no_claim_was_needed():
    assert guarantee_of(nest_of(f"{CLAIM}{I} {{ v[i] = 0; w[i] = v[i]; }}")) == "proved"
    assert guarantee_of(nest_of(f"{CLAIM}{I} v[at[i]] = 0;")) == "assumed"


def test_a_claim_outlasts_a_pragma_but_not_a_change_to_the_iterations():
    body = f"{CLAIM}{I} v[at[i]] = 0;"

    assert applied("parallel(i)", body).assumptions.trusted == {"i"}
    assert applied("strip(i,4)", body).assumptions.trusted == set()
