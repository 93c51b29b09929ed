"""The file format of models: a NumPy `.npz` of plain arrays, one of them a JSON header. It runs no code."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    text = json.dumps({"format": FORMAT, "ranker": ranker, **header}).encode()
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, header=np.frombuffer(text, np.uint8), **arrays)
    return file.getvalue()


@contextmanager
def unpacked(content: bytes, ranker: str) -> Iterator[Archive]:
    """Whatever the caller finds to be missing or misshapen is a BadModel too."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as members:
            if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 20} MiB")
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        header = json.loads(arrays.pop("header").tobytes())
        if header["format"] != FORMAT:
            raise BadModel(f"the model has format {header['format']}; this Loopwright reads format {FORMAT}")
        if header["ranker"] != ranker:
            raise BadModel(f"the model is for '{header['ranker']}', not for '{ranker}'")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds a number that is not finite")
        yield Archive(header, arrays)
    except _DAMAGE as error:
        raise BadModel(f"the model file is damaged ({type(error).__name__}: {error})") from None


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, OSError, EOFError, MemoryError),
    *(ValueError, LookupError, TypeError, AttributeError, RuntimeError),
)
