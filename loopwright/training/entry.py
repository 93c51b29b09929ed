"""One nest of a corpus, with all that is needed to build it again."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from loopwright.tuning.request import DEFAULT_CFLAGS

_FOLDS = 5


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    family: str  # nests that are alike share one, and are never split between training and evaluation
    source: str  # its bytes, read as Latin-1
    function: str
    line: int | None = None  # None for the function's first nest
    path: str = "nest.c"  # of the source, beside its headers
    files: Mapping[str, str] = field(default_factory=dict)  # the local headers
    args: Mapping[str, int] = field(default_factory=dict)
    cc: str = "cc"
    cflags: str = DEFAULT_CFLAGS


def fold(family: str) -> int:
    """A family's fold, chosen by a hash so that it stays the same as the corpus grows."""
    return int.from_bytes(hashlib.sha256(family.encode()).digest()[:4]) % _FOLDS


def held_out(family: str) -> bool:
    return fold(family) == 0
