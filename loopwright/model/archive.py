"""The file format of rankers and strategies."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from numpy.typing import NDArray

from loopwright import npz
from loopwright.errors import InputError

FORMAT = 1
MAX_BYTES = 64 << 20  # unpacked
Array = NDArray[Any]


class BadModel(InputError):
    """A model file that is damaged, or that this Loopwright cannot use."""


@dataclass(frozen=True, slots=True)
class Archive:
    header: Mapping[str, Any]
    arrays: Mapping[str, Array]


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def shipped(ranker: str) -> bytes:
    return (files("loopwright.model") / "shipped" / f"{ranker}.npz").read_bytes()


def packed(ranker: str, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    return npz.packed({"format": FORMAT, "ranker": ranker, **header}, arrays)


@contextmanager
def unpacked(content: bytes, ranker: str) -> Iterator[Archive]:
    """Opens a model file. An error that the caller meets in reading its contents becomes BadModel too."""
    try:
        header, arrays = npz.unpacked(content, MAX_BYTES)
        if header["format"] != FORMAT:
            raise BadModel(f"the model has format {header['format']}; this Loopwright reads format {FORMAT}")
        if header["ranker"] != ranker:
            raise BadModel(f"the model is for '{header['ranker']}', not for '{ranker}'")
        yield Archive(header, arrays)
    except npz.DAMAGE as error:
        raise BadModel(f"the model file is damaged ({type(error).__name__}: {error})") from None
