"""Fills a sketch with arithmetic that gives the outputs which were seen.

Constants come from least squares: over all products of its values first, and then over a few of the many
small expressions that `expressions` lists.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Sum
from loopwright.libraries.synthesis.expressions import Bank, Samples, Value

_DEGREE, _FEATURES = 5, 800
_BEAM, _TERMS = 24, 3
Column = Any  # a number for each sample


@dataclass(frozen=True, slots=True)
class _Wrapper:
    """An outermost function, which is undone before fitting."""

    undo: Callable[[Column], Column]  # not finite where it cannot be
    do: Callable[[Column], Column]
    formula: Callable[[Sum], Sum]


def _calling(name: str) -> Callable[[Sum], Sum]:
    return lambda inner: f.apply(name, inner)


def _below(y: Column, limit: float) -> Column:
    return np.where(abs(y) < limit, y, np.nan)


_PLAIN = _Wrapper(lambda y: y, lambda x: x, lambda inner: inner)
_WRAPPERS = (
    _Wrapper(np.square, np.sqrt, _calling("sqrt")),
    _Wrapper(
        lambda y: np.where(y > 0, y, np.nan), lambda x: np.maximum(x, 0), lambda x: f.apply("max", x, Sum())
    ),
    _Wrapper(lambda y: 1 / y, lambda x: 1 / x, lambda inner: inner**-1),
    _Wrapper(np.log, np.exp, _calling("exp")),
    _Wrapper(lambda y: np.exp(_below(y, 12)), np.log, _calling("log")),
    _Wrapper(lambda y: np.arctanh(_below(y, 0.95)), np.tanh, _calling("tanh")),
    _Wrapper(
        lambda y: -np.log(1 / _below(y, 0.95) - 1),
        lambda x: 1 / (1 + np.exp(-x)),
        lambda inner: (f.number(1) + f.apply("exp", -inner)) ** -1,
    ),
)


class Filler:
    def __init__(self, samples: Samples, precision: float) -> None:
        """`precision` is the relative error that rounding explains."""
        self._samples, self._precision, self._target = samples, precision, samples.target
        undone = ((wrapper, wrapper.undo(self._target)) for wrapper in (_PLAIN, *_WRAPPERS))
        self._targets = [(w, y) for w, y in undone if np.isfinite(y).mean() > 0.1 and self._undoes(w, y)]

    def _undoes(self, wrapper: _Wrapper, inner: Column) -> bool:
        known = np.isfinite(inner)
        return bool(np.allclose(wrapper.do(inner[known]), self._target[known], rtol=1e-6, atol=1e-9))

    def polynomials(self) -> Iterator[Sum]:
        samples = self._samples
        leaves = [*samples.leaves, *samples.inverses]
        for degree in range(1, _DEGREE + 1):
            if comb(len(leaves) + degree, degree) > min(_FEATURES, len(self._target) / 2):
                break
            products = (
                own for count in range(degree + 1) for own in combinations_with_replacement(leaves, count)
            )
            values = [samples.summed(own) for own in products]
            yield from filter(None, (self._fitted(values, *pair) for pair in self._targets))

    def sparse(self, bank: Bank) -> Iterator[Sum]:
        """Sums of up to three of the bank's expressions and a constant."""
        for wrapper, target in self._targets:
            known = np.flatnonzero(np.isfinite(target[: bank.rows]))
            if len(known) < bank.rows / 2:
                continue
            for chosen in _pursued(bank.table()[:, known], target[known], self._precision, wrapper is _PLAIN):
                values = [self._samples.summed(()), *map(bank.value, chosen)]
                yield from filter(None, [self._fitted(values, wrapper, target)])

    def _fitted(self, values: Sequence[Value], wrapper: _Wrapper, target: Column) -> Sum | None:
        columns = np.hstack([value.numbers for value in values])
        known = np.isfinite(target) & np.isfinite(columns).all(axis=1)
        if known.sum() < 1.3 * len(values) + 8:
            return None
        weights = 1 / (abs(target[known]) + np.median(abs(target[known])) + 1e-30)
        table, wanted = columns[known] * weights[:, None], target[known] * weights
        norms = np.linalg.norm(table, axis=0) + 1e-300
        kept = _independent(table / norms)
        for _ in range(2):  # the second time, without what rounding alone put there
            factors = np.linalg.lstsq(table[:, kept] / norms[kept], wanted, rcond=None)[0] / norms[kept]
            if abs(table[:, kept] @ factors - wanted).max() > 30 * self._precision:
                return None
            matters = abs(factors) * norms[kept] > 30 * self._precision * np.linalg.norm(wanted)
            kept, factors = kept[matters], factors[matters]
        factors = [plainest(factor, self._precision) for factor in factors]
        everywhere = wrapper.do(columns[:, kept] @ factors)
        if not np.allclose(
            everywhere, self._target, 1e3 * self._precision, 1e3 * self._precision, equal_nan=True
        ):
            return None
        terms = (values[at].formula() * f.number(c) for at, c in zip(kept, factors, strict=True))
        return _tidied(wrapper.formula(f.total(terms)))


def _tidied(value: Sum) -> Sum:
    """Writes `fabs(x)` in terms of `max(x, 0)` where the formula has both, as people would."""
    found = set(f.calls(value, "max"))
    parts = {each: f.apply("max", each.operands[0], Sum()) for each in f.calls(value, "fabs")}
    twice = {each: part + part - each.operands[0] for each, part in parts.items() if part.factor in found}
    return f.replace(value, dict(twice.items())) if twice else value


def _independent(table: Any) -> Any:
    """The columns that the earlier ones do not add up to."""
    return np.flatnonzero(abs(np.diag(np.linalg.qr(table, mode="r"))) > 1e-9)


def plainest(number: float, precision: float) -> float:
    """The simplest fraction or decimal that rounding cannot tell from the number."""
    near = [float(f"{number:.{digits}g}") for digits in range(1, 16)]
    near.insert(3, float(Fraction(number).limit_denominator(1000)))
    return next((each for each in near if abs(each - number) <= 3 * precision * abs(number)), float(number))


def _pursued(table: Any, target: Column, precision: float, deep: bool) -> Iterator[list[int]]:
    """Orthogonal least squares with a beam: the sets of rows that, with a constant, add up to the target."""
    table, target = table - table.mean(axis=1, keepdims=True), target - target.mean()
    table /= np.linalg.norm(table, axis=1, keepdims=True) + 1e-300
    target = target / (np.linalg.norm(target) + 1e-300)
    beam: list[list[int]] = [[]]
    for _ in range(_TERMS if deep else 1):
        scored = []
        for chosen in beam:
            basis = np.linalg.qr(table[chosen].T)[0] if chosen else np.zeros((len(target), 0))
            rest = target - basis @ (basis.T @ target)
            products = table @ np.column_stack([rest, basis])
            room = 1 - np.square(products[:, 1:]).sum(axis=1)
            left = np.where(room > 1e-7, rest @ rest - products[:, 0] ** 2 / np.maximum(room, 1e-7), np.inf)
            # The earliest rows are the simplest.
            if len(exact := np.flatnonzero(left < max(30 * precision, 1e-6) ** 2)):
                yield from ([*chosen, int(at)] for at in exact[:2])
                return
            for count in (_BEAM, 8 * _BEAM, len(left)):
                best = np.argpartition(left[:count], min(_BEAM, len(left), count) - 1)[:_BEAM]
                scored += [(count, left[at], sorted([*chosen, int(at)])) for at in best if left[at] < np.inf]
        by_kind = (
            sorted(each[1:] for each in scored if each[0] == count)[:_BEAM]
            for count in {s[0] for s in scored}
        )
        beam = [list(own) for own in dict.fromkeys(tuple(chosen) for some in by_kind for _, chosen in some)]
