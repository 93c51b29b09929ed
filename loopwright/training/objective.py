"""The ranking loss that trees and networks share.

Within a loop, it is the squared error of the difference between each two variants' log speedups. A variant
counts for more the nearer that it is to the best, as measured or as scored. A smaller term on the log
speedups themselves tells gains from losses.
"""

import numpy as np

from loopwright.model.archive import Array

_FLOOR, _SHARPNESS, _ABSOLUTE, _HUBER = 0.15, 2.0, 0.5, 0.4


def gradients(
    scores: Array, targets: Array, weights: Array, starts: Array, loop: Array
) -> tuple[Array, Array]:
    """The loss's gradient and curvature. `starts` has each loop's first row, and `loop` each row's loop."""

    def behind(values: Array) -> Array:
        gaps: Array = values - np.maximum.reduceat(values, starts)[loop]
        return gaps

    weights = weights * (_FLOOR + np.exp(_SHARPNESS * np.maximum(behind(targets), behind(scores))))
    errors = scores - targets
    # The sum over pairs equals one over the distances from the loop's weighted mean.
    means = (np.add.reduceat(weights * errors, starts) / np.add.reduceat(weights, starts))[loop]
    slopes = (errors - means).clip(-_HUBER, _HUBER) + _ABSOLUTE * errors.clip(-_HUBER, _HUBER)
    return weights * slopes, weights * (1 + _ABSOLUTE)
