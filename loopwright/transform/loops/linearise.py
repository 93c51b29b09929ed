"""Makes one loop of a loop over pixels and the loop over their channels."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import LONG
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step

MOST_CHANNELS = 16


@dataclass(frozen=True, slots=True)
class Linearise(Step):
    """for x: for c < 3: S(x, c)  ->  for x: S(x / 3, x % 3). The order stays, so it is always legal.

    In `lanes`, the subscript `3 * x + c` then becomes the new counter, and so its lanes lie side by side.
    Where a macro or a variable gives the number of channels, the guard checks that it is `channels`.
    """

    name: ClassVar[str] = "linearise"
    usage: ClassVar[str] = "linearise(LOOP,INNER), or linearise(LOOP,INNER,CHANNELS)"
    loop: str
    inner: str
    channels: int = 0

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
        nest, values = self._with_channels(nest, inner)
        count = inner.range.span.substitute(values) + 1
        if not 1 < count.offset <= MOST_CHANNELS or self.channels not in (0, count.offset):
            wanted = self.channels or f"2 to {MOST_CHANNELS}"
            raise self.refusal(inner.line, f"{inner.label} does not have {wanted} iterations")
        position = Namer(nest).symbol(f"{loop.var.name}_{inner.var.name}", LONG, "iterator")
        pixel, channel = (combine(kind, [Poly.of(position), count]) for kind in ("div", "rem"))
        values[loop.var] = loop.range.first + pixel
        values[inner.var] = inner.range.first.substitute(values) + channel
        merged = replace(
            loop,
            range=Range(position, ZERO, (loop.range.span + 1) * count - 1, 1),
            body=tuple(tree.substitute(node, values) for node in inner.body),
            locals=inner.locals,
            header=None,
        )
        return tree.splice(replace(nest, reordered=True), loop.label, [merged])

    def _with_channels(self, nest: Nest, inner: Loop) -> tuple[Nest, dict[Symbol, Poly]]:
        """The nest with a guard on the size that bounds the inner loop, and the value of that size."""
        count = inner.range.span + 1
        if count.constant is not None:
            return nest, {}
        size = count.atom
        if not (self.channels and isinstance(size, Symbol) and size.role == "parameter"):
            raise self.refusal(
                inner.line, f"the length of {inner.label} is not a constant", f"write {self.usage}"
            )
        equal = count - self.channels, -count + self.channels
        if not Facts(nest.assumptions.conditions).allow(equal):
            raise self.refusal(inner.line, f"`{size.name}` cannot be {self.channels}")
        # Answers that rest on the new guard must not reach the other rewrites of the nest.
        guarded = replace(nest.assumptions, layout=(*nest.assumptions.layout, *equal), cache={})
        return replace(nest, assumptions=guarded), {size: Poly.of(self.channels)}
