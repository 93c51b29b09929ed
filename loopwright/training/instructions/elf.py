"""The paper's ELF function approximator: a weighted sum of boolean features that it makes up as it goes.

A feature covers the inputs that match a pattern of bits. It starts with the one that covers everything.
Whenever the weights have settled, it copies a feature and makes the copy require one more bit, choosing the
pair that goes most with the remaining error; and it drops features whose weights have come to nothing.
"""

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.float32]
Reals = NDArray[np.float64]
_ROUNDS = 80
_RIDGE = 1e-7
_NOTHING = 1e-3


def fit(inputs: Bits, targets: Reals, weights: Reals, asked: Bits) -> Reals:
    """Minimises the weighted squared error on `inputs`, and returns the values for `asked`."""
    literals = np.hstack([inputs, 1 - inputs]).astype(np.float64)  # a bit that is set, or one that is clear
    patterns: list[list[int]] = [[]]
    covers = np.ones((len(inputs), 1))
    for _ in range(_ROUNDS):
        values = _settled(covers, targets, weights)
        errors = (targets - covers @ values) * weights
        whole, part = (weights @ covers)[:, None], (covers.T * weights) @ literals
        gains = ((covers.T * errors) @ literals) ** 2 / (part * (whole - part) / whole + _RIDGE)
        feature, literal = np.unravel_index(gains.argmax(), gains.shape)
        kept = [at for at, value in enumerate(values) if not at or abs(value) > _NOTHING]
        patterns = [*(patterns[at] for at in kept), [*patterns[feature], int(literal)]]
        covers = np.column_stack([covers[:, kept], covers[:, feature] * literals[:, literal]])
    wanted = np.hstack([asked, 1 - asked]) > 0
    return np.column_stack([wanted[:, each].all(axis=1) for each in patterns]) @ _settled(
        covers, targets, weights
    )


def _settled(covers: Reals, targets: Reals, weights: Reals) -> Reals:
    """The least-squares weights, at which repeated small corrections would end."""
    weighted = covers.T * weights
    return np.asarray(
        np.linalg.solve(weighted @ covers + _RIDGE * np.eye(len(weighted)), weighted @ targets), float
    )
