"""The search, on a made-up landscape with one best setting among 9,600."""

import math
from statistics import median

import pytest

from loopwright.user_kernels.spec import load
from loopwright.user_kernels.strategy import History, Strategy, sensitivities


@pytest.fixture
def spec(spec_file):
    return load(spec_file(parameters={"UNROLL": "range(1, 11)", "PAD": "range(6)"}))


def seconds(spec, setting, best_unroll=7):
    named = spec.space.values(setting)
    if named["ROWS"] * named["UNROLL"] > 60:
        return None
    shape = abs(math.log2(named["GROUP_X"] / 32)) + abs(math.log2(named["GROUP_Y"] * named["ROWS"] / 8))
    rest = abs(named["UNROLL"] - best_unroll) + abs(named["PAD"] - 2) + abs(named["ROWS"] - 2)
    return (1 + 0.3 * shape + 0.1 * rest) * (1.5 - 0.5 * named["STAGED"])


def measurements_to_the_best(spec, history, seed):
    strategy, timings = Strategy(spec, history, seed), {}
    while 1.0 not in timings.values() and len(timings) < 200:
        timings |= {each: seconds(spec, each) for each in strategy.propose(4, timings)}
    return len(timings)


def test_the_model_finds_the_best_in_a_hundredth_of_the_space_and_sooner_with_history(spec):
    earlier = {each: seconds(spec, each, best_unroll=5) for each in spec.space.listed[::7]}

    cold, warm = (
        median(measurements_to_the_best(spec, history, seed) for seed in range(3))
        for history in (History(spec), History(spec, [earlier]))
    )

    assert cold <= len(spec.space.listed) / 100
    assert warm < cold


def test_every_setting_is_proposed_once_even_before_the_last_batch_is_timed(spec_file):
    spec = load(spec_file(parameters={"ROWS": "[1]"}))
    strategy, timings, batches = Strategy(spec, History(spec)), {spec.default: 1.0}, [[]]

    while batch := strategy.propose(7, timings):
        timings |= {each: 1.0 + sum(each) for each in batches[-1]}
        batches.append(batch)

    assert sorted([spec.default, *(each for batch in batches for each in batch)]) == sorted(spec.space)


def test_the_chart_puts_the_parameter_that_matters_first(spec):
    timings = {each: 1.0 + 3 * each[3] + 0.1 * each[2] for each in spec.space.listed[::97]}

    losses = sensitivities(spec, timings, spec.default)

    assert list(losses)[:2] == ["STAGED", "ROWS"]
    assert losses["STAGED"] == pytest.approx(0.75, abs=0.05)
    assert losses["PAD"] < 0.05


def test_an_earlier_result_counts_only_for_the_setting_that_it_timed(spec_file):
    space = load(spec_file(parameters={"ROWS": "[2]", "SIZE": "[512]"})).space
    named = {"GROUP_X": 8, "GROUP_Y": 1, "STAGED": True, "SIZE": 64}

    found = space.match(
        [(named | {"ROWS": 2}, 5.0), (named | {"ROWS": 4}, 1.0), (named | {"GROUP_X": [7]}, 1.0)]
    )

    assert {space.label(each): time for each, time in found.items()} == {"GROUP_X=8 GROUP_Y=1 STAGED=1": 5.0}
