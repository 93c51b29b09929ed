"""The data that a kernel is given, and how its outputs are compared."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.errors import InputError
from loopwright.user_kernels import t1
from loopwright.user_kernels.expressions import Expression

Array = NDArray[Any]

_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}  # by the bytes of a float
_GENERATOR_SECONDS = 30.0
_RANDOM_INTEGERS = 100
_REFUSED = {
    "Script": "a spec is data, so its scripts are never run",
    "BinaryHDF": "HDF files are not read",
}


@dataclass(frozen=True, slots=True)
class Data:
    """How to fill an array. The array itself is made only when the kernel is run."""

    place: str
    fill: t1.Fill
    dtype: np.dtype[Any]
    count: int
    seed: int
    content: bytes | None  # of its data file

    def array(self) -> Array:
        fill = self.fill
        if self.content is not None:
            return np.frombuffer(self.content, self.dtype)
        try:
            with np.errstate(over="raise"):
                if fill.fill_type == "Random":
                    return self._random()
                numbers = self._generated() if fill.fill_type == "Generator" else [fill.fill_value or 0]
                if self.dtype.kind != "f" and any(each != int(each) for each in numbers):
                    raise ValueError("it is not a whole number")
                exact = numbers if self.dtype.kind == "f" else [int(each) for each in numbers]
                return np.broadcast_to(np.array(exact, self.dtype), self.count).copy()
        except (ArithmeticError, ValueError, TypeError) as error:
            raise InputError(f"{self.place}: a value does not fit {self.dtype}: {error}") from None

    def _random(self) -> Array:
        chance, bound = np.random.default_rng(self.seed), self.fill.fill_value
        if self.dtype.kind == "f":
            return (chance.random(self.count) * (bound or 1)).astype(self.dtype)
        most = 2 if self.dtype.kind == "b" else int(bound or _RANDOM_INTEGERS)
        return chance.integers(most, size=self.count, dtype=self.dtype)

    def _generated(self) -> list[float]:
        expression = Expression(self.fill.data_source or "", f"{self.place}.DataSource", ["i"])
        numbers, deadline = [], time.monotonic() + _GENERATOR_SECONDS
        for index in range(self.count):
            numbers.append(expression({"i": index}))
            if not isinstance(numbers[-1], int | float):
                raise expression.error("is not a number")
            if time.monotonic() > deadline:
                raise expression.error(f"takes over {_GENERATOR_SECONDS:g} s; give the data as BinaryRaw")
        return numbers


def element_type(argument: t1.Argument, place: str) -> tuple[np.dtype[Any], int]:
    """The type of the numbers, and how many of them make one element, as four make a `float4`."""
    if vector := re.fullmatch(r"(half|float|double)(2|4|8|16)?", argument.type):
        return np.dtype(_FLOATS[vector[1]]), int(vector[2] or 1)
    if re.fullmatch(r"bool|u?int(8|16|32|64)", argument.type):
        return np.dtype(argument.type), 1
    if argument.type == "custom" and argument.type_size:
        return np.dtype("uint8"), argument.type_size
    raise InputError(
        f"{place}.Type: '{argument.type}' is not bool, int8 to uint64, half, float or double "
        "(or a vector of them, such as float4), or custom with a TypeSize"
    )


def read_data(
    fill: t1.Fill,
    place: str,
    dtype: np.dtype[Any],
    count: int | None,
    seed: int,
    read: Callable[[str], bytes],
) -> Data:
    if reason := _REFUSED.get(fill.fill_type):
        raise InputError(f"{place}: {reason}; save the data beside the spec, and use FillType BinaryRaw")
    if fill.fill_type in ("BinaryRaw", "Generator") and not fill.data_source:
        raise InputError(f"{place}: FillType {fill.fill_type} needs a DataSource")
    if fill.fill_type == "Constant" and fill.data_source:
        raise InputError(f"{place}: a DataSource needs FillType BinaryRaw or Generator")
    content = read(fill.data_source or "") if fill.fill_type == "BinaryRaw" else None
    if content is not None:
        count = count or max(len(content) // dtype.itemsize, 1)
        if len(content) != (needed := count * dtype.itemsize):
            raise InputError(f"{place}: {fill.data_source} has {len(content):,} bytes, not {needed:,}")
    if count is None:
        raise InputError(f"{place}: it needs a Size")
    return Data(place, fill, dtype, count, seed if fill.random_seed is None else fill.random_seed, content)


@dataclass(frozen=True)
class Expectation:
    """What one output must hold after a launch."""

    name: str
    expected: Array
    method: str | None = None
    threshold: float | None = None

    @cached_property
    def _typical(self) -> float:
        """A median, since one huge marker among the results must not excuse errors in the rest."""
        sizes = np.abs(self.expected[np.isfinite(self.expected) & (self.expected != 0)])
        return float(np.median(sizes[:: len(sizes) // 10_000 + 1])) if len(sizes) else 0.0

    def mismatch(self, found: Array) -> str | None:
        if found.shape != self.expected.shape:
            return f"{self.name} has {found.size:,} values, not {self.expected.size:,}"
        places = np.flatnonzero(found != self.expected)
        places = places[~(np.isnan(found[places]) & np.isnan(self.expected[places]))]
        if not len(places):
            return None
        wanted = self.expected[places].astype(np.float64)
        with np.errstate(all="ignore"):
            errors = np.abs(found[places] - wanted)
            if found.dtype.kind != "f":
                errors = np.maximum(errors, 1)  # large integers that differ may round to one double
            threshold = _TOLERANCES[found.itemsize] if found.dtype.kind == "f" else 0.0
            threshold = threshold if self.threshold is None else self.threshold
            if self.method == "AbsoluteDifference":
                total = errors.sum()
                return None if total <= threshold else f"the errors in {self.name} add up to {total:.3g}"
            if self.method == "SideBySideRelativeComparison":
                errors /= np.abs(wanted)
            elif self.method is None and self.threshold is None:
                errors /= np.abs(wanted) + self._typical
        if not len(wrong := places[~(errors <= threshold)]):
            return None
        at = wrong[0]
        return f"{self.name}[{at}] is {found[at]!s}, not {self.expected[at]!s}; {len(wrong):,} values differ"


def first_mismatch(expectations: Mapping[int, Expectation], outputs: Mapping[int, Array]) -> str | None:
    return next(filter(None, (each.mismatch(outputs[at]) for at, each in expectations.items())), None)
