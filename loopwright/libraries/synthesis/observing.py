"""What calls show of a function before any formula is tried: what it writes, and from what."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, permutations

import numpy as np

from loopwright.libraries.spec.signatures import RETURN
from loopwright.libraries.synthesis.inputs import Inputs, Shape, Unfit, differ, join_calls
from loopwright.libraries.synthesis.oracle import Array, Calls, Misbehaved, Oracle

_TRIALS = 8  # for each element, of whether an output depends on it
_STRIDES = (7, 11, 13, 17, 19, 23, 29, 31)
_MOST_ELEMENTS = 2500


@dataclass(frozen=True, slots=True)
class Behaviour:
    shape: Shape
    written: Mapping[str, Array]  # for each output, whether each element is written
    depends: Mapping[tuple[str, str], Array]  # by output and array: which element depends on which

    @property
    def touched(self) -> list[int]:
        read = [int(found.any(axis=0).sum()) for found in self.depends.values()]
        return [*(int(found.sum()) for found in self.written.values()), *read]


class Observer:
    def __init__(self, oracle: Oracle, inputs: Inputs) -> None:
        self.oracle, self.inputs, self.signature = oracle, inputs, inputs.signature
        self.outputs = [each for each in self.signature.places if each.output]

    def call(self, calls: Calls) -> dict[str, Array]:
        return self.oracle.call(self.signature, calls)

    def settle(self) -> None:
        """Finds whether the function is deterministic, and takes negative data. Raises Misbehaved."""
        shape = self._alike(3)
        calls = self.inputs.calls(shape, 16)
        first, again = self.call(calls), self.call({name: rows[::-1] for name, rows in calls.items()})
        if any(differ(first[each.name], again[each.name][::-1]).any() for each in self.outputs):
            raise Misbehaved("is not deterministic: the same arguments gave different results")
        if self._undefined(first):
            self.inputs.positive = True
            if self._undefined(self.call(self.inputs.calls(shape, 16)), 0.9):
                raise Misbehaved("gives NaN for ordinary data; it may read beyond a stated size")

    def _undefined(self, found: Calls, share: float = 0.0) -> bool:
        return any((~np.isfinite(found[each.name])).any(axis=1).mean() > share for each in self.outputs)

    def _alike(self, size: int, **others: int) -> Shape:
        """A shape with equal sizes, which is valid whichever of the sizes are leading dimensions."""
        try:
            return self.inputs.shape(dict.fromkeys(self.signature.sizes, size) | others)
        except Unfit:
            raise Misbehaved(
                f"has a stated size that is negative or huge where its sizes are {size}"
            ) from None

    def behaviour(self, shape: Shape, scale: float = 2.0) -> Behaviour:
        inputs, base = self.inputs, self.inputs.calls(shape, _TRIALS, scale)
        changed: list[Calls] = [base]
        for each in inputs.data():
            length = shape.lengths[each.name]
            own = {name: np.tile(rows, (length, 1)) for name, rows in base.items()}
            rows = np.arange(length * _TRIALS)
            # Some go beyond all others, since a maximum depends on no other element.
            new, far = inputs.numbers(each, rows.shape, scale), abs(own[each.name]).max(initial=1) * 4
            new[::_TRIALS] = np.array(far).astype(new.dtype)
            new[1::_TRIALS] = (
                1 / 64 if inputs.positive or not each.ctype.signed else np.array(-far).astype(new.dtype)
            )
            own[each.name][rows, rows // _TRIALS] = new
            changed.append(own)
        calls = join_calls(changed)
        found, depends, at = self.call(calls), {}, _TRIALS
        for each in inputs.data():
            length = shape.lengths[each.name]
            for output in self.outputs:
                left = found[output.name]
                moved = left[at : at + length * _TRIALS].reshape(length, _TRIALS, left.shape[1])
                depends[output.name, each.name] = differ(moved, left[None, :_TRIALS]).any(axis=1).T
            at += length * _TRIALS
        written = {
            e.name: differ(found[e.name], calls[e.name]).any(axis=0) | (e.name == RETURN)
            for e in self.outputs
        }
        return Behaviour(
            shape, written, {pair: own & written[pair[0]][:, None] for pair, own in depends.items()}
        )

    def strides(self) -> list[str]:
        """The sizes that move elements apart: raising one leaves as many of them read and written."""
        factors = {name for each in self.signature.arrays for name in each.length.factors}
        candidates, found = [name for name in self.signature.sizes if name in factors], []
        usual = self.behaviour(self._alike(3)).touched if candidates else []
        for name in candidates:
            try:
                if self.behaviour(self._alike(3, **{name: 5})).touched == usual:
                    found.append(name)
            except Misbehaved:  # the size is an extent, and now beyond its leading dimension
                continue
        return found

    def shapes(self, strides: list[str]) -> Iterator[Shape]:
        """Small shapes whose sizes all differ, so that each subscript can be told from the others."""
        extents = [name for name in self.signature.sizes if name not in strides]
        for values in islice(
            permutations((4, 5, 6, 3, 2, 7, 8, 9)[: max(len(extents), 3)], len(extents)), 200
        ):
            sizes = dict(zip(extents, values, strict=True)) | dict(zip(strides, _STRIDES, strict=False))
            if any(each.indices for each in self.signature.arrays):
                sizes |= {p.size or "": 13 for p in self.signature.arrays if p.indices and p.size in sizes}
            try:
                shape = self.inputs.shape(sizes)
            except Unfit:
                continue
            varying = [shape.lengths[e.name] for e in self.signature.arrays if not (e.size or "").isdigit()]
            if min(varying, default=2) >= 2 and sum(shape.lengths.values()) <= _MOST_ELEMENTS:
                yield shape
