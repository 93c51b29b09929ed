"""Random arguments that keep to a function's annotations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwright.libraries.spec.signatures import RETURN, Parameter, Signature
from loopwright.libraries.synthesis.oracle import Array, Calls, dtype

_MOST = 1 << 20  # numbers in an array


class Unfit(Exception):
    """The annotations make no sense at these sizes."""


@dataclass(frozen=True, slots=True)
class Shape:
    """All that some calls have in common, which is everything but their data."""

    values: Mapping[str, Any]  # of the sizes, the enums and the index arrays
    lengths: Mapping[str, int]  # of the arrays, in numbers


class Inputs:
    def __init__(self, signature: Signature, choices: Mapping[str, str]) -> None:
        self.signature, self.chance = signature, np.random.default_rng(0)
        self._chosen = {name: signature[name].choices[text] for name, text in choices.items()}
        self.positive = False  # the function has no value for other data

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        """Raises Unfit."""
        signature, chance = self.signature, self.chance
        values: dict[str, Any] = {**signature.constants, **self._chosen, **sizes}

        def length(each: Parameter) -> int:
            try:
                found = int(each.length.evaluate(values))
            except (ValueError, IndexError, ZeroDivisionError):
                raise Unfit from None
            if found > _MOST or (found < 0 and all(sizes.values())):
                raise Unfit
            return max(found, 0) * each.pack

        plain = [each for each in signature.arrays if each.indices and not each.is_offsets]
        for each in (each for each in signature.arrays if each.is_offsets):
            count = length(each)
            stated = [length(other) for other in plain if each.name not in other.length.names]
            last = (stated[0] if stated else 3 * (count - 1)) if count > 1 else 0
            values[each.name] = np.sort([0, *chance.integers(0, last + 1, max(count - 2, 0)), last][:count])
        lengths = {each.name: length(each) for each in signature.arrays}
        for each in plain:
            data = [other for other in signature.arrays if not other.indices and other.name != RETURN]
            reached = [other for other in data if other.size != each.size] or data
            limit = min((lengths[other.name] // other.pack for other in reached), default=1)
            if lengths[each.name] and not limit:
                raise Unfit
            values[each.name] = np.resize(chance.permutation(limit), lengths[each.name])
            chance.shuffle(values[each.name])
        return Shape(values, lengths)

    def numbers(self, parameter: Parameter, shape: tuple[int, ...], scale: float = 2.0) -> Array:
        kind = dtype(parameter)
        if kind.kind == "f":
            drawn: Array = self.chance.uniform(scale / 16 if self.positive else -scale, scale, shape)
        else:
            most = int(min(max(scale, 1) * 6, np.iinfo(kind.name).max, 300 if scale <= 1000 else scale))
            drawn = self.chance.integers(1 if self.positive else -most * (kind.kind == "i"), most + 1, shape)
        return drawn.astype(kind)

    def calls(self, shape: Shape, rows: int, scale: float = 2.0) -> dict[str, Array]:
        found = {}
        for each in self.signature.places:
            size = (rows, shape.lengths.get(each.name, 1))
            if each.name in shape.values:
                found[each.name] = np.broadcast_to(
                    np.asarray(shape.values[each.name], dtype(each)), size
                ).copy()
            else:
                found[each.name] = self.numbers(each, size, scale)
        return found

    def data(self) -> list[Parameter]:
        """The arrays that hold data, and not indices."""
        return [each for each in self.signature.arrays if not each.indices and each.name != RETURN]


def join_calls(parts: list[Calls]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def differ(one: Array, other: Array) -> Any:
    """Compares element by element, and takes a NaN to be like a NaN."""
    return (one != other) & ((one == one) | (other == other))
