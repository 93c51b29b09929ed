"""Chooses what is copied to the chip: whole arrays, or the window of one that an iteration touches."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from loopwright.analysis.facts import Facts
from loopwright.analysis.sets import TooHard
from loopwright.backends.coverage import assigns_all
from loopwright.backends.hls.loops import outermost, own_uses
from loopwright.backends.kernel_nodes import Trips
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import ZERO, Poly, Symbol, is_invariant

Policy = Literal["small", "windows", "whole"]
_SMALL = 1024  # elements, of an array whose length is fixed
_LEAST_CAPACITY = 4096  # elements, where the length is an argument: it leaves room for other calls
_MOST_BYTES = 256 << 10
_REUSED = 1.5  # accesses for each element that is moved


@dataclass(frozen=True, slots=True)
class Copy:
    """A buffer that stands in for `length` elements from `start`, which may reach outside the array."""

    array: Array
    loop: str | None  # refreshed in each iteration of this loop; None for a copy that is filled once
    start: Poly
    length: Poly  # in the arguments alone
    written: bool
    # How far the window slides in each iteration, where only the new elements are loaded.
    advance: Poly | None = None
    capacity: int = 0
    name: str = ""
    # Some elements may stay unassigned. Another thread may own those, so they must not be stored back.
    has_gaps: bool = False

    @property
    def mask(self) -> str:
        """The name of the buffer that marks the assigned elements, where there are gaps."""
        return f"{self.name}_assigned"

    @property
    def end(self) -> Poly:
        return self.start + self.length - 1

    @property
    def ring(self) -> bool:
        return self.advance is not None and self.advance != ZERO


class Copies:
    def __init__(self, kernel: Kernel, sizes: Mapping[Symbol, int], trips: Trips) -> None:
        self._kernel, self._sizes, self._trips, self._facts = kernel, sizes, trips, Facts(kernel.facts)
        self._windows: dict[tuple[Symbol, str], Copy | None] = {}

    def chosen(self, policy: Policy, pipelines: Collection[str]) -> tuple[Copy, ...]:
        found: list[Copy] = []
        for array in self._kernel.arrays:
            whole = Copy(array, None, array.low, array.high - array.low + 1, array.written)
            options = [[copy] if (copy := self._worthwhile(whole, self._kernel.body)) else []]
            if (whole.length.constant or math.inf) > _SMALL:
                windows = list(self._within(whole, self._kernel.body, pipelines))
                options = {"small": [], "windows": [windows, *options], "whole": [*options, windows]}[policy]
            found += next(filter(None, options), [])
        # The number keeps them apart from each other, and from every other name that starts with `lw_`.
        return tuple(
            replace(copy, name=f"lw_{copy.array.name}_{at}", has_gaps=self._has_gaps(copy))
            for at, copy in enumerate(found)
        )

    def _within(self, whole: Copy, nodes: Iterable[ir.Node], pipelines: Collection[str]) -> Iterator[Copy]:
        for loop in (loop for loop in outermost(nodes) if loop.label not in pipelines):
            key = whole.array.symbol, loop.label
            if key not in self._windows:
                try:
                    window = self._window(whole.array, loop)
                except TooHard:
                    window = None
                self._windows[key] = window and self._worthwhile(window, [loop])
            if (window := self._windows[key]) and 2 * self._at(window.length) <= self._at(whole.length):
                yield window
            else:
                yield from self._within(whole, loop.body, pipelines)

    def _at(self, poly: Poly) -> int:
        return int(poly.evaluate(self._sizes))

    def moved(self, copy: Copy) -> tuple[int, int]:
        """How many elements a copy loads before its loop, and how many it moves in each iteration."""
        length = max(self._at(copy.length), 0)
        if copy.advance is not None:
            advance = min(self._at(copy.advance), length)
            return length - advance, advance
        both = length * (1 + copy.written)
        return (0, both) if copy.loop else (both, 0)

    def _worthwhile(self, copy: Copy, nodes: Iterable[ir.Node]) -> Copy | None:
        """The copy with its capacity, if it fits and is used often enough."""
        accesses = sum(
            math.prod(self._trips[loop.label][1] for loop in around)
            for node, around in ir.walk(nodes)
            for use in own_uses(node)
            if use.array is copy.array.symbol
        )
        (before, each), length = self.moved(copy), self._at(copy.length)
        moved = before + each * (self._trips[copy.loop][1] if copy.loop else 0)
        fixed = copy.length.constant is not None
        capacity = length if fixed else max(length, _LEAST_CAPACITY)
        capacity = capacity if fixed and not copy.ring else 1 << (capacity - 1).bit_length()
        fits = length > 0 and capacity * copy.array.element.size <= _MOST_BYTES
        return replace(copy, capacity=capacity) if fits and accesses >= _REUSED * moved else None

    def _has_gaps(self, copy: Copy) -> bool:
        loop = next((loop for loop in ir.loops(self._kernel.body) if loop.label == copy.loop), None)
        nodes = loop.body if loop else self._kernel.body
        try:
            return copy.written and not assigns_all(
                nodes, copy.array.symbol, copy.start, copy.end, self._facts
            )
        except TooHard:
            return True

    def _window(self, array: Array, loop: ir.For) -> Copy | None:
        """The elements that one iteration touches, if they are as many in every iteration."""
        lows, highs, written = list[Poly](), list[Poly](), False
        for node, inner in ir.walk(loop.body):
            for use in (use for use in own_uses(node) if use.array is array.symbol):
                low, high = self._extreme(use.index, inner, -1), self._extreme(use.index, inner, 1)
                if low is None or high is None:
                    return None
                lows, highs, written = [*lows, low], [*highs, high], written or use.writes
        moving = {_moving(poly) for poly in (*lows, *highs)}
        if len(moving) != 1:
            return None
        (origin,) = moving
        low = self._facts.hull("min", (poly - origin for poly in lows))
        length = self._facts.hull("max", (poly - origin for poly in highs)) - low + 1
        stride = origin.coefficient(loop.var)
        advance = stride * loop.range.step if stride and stride.invariant and not written else None
        slides = advance and self._facts.imply(advance) and self._at(advance) < self._at(length)
        return Copy(array, loop.label, origin + low, length, written, advance if slides else None)

    def _extreme(self, index: Poly | None, loops: tuple[ir.For, ...], sign: int) -> Poly | None:
        """A bound on an index while the loops run: from above where `sign` is 1."""
        for loop in reversed(loops):
            stride = index and index.coefficient(loop.var)
            if index is None or stride is None or not stride.invariant:
                return None
            rising = self._facts.imply(stride * sign)
            if not (rising or self._facts.imply(stride * -sign)):
                return None
            index = index.substitute({loop.var: loop.range.high if rising else loop.range.low})
        return index


def _moving(poly: Poly) -> Poly:
    """The terms that have a counter in them."""
    return Poly({term: factor for term, factor in poly.terms.items() if not all(map(is_invariant, term))})
