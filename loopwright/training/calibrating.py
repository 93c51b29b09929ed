"""Turns a model's scores into speedups and chances, from its scores on families that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from loopwright.model.archive import Array
from loopwright.model.learned import Calibration, Learned
from loopwright.training.loops import Loop

Progress = Callable[[float], None]
Fit = Callable[[Sequence[Loop], Progress], Learned]
_FOLDS = 3
_PRIOR_LOOPS = 50  # what the calibration that a model came with counts as
_LEAST_SLOPE = 0.2  # so that calibrating never changes the ranking


def part(progress: Progress, at: int, count: int) -> Progress:
    return lambda fraction: progress((at + fraction) / count)


def fit_calibrated(fit: Fit, loops: Sequence[Loop], progress: Progress) -> Learned:
    families = sorted({loop.family for loop in loops})
    scored: list[tuple[Loop, Array]] = []
    for at in range(_FOLDS):
        unseen = set(families[at::_FOLDS])
        model = fit([loop for loop in loops if loop.family not in unseen], part(progress, at, _FOLDS + 1))
        scored += [(loop, model.scores(loop.inputs)) for loop in loops if loop.family in unseen]
    model = fit(loops, part(progress, _FOLDS, _FOLDS + 1))
    return replace(model, calibration=calibration(scored, model.calibration), origin=None)


def calibration(scored: Sequence[tuple[Loop, Array]], before: Calibration) -> Calibration:
    """Fits a calibration. Each loop's top few variants count most, since those are what is recommended."""
    scores = np.concatenate([own for _, own in scored])
    speedups = np.concatenate([loop.speedups for loop, _ in scored])
    weights = np.concatenate([loop.weight / (1 + np.argsort(np.argsort(-own))) ** 2 for loop, own in scored])
    trust = len(scored) / (len(scored) + _PRIOR_LOOPS)

    def blended(old: tuple[float, float], offset: float, slope: float) -> tuple[float, float]:
        return old[0] + trust * (offset - old[0]), max(old[1] + trust * (slope - old[1]), _LEAST_SLOPE)

    slope, offset = np.polyfit(scores, np.log(speedups), 1, w=np.sqrt(weights))
    chance = before.chance
    if 0 < (speedups > 1).sum() < len(speedups):
        odds = LogisticRegression().fit(scores[:, None], speedups > 1, weights)
        chance = blended(chance, float(odds.intercept_[0]), float(odds.coef_[0, 0]))
    return Calibration(blended(before.speedup, float(offset), float(slope)), chance)
