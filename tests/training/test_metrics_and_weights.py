"""The figures of an evaluation, on cases small enough to work out; and how much each user counts."""

import math

import numpy as np
import pytest

from loopwright.training import metrics
from loopwright.training.loops import Loop
from loopwright.training.objective import gradients
from loopwright.training.retraining import cap_weights


def loop(*speedups):
    return Loop("family", np.zeros((len(speedups), 1)), np.array(speedups))


JUDGED = [
    (loop(4.0, 2.0, 0.5), np.array([1.5, 3.0, 0.4])),  # advised, and a gain, though not the best
    (loop(0.5, 2.0), np.array([1.2, 1.1])),  # advised, and a loss
    (loop(2.0, 0.9), np.array([0.9, 0.8])),  # a gain that is missed
    (loop(0.8, 0.7), np.array([0.9, 0.8])),
]


def test_choices():
    found = metrics.choices(JUDGED, 1.05)

    assert found["first"] == pytest.approx((0.5 * 0.25) ** 0.25)
    assert (found["top_five"], found["precision"], found["static"]) == pytest.approx((1, 0.5, 1))
    assert found["recall"] == pytest.approx(2 / 3)


def test_speedups_over_the_proposed_loops_and_over_all():
    first, three = metrics.top(JUDGED, 1), metrics.top(JUDGED, 3)

    assert (first["accuracy"], first["recall"], first["precision"]) == pytest.approx((0.5, 1 / 3, 0.5))
    assert (first["static"], first["dynamic"], first["dynamic_all"]) == pytest.approx((1, 2**0.5, 2**0.25))
    assert (three["recall"], three["precision"], three["static"]) == (pytest.approx(2 / 3), 1, None)
    assert (three["dynamic"], three["dynamic_all"]) == pytest.approx((8**0.5, 8**0.25))


def test_a_threshold_leaves_a_neutral_class_between_the_other_two():
    plain, strict = (metrics.classes(*metrics.pairs(JUDGED), threshold) for threshold in (1.0, 1.3))

    assert (plain["accuracy"], plain["speedup_precision"], plain["speedup_recall"]) == pytest.approx(
        (7 / 9, 0.75, 0.75)
    )
    assert (strict["speedup_precision"], strict["speedup_recall"]) == (1, 0.5)
    assert (strict["slowdown_precision"], strict["slowdown_recall"]) == (1, 0.2)


def test_the_loss_minds_a_wrong_order_more_than_a_common_offset():
    targets, terms = np.array([0.1, 0.0]), (np.ones(2), np.array([0]), np.array([0, 0]))

    swapped, shifted = (gradients(scores, targets, *terms)[0] for scores in (targets[::-1], targets + 0.1))

    assert swapped[0] < 0 < swapped[1]
    assert np.abs(swapped).sum() > 2 * np.abs(shifted).sum() > 0


def test_no_user_weighs_more_than_a_fifth():
    trusted, flood, few = ([loop(1.0, 2.0)] * count for count in (40, 5000, 3))

    weights = [each.weight for each in cap_weights(trusted, [flood, few])]

    assert sum(weights[:5000]) / (40 + sum(weights)) == pytest.approx(0.2)
    assert weights[5000:] == [1, 1, 1]
    assert math.fsum(each.weight for each in cap_weights([], [flood])) == 0


def test_the_best_of_five_is_among_five_kinds_as_dynamic_mode_measures_them():
    schedules = (*(f"jam(i,{factor})" for factor in range(2, 8)), "interchange(i,j)")
    alike = Loop("family", np.zeros((7, 1)), np.array([1.0] * 6 + [4.0]), schedules=schedules)

    found = metrics.choices([(alike, np.arange(9.0, 2.0, -1))], 1.05)

    assert (found["top_five"], found["highest_five"]) == pytest.approx((1, 0.25))
