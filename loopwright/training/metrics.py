"""How well predictions chose among the variants that were measured. A gain is a speedup above 1."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import geometric_mean

import numpy as np

from loopwright.model.archive import Array
from loopwright.search.strategy import diverse
from loopwright.training.loops import Loop
from loopwright.transform.schedule import Schedule

Judged = Sequence[tuple[Loop, Array]]  # each with its predicted speedups
Figures = dict[str, float | None]  # None where nothing could be counted
WORTHWHILE = 1.1
_parsed = lru_cache(maxsize=1 << 16)(Schedule.parse)


def _mean(values: Sequence[object] | Array) -> float | None:
    return float(np.mean(np.asarray(values, float))) if len(values) else None


def _geometric(values: Sequence[float]) -> float | None:
    return geometric_mean(values) if values else None


def _ranked(judged: Judged) -> list[tuple[Array, Array]]:
    """Each loop's measured and predicted speedups, in the order of the prediction."""
    orders = (np.argsort(-predicted, kind="stable") for _, predicted in judged)
    return [
        (loop.speedups[order], predicted[order])
        for (loop, predicted), order in zip(judged, orders, strict=True)
    ]


def _five(loop: Loop, predicted: Array) -> Array:
    """The speedups of those that dynamic mode would measure; in a history, simply of the highest."""
    order = np.argsort(-predicted, kind="stable").tolist()
    if loop.schedules:
        rows = {_parsed(loop.schedules[at]): at for at in order}
        order = [rows[schedule] for schedule in diverse(rows, 5)]
    speedups: Array = loop.speedups[order[:5]]
    return speedups


def choices(judged: Judged, threshold: float) -> Figures:
    """Shares of the best measured variant's speed; and how the static recommendations fare."""
    ranked = _ranked(judged)
    advised = [measured[0] for measured, predicted in ranked if predicted[0] > threshold]
    gaining = [predicted[0] > threshold for measured, predicted in ranked if measured.max() >= WORTHWHILE]
    return {
        "first": _geometric([measured[0] / measured.max() for measured, _ in ranked]),
        "top_five": _geometric([_five(*pair).max() / pair[0].speedups.max() for pair in judged]),
        "highest_five": _geometric([measured[:5].max() / measured.max() for measured, _ in ranked]),
        "precision": _mean([speedup > 1 for speedup in advised]),
        "recall": _mean(gaining),
        "static": _geometric([*advised, *[1.0] * (len(ranked) - len(advised))]),
        "error": _mean([np.abs(np.log(measured / predicted)).mean() for measured, predicted in ranked]),
    }


def classes(measured: Array, predicted: Array, threshold: float = 1.0) -> Figures:
    """The paper's table 3, over pairs of a loop and a transformation. The neutral are in neither class."""
    gains = measured > 1
    found: Figures = {"accuracy": _mean((predicted > 1) == gains)}
    for name, real, said in (
        ("speedup", gains, predicted > threshold),
        ("slowdown", ~gains, predicted < 2 - threshold),
    ):
        recall, precision = _mean(said[real]), _mean(real[said])
        f1 = 2 * recall * precision / (recall + precision) if recall and precision else None
        found |= {f"{name}_recall": recall, f"{name}_precision": precision, f"{name}_f1": f1}
    return found


def pairs(judged: Judged) -> tuple[Array, Array]:
    return np.concatenate([loop.speedups for loop, _ in judged]), np.concatenate([p for _, p in judged])


def top(judged: Judged, k: int, threshold: float = 1.0) -> Figures:
    """The paper's table 4. Its speedups are over the loops where a change is proposed; `_all`, over all."""
    ranked = _ranked(judged)
    tried = [measured[:k][predicted[:k] > threshold] for measured, predicted in ranked]
    proposed = [speedups for speedups in tried if len(speedups)]
    static, dynamic = [float(own[0]) for own in proposed], [max(own.max(), 1.0) for own in proposed]
    kept = [1.0] * (len(ranked) - len(proposed))
    return {
        "accuracy": _mean([((m[:k] > 1) == (p[:k] > 1)).any() for m, p in ranked]),
        "recall": _mean([(own > 1).any() for own, (m, _) in zip(tried, ranked, strict=True) if m.max() > 1]),
        "precision": _mean([(own > 1).any() for own in proposed]),
        "static": _geometric(static) if k == 1 else None,
        "dynamic": _geometric(dynamic),
        "static_all": _geometric(static + kept) if k == 1 else None,
        "dynamic_all": _geometric(dynamic + kept),
    }
