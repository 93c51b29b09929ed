"""Cuts a slow call down to a slice: the same memory, with smaller values for the sizes that bound its loops.

A slice is the whole of a smaller problem, so it is the same work for every variant, however that orders it.
A smaller problem may fit a faster cache, where other variants win, so a slice keeps its working set in the
call's own level of the memory hierarchy where it can.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from loopwright.frontend.source.tokens import tokenize
from loopwright.ir import tree
from loopwright.ir.memory import Access, Base
from loopwright.ir.nest import Loop, Nest, Statement
from loopwright.ir.outline import Outline
from loopwright.ir.poly import Poly
from loopwright.measure import hardware
from loopwright.measure.build import units
from loopwright.measure.inputs.sizes import Values, array_lengths, name_of, work

_LEAST = 96  # iterations that a loop keeps, so that tiles and register blocks still count
_LEAST_REPEATS = 16  # of a loop whose counter is in no subscript, such as one over time
_UNROLLED = 8  # a number of first iterations is a multiple of this, so that an unrolled loop ends there too
_BEYOND = 1.5  # times a cache's size: a working set that the cache no longer holds
_REUSED = 1 / 8  # of all the data: with less swept again and again, the streams decide the speed


@dataclass(frozen=True, slots=True)
class FirstIterations:
    """Stops the outermost loop early, where the size that bounds it bounds the other loops too.

    for (k = 0; k < n; k++)  ->  for (k = 0; k < 16 && (k < n); k++)

    A legal reordering is legal for the first iterations alone too. A variant does the same work as the
    original if its outputs on the slice are the same, and no other is timed.
    """

    counter: str
    end: int

    def of(self, text: str) -> str:
        name = re.escape(self.counter)
        header = rf"(\bfor\s*\([^;{{}}]*;)([^;]*)(;\s*(?:{name}\s*\+[+=]|\+\+\s*{name}\b|{name}\s*=))"
        return re.sub(header, rf"\1 {self.counter} < {self.end} && (\2)\3", text)


@dataclass(frozen=True, slots=True)
class Slice:
    cut: Mapping[str, int]  # the sizes to change, and their values
    iterations: int | None = None  # of the outermost loop, where it is stopped early instead


class Slicer:
    def __init__(self, nest: Nest, outline: Outline, caches: Sequence[int] | None = None) -> None:
        *private, shared = caches or hardware.caches()
        self._caches = (*private, shared // 2)  # other cores use the last level too
        self._nest, self._repeating = nest, _repeating_loop(nest)
        self._places = units.integer_places(outline)
        subscripts = [subscript for access in tree.accesses(nest.body) for subscript in access.subscripts]
        indexing = {symbol for subscript in subscripts for symbol in subscript.symbols}
        layout = {word for live_in in outline.live_ins for word in tokenize(array_lengths(live_in.type))}
        # Flat subscripts have been taken apart by now, so a stride is known by being a factor in the text.
        words = tokenize(f"{outline.macros} {nest.site.text}".replace("(", " ").replace(")", " "))
        layout |= {word for pair in pairwise(words) if "*" in pair for word in pair}
        loops = [(len(around), node) for node, around in tree.walk(nest.body) if isinstance(node, Loop)]
        least: dict[str, int] = {}
        for _, loop in sorted(loops, key=lambda pair: pair[0]):
            for name in sorted(name_of(s) for s in loop.range.high.symbols if s.role == "parameter"):
                if name in self._places:
                    floor = _LEAST if loop.var in indexing else _LEAST_REPEATS
                    least[name] = max(least.get(name, 0), floor)
        # Outer loops give way first, and sizes that are also strides only when nothing else will.
        self._least = dict(sorted(least.items(), key=lambda pair: pair[0] in layout))

    def work(self, sizes: Mapping[str, float], iterations: int | None = None) -> float:
        whole = work(self._nest.body, _values(sizes)) + 1
        return whole * iterations / self._trips(sizes) if iterations else whole

    def slice(self, sizes: Mapping[str, int], wanted: float, most: float, stopping: bool = True) -> Slice:
        """Chooses a slice of about the `wanted` work, or up to `most` to stay out of a faster cache."""
        cut, floors = self.cut(sizes, wanted), self._floors(sizes)
        if self.same_level(sizes, {**sizes, **cut}):
            return Slice(cut)
        if stopping and self._repeating:
            share = wanted / self.work(sizes) * self._trips(sizes)
            iterations = max(int(share) // _UNROLLED, 1) * _UNROLLED
            if iterations < self._trips(sizes) and self.work(sizes, iterations) <= most:
                return Slice({}, iterations)
        larger = (self.cut(sizes, wanted, floor) for floor in floors)
        return Slice(next((each for each in larger if each and self.work({**sizes, **each}) <= most), cut))

    def first(self, iterations: int | None) -> FirstIterations | None:
        if not (iterations and (loop := self._repeating)):
            return None
        return FirstIterations(loop.var.name, loop.range.first.offset + iterations)

    def same_level(self, whole: Mapping[str, float], part: Mapping[str, float]) -> bool:
        """Whether the part outgrows every cache that the whole does."""
        return self.working_set(part) >= max(self._floors(whole), default=0)

    def working_set(self, sizes: Mapping[str, float]) -> float:
        """The bytes that each iteration of an outermost loop sweeps again; where those are few, all bytes."""
        touched: dict[Base, float] = {}
        reused: dict[Base, float] = {}
        for node, around in tree.walk(self._nest.body):
            for access in node.accesses if isinstance(node, Statement) else ():
                size = max(_bytes(access, around, _values(sizes), place) for place in (0, 0.5, 1))
                touched[access.base] = max(touched.get(access.base, 0), size)
                if around and not access.moves_with(around[0].var):
                    reused[access.base] = max(reused.get(access.base, 0), size)
        swept, total = sum(reused.values()), sum(touched.values())
        return swept if swept >= _REUSED * total else total

    def _floors(self, sizes: Mapping[str, float]) -> list[float]:
        """For each cache that these sizes outgrow, the least working set that does too. The largest first."""
        whole = self.working_set(sizes)
        return [min(_BEYOND * size, (size + whole) / 2) for size in reversed(self._caches) if size < whole]

    def _trips(self, sizes: Mapping[str, float]) -> float:
        assert self._repeating is not None
        return max(self._repeating.range.span.evaluate(_values(sizes)) + 1, 1)

    def cut(self, sizes: Mapping[str, int], wanted: float, floor: float = 0) -> dict[str, int]:
        """The sizes to change, and their values, for about this much work and a working set of `floor`."""
        cut: dict[str, int] = {}
        for name, least in self._least.items():
            whole = sizes.get(name, 0)
            if self.work({**sizes, **cut}) <= wanted:
                break
            value = whole
            while value > least and self.work({**sizes, **cut, name: value}) > wanted:
                smaller = max(least, min(value - 1, value * 7 // 8 // 8 * 8))
                if floor and self.working_set({**sizes, **cut, name: smaller}) < floor:
                    break
                value = smaller
            if value < whole and self.work({**sizes, **cut, name: value}) < self.work({**sizes, **cut}):
                cut[name] = value
        return cut

    def words(self, cut: Mapping[str, int]) -> str:
        """The words that follow the snapshot's name in the harness's `load` command."""
        return "".join(" {} {} {}".format(*self._places[name], value) for name, value in cut.items())


def _values(sizes: Mapping[str, float]) -> Values:
    return Values(sizes, max(sizes.values(), default=1))


def _bytes(access: Access, around: Sequence[Loop], values: Values, place: float) -> float:
    """About how many bytes an access touches.

    Inner bounds are taken at `place`, 0 to 1, in each outer range.
    """
    spans = {}
    for loop in around:
        low, high = loop.range.low.evaluate(values), loop.range.high.evaluate(values)
        values[loop.var], spans[loop.var] = int(low + (high - low) * place), max(high - low, 0)

    def length(subscript: Poly) -> float:
        start, moved = subscript.evaluate(values), 0.0
        for var in subscript.symbols & spans.keys():
            values[var] += spans[var]
            moved += abs(subscript.evaluate(values) - start)
            values[var] -= spans[var]
        return moved + 1

    visited = math.prod(span + 1 for var, span in spans.items() if access.moves_with(var))
    return access.type.size * min(visited, math.prod(map(length, access.subscripts)))


def _repeating_loop(nest: Nest) -> Loop | None:
    """The outermost loop, if every iteration updates the same array from other elements of that array.

    Such iterations cost the same, and their order is fixed, so the first few stand for all.
    """
    loop, *others = nest.body
    if others or nest.exits or not isinstance(loop, Loop) or loop.pragma or loop.range.step != 1:
        return None
    stoppable = FirstIterations(loop.var.name, 0).of(nest.site.text) != nest.site.text
    if loop.range.first.constant is None or not stoppable:
        return None
    accesses = list(tree.accesses(loop.body))
    rewritten = [a for a in accesses if a.writes and a.subscripts and not a.moves_with(loop.var)]
    in_place = any(a.base == b.base and a.path != b.path for a in rewritten for b in accesses)
    alike = all(loop.var not in inner.range.symbols for inner in tree.loops(loop.body))
    return loop if in_place and alike else None
