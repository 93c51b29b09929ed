"""When a retrained model replaces the one that serves, and how much one user's data may weigh in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from loopwright.model.archive import Array

_USER_SHARE = 0.2  # of all weight, at most: submitted code can forge its timings
Metrics = dict[str, dict[str, float | None]]
M = TypeVar("M")


@dataclass(frozen=True, slots=True)
class Outcome(Generic[M]):
    model: M
    better: bool
    message: str
    data: dict[str, int]
    metrics: Metrics


def judge(
    model: M,
    current: str,
    losses: Array,
    currents: Array,
    judges: str,
    data: dict[str, int],
    metrics: Metrics,
) -> Outcome[M]:
    """The new model is better if its mean gain over the judges exceeds that mean's standard error."""
    gains = currents - losses
    better = bool(gains.mean() > gains.std(ddof=1) / math.sqrt(len(gains)) + 1e-9)
    verdict = "better" if better else "not clearly better"
    return Outcome(
        model, better, f"it is {verdict} than {current} on {len(gains)} held-out {judges}", data, metrics
    )


def shares(trusted: float, users: Sequence[float]) -> list[float]:
    """The factor for each user's weight that keeps it within a share of the total."""
    most = math.inf
    for _ in range(100):  # lowering the cap lowers the total, and so the cap
        most = _USER_SHARE * (trusted + sum(min(each, most) for each in users))
    return [min(1, most / total) if total and most > 1e-3 else 0.0 for total in users]
