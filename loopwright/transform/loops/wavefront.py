"""Time tiling: several steps of a stencil on each block of the grid, while it is in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import ClassVar, Self

from loopwright.analysis.distances import max_distance
from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly, combine
from loopwright.ir.ranges import Range
from loopwright.transform.loops.bounds import clip, nest_loops
from loopwright.transform.loops.fuse import require_shiftable
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step, invalidate_buffers


@dataclass(frozen=True, slots=True)
class Wavefront(Step):
    """for t: {for i: S; for j: T}  ->  for t.outer: for t.front: for t: {for some i: S; for some j: T}

    Each sweep's block trails the block before it by the greatest distance of their dependences, so each
    source still runs before its sink. That is fusion, shifting, skewing and tiling at once. With two sizes,
    the second loop of each sweep is cut into blocks too.
    """

    name: ClassVar[str] = "wavefront"
    usage: ClassVar[str] = "wavefront(LOOP,STEPS,SIZE), or with a size for each of two loops"
    loop: str
    steps: int
    blocks: tuple[int, ...]

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (loop,), (steps, *blocks) = names, numbers
        if len(blocks) not in (1, 2):
            raise ValueError
        return cls(loop, steps, tuple(blocks))

    @property
    def action(self) -> str:
        return f"run {self.loop} as a wavefront"

    def apply(self, nest: Nest) -> Nest:
        time, around = self.affine_loop(nest, self.loop)
        namer = Namer(nest)
        sweeps = self._sweeps(time, namer)
        time = replace(time, body=tuple(sweeps))
        bands = [tree.band(sweep)[: len(self.blocks)] for sweep in sweeps]
        start = namer.symbol(f"{time.var.name}_tile", time.var.type.promoted, "iterator")
        fronts: list[Loop] = []
        for axis, size in enumerate(self.blocks):
            loops = [band[axis] for band in bands]
            shifts, lag = self._delays(nest, around, time, sweeps, loops)
            named = next((loop.var for loop in loops if not loop.var.generated), loops[0].var)
            front = namer.symbol(f"{named.name}_front", named.type.promoted, "iterator")
            pairs = list(zip(loops, shifts, strict=True))
            low = Facts().hull("min", (loop.range.low + shift for loop, shift in pairs))
            high = Facts().hull("max", (loop.range.high + shift for loop, shift in pairs))
            bounds = Range(front, low, high + lag * (self.steps - 1), size)
            fronts.append(Loop(namer.label(time.label, "front"), time.line, bounds, ()))
            for band, (loop, shift) in zip(bands, pairs, strict=True):
                first = Poly.of(front) - (Poly.of(time.var) - start) * lag - shift
                band[axis] = clip(loop, first, first + size - 1)
        old = time.range
        tile = Range(time.var, Poly.of(start), combine("min", [Poly.of(start) + self.steps - 1, old.last]), 1)
        inner = replace(time, range=tile, header=None, body=tuple(map(nest_loops, bands)))
        outer = Loop(
            namer.label(time.label, "outer"), time.line, Range(start, old.first, old.last, self.steps), ()
        )
        nest = replace(invalidate_buffers(nest), reordered=True)
        return tree.splice(nest, time.label, [nest_loops([outer, *fronts, inner])])

    def _sweeps(self, time: Loop, namer: Namer) -> list[Loop]:
        """The time loop's children. A shallow one, which may set a border, gets a loop that runs once."""
        if time.range.step != 1 or time.pragma or time.locals:
            reason = "it has variables of its own" if time.locals else "it is parallel, or its step is not 1"
            raise self.refusal(time.line, reason)
        deepest = max(map(tree.depth, time.body), default=0)
        model = next((n for n in time.body if isinstance(n, Loop) and tree.depth(n) == deepest), None)
        if model is None:
            raise self.refusal(time.line, "it holds no sweep over a grid")
        sweeps, low = [], model.range.low
        for node in time.body:
            if not isinstance(node, Loop) or tree.depth(node) < deepest:
                once = namer.symbol("border", model.var.type.promoted, "iterator")
                node = Loop(namer.label(time.label, "edge"), time.line, Range(once, low, low, 1), (node,))
            band = tree.band(node)[: len(self.blocks)]
            moving = {time.var, *(loop.var for loop in band)}
            plain = all(
                loop.range.step == 1
                and moving.isdisjoint(loop.range.symbols)
                and not (loop.pragma or loop.lanes)
                for loop in band
            )
            if len(band) < len(self.blocks) or not plain:
                raise self.refusal(node.line, f"{node.label} does not sweep upward over a fixed rectangle")
            sweeps.append(node)
        return sweeps

    def _delays(
        self, nest: Nest, around: Sequence[Loop], time: Loop, sweeps: list[Loop], loops: list[Loop]
    ) -> tuple[list[int], int]:
        """How far each sweep trails the first along one axis, and how far each step trails the one before."""
        ends = [(sweep, Poly.of(loop.var)) for sweep, loop in zip(sweeps, loops, strict=True)]
        for sweep, loop in zip(sweeps, loops, strict=True):
            if loop is not sweep:
                # A shift cannot help a dependence within one sweep, so the sweep must be legal to tile.
                checked = self.check_dependences(
                    nest, sweep, (*around, time), lambda d: ">" in d.direction[:2]
                )
                if checked.reassociated != nest.reassociated:
                    raise self.refusal(sweep.line, f"blocks of {loop.label} would reorder a sum")
        shifts = [0.0] * len(ends)
        for a, b in combinations(range(len(ends)), 2):
            back = require_shiftable(self, time.line, max_distance(nest, (*around, time), ends[a], ends[b]))
            shifts[b] = max(shifts[b], shifts[a] + back)
        lag = max(
            require_shiftable(self, time.line, max_distance(nest, around, ends[a], ends[b], time))
            + shifts[a]
            - shifts[b]
            for a, b in product(range(len(ends)), repeat=2)
        )
        return [int(shift) for shift in shifts], int(max(lag, 0))
