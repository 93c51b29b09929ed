"""The search, on a made-up landscape with one best setting among 9,600."""

import math
from statistics import median

import pytest

from loopwright.user_kernels.spec import load
from loopwright.user_kernels.strategy import History, Strategy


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
