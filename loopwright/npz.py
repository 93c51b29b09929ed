"""What every model's file is: a NumPy `.npz` of plain arrays, one of them a JSON header. It runs no code."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What reading a damaged file, or using what it holds, may raise.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, OSError, EOFError, MemoryError, TokenError),
    *(ValueError, LookupError, TypeError, AttributeError, RuntimeError),
)


def packed(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    file, text = io.BytesIO(), np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(file, allow_pickle=False, header=text, **arrays)
    return file.getvalue()


def unpacked(content: bytes, most_bytes: int) -> tuple[Any, dict[str, NDArray[Any]]]:
    with zipfile.ZipFile(io.BytesIO(content)) as members:
        if sum(member.file_size for member in members.infolist()) > most_bytes:
            raise ValueError(f"it unpacks to more than {most_bytes >> 20} MiB")
    arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    header = json.loads(arrays.pop("header").tobytes())
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds a number that is not finite")
    return header, arrays
