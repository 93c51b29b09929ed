"""The state-action table, the readiness tree, and their file."""

import math
from itertools import islice, pairwise

import pytest
from test_rules_and_abstraction import CONVOLUTION

from loopwright.model import archive
from loopwright.model.strategy import model
from loopwright.model.strategy.exploration import Cost, Exploration, Visit
from loopwright.model.strategy.readiness import GROUPS, Node, Tree
from loopwright.model.strategy.table import Table
from loopwright.model.strategy.walk import walk
from loopwright.sandbox import Runner
from loopwright.training.entry import held_out
from loopwright.training.loops import TooLittleData
from loopwright.training.strategies import fitting
from loopwright.training.strategies.exploring import first_stage
from loopwright.training.strategies.learning import BEST, Map, learn_table, teach
from loopwright.transform.rules.abstraction import Abstraction
from loopwright.tuning.preparation.stages import actions


def state(**features):
    return Abstraction(*[0] * 15)._replace(**features)


def test_an_update_is_the_papers():
    table = Table()
    teach(table, [(state(), "a"), (state(loops=1), "b")], 100)

    assert table.value(state(loops=1), "b") == 1 + 0.5 * (100 + 0.6 * 1 - 1)
    assert table.value(state(), "a") == pytest.approx(1 + 0.5 * (0.6 * 50.8 - 1))


def test_the_convolution_is_flattened_three_times_and_collapsed_with_values_that_fall():
    given = [first_stage(CONVOLUTION.encode(), "kernel", Runner())]
    for action in ("flatten", "flatten", "flatten", "collapse"):
        given.append(next(given[-1].moves(action)))
    sequence, table = [(a.abstraction, b.before[1].name) for a, b in pairwise(given)], Table()
    for _ in range(30):
        teach(table, sequence, BEST)

    steps = walk(
        given[0], lambda s: {a: table.value(s.abstraction, a) / table.best(s.abstraction) for a in actions()}
    )
    end = next(stage for stage in islice(steps, 4) if stage.abstraction == given[-1].abstraction)

    assert [stage.before[1].name for stage in end.path[1:]] == ["flatten"] * 3 + ["collapse"]
    assert [table.value(*step) for step in sequence] == pytest.approx([21.7, 36.2, 60.4, 100.6], abs=0.1)
    assert table.best(end.abstraction) == 1


def forked(family, small=1.0, fast=1.0):
    """Two ways to a circuit."""
    return Exploration(
        family,
        [
            Visit(state(calls=9), {"fpga": False}, moves=[("inline", 1), ("select", 2)]),
            Visit(state(loops=1), {"fpga": True}, {"fpga": Cost(2.0 * small, 100)}),
            Visit(state(loops=2), {"fpga": True}, {"fpga": Cost(1.0 * fast, 900)}),
        ],
    )


@pytest.mark.parametrize(("area_weight", "best"), [(0, "select"), (1, "inline")])
def test_the_best_final_code_is_rewarded_and_area_can_count(area_weight, best):
    table = learn_table(Table(), [(Map(forked(""), "fpga", area_weight), 1.0)])
    row = table.rows[state(calls=9)]

    assert max(row, key=row.get) == best
    assert sorted(row.values()) == pytest.approx([1.6, 100.6], abs=0.1)


def test_a_new_state_takes_after_the_nearest():
    table = Table({state(calls=1): {"inline": 50, "count": 5}, state(hoisted=1): {"inline": 1, "count": 20}})

    for features, liked in (({"calls": 3, "loops": 1}, "inline"), ({"hoisted": 2}, "count")):
        shares = table.preferences(state(**features), ["inline", "count"])
        assert max(shares, key=shares.get) == liked


def test_a_walk_does_not_undo_its_steps():
    source = b"void f(int n, int m, int *v) { for (int i = 0; i < n; i++) { int k = m * 2; v[i] = k; } }"
    start = first_stage(source, "f", Runner())

    stages = list(islice(walk(start, lambda _: {"lift": 1.0, "lower": 1.0}), 20))

    assert [str(stage.before[1]) for stage in stages] == ["lift(k,i)"]


def test_a_tree_learns_sets_of_platforms_and_gives_its_reasons():
    visits = [
        Visit(
            state(calls=calls, independent_loops=free),
            {g: not calls and (g == "fpga" or free > 0) for g in GROUPS},
        )
        for calls in (0, 2)
        for free in (0, 1, 2)
    ]
    tree = fitting.fit_tree([Exploration("", visits * 10)])
    serial = tree.explain(state())

    assert tree.ready(state(independent_loops=5)) == tuple(GROUPS)
    assert tree.explain(state(calls=3, independent_loops=1)).unready["fpga"] == "calls is 3, more than 1"
    assert (serial.ready, serial.unready["gpu"]) == (("fpga",), "independent loops is 0")


def test_only_a_better_strategy_is_promoted_and_no_user_outweighs_the_admins():
    tables = dict.fromkeys(GROUPS, Table({state(calls=9): {"inline": 100, "select": 1}}))
    shipped = model.Strategy(Tree((Node((1, 1, 1, 1)),)), tables)
    own = [forked(str(number)) for number in range(60)]
    forged = [forked(f"x{number}", fast=9) for number in range(300)]

    better = fitting.retrain(shipped, shipped, own, [forged], 0)
    contrary = [each if held_out(each.family) else forked(each.family, fast=9) for each in own]
    worse = fitting.retrain(shipped, better.model, contrary, [], 0)

    assert (better.better, worse.better) == (True, False)
    assert better.metrics["current"]["loss"] == pytest.approx(math.log(2))
    with pytest.raises(TooLittleData, match="held-out"):
        fitting.retrain(shipped, shipped, [], [own], 0)


@pytest.mark.parametrize(
    "damage",
    [
        {"tree": [[[1, 1, 1, 1], 0, 0, 5, 6]]},
        {"tree": []},
        {"tables": {}},
        {"tables": {group: [[[0] * 15, {"count": 0}]] for group in GROUPS}},
    ],
)
def test_a_misshapen_strategy_is_refused(damage):
    with archive.unpacked(model.shipped().content, model.NAME) as whole:
        header = {**whole.header, **damage}

    with pytest.raises(archive.BadModel, match="damaged"):
        model.read(archive.packed(model.NAME, header, {}))
