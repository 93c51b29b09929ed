"""Makes a strategy from explorations, and judges one that was adapted to a target."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from loopwright.model.strategy.exploration import Exploration
from loopwright.model.strategy.model import Strategy
from loopwright.model.strategy.readiness import GROUPS, Node, Tree
from loopwright.model.strategy.table import Table
from loopwright.training import promotion
from loopwright.training.entry import held_out
from loopwright.training.loops import TooLittleData
from loopwright.training.strategies.learning import Map, learn_table

LEAST_FUNCTIONS, LEAST_JUDGES = 8, 5
_DEPTH, _LEAF = 7, 8


def fit_tree(explorations: Sequence[Exploration]) -> Tree:
    """A class is a set of groups, as bits: fifteen of them, and none."""
    visits = [v for each in explorations for v in each.visits if v.accepted.keys() >= GROUPS.keys()]
    classes = [sum(v.accepted[group] << at for at, group in enumerate(GROUPS)) for v in visits]
    fitted = DecisionTreeClassifier(max_depth=_DEPTH, min_samples_leaf=_LEAF, ccp_alpha=1e-3, random_state=0)
    found = fitted.fit([list(visit.abstraction) for visit in visits], classes).tree_
    members = np.array([[own >> at & 1 for at in range(len(GROUPS))] for own in fitted.classes_])
    shares = (found.value[:, 0] / found.value[:, 0].sum(axis=1, keepdims=True) @ members).round(3).tolist()
    links = zip(found.feature, found.threshold, found.children_left, found.children_right, strict=True)
    return Tree(
        tuple(
            Node(tuple(own), int(feature), math.floor(limit), int(low), int(high))
            if low > 0
            else Node(tuple(own))
            for own, (feature, limit, low, high) in zip(shares, links, strict=True)
        )
    )


def count(explorations: Sequence[Exploration]) -> dict[str, int]:
    visits = [visit for each in explorations for visit in each.visits]
    families, builds = {each.family for each in explorations}, sum(len(visit.costs) for visit in visits)
    return {
        "functions": len(explorations),
        "families": len(families),
        "states": len(visits),
        "builds": builds,
    }


def _require(found: int, purpose: str, least: int) -> None:
    if found < least:
        advice = "ports of awkward code and `loopwright corpus explore` give more"
        raise TooLittleData(f"{purpose} needs {least} prepared functions, and there are {found}; {advice}")


def _maps(explorations: Sequence[Exploration], group: str, area_weight: float) -> list[Map]:
    return [Map(each, group, area_weight) for each in explorations]


def fit_strategy(explorations: Sequence[Exploration], area_weight: float) -> Strategy:
    _require(len(explorations), "training a strategy", LEAST_FUNCTIONS)
    tables = {
        g: learn_table(Table(), [(m, 1.0) for m in _maps(explorations, g, area_weight)]) for g in GROUPS
    }
    return Strategy(fit_tree(explorations), tables, area_weight, count(explorations))


def retrain(
    shipped: Strategy,
    current: Strategy,
    trusted: Sequence[Exploration],
    users: Sequence[Sequence[Exploration]],
    area_weight: float,
) -> promotion.Outcome[Strategy]:
    """As with a ranker, only admins' functions judge, and nobody's of their families are trained on.

    The tree stays, since what a translator takes does not depend on the machine.
    """
    judging = [each for each in trusted if held_out(each.family)]
    judges = [(g, m) for g in GROUPS for m in _maps(judging, g, area_weight) if m.teaches]
    _require(len(judges), "judging a strategy, on admins' held-out code,", LEAST_JUDGES)
    own, *others = ([each for each in some if not held_out(each.family)] for some in (trusted, *users))
    shares = promotion.shares(len(own), [len(some) for some in others])
    weighted = zip([own, *others], [1.0, *shares], strict=True)
    used = [(each, share) for some, share in weighted if share for each in some]
    _require(len(used), "retraining a strategy", LEAST_FUNCTIONS)
    tables = {
        group: learn_table(
            shipped.tables[group], [(Map(each, group, area_weight), share) for each, share in used]
        )
        for group in GROUPS
    }
    data = count([each for each, _ in used])
    model = Strategy(shipped.tree, tables, area_weight, {"base": shipped.version, **data})
    losses = {
        name: np.array([judge.loss(each.tables[group]) for group, judge in judges])
        for name, each in {"candidate": model, "current": current}.items()
    }
    figures: promotion.Metrics = {name: {"loss": float(own.mean())} for name, own in losses.items()}
    return promotion.judge(
        model, current.version, losses["candidate"], losses["current"], "walks", data, figures
    )
