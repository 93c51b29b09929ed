"""Small expressions over a sketch's values, listed by size, one for each way of behaving."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from loopwright.ir.poly import Poly
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Scalar, Sum
from loopwright.libraries.spec.signatures import Signature
from loopwright.libraries.synthesis.fragments import Sketch
from loopwright.libraries.synthesis.oracle import Calls

Numbers = Any  # a row for each sample; a column for each step of the folds, or one where it does not vary
_SAMPLES, _ROWS = 1800, 48
_MOST, _MOST_FOLDED = 150_000, 2_000_000  # of one size: expressions; and numbers, of those inside a fold


@dataclass(frozen=True, slots=True)
class Value:
    numbers: Numbers
    formula: Callable[[], Sum]


def _of(value: Sum, numbers: Numbers) -> Value:
    return Value(np.asarray(numbers, float), lambda: value)


class Samples:
    """A sketch's values in some calls: one sample for each element of the output in each."""

    def __init__(self, signature: Signature, sketch: Sketch, calls: Calls, left: Numbers) -> None:
        """`left` is the output after the calls."""
        count = len(left) * len(sketch.elements)
        rows, points = np.divmod(np.random.default_rng(0).permutation(count)[:_SAMPLES], len(sketch.elements))
        self.sketch, self.mask = sketch, sketch.mask[points]
        self.target = left[rows, sketch.elements[points, 0]].astype(float)
        self.ones = np.ones((len(rows), 1))
        self.leaves = [_of(f.of(Scalar(each.symbol)), calls[each.name][rows]) for each in signature.scalars]
        self.leaves += [
            _of(f.of(load), calls[load.array.name][rows[:, None], at[points]]) for load, at in sketch.loads
        ]
        self.counters = [
            _of(f.of(Scalar(var)), np.broadcast_to(grid, (len(sketch.elements), grid.shape[1]))[points])
            for var, grid in sketch.counters
        ]
        steps = self.mask.sum(axis=1, keepdims=True)
        extents = [
            (low, high) for _, low, high in sketch.folds if isinstance(low, Poly) and isinstance(high, Poly)
        ]
        self.inverses: list[Value] = []  # of the number of steps, for a mean
        if extents and len(extents) == len(sketch.folds) and steps.all():
            self.inverses.append(
                _of(prod((f.of_poly(b - a) for a, b in extents), start=f.number(1)) ** -1, 1 / steps)
            )

    def folded(self, name: str, body: Sum) -> Sum:
        for var, low, high in reversed(self.sketch.folds):
            body = f.reduce(name, var, low, high, body)
        return body

    def summed(self, factors: Sequence[Value]) -> Value:
        """The product of the factors, summed over the folds if it varies in them."""
        numbers = prod((each.numbers for each in factors), start=self.ones)

        def formula() -> Sum:
            whole = prod((each.formula() for each in factors), start=f.number(1))
            return self.folded("sum", whole) if numbers.shape[1] > 1 else whole

        return Value(_FOLDS["sum"](numbers, self.mask) if numbers.shape[1] > 1 else numbers, formula)


@dataclass(frozen=True, slots=True)
class _Operator:
    cost: int
    numbers: Callable[..., Numbers]
    formula: Callable[..., Sum]
    ordered: bool = True


def _library(name: str, cost: int, numbers: Callable[..., Numbers], ordered: bool = True) -> _Operator:
    return _Operator(cost, numbers, lambda *operands: f.apply(name, *operands), ordered)


def _magnitude(numbers: Numbers) -> Numbers:
    """The absolute values; or NaN, which is never used, for an expression that has only one sign."""
    signs = [each.any(axis=(-2, -1), keepdims=True) for each in (numbers > 0, numbers < 0)]
    return np.where(signs[0] & signs[1], abs(numbers), np.nan)


_UNARY = (
    _Operator(1, np.square, lambda a: a * a),
    _library("fabs", 1, _magnitude),
    _Operator(1, lambda a: np.maximum(a, 0), lambda a: f.apply("max", a, Sum())),
    _library("exp", 1, np.exp),
    _library("sqrt", 1, np.sqrt),
    _Operator(2, lambda a: np.minimum(a, 0), lambda a: f.apply("min", a, Sum())),
    _Operator(2, lambda a: 1.0 * (a > 0), lambda a: f.apply("gt", a, Sum())),
    _Operator(2, lambda a: np.exp(-a), lambda a: f.apply("exp", -a)),
    _Operator(2, lambda a: 1 / (1 + np.exp(-a)), lambda a: (f.number(1) + f.apply("exp", -a)) ** -1),
    *(_library(name, 2, getattr(np, name)) for name in ("log", "tanh", "sin", "cos")),
    *(_library(name, 3, getattr(np, name)) for name in ("floor", "ceil")),
)
_BINARY = (
    _Operator(1, np.multiply, Sum.__mul__, ordered=False),
    _Operator(1, np.subtract, Sum.__sub__),
    _Operator(1, np.add, Sum.__add__, ordered=False),
    _Operator(1, np.divide, lambda a, b: a * b**-1),
    _library("max", 1, np.maximum, ordered=False),
    _library("min", 1, np.minimum, ordered=False),
    _library("gt", 1, lambda a, b: 1.0 * (a > b)),
)
_FOLDS: Mapping[str, Callable[[Numbers, Numbers], Numbers]] = {
    "sum": lambda a, mask: np.where(mask, a, 0).sum(axis=-1, keepdims=True),
    "max": lambda a, mask: np.where(mask, a, -np.inf).max(axis=-1, keepdims=True),
    "min": lambda a, mask: np.where(mask, a, np.inf).min(axis=-1, keepdims=True),
    "product": lambda a, mask: np.where(mask, a, 1).prod(axis=-1, keepdims=True),
}


@dataclass(frozen=True, slots=True)
class _Block:
    """Expressions of one size that one operator made, on the bank's few samples."""

    numbers: Numbers  # for each of them
    value: Callable[[int], Value]  # one of them, on all samples


class Bank:
    rows = _ROWS

    def __init__(self, samples: Samples) -> None:
        self._samples, self._mask = samples, samples.mask[:_ROWS]
        self._probe = np.random.default_rng(1).uniform(1, 2, self._mask.shape)
        self._seen: dict[bool, Numbers] = {inner: np.zeros(0) for inner in (False, True)}
        self._levels: dict[tuple[int, bool], _Block] = {}  # by size, and whether they vary in the folds
        self._table: Numbers = np.zeros((0, _ROWS))
        self.size = 0

    def table(self) -> Numbers:
        """A row for each expression outside the folds, the smallest first."""
        return self._table

    def value(self, row: int) -> Value:
        return _joined([block for (_, inner), block in self._levels.items() if not inner]).value(row)

    def grow(self) -> None:
        self.size += 1
        # Expressions inside a fold are made only once a fold of them is wanted.
        folded = [(self.size - 1, True)] if self.size > 1 and self._samples.sketch.folds else []
        for size, inner in [*folded, (self.size, False)]:
            blocks, room = [], _MOST_FOLDED * 4 // self._mask.size if inner else _MOST
            for block in self._made(size, inner):
                blocks.append(new := self._unseen(block, inner, room))
                if (room := room - len(new.numbers)) <= 0:
                    break
            if blocks := [block for block in blocks if len(block.numbers)]:
                self._levels[size, inner] = _joined(blocks)
        if level := self._levels.get((self.size, False)):
            self._table = np.concatenate([self._table, level.numbers[:, :, 0]])

    def _unseen(self, block: _Block, inner: bool, most: int) -> _Block:
        numbers = np.where(self._mask, block.numbers, 0) if inner else block.numbers
        prints = (numbers * (self._probe if inner else self._probe[:, :1])).sum(axis=(1, 2))
        usable = np.flatnonzero(np.isfinite(prints) & (abs(numbers).max(axis=(1, 2)) < 1e6))
        prints, first = np.unique(prints[usable].view(np.int64) >> 16, return_index=True)
        new = ~np.isin(prints, self._seen[inner], assume_unique=True)
        self._seen[inner] = np.concatenate([self._seen[inner].astype(np.int64), prints[new]])
        kept = np.sort(usable[first[new]])[:most]
        return _picked(block, kept)

    def _made(self, size: int, inner: bool) -> Iterator[_Block]:
        samples, levels = self._samples, self._levels
        if size <= 2:
            leaves = [*samples.leaves, *(_of(f.number(c), c * samples.ones) for c in self._constants())]
            for leaf in leaves if size == 1 else samples.counters:
                if (leaf.numbers.shape[1] > 1) == inner:
                    yield _Block(leaf.numbers[None, :_ROWS], lambda _, leaf=leaf: leaf)  # type: ignore[misc]
        if not inner and (folded := levels.get((size - 1, True))):
            yield from (self._folded(name, folded, None) for name in _FOLDS)
            yield from (self._folded("sum", folded, inverse) for inverse in samples.inverses)
        for operator in _UNARY:
            if operand := levels.get((size - operator.cost, inner)):
                yield _applied(operator, [operand])
        for operator in _BINARY:
            for first in range(1, size - operator.cost):
                second = size - operator.cost - first
                for kinds in [(True, True), (True, False), (False, True)] if inner else [(False, False)]:
                    pair = [levels.get(key) for key in zip((first, second), kinds, strict=True)]
                    if pair[0] and pair[1] and (operator.ordered or (first, kinds[0]) >= (second, kinds[1])):
                        yield _applied(operator, [pair[0], pair[1]])

    def _constants(self) -> list[float]:
        """The constant 1, and any value that the output often has, as where it is clamped."""
        values, counts = np.unique(self._samples.target, return_counts=True)
        usual = values[(counts > len(self._samples.target) / 50) & (values != 0) & np.isfinite(values)]
        return [1.0, *(float(f"{value:.7g}") for value in usual if len(usual) <= 2)]

    def _folded(self, name: str, body: _Block, scale: Value | None) -> _Block:
        samples, scale = self._samples, scale or _of(f.number(1), self._samples.ones)

        def value(at: int) -> Value:
            own = make(at)
            numbers = _FOLDS[name](own.numbers, samples.mask) * scale.numbers
            return Value(numbers, lambda: samples.folded(name, own.formula()) * scale.formula())

        make = body.value
        return _Block(_FOLDS[name](body.numbers, self._mask) * scale.numbers[:_ROWS], value)


def _picked(block: _Block, kept: Numbers) -> _Block:
    make = block.value  # so that the numbers of the others are freed
    return _Block(block.numbers[kept], lambda at: make(kept[at]))


def _joined(blocks: Sequence[_Block]) -> _Block:
    ends, makers = np.cumsum([len(block.numbers) for block in blocks]), [block.value for block in blocks]

    def value(at: int) -> Value:
        which = int(np.searchsorted(ends, at, side="right"))
        return makers[which](at - (ends[which - 1] if which else 0))

    return _Block(np.concatenate([block.numbers for block in blocks]), value)


def _applied(operator: _Operator, operands: Sequence[_Block]) -> _Block:
    """Applies an operator to every combination of operands, or to as many as there is room for."""
    numbers, makers = [each.numbers for each in operands], [each.value for each in operands]
    counts = [len(each) for each in numbers]
    while prod(counts) * max(each[0].size for each in numbers) > 4 * _MOST_FOLDED:
        counts[counts.index(max(counts))] //= 2
    first, *second = (each[:count] for each, count in zip(numbers, counts, strict=True))
    made = operator.numbers(first[:, None], second[0][None]) if second else operator.numbers(first)

    def value(at: int) -> Value:
        own = [make(int(place)) for make, place in zip(makers, np.unravel_index(at, counts), strict=True)]
        return Value(
            operator.numbers(*(e.numbers for e in own)), lambda: operator.formula(*(e.formula() for e in own))
        )

    return _Block(made.reshape(-1, *made.shape[-2:]), value)
