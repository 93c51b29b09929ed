"""Fits boosted trees, with LightGBM, to what a model leaves unexplained."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import lightgbm
import numpy as np

from loopwright.model.learned import Learned
from loopwright.model.trees import DEPTH, LEAVES, Forest
from loopwright.training.loops import Loop, Table
from loopwright.training.objective import gradients

_SETTINGS = {
    "max_depth": DEPTH,
    "num_leaves": 48,
    "learning_rate": 0.1,
    "extra_trees": True,  # thresholds drawn at random fit the families at hand less closely
    "min_data_in_leaf": 20,
    "lambda_l2": 10.0,
    "feature_fraction": 0.25,
    "max_bin": 31,  # few thresholds, so that nodes share their questions
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "verbosity": -1,
}
_NEVER = np.finfo(np.float32).max


def boost(base: Learned, loops: Sequence[Loop], trees: int, progress: Callable[[float], None]) -> Learned:
    table = Table(loops)

    def objective(scores: Any, _data: object) -> tuple[Any, Any]:
        return gradients(scores, table.targets, table.weights, table.starts, table.loop)

    data = lightgbm.Dataset(table.inputs, table.targets, init_score=base.scores(table.inputs))
    booster = lightgbm.train(
        {**_SETTINGS, "objective": objective},
        data,
        trees,
        callbacks=[lambda state: progress((state.iteration + 1) / trees)],
    )
    return replace(base, forest=base.forest.followed_by(forest_of(booster)), origin=None)


def forest_of(booster: lightgbm.Booster) -> Forest:
    """A branch that ends early goes on to the left."""
    trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    columns, leaves = np.zeros((len(trees), LEAVES - 1)), np.zeros((len(trees), LEAVES))
    thresholds = np.full(columns.shape, _NEVER)

    def place(tree: int, node: dict[str, Any], at: int) -> None:
        if at >= LEAVES - 1:
            leaves[tree, at - (LEAVES - 1)] = node["leaf_value"]
        elif "leaf_value" in node:
            place(tree, node, 2 * at + 1)
        else:
            # Rounded up, it could pass over a value that lies just beyond it.
            nearest = np.float32(node["threshold"])
            above = float(nearest) > node["threshold"]
            thresholds[tree, at] = np.nextafter(nearest, -_NEVER) if above else nearest
            columns[tree, at] = node["split_feature"]
            place(tree, node["left_child"], 2 * at + 1)
            place(tree, node["right_child"], 2 * at + 2)

    for number, tree in enumerate(trees):
        place(number, tree, 0)
    return Forest(columns, thresholds, leaves)
