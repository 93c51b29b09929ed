"""Adapts the shipped model to one target, and judges whether that beats the model which serves it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loopwright.model.learned import Learned
from loopwright.training import metrics
from loopwright.training.boosting import boosted
from loopwright.training.calibrating import Progress, calibrated
from loopwright.training.entry import held_out
from loopwright.training.loops import Loop, count, require
from loopwright.tuning.request import Options

LEAST_NESTS, LEAST_JUDGES = 20, 8
_TREES = 120
_USER_SHARE = 0.2  # of all weight, at most: submitted code can forge its timings
_ERROR_WEIGHT = 0.25


@dataclass(frozen=True, slots=True)
class Outcome:
    model: Learned
    better: bool
    message: str
    data: dict[str, int]
    metrics: dict[str, metrics.Figures]


def retrain(
    shipped: Learned,
    current: Learned,
    trusted: Sequence[Loop],
    users: Sequence[Sequence[Loop]],
    progress: Progress,
) -> Outcome:
    """Only admins' loops judge, and nobody's loops of their families are trained on."""
    judges = [loop for loop in trusted if held_out(loop.family)]
    require(judges, "judging a model, on admins' held-out loops,", LEAST_JUDGES)
    own, *others = ([loop for loop in loops if not held_out(loop.family)] for loops in (trusted, *users))
    loops = own + capped(own, others)
    require(loops, "retraining", LEAST_NESTS, 6)
    model = calibrated(lambda some, step: boosted(shipped, some, _TREES, step), loops, progress)
    model = replace(model, about={"base": shipped.version, **count(loops)})
    figures, losses = {}, []
    for name, each in {"candidate": model, "current": current}.items():
        judged = [(loop, each.predict(loop.inputs)[0]) for loop in judges]
        figures[name] = metrics.choices(judged, each.calibration.advising(Options().threshold))
        losses.append(np.array([_loss(*pair) for pair in judged]))
    gains = losses[1] - losses[0]
    better = bool(gains.mean() > gains.std(ddof=1) / math.sqrt(len(gains)))
    verdict = "better" if better else "not clearly better"
    message = f"it is {verdict} than {current.version} on {len(judges)} held-out nests"
    return Outcome(model, better, message, count(loops), figures)


def capped(trusted: Sequence[Loop], users: Sequence[Sequence[Loop]]) -> list[Loop]:
    """The users' loops, each user's weighted down to at most a share of what all the others' weigh."""

    def weight(loops: Sequence[Loop]) -> float:
        return sum(math.sqrt(len(loop.speedups)) for loop in loops)

    weights, most = list(map(weight, users)), math.inf
    for _ in range(100):  # lowering the cap lowers the total, and so the cap
        most = _USER_SHARE * (weight(trusted) + sum(min(each, most) for each in weights))
    pairs = zip(users, weights, strict=True)
    return [
        replace(loop, weight=min(1, most / total)) for loops, total in pairs for loop in loops if most > 1e-3
    ]


def _loss(loop: Loop, predicted: np.ndarray) -> float:
    """What the first choice gives away, and a part of the error of the predicted speedups."""
    regret = math.log(loop.speedups.max() / loop.speedups[predicted.argmax()])
    return regret + _ERROR_WEIGHT * float(np.abs(np.log(loop.speedups / predicted)).mean())
