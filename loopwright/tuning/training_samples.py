"""Turns a nest's timings into training data for a ranker."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from loopwright.measure.inputs.sizes import Values
from loopwright.model.examples import Example
from loopwright.model.features import VERSION, packed
from loopwright.model.labels import label
from loopwright.model.listing import Listing
from loopwright.model.ranker import Ranker
from loopwright.search.space import Space
from loopwright.search.structural_hash import StructuralHash
from loopwright.transform.schedule import Schedule
from loopwright.tuning.result import Measurement

_MOST = 1000  # variants of one nest


class TrainingSamples:
    """Features are computed at the timed sizes, which for a slice differ from those that were ranked."""

    def __init__(
        self, ranker: Ranker, space: Space, results: Mapping[Schedule, Measurement], timed: Values
    ) -> None:
        ranker = ranker.at(timed)
        self._results, self._timed, self._features = results, timed, ranker.features
        self._vectors = {
            s: ranker.vector(s) or ranker.encode(s, space.nest(s)) for s in list(results)[:_MOST]
        }

    def example(self) -> Example | None:
        """The labelled variants, or None unless there are two timings to compare."""
        results = ((self._results[schedule], vector) for schedule, vector in self._vectors.items())
        rows = [(vector, found) for m, vector in results if (found := label(m.status, m.speedup, m.interval))]
        if not rows[1:]:
            return None
        features, (vectors, speedups) = self._features, zip(*rows, strict=True)
        return Example(
            StructuralHash(features.nest).digest, features.setting, features.original, vectors, speedups
        )

    def sample(self) -> dict[str, Any]:
        features = self._features
        return {
            "features": VERSION,
            "sizes": self._timed.named,
            "scale": self._timed.fallback,
            "listing": asdict(Listing.of(features.nest)),
            "setting": packed(features.setting),
            "original": packed(features.original),
            "vectors": {str(schedule): packed(vector) for schedule, vector in self._vectors.items()},
        }
