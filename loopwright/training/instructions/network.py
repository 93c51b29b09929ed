"""The paper's network: ten hidden units, trained by scaled conjugate gradients."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
HIDDEN = 10
_ITERATIONS = 150
_DECAY = 1e-5


def fit(inputs: NDArray[np.float32], targets: Reals, weights: Reals, asked: NDArray[np.float32]) -> Reals:
    """Minimises the weighted cross-entropy on `inputs`, and returns the probabilities for `asked`."""
    known, wanted = (np.column_stack([each, np.ones(len(each))]) for each in (inputs, asked))
    split = known.shape[1] * HIDDEN

    def forward(point: Reals, rows: Reals) -> tuple[Reals, Reals]:
        hidden = np.tanh(rows @ point[:split].reshape(-1, HIDDEN))
        return hidden, hidden @ point[split:-1] + point[-1]

    def loss(point: Reals) -> tuple[float, Reals]:
        hidden, logits = forward(point, known)
        errors = weights * (_logistic(logits) - targets)
        inner = known.T @ (np.outer(errors, point[split:-1]) * (1 - hidden**2))
        value = weights @ (np.logaddexp(0, logits) - targets * logits) + _DECAY * (point @ point) / 2
        return float(value), np.concatenate([inner.ravel(), errors @ hidden, [errors.sum()]]) + _DECAY * point

    start = np.random.default_rng(0).normal(0, 0.3, split + HIDDEN + 1)
    return _logistic(forward(minimise(loss, start), wanted)[1])


def _logistic(logits: Reals) -> Reals:
    return np.asarray((1 + np.tanh(logits / 2)) / 2, float)


def minimise(loss: Callable[[Reals], tuple[float, Reals]], point: Reals) -> Reals:
    """Conjugate directions, with a damped estimate of the curvature along each in place of a line search."""
    value, gradient = loss(point)
    direction, damping = -gradient, 1e-4
    for _ in range(_ITERATIONS):
        if direction @ gradient >= 0:
            direction = -gradient
        length, slope = direction @ direction, -(direction @ gradient)
        if slope < 1e-18:
            break
        nudge = 1e-4 / np.sqrt(length)
        curvature = direction @ (loss(point + nudge * direction)[1] - gradient) / nudge
        damping = max(damping, float(-2 * curvature / length))
        step = slope / (curvature + damping * length)
        new_value, new_gradient = loss(point + step * direction)
        trust = 2 * (value - new_value) / (step * slope)  # the gain, over what a parabola promised
        damping *= 4 if trust < 0.25 else 0.25 if trust > 0.75 else 1
        if trust >= 0:
            point, value = point + step * direction, new_value
            direction = new_gradient @ (new_gradient - gradient) / slope * direction - new_gradient
            gradient = new_gradient
    return point
