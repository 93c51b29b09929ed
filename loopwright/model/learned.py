"""The default ranker: boosted trees or a network on the features of the transformed nest, calibrated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from loopwright.model import archive
from loopwright.model.archive import Array, BadModel
from loopwright.model.features import NAMES, SETTING, Featurizer, Vector
from loopwright.model.ranker import LIKELY, ODDS_SLOPE, Prediction, Scorer
from loopwright.model.trees import Forest
from loopwright.transform.schedule import Schedule

RANKER = "learned"
INPUTS = (*NAMES, *(f"change in {name}" for name in NAMES), *(f"original {name}" for name in NAMES), *SETTING)
_PRIOR, _PRIOR_RANGE = 0.5, (-3, 4)  # how much of the analytic estimate a score starts from


def inputs_of(setting: Vector, original: Vector, vectors: Sequence[Vector] | Array) -> Array:
    """A row for each variant, with the columns of INPUTS."""
    rows, before = np.asarray(vectors, np.float32), np.asarray(original, np.float32)
    fixed = np.concatenate([before, np.asarray(setting, np.float32)])
    return np.hstack([rows, rows - before, np.broadcast_to(fixed, (len(rows), len(fixed)))])


def prior(inputs: Array) -> Array:
    found: Array = (
        _PRIOR * np.log(2, dtype=np.float32) * inputs[:, INPUTS.index("analytic")].clip(*_PRIOR_RANGE)
    )
    return found


@dataclass(frozen=True)
class Calibration:
    """From a score to a log speedup, and to the log odds of a gain: each an offset and a slope."""

    speedup: tuple[float, float] = (0.0, 1.0)
    chance: tuple[float, float] = (0.0, ODDS_SLOPE)

    def __call__(self, scores: Array) -> tuple[Array, Array]:
        (a, b), (c, d), scores = self.speedup, self.chance, scores.astype(np.float64).clip(-8, 8)
        return np.exp(a + b * scores), 0.5 + 0.5 * np.tanh((c + d * scores) / 2)

    def advising(self, threshold: float) -> float:
        """The predicted speedup beyond which static mode recommends, given the chance that it needs too."""
        score = (np.log(LIKELY / (1 - LIKELY)) - self.chance[0]) / self.chance[1]
        return max(threshold, float(self(np.array([score]))[0][0]))


@dataclass(frozen=True)
class Learned:
    """A score is the sum of the prior, the network's output and the trees'. Either of those may be absent."""

    layers: tuple[tuple[Array, Array], ...] = ()  # weights and biases, with a ReLU between them
    forest: Forest = field(default_factory=Forest.empty)
    calibration: Calibration = Calibration()
    about: Mapping[str, Any] = field(default_factory=dict)  # what it was trained on
    origin: bytes | None = field(default=None, repr=False)  # the file that it was read from

    @cached_property
    def content(self) -> bytes:
        if self.origin is not None:
            return self.origin
        forest, calibration = self.forest, np.array([self.calibration.speedup, self.calibration.chance])
        arrays: dict[str, Array] = {key: getattr(forest, key) for key in ("columns", "thresholds", "leaves")}
        for at, (weights, biases) in enumerate(self.layers):
            arrays |= {f"weights{at}": weights, f"biases{at}": biases}
        header = {"inputs": INPUTS, "layers": len(self.layers), "about": self.about}
        return archive.packed(RANKER, header, {**arrays, "calibration": calibration})

    @cached_property
    def version(self) -> str:
        return archive.version_of(self.content)

    def scores(self, inputs: Array) -> Array:
        scores, hidden = prior(inputs), inputs
        for at, (weights, biases) in enumerate(self.layers):
            hidden = (np.maximum(hidden, 0) if at else hidden) @ weights + biases
        if self.layers:
            scores = scores + hidden[:, 0]
        return scores + self.forest(inputs) if len(self.forest.leaves) else scores

    def predict(self, inputs: Array) -> tuple[Array, Array]:
        """The speedups, and the chances of a gain."""
        return self.calibration(self.scores(inputs))

    def scorer(self, features: Featurizer) -> Scorer:
        def score(_schedules: Sequence[Schedule], vectors: Sequence[Vector]) -> list[Prediction]:
            speedups, chances = self.predict(inputs_of(features.setting, features.original, vectors))
            return list(map(Prediction, speedups.tolist(), chances.tolist()))

        return score


@lru_cache(maxsize=8)
def read(content: bytes) -> Learned:
    """Inputs are matched by name, so a model outlasts the adding of features. Raises BadModel."""
    with archive.unpacked(content, RANKER) as stored:
        header, arrays = stored.header, stored.arrays
        if unknown := [name for name in header["inputs"] if name not in INPUTS]:
            raise BadModel(f"the model needs the feature '{unknown[0]}', so it is from a newer Loopwright")
        places = np.array([INPUTS.index(name) for name in header["inputs"]])
        layers = [
            (arrays[f"weights{at}"].astype(np.float32), arrays[f"biases{at}"].astype(np.float32))
            for at in range(header["layers"])
        ]
        for weights, biases in layers[:1]:
            layers[0] = np.zeros((len(INPUTS), weights.shape[1]), np.float32), biases
            layers[0][0][places] = weights
        forest = Forest(places[arrays["columns"]], arrays["thresholds"], arrays["leaves"])
        (a, b), (c, d) = arrays["calibration"].tolist()
        model = Learned(tuple(layers), forest, Calibration((a, b), (c, d)), dict(header["about"]), content)
        if not np.isfinite(model.predict(np.ones((2, len(INPUTS)), np.float32))).all():
            raise ValueError("its predictions are not finite")
        return model
