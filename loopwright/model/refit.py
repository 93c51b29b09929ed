"""Corrects a ranker within one search, from the timings that it has so far."""

import math
from collections import Counter
from collections.abc import Sequence

from loopwright.transform.schedule import Schedule

_RIDGE = 1.0
_SWEEPS = 30


def _features(schedule: Schedule, predicted: float) -> dict[str, float]:
    found: dict[str, float] = {"": 1.0, "predicted": math.log(predicted)}
    for step in schedule.steps:
        found |= {step.name: 0.5, f"{step.name}{step.names}": 1.0, str(step): 0.7}
    return found


class Refit:
    """Ridge regression of the ranker's log error on the steps of a schedule."""

    def __init__(self, observed: Sequence[tuple[Schedule, float, float]]) -> None:
        """Each observation is a schedule, its predicted speedup and its measured one."""
        rows = [_features(schedule, predicted) for schedule, predicted, _ in observed]
        residuals = [math.log(measured / predicted) for _, predicted, measured in observed]
        columns: dict[str, list[tuple[int, float]]] = {}
        for at, row in enumerate(rows):
            for name, value in row.items():
                columns.setdefault(name, []).append((at, value))
        self._weights = dict.fromkeys(columns, 0.0)
        self._seen = Counter(name for row in rows for name in row)
        # Coordinate descent: the rows are few and sparse.
        for _ in range(_SWEEPS):
            for name, column in columns.items():
                old = self._weights[name]
                pull = sum(value * (residuals[at] + value * old) for at, value in column)
                new = self._weights[name] = pull / (_RIDGE + sum(value * value for _, value in column))
                for at, value in column:
                    residuals[at] -= value * (new - old)

    def promise(self, schedule: Schedule, predicted: float) -> float:
        """The corrected log speedup, with a bonus for steps that have not been tried."""
        features = _features(schedule, predicted)
        novelty = max((1 / (1 + self._seen[name]) for name in features), default=0)
        correction = sum(self._weights.get(name, 0) * value for name, value in features.items())
        return math.log(predicted) + correction + 0.1 * novelty
