"""The file format of scheduling models, and which shipped one serves a CPU."""

from dataclasses import dataclass, fields
from importlib.resources import files

import numpy as np

from loopwright import npz
from loopwright.errors import InputError
from loopwright.instructions import features
from loopwright.instructions.schedulers import Relation, Scorer

FORMAT = 1
GENERAL = "general"  # in place of a CPU, for a model that was learned for several
MAX_BYTES = 8 << 20  # unpacked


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
        return npz.packed(header, arrays)


def read_model(content: bytes, name: str) -> Model:
    try:
        header, arrays = npz.unpacked(content, MAX_BYTES)
        for key, version in (("format", FORMAT), ("features", features.VERSION)):
            if header[key] != version:
                raise InputError(
                    f"the model has {key} {header[key]}; this Loopwright reads {key} {version}", name
                )
        preference = Relation(tuple(header["classes"]), **arrays) if "classes" in header else Scorer(**arrays)
        if not _fits(preference):
            raise ValueError("its arrays are misshapen")
        return Model(str(header["learner"]), str(header["cpu"]), preference)
    except npz.DAMAGE as error:
        raise InputError(f"it is not a scheduling model ({type(error).__name__}: {error})", name) from None


def _fits(preference: Relation | Scorer) -> bool:
    if isinstance(preference, Relation):
        named = all(isinstance(each, str) for each in preference.classes)
        shaped = preference.prefers.shape == (features.CELLS,) and preference.prefers.dtype.kind == "b"
        return named and shaped and len(preference.classes) < features.CLASSES
    wide, narrow = preference.second.shape
    inputs = len(features.FIXED) + len(features.CHANGING)
    shapes = [(inputs, wide), (wide,), (wide, narrow), (narrow,), (narrow,)]
    arrays = [getattr(preference, each.name) for each in fields(preference)]
    return [(each.shape, each.dtype) for each in arrays] == [(shape, np.float32) for shape in shapes]


def shipped_model(cpu: str) -> Model:
    """The CPU's own model, or else the general one. The timings are always the CPU's own."""
    folder = files("loopwright.instructions") / "shipped"
    file = next(each for name in (cpu, GENERAL) if (each := folder / f"{name}.npz").is_file())
    return read_model(file.read_bytes(), file.name)
