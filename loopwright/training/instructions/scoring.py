"""Fits the scorer, so that the better of each pair scores higher; the more so, the more the other costs."""

import numpy as np

from loopwright.instructions.features import Floats
from loopwright.instructions.schedulers import Scorer

_WIDE, _NARROW = 48, 24
_STEPS, _BATCH = 4000, 192
_RATE, _DECAY = 6e-3, 1e-2


def fit_scorer(pairs: Floats, regrets: Floats) -> Scorer:
    """Fits by Adam, from a fixed seed."""
    chance = np.random.default_rng(0)
    size = pairs.shape[2]
    mean, scale = pairs[:, 0].mean(axis=0), pairs[:, 0].std(axis=0) + np.float32(0.2)
    shapes = [(size, _WIDE), (_WIDE,), (_WIDE, _NARROW), (_NARROW,), (_NARROW,)]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    flat = chance.normal(0, 0.15, ends[-1]).astype(np.float32)
    parts = [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
    first, first_bias, second, second_bias, output = parts  # views, which change with `flat`
    drift, spread = np.zeros_like(flat), np.zeros_like(flat)
    stakes = np.sqrt(np.minimum(regrets, 9))
    for step in range(1, _STEPS + 1):
        chosen = chance.integers(len(pairs), size=_BATCH)
        rows = (pairs[chosen].reshape(-1, size) - mean) / scale
        wide = np.maximum(rows @ first + first_bias, 0)
        narrow = np.maximum(wide @ second + second_bias, 0)
        scores = narrow @ output
        wrong = stakes[chosen] * (1 - np.tanh((scores[::2] - scores[1::2]) / 2)) / (2 * _BATCH)
        by_score = np.column_stack([-wrong, wrong]).ravel()
        by_narrow = np.outer(by_score, output) * (narrow > 0)
        by_wide = (by_narrow @ second.T) * (wide > 0)
        hidden = rows.T @ by_wide, by_wide.sum(axis=0), wide.T @ by_narrow, by_narrow.sum(axis=0)
        gradient = np.concatenate([piece.ravel() for piece in (*hidden, by_score @ narrow)])
        drift += 0.1 * (gradient - drift)
        spread += 0.01 * (gradient**2 - spread)
        rate = _RATE * min(step / 100, 1 - step / _STEPS)
        flat -= rate * (drift / (np.sqrt(spread) + 1e-8) + _DECAY * flat)
    return Scorer(first / scale[:, None], first_bias - (mean / scale) @ first, second, second_bias, output)
