"""Control flow: loops that types and annotations suggest, composed, and kept if they fit what was seen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement, islice, product
from typing import Any

import numpy as np

from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Index, Load
from loopwright.libraries.spec.signatures import Parameter, Signature
from loopwright.libraries.synthesis.observing import Behaviour

_OUTER, _INNER = (tuple(map(f.counter, names)) for names in ("ijk", "pq"))
_MOST_LOADS = 8
Fold = tuple[Symbol, Index, Index]  # a reduction's counter, its first value, and the one after its last
Grid = Any  # an array with a row for each element of the output, and a column for each step of the folds


@dataclass(frozen=True, slots=True)
class Sketch:
    """Loops over an output, with loops that reduce inside them. Only the arithmetic is missing."""

    index: Poly
    ranges: tuple[tuple[Symbol, Poly], ...]
    folds: tuple[Fold, ...]
    elements: Grid  # of the output, in one column
    mask: Grid  # whether a step of the folds happens
    loads: tuple[tuple[Load, Grid], ...]
    counters: tuple[tuple[Symbol, Grid], ...]


class Fragments:
    def __init__(self, signature: Signature, seen: Behaviour, strides: Sequence[str]) -> None:
        self._signature, self._seen, self._strides = signature, seen, strides
        self._values = {signature[name].symbol: seen.shape.values[name] for name in signature.sizes}
        plain = [Poly.of(signature[name].symbol) for name in signature.sizes if name not in strides]
        stated = [size for each in signature.arrays if not each.is_offsets and (size := self._size(each))]
        packs = [Poly.of(each.pack) for each in signature.arrays if each.pack > 1]
        listed = [*stated, *plain, *packs, *(each - less for less in (1, 2) for each in plain)]
        listed += [a - b + 1 for a, b in product(plain, plain) if a != b]
        self._extents = [each for each in dict.fromkeys(listed) if self._number(each) > 1]

    def _size(self, array: Parameter) -> Poly | None:
        """An array's length in entries, where that is a polynomial in the extents."""
        names = {name: Poly.of(self._signature[name].symbol) for name in self._signature.sizes}
        if not array.length.names.isdisjoint(self._strides):
            return None
        with suppress(ValueError, TypeError, IndexError):
            return Poly.of(array.length.evaluate({**self._seen.shape.values, **names}))
        return None

    def _number(self, poly: Poly) -> int:
        return int(poly.evaluate(self._values))

    def _at(self, index: Index, counters: dict[Symbol, Grid]) -> Grid | None:
        if isinstance(index, Load):
            inner, table = self._at(index.index, counters), self._seen.shape.values[index.array.name]
            return None if inner is None or inner.min() < 0 or inner.max() >= len(table) else table[inner]
        known, found = {**self._values, **counters}, np.zeros((1, 1), int)
        for monomial, factor in index.terms.items():
            term = factor
            for atom in monomial:
                term = term * known[atom]  # type: ignore[index]
            found = found + term
        return found

    def _forms(
        self,
        array: Parameter,
        loops: Sequence[tuple[Symbol, Poly | None]],
        plausible: Callable[[Grid, Grid], Grid],
    ) -> Iterator[Poly]:
        """Subscripts, the plainest first. A loop with no fixed extent has None.

        They are many, so `plausible` first sifts them by the values of their steps and their offsets.
        """
        signature, mentioned = self._signature, array.length.names
        named = [Poly.of(signature[name].symbol) for name in signature.sizes if name in mentioned]
        wide = [*named, *(a * b for a, b in combinations_with_replacement(named, 2) if loops[2:])]
        constants = [Poly.of(2), *(each for each in self._extents if each.constant)]
        costs = {**dict.fromkeys(constants, 1), -ONE: 2, **dict.fromkeys([ONE, ZERO, *wide], 0)}
        costs = {ONE: 1} | {step * array.pack: cost for step, cost in costs.items()}
        offsets = {Poly.of(by * array.pack): 1 for by in (1, 2, 3)} | dict.fromkeys(
            map(Poly.of, range(array.pack)), 0
        )
        for row, rows, more in product(named if loops[1:] else (), (1, 2), (0, 1, 2)):
            offsets[row * rows + more] = rows + more
        steps, starts = list(costs), list(offsets)
        picks = np.indices([len(starts), *[len(steps)] * len(loops)]).reshape(1 + len(loops), -1).T
        numbers = np.array(list(map(self._number, steps)))[picks[:, 1:]]
        ends = np.array([self._number(extent) - 1 if extent else 0 for _, extent in loops], int)
        firsts = np.array(list(map(self._number, starts)))[picks[:, 0]] - np.minimum(numbers, 0) @ ends
        prices = np.array(list(offsets.values()))[picks[:, 0]]
        prices += np.array(list(costs.values()))[picks[:, 1:]].sum(axis=1)
        kept = np.flatnonzero(plausible(numbers, firsts))
        for start, *chosen in picks[kept[np.argsort(prices[kept], kind="stable")]].tolist():
            form = starts[start]
            for (var, extent), step in zip(loops, (steps[at] for at in chosen), strict=True):
                form += step * var - (step * (extent - 1) if extent and step.offset < 0 else ZERO)
            yield form

    def stores(self, output: Parameter, lane: int) -> Iterator[tuple[Poly, tuple[tuple[Symbol, Poly], ...]]]:
        """The loops and subscripts that write exactly what was written of a lane, the fewest loops first."""
        written = np.flatnonzero(self._seen.written[output.name])
        written, known = written[written % output.pack == lane], set()
        for depth in range(len(_OUTER) + 1):
            for extents in combinations_with_replacement(self._extents, depth):
                if np.prod([self._number(each) for each in extents]) != len(written):
                    continue
                ranges = tuple(zip(_OUTER, extents, strict=False))
                counters = _grids([(var, self._number(extent)) for var, extent in ranges], (-1, 1))
                last = np.array([self._number(extent) - 1 for extent in extents], int)

                def spans(steps: Grid, firsts: Grid, last: Grid = last) -> Grid:
                    ends = (firsts == written[0]) & (firsts + steps @ last == written[-1])
                    return (steps > 0).all(axis=1) & ends

                for form in self._forms(output, ranges, spans):
                    elements = self._at(form, counters)
                    assert elements is not None
                    if np.array_equal(np.sort(elements[:, 0]), written):
                        steps = frozenset((form.coefficient(var), extent) for var, extent in ranges)
                        if steps not in known:
                            known.add(steps)
                            outward = sorted(
                                ranges, key=lambda r: -self._number(form.coefficient(r[0]) or ZERO)
                            )
                            yield form, tuple(outward)

    def _folds(self, ranges: Sequence[tuple[Symbol, Poly]]) -> Iterator[tuple[Fold, ...]]:
        var, other = _INNER
        yield ()
        for array, (outer, _) in product(
            (each for each in self._signature.arrays if each.is_offsets), ranges
        ):
            yield ((var, Load(array.symbol, Poly.of(outer)), Load(array.symbol, Poly.of(outer) + 1)),)
        yield from (((var, ZERO, extent),) for extent in self._extents)
        for outer, extent in ranges:
            yield from (((var, ZERO, Poly.of(outer) + more),) for more in (1, 0))
            yield ((var, Poly.of(outer), extent),)
        for one, two in combinations_with_replacement(self._extents[:4], 2) if len(ranges) < 3 else ():
            yield (var, ZERO, one), (other, ZERO, two)

    def sketches(self, output: Parameter, lane: int) -> Iterator[Sketch]:
        """The sketches whose loads can account for every dependence that was seen, and add none."""
        for index, ranges in self.stores(output, lane):
            outer = _grids([(var, self._number(extent)) for var, extent in ranges], (-1, 1))
            elements = self._at(index, outer)
            for folds in self._folds(ranges):
                ends = [(self._at(low, outer), self._at(high, outer)) for _, low, high in folds]
                if any(low is None or high is None or high.max() < 2 for low, high in ends):
                    continue
                bounds: list[tuple[Grid, Grid]] = list(ends)
                inner = _grids(
                    [(fold[0], high.max()) for fold, (_, high) in zip(folds, bounds, strict=True)], (1, -1)
                )
                mask = np.ones_like(elements, bool)
                for (var, _, _), (low, high) in zip(folds, bounds, strict=True):
                    mask = mask & (low <= inner[var]) & (inner[var] < high)
                bare = Sketch(index, ranges, folds, elements, mask, (), tuple((outer | inner).items()))
                yield from self._filled(output, bare)

    def _filled(self, output: Parameter, bare: Sketch) -> Iterator[Sketch]:
        """Gives a sketch as few loads as cover the dependences; and then others that cover as much."""
        needed, spare = [], []
        for array in (
            each for each in self._signature.arrays if (output.name, each.name) in self._seen.depends
        ):
            depends = self._seen.depends[output.name, array.name][bare.elements[:, 0]]
            fitting = list(self._loads(array, bare, depends)) if depends.any() else []
            left, chosen = depends.copy(), list[int]()
            while left.any():
                gains = [int((left & covered).sum()) for _, _, covered in fitting]
                if not any(gains) or len(chosen) == _MOST_LOADS:
                    return
                chosen.append(best := gains.index(max(gains)))
                left &= ~fitting[best][2]
            # An element of the output's own may be among those that a reduction reads.
            folded = any(fitting[at][1].shape[1] > 1 for at in chosen)
            moving = [at for at, (_, grid, _) in enumerate(fitting) if grid.shape[1] == 1 and np.ptp(grid)]
            chosen += [at for at in moving[: array.pack * folded] if at not in chosen]
            needed += [fitting[at][:2] for at in chosen]
            alike = (at for at, own in enumerate(fitting) for c in chosen if (own[2] == fitting[c][2]).all())
            spare += [fitting[at][:2] for at in alike if at not in chosen][:2]
        if bare.folds and not all(any(var in f.free(load) for load, _ in needed) for var, _, _ in bare.folds):
            return
        for more in (some for count in range(2) for some in combinations(spare, count)):
            yield replace(bare, loads=(*needed, *more))

    def _loads(self, array: Parameter, bare: Sketch, depends: Grid) -> Iterator[tuple[Load, Grid, Grid]]:
        """Each load that stays among the dependences, with its elements and those that it covers."""
        counters, known = dict(bare.counters), set()
        folds = ((v, h if isinstance(h, Poly) and h.invariant else None) for v, _, h in bare.folds)
        loops = [*bare.ranges, *folds]
        tables = [each for each in self._signature.arrays if each.indices and not each.is_offsets]
        rows, columns = (each[:: max(len(each) // 12, 1)] for each in np.nonzero(bare.mask))
        points = np.array(
            [np.broadcast_to(counters[var], bare.mask.shape)[rows, columns] for var, _ in loops], int
        )

        def plausible(steps: Grid, firsts: Grid) -> Grid:
            reached = firsts[:, None] + steps @ points.reshape(len(loops), len(rows))
            inside = (reached >= 0) & (reached < depends.shape[1])
            # Of an array whose length varies, only the first entry is read in the same place throughout.
            fixed = ~steps.any(axis=1) & (firsts >= array.pack) & (not (array.size or "").isdigit())
            return ~fixed & inside.all(axis=1) & (depends[rows, reached * inside].mean(axis=1) > 0.7)

        def plain(steps: Grid, firsts: Grid) -> Grid:
            return steps.any(axis=1) & (steps >= 0).all(axis=1) & (firsts == 0)

        indirect = [Load(t.symbol, form) for t in tables for form in islice(self._forms(t, loops, plain), 12)]
        indices: list[Index] = [*self._forms(array, loops, plausible), *indirect]
        for index in indices:
            grid = self._at(index, counters)
            if grid is None:
                continue
            mask = bare.mask if grid.shape[1] > 1 else np.ones_like(bare.elements, bool)
            grid = np.broadcast_to(grid, mask.shape)
            owners, reached = np.nonzero(mask)[0], grid[mask]
            if reached.min() < 0 or reached.max() >= depends.shape[1]:
                continue
            # A load that is only sometimes used, as in a product with 0, may not have shown everywhere.
            if (
                depends[owners, reached].mean() > 0.9
                and (key := np.where(mask, grid, -1).tobytes()) not in known
            ):
                known.add(key)
                covered = np.zeros_like(depends)
                covered[owners, reached] = True
                yield Load(array.symbol, index), np.where(mask, grid, 0), covered


def _grids(counts: Sequence[tuple[Symbol, int]], shape: tuple[int, int]) -> dict[Symbol, Grid]:
    points = np.indices([count for _, count in counts])
    return {var: own.reshape(shape) for (var, _), own in zip(counts, points, strict=True)}
