"""The options that steer a search."""

from typing import Protocol


class SearchOptions(Protocol):
    """The part of a job's options that a search reads."""

    @property
    def mode(self) -> str: ...
    @property
    def seconds(self) -> float: ...
    @property
    def threshold(self) -> float: ...
    @property
    def top_k(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def to(self) -> str | None: ...
