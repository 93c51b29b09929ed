"""A trained LoopLearner, as a ranker and as a file."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

import torch
from torch import Tensor

from loopwright.model import archive
from loopwright.model.features import Featurizer, Vector
from loopwright.model.labels import LEAST
from loopwright.model.listing import Listing
from loopwright.model.looplearner.networks import Architecture, Network
from loopwright.model.looplearner.tokens import Encoder, Encoding
from loopwright.model.looplearner.transformations import COMPACT_WIDTH, Transformation, transformation_of
from loopwright.model.ranker import Prediction, Scorer
from loopwright.transform.schedule import Schedule

RANKER = "looplearner"


@dataclass(frozen=True, slots=True)
class Design:
    """The paper's own choices by default."""

    encoding: Encoding = "fasttext"
    transformations: Literal["compact", "one-hot"] = "compact"
    architecture: Architecture = "densenet"

    def __str__(self) -> str:
        return ", ".join(astuple(self))


@dataclass
class LoopLearner:
    design: Design
    encoder: Encoder
    known: tuple[Transformation, ...]  # the places of the one-hot encoding
    origin: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        width = COMPACT_WIDTH if self.design.transformations == "compact" else len(self.known)
        self.network = Network(self.design.architecture, self.encoder.width, width).eval()

    def encoded(self, transformations: Sequence[Transformation]) -> Tensor:
        compact = self.design.transformations == "compact"
        return torch.tensor(
            [each.compact() if compact else each.one_hot(self.known) for each in transformations]
        )

    @torch.no_grad()
    def features(self, listing: Listing) -> Tensor:
        """Extracts a loop's features. Those of a long loop are the mean over its windows."""
        found: Tensor = self.network.extractor(torch.from_numpy(self.encoder.windows(listing))).mean(dim=0)
        return found

    @torch.no_grad()
    def speedups(self, features: Tensor, encoded: Tensor) -> list[float]:
        found: Tensor = self.network(features.expand(len(encoded), -1), encoded)
        return found.clamp(min=LEAST).tolist()

    def scorer(self, features: Featurizer) -> Scorer:
        listing = Listing.of(features.nest)
        extracted = self.features(listing)

        def score(schedules: Sequence[Schedule], _vectors: Sequence[Vector]) -> list[Prediction]:
            spelled = [transformation_of(schedule, listing) for schedule in schedules]
            speedups = self.speedups(extracted, self.encoded([each or Transformation() for each in spelled]))
            return [Prediction(s if known else LEAST) for s, known in zip(speedups, spelled, strict=True)]

        return score

    @cached_property
    def content(self) -> bytes:
        header = {
            "design": astuple(self.design),
            "words": self.encoder.words,
            "known": [*map(astuple, self.known)],
        }
        arrays = {f"network.{name}": value.numpy() for name, value in self.network.state_dict().items()}
        return self.origin or archive.packed(RANKER, header, {**self.encoder.arrays, **arrays})

    @property
    def version(self) -> str:
        return archive.version_of(self.content)


@lru_cache(maxsize=2)
def read(content: bytes) -> LoopLearner:
    with archive.unpacked(content, RANKER) as stored:
        design, prefix = Design(*stored.header["design"]), "network."
        own = {name: array for name, array in stored.arrays.items() if not name.startswith(prefix)}
        known = tuple(Transformation(*parts) for parts in stored.header["known"])
        model = LoopLearner(
            design, Encoder(design.encoding, tuple(stored.header["words"]), own), known, content
        )
        weights = {
            name.removeprefix(prefix): torch.tensor(a) for name, a in stored.arrays.items() if name not in own
        }
        model.network.load_state_dict(weights)
        return model
