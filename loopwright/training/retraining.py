"""Adapts the shipped model to one target, and judges whether that beats the model which serves it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loopwright.model.learned import Learned
from loopwright.training import metrics, promotion
from loopwright.training.boosting import boost
from loopwright.training.calibrating import Progress, fit_calibrated
from loopwright.training.entry import held_out
from loopwright.training.loops import Loop, count, require
from loopwright.tuning.request import Options

LEAST_NESTS, LEAST_JUDGES = 20, 8
_TREES = 120
_ERROR_WEIGHT = 0.25


def retrain(
    shipped: Learned,
    current: Learned,
    trusted: Sequence[Loop],
    users: Sequence[Sequence[Loop]],
    progress: Progress,
) -> promotion.Outcome[Learned]:
    """Only admins' loops judge, and nobody's loops of their families are trained on."""
    judges = [loop for loop in trusted if held_out(loop.family)]
    require(judges, "judging a model, on admins' held-out loops,", LEAST_JUDGES)
    own, *others = ([loop for loop in loops if not held_out(loop.family)] for loops in (trusted, *users))
    loops = own + cap_weights(own, others)
    require(loops, "retraining", LEAST_NESTS, 6)
    model = fit_calibrated(lambda some, step: boost(shipped, some, _TREES, step), loops, progress)
    model = replace(model, about={"base": shipped.version, **count(loops)})
    figures, losses = {}, []
    for name, each in {"candidate": model, "current": current}.items():
        judged = [(loop, each.predict(loop.inputs)[0]) for loop in judges]
        figures[name] = metrics.choices(judged, each.calibration.advising(Options().threshold))
        losses.append(np.array([_loss(*pair) for pair in judged]))
    return promotion.judge(model, current.version, losses[0], losses[1], "nests", count(loops), figures)


def cap_weights(trusted: Sequence[Loop], users: Sequence[Sequence[Loop]]) -> list[Loop]:
    """The users' loops, each user's weighted down to at most a share of what all the others' weigh."""

    def weight(loops: Sequence[Loop]) -> float:
        return sum(math.sqrt(len(loop.speedups)) for loop in loops)

    pairs = zip(users, promotion.shares(weight(trusted), list(map(weight, users))), strict=True)
    return [replace(loop, weight=share) for loops, share in pairs for loop in loops if share]


def _loss(loop: Loop, predicted: np.ndarray) -> float:
    """The log speedup that the first choice loses, plus a part of the predictions' error."""
    regret = math.log(loop.speedups.max() / loop.speedups[predicted.argmax()])
    return regret + _ERROR_WEIGHT * float(np.abs(np.log(loop.speedups / predicted)).mean())
