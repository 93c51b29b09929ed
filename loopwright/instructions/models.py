"""The file format of scheduling models, and which shipped one serves a CPU.

A model is a NumPy `.npz` of plain arrays, one of them a JSON header. It runs no code.
"""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, fields
from importlib.resources import files
from tokenize import TokenError

import numpy as np

from loopwright.errors import InputError
from loopwright.instructions import features
from loopwright.instructions.schedulers import Relation, Scorer

FORMAT = 1
GENERAL = "general"  # in place of a CPU, for a model that was learned for several
MAX_BYTES = 8 << 20  # unpacked
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, MemoryError, RuntimeError, TokenError)


@dataclass(frozen=True, slots=True)
class Model:
    learner: str
    cpu: str  # that it was trained for
    preference: Relation | Scorer

    def packed(self) -> bytes:
        header: dict[str, object] = {"format": FORMAT, "features": features.VERSION}
        header |= {"learner": self.learner, "cpu": self.cpu}
        arrays = {each.name: getattr(self.preference, each.name) for each in fields(self.preference)}
        if "classes" in arrays:
            header["classes"] = list(arrays.pop("classes"))
        file = io.BytesIO()
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez_compressed(file, allow_pickle=False, header=text, **arrays)
        return file.getvalue()


def read_model(content: bytes, name: str) -> Model:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as members:
            if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                raise ValueError("it is too large")
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        header = json.loads(arrays.pop("header").tobytes())
        for key, version in (("format", FORMAT), ("features", features.VERSION)):
            if header[key] != version:
                raise InputError(
                    f"the model has {key} {header[key]}; this Loopwright reads {key} {version}", name
                )
        preference = Relation(tuple(header["classes"]), **arrays) if "classes" in header else Scorer(**arrays)
        if not _fits(preference) or not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("its arrays are misshapen, or not finite")
        return Model(str(header["learner"]), str(header["cpu"]), preference)
    except (*_DAMAGE, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"it is not a scheduling model ({type(error).__name__}: {error})", name) from None


def _fits(preference: Relation | Scorer) -> bool:
    if isinstance(preference, Relation):
        named = all(isinstance(each, str) for each in preference.classes)
        return (
            named
            and len(preference.classes) < features.CLASSES
            and preference.prefers.shape == (features.CELLS,)
            and preference.prefers.dtype.kind == "b"
        )
    wide, narrow = preference.second.shape
    shapes = [
        (len(features.FIXED) + len(features.CHANGING), wide),
        (wide,),
        (wide, narrow),
        (narrow,),
        (narrow,),
    ]
    arrays = [getattr(preference, each.name) for each in fields(preference)]
    return [(each.shape, each.dtype) for each in arrays] == [(shape, np.float32) for shape in shapes]


def shipped_model(cpu: str) -> Model:
    """The CPU's own, or else the general one. The timings are always the CPU's own."""
    folder = files("loopwright.instructions") / "shipped"
    file = next(each for name in (cpu, GENERAL) if (each := folder / f"{name}.npz").is_file())
    return read_model(file.read_bytes(), file.name)
