"""Makes one loop of a loop over pixels and the loop over their channels."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.poly import ZERO, Poly, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import LONG
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step

MOST_CHANNELS = 16


@dataclass(frozen=True, slots=True)
class Linearise(Step):
    """for x: for c < 3: S(x, c)  ->  for x: S(x / 3, x % 3). The order stays, so it is always legal.

    In `lanes`, the subscript `3 * x + c` then becomes the new counter, and so its lanes lie side by side.
    """

    name: ClassVar[str] = "linearise"
    usage: ClassVar[str] = "linearise(LOOP,INNER)"
    loop: str
    inner: str

    def apply(self, nest: Nest) -> Nest:
        loop, _ = self.affine_loop(nest, self.loop)
        inner, _ = self.affine_loop(nest, self.inner)
        if loop.body != (inner,):
            raise self.refusal(loop.line, "they are not perfectly nested in that order")
        # The new loop would give each channel its own copy of what a pixel's channels share.
        shared = (each for each in nest.buffers if loop.label in each.refilled)
        if loop.locals or any(inner.label not in each.refilled for each in shared):
            raise self.refusal(loop.line, f"the iterations of {inner.label} share a variable of {loop.label}")
        if any(each.pragma or each.lanes or each.masked or each.range.step != 1 for each in (loop, inner)):
            raise self.refusal(loop.line, "both must be serial loops that count up by 1")
        if not 1 < (inner.range.trips or 0) <= MOST_CHANNELS:
            remedy = None if inner.range.trips else "`specialise` the size that bounds it"
            raise self.refusal(
                inner.line, f"{inner.label} is not known to have 2 to {MOST_CHANNELS} iterations", remedy
            )
        count = inner.range.span + 1
        position = Namer(nest).symbol(f"{loop.var.name}_{inner.var.name}", LONG, "iterator")
        pixel, channel = (combine(kind, [Poly.of(position), count]) for kind in ("div", "rem"))
        values = {loop.var: loop.range.first + pixel, inner.var: inner.range.first + channel}
        merged = replace(
            loop,
            range=Range(position, ZERO, (loop.range.span + 1) * count - 1, 1),
            body=tuple(tree.substitute(node, values) for node in inner.body),
            locals=inner.locals,
            header=None,
        )
        return tree.splice(replace(nest, reordered=True), loop.label, [merged])
