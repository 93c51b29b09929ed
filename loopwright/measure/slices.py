"""Cuts a slow call down to a slice: the same memory, with smaller values for the sizes that bound its loops.

A slice is the whole of a smaller problem, so it is the same work for every variant, however that orders it.
"""

from collections.abc import Mapping
from itertools import pairwise

from loopwright.frontend.source import tokenize
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.outline import Outline
from loopwright.ir.types import CType
from loopwright.measure import units
from loopwright.measure.sizes import Values, name_of, work

_LEAST = 96  # iterations that a loop keeps, so that tiles and register blocks still count
_LEAST_REPEATS = 16  # of a loop whose counter is in no subscript, such as one over time


class Slicer:
    def __init__(self, nest: Nest, outline: Outline) -> None:
        self._nest = nest
        self._places = units.integer_places(outline)
        subscripts = [subscript for access in tree.accesses(nest.body) for subscript in access.subscripts]
        indexing = {symbol for subscript in subscripts for symbol in subscript.symbols}
        layout = {word for live_in in outline.live_ins for word in tokenize(_lengths(live_in.type))}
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

    def work(self, sizes: Mapping[str, float]) -> float:
        return work(self._nest.body, Values(sizes, max(sizes.values(), default=1))) + 1

    def cut(self, sizes: Mapping[str, int], wanted: float) -> dict[str, int]:
        """The sizes to change, and their values, for about this much work."""
        cut: dict[str, int] = {}
        for name, least in self._least.items():
            whole = sizes.get(name, 0)
            if self.work({**sizes, **cut}) <= wanted:
                break
            value = whole
            while value > least and self.work({**sizes, **cut, name: value}) > wanted:
                value = max(least, min(value - 1, value * 7 // 8 // 8 * 8))
            if value < whole and self.work({**sizes, **cut, name: value}) < self.work({**sizes, **cut}):
                cut[name] = value
        return cut

    def words(self, cut: Mapping[str, int]) -> str:
        """What follows the snapshot's name in the harness's `load`."""
        return "".join(" {} {} {}".format(*self._places[name], value) for name, value in cut.items())


def _lengths(ctype: CType) -> str:
    return "" if ctype.target is None else f"{ctype.length or ''} {_lengths(ctype.target)}"
