"""A job's request as it is stored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from loopwright.measure import records
from loopwright.tuning.request import Options


@dataclass(frozen=True, slots=True)
class Spec:
    source: str | None  # a blob; None where a command's source was too large to keep
    files: Mapping[str, str]  # name to blob
    options: Options
    inputs: str | None = None  # the blob of what was captured from the user's program

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return records.from_json(cls, stored)
