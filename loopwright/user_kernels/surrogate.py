"""A Gaussian process over settings, which learns how much each of their features matters."""

import math
from collections.abc import Sequence

import numpy as np

from loopwright.user_kernels.arguments import Array
from loopwright.user_kernels.expressions import Undefined
from loopwright.user_kernels.space import Setting, Value
from loopwright.user_kernels.spec import Spec

_WARP = 32
_STEPS, _RATE = 12, 0.15  # of each fit, which starts where the last one ended
_WEIGHT, _NOISE, _TREND, _DOUBT = 0.25, 0.02, 0.3, 1.2  # priors; the last is their spread, in logarithms


class Features:
    """A row has a number for each ordered feature, and then the position of each parameter's value."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        parameters = spec.space.parameters
        self._tables = [(at, row) for at, each in enumerate(parameters) for row in _scales(each.values)]
        self._unordered = [at for at, each in enumerate(parameters) if each.values[2:]]
        self.ordered = len(self._tables) + 2
        self._rows: dict[Setting, list[float]] = {}

    def __call__(self, settings: Sequence[Setting]) -> Array:
        for setting in settings:
            if setting not in self._rows:
                row = [table[setting[at]] for at, table in self._tables]
                self._rows[setting] = [*row, *self._group(setting), *(setting[at] for at in self._unordered)]
        rows = [self._rows[setting] for setting in settings]
        return np.array(rows, np.float32).reshape(len(rows), self.ordered + len(self._unordered))

    def _group(self, setting: Setting) -> tuple[float, float]:
        """The size of a group, and whether it fills its warps."""
        try:
            threads = math.prod(self._spec.group(setting))
        except Undefined:
            return 0.0, 0.0
        return math.log2(threads) / 5, float(threads % _WARP == 0)


def _scales(values: Sequence[Value]) -> list[list[float]]:
    """Each value's place from 0 to 1, and whether it is a power of two where only some are."""
    numbers = [each for each in values if not isinstance(each, str)]
    if not values[1:] or (not numbers and values[2:]):
        return []
    if not numbers:
        return [[0.0, 1.0]]
    places = np.log2(np.array(numbers, float)) if min(numbers) > 0 else np.argsort(np.argsort(numbers))
    scales = [list((places - places.min()) / (np.ptp(places) or 1))]
    powers = [float(each > 0 and math.log2(each).is_integer()) for each in numbers if isinstance(each, int)]
    return [*scales, powers] if len(set(powers)) > 1 and values[2:] and min(numbers) > 0 else scales


class GaussianProcess:
    """The covariance is exp(-weighted distance), plus a linear term in the `trends` of each row."""

    def __init__(self, ordered: int, width: int, trends: int = 0) -> None:
        self._ordered, self._width = ordered, width
        self._prior = np.log([*[_WEIGHT] * width, *[_TREND / max(trends, 1)] * trends, 1.0, _NOISE])
        self._logs = self._prior.copy()

    def _distance(self, left: Array, right: Array, column: int) -> Array:
        gap = np.abs(left[:, column, None] - right[None, :, column])
        return np.asarray(gap if column < self._ordered else np.minimum(gap, 1))

    def covariance(self, left: Array, right: Array) -> Array:
        weights, width = np.exp(self._logs).astype(np.float32), self._width
        total = np.zeros((len(left), len(right)), np.float32)
        for column in range(width):
            total -= weights[column] * self._distance(left, right, column)
        trend = (left[:, width:] * weights[width:-2]) @ right[:, width:].T
        return np.asarray(weights[-2] * np.exp(total) + trend + 1, np.float64)

    def fit(self, rows: Array, targets: Array) -> None:
        """Climbs the posterior of the weights with Adam's normalised steps."""
        count, width = len(rows), self._width
        distances = np.array([self._distance(rows, rows, column).ravel() for column in range(width)])
        trends, squares = rows[:, width:].astype(np.float64), np.zeros(len(self._logs))
        for step in range(1, _STEPS + 2):
            weights = np.exp(self._logs)
            exponents = weights[:width].astype(np.float32) @ distances
            near = weights[-2] * np.exp(-exponents).reshape(count, count)
            whole = near + (trends * weights[width:-2]) @ trends.T + 1 + (weights[-1] + 1e-4) * np.eye(count)
            self._inverse = np.linalg.inv(whole)
            self._rows, self._solved = rows, self._inverse @ targets
            if step > _STEPS:
                break
            slack = np.outer(self._solved, self._solved) - self._inverse
            by_distance = -weights[:width] * (distances @ (slack * near).ravel().astype(np.float32))
            by_trend = weights[width:-2] * np.sum(trends * (slack @ trends), axis=0)
            slope = (
                np.array([*by_distance, *by_trend, np.sum(slack * near), weights[-1] * np.trace(slack)]) / 2
            )
            slope -= (self._logs - self._prior) / _DOUBT**2
            squares += slope**2
            self._logs += _RATE * slope / (np.sqrt(squares / step) + 0.5)

    @property
    def noise(self) -> float:
        return math.exp(self._logs[-1])

    def mean(self, rows: Array) -> Array:
        return np.asarray(self.covariance(rows, self._rows) @ self._solved)

    def posterior(self, rows: Array) -> "Posterior":
        across = self.covariance(rows, self._rows)
        weights = np.exp(self._logs)
        own = weights[-2] + 1 + rows[:, self._width :] ** 2 @ weights[self._width : -2]
        return Posterior(self, rows, across, across @ self._inverse, across @ self._solved, own)


class Posterior:
    """The process's mean and variance at some rows."""

    def __init__(
        self, process: GaussianProcess, rows: Array, across: Array, solved: Array, mean: Array, own: Array
    ) -> None:
        self._process, self._rows, self._across, self._solved = process, rows, across, solved
        self.mean, self.variance = mean, own - np.sum(across * solved, axis=1)
        self._assumed: list[Array] = []

    def assume_measured(self, at: int) -> None:
        """Rows like this one become less worth measuring in the same batch."""
        column = self._process.covariance(self._rows, self._rows[at : at + 1])[:, 0]
        column -= self._solved @ self._across[at] + sum(each * each[at] for each in self._assumed)
        self._assumed.append(column / math.sqrt(max(column[at], 0) + self._process.noise))
        self.variance = self.variance - self._assumed[-1] ** 2

    def expected_improvement(self, best: float) -> Array:
        spread = np.sqrt(np.maximum(self.variance, 1e-9))
        score = (self.mean - best) / spread
        density = np.exp(-(score**2) / 2) / math.sqrt(2 * math.pi)
        return np.asarray(spread * (score * _normal_share(score) + density))


def _normal_share(scores: Array) -> Array:
    return np.array([math.erfc(each) / 2 for each in (-scores / math.sqrt(2)).tolist()])
