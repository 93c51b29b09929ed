"""What a model learns from: the features of a nest's variants, with their measured speedups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loopwright.model.features import VERSION, Vector, packed, unpacked


@dataclass(frozen=True, slots=True)
class Example:
    family: str  # nests that are alike share one
    setting: Vector
    original: Vector
    vectors: tuple[Vector, ...]
    speedups: tuple[float, ...]

    def to_json(self) -> dict[str, Any]:
        about = {"family": self.family, "setting": packed(self.setting), "original": packed(self.original)}
        return {
            "features": VERSION,
            **about,
            "vectors": list(map(packed, self.vectors)),
            "speedups": self.speedups,
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Example":
        about = stored["family"], unpacked(stored["setting"]), unpacked(stored["original"])
        return Example(*about, tuple(map(unpacked, stored["vectors"])), tuple(stored["speedups"]))
