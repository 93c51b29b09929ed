"""The interface between a search and a model: it scores the schedules of one nest, a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from loopwright.ir.nest import Nest
from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.model.features import NAMES, Featurizer, Vector
from loopwright.transform.openmp.parallel import Parallel
from loopwright.transform.schedule import Schedule

_PER_STEP = 1.015  # the analytic model's errors add up, and a step that it barely favours is seldom a gain
LIKELY = 0.7  # the least chance of a gain at which a rewrite is recommended unmeasured
ODDS_SLOPE = 4.0  # of the log odds of a gain over the log speedup, before calibration
_ANALYTIC = NAMES.index("analytic")


@dataclass(frozen=True, slots=True)
class Prediction:
    speedup: float
    chance: float | None = None  # that it is faster than the original; None where the model does not say

    def times(self, gain: float) -> "Prediction":
        if self.chance is None:
            return Prediction(self.speedup * gain)
        odds = self.chance * gain**ODDS_SLOPE
        return Prediction(self.speedup * gain, odds / (odds + 1 - self.chance))


Scorer = Callable[[Sequence[Schedule], Sequence[Vector]], list[Prediction]]


class Model(Protocol):
    @property
    def version(self) -> str: ...

    def scorer(self, features: Featurizer) -> Scorer:
        """Does the work that is needed once for a nest, and returns a function that scores its schedules."""


class Analytic:
    version = "1"

    def scorer(self, features: Featurizer) -> Scorer:
        return analytic_predictions


def analytic_predictions(schedules: Sequence[Schedule], vectors: Sequence[Vector]) -> list[Prediction]:
    pairs = zip(schedules, vectors, strict=True)
    return [
        Prediction(2 ** vector[_ANALYTIC] / _PER_STEP ** len(schedule.steps)) for schedule, vector in pairs
    ]


class Ranker:
    def __init__(self, model: Model, nest: Nest, values: Values, target: Target, threads: int = 1) -> None:
        self.features = Featurizer(nest, values, target, threads)
        self._scorer = model.scorer(self.features)
        # Models learn from one thread, so what more threads add is left to the analytic model.
        self._alone = Ranker(model, nest, values, target) if threads > 1 else None
        self._vectors: dict[Schedule, Vector] = {}
        self._model, self._values, self._target, self._threads = model, values, target, threads

    def at(self, values: Values) -> "Ranker":
        """A ranker for the same nest at these sizes."""
        if (values.named, values.fallback) == (self._values.named, self._values.fallback):
            return self
        return Ranker(self._model, self.features.nest, values, self._target, self._threads)

    def vector(self, schedule: Schedule) -> Vector | None:
        return self._vectors.get(schedule)

    def encode(self, schedule: Schedule, nest: Nest) -> Vector:
        """Computes and keeps a schedule's features. `nest` is the result of the schedule."""
        if schedule not in self._vectors:
            self._vectors[schedule] = self.features.of(schedule, nest)
            if self._alone:
                serial = Schedule(tuple(step for step in schedule.steps if not isinstance(step, Parallel)))
                self._alone._vectors[schedule] = self._alone.features.of(serial, nest)
        return self._vectors[schedule]

    def predict(self, schedules: Sequence[Schedule]) -> list[Prediction]:
        """Predicts the speedups of schedules that have been encoded."""
        if self._alone:
            alone = self._alone
            gains = (2 ** (self._vectors[s][_ANALYTIC] - alone._vectors[s][_ANALYTIC]) for s in schedules)
            return list(map(Prediction.times, alone.predict(schedules), gains))
        return (
            self._scorer(schedules, [self._vectors[schedule] for schedule in schedules]) if schedules else []
        )

    def reasons(self, nest: Nest) -> list[str]:
        return self.features.analytic.reasons(nest)
