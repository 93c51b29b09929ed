"""Chooses values for a nest's parameters, where the user's program does not give them."""

import math
import random
from collections.abc import Mapping

from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Loop, Nest, Node
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import CType

USUAL_WORK = 4e7  # statements run: some tens of milliseconds
USUAL_BYTES = 96 << 20
_LARGEST = 1 << 22
_WINDOW, _REPEATS = 5, 8
_REPAIRS = 60
_ROUND_NUMBERS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)


def name_of(symbol: Symbol) -> str:
    """The symbol's name as `--arg` spells it."""
    return (symbol.lvalue or symbol.name).replace(" ", "")


class Values(dict[Symbol, float]):
    """Any symbol that is not listed has its macro's value, or else the fallback."""

    def __init__(self, named: Mapping[str, float], fallback: float) -> None:
        super().__init__()
        self.named, self.fallback = dict(named), fallback

    def __missing__(self, symbol: Symbol) -> float:
        return symbol.value if symbol.value is not None else self.named.get(name_of(symbol), self.fallback)


def work(nodes: tuple[Node, ...], values: Values) -> float:
    """Roughly how many statements run."""
    total = 0.0
    for node in nodes:
        if isinstance(node, Loop):
            low, high = node.range.low.evaluate(values), node.range.high.evaluate(values)
            values[node.var] = (low + high) // 2
            total += max(0, (high - low) // abs(node.range.step) + 1) * work(node.body, values)
        elif isinstance(node, IrregularLoop):
            total += (values.fallback if len(nodes) == 1 else 16) * work(node.body, values)
        else:
            total += 1 + work(tree.children(node), values)
    return total


class Sizes:
    def __init__(self, nest: Nest, fixed: Mapping[str, float]) -> None:
        self.nest, self.fixed = nest, dict(fixed)
        self.extents, self._natural = nest.assumptions.shapes()
        self._facts = [*nest.assumptions.conditions, *self._natural]
        accesses = tree.accesses(nest.body)
        subscripts = [subscript for access in accesses for subscript in access.subscripts]
        ends = [end for each in self.extents for span in (each.elements, each.rows) for end in span or ()]
        self._roles: dict[str, str] = {}
        for node, around in tree.walk(nest.body):
            if isinstance(node, Loop):
                self._classify(node, around, subscripts)
        bounds = [end for loop in tree.loops(nest.body) for end in (loop.range.first, loop.range.last)]
        polys = [*self._facts, *subscripts, *ends, *bounds]
        settable = (s for poly in polys for s in sorted(poly.symbols, key=lambda s: s.key) if s.lvalue)
        self.symbols = {name_of(symbol): symbol for symbol in settable}
        self.irregular = any(isinstance(node, IrregularLoop) for node, _ in tree.walk(nest.body))
        self.free = [name for name in self.symbols if name not in self.fixed]

    def _classify(self, loop: Loop, around: tuple[Loop, ...], subscripts: list[Poly]) -> None:
        """A bound is a size, unless its loop only repeats the work or slides a window."""
        used = [subscript for subscript in subscripts if loop.var in subscript.symbols]
        slides = any(
            outer.var in subscript.symbols and outer.var not in loop.range.symbols
            for subscript in used
            for outer in around
        )
        role = "window" if slides else "repeats" if not used and tree.loops(loop.body) else "size"
        for part in (loop.range.high - loop.range.low).alternatives("min"):
            for monomial, factor in part.terms.items():
                for symbol in Poly({monomial: 1}).symbols:
                    if symbol.role == "parameter" and (factor > 0 or name_of(symbol) not in self._roles):
                        known = self._roles.get(name_of(symbol))
                        wanted = role if factor > 0 else "offset"
                        if known in (None, "offset", "repeats") or wanted == "window":
                            self._roles[name_of(symbol)] = wanted

    def at(self, scale: int, chance: random.Random | None = None) -> Values:
        """Chooses sizes of about `scale`. With `chance` they all differ, and rows are padded."""
        usual = {"size": scale, "window": min(scale, _WINDOW), "repeats": min(scale, _REPEATS), "offset": 0}
        named = dict(self.fixed)
        for name in self.free:
            role = self._roles.get(name, "offset")
            jitter = chance.randrange(max(3, usual[role] // 3)) if chance else 0
            named[name] = max(min(usual[role] + jitter, self.symbols[name].type.maximum), 0)
        values = Values(named, scale)
        for _ in range(_REPAIRS):
            if not any(
                fact.evaluate(values) < 0 and self._repair(fact, values, chance) for fact in self._facts
            ):
                break
        return values

    def natural(self, values: Values) -> bool:
        """Whether subscripts stay within their rows and declared lengths."""
        return all(fact.evaluate(values) >= 0 for fact in self._natural)

    def _repair(self, fact: Poly, values: Values, chance: random.Random | None) -> bool:
        """Moves one free parameter: a stride up if that helps, else a size down, else a size up."""
        before = fact.evaluate(values)
        moves = []
        for name in (name_of(symbol) for symbol in sorted(fact.symbols, key=lambda s: s.key)):
            if name in self.free:
                values.named[name] += 1
                slope = fact.evaluate(values) - before
                values.named[name] -= 1
                stride = name not in self._roles
                if slope:
                    rank = not (stride and slope > 0), slope > 0, -values.named[name]
                    moves.append((*rank, name, slope, stride))
        if moves:
            *_, name, slope, stride = min(moves)
            padding = chance.randrange(4) if chance and stride and slope > 0 else 0
            values.named[name] += math.copysign(math.ceil(-before / abs(slope)), slope) + padding
        return bool(moves)

    def span(self, ends: tuple[Poly, Poly] | None, values: Values) -> tuple[int, int] | None:
        if not ends or not all(s.lvalue or s.value is not None for end in ends for s in end.symbols):
            return None
        return int(ends[0].evaluate(values)), int(ends[1].evaluate(values))

    def _bytes(self, values: Values) -> float:
        total = 0.0
        for extent in self.extents:
            ctype, size = extent.base.type.element, 1.0
            for ends in (extent.rows, extent.elements):
                low, high = self.span(ends, values) or (0, 0)
                size *= high - min(low, 0) + 1
            while ctype.target is not None:
                size *= ctype.count or (
                    values.named.get(ctype.length or "", values.fallback) if ctype.kind == "array" else 1
                )
                ctype = ctype.target
            total += size * (ctype.size or 32) if extent.elements else 0
        return total

    def for_work(self, wanted: float = USUAL_WORK) -> Values:
        return self.at(self.scale_for(wanted))

    def scale_for(self, wanted: float) -> int:
        """The largest round scale that stays within this much work, and within the usual memory."""
        best = 2
        for scale in (digit * 10**power for power in range(7) for digit in _ROUND_NUMBERS):
            if scale <= best or scale != int(scale):
                continue
            values = self.at(int(scale))
            if (
                scale > _LARGEST
                or work(self.nest.body, values) > wanted
                or self._bytes(values) > max(USUAL_BYTES, 2 * self._bytes(self.at(2)))
            ):
                break
            best = int(scale)
        return best


def array_lengths(ctype: CType) -> str:
    """The source text of the lengths of all the arrays in a type."""
    return "" if ctype.target is None else f"{ctype.length or ''} {array_lengths(ctype.target)}"
