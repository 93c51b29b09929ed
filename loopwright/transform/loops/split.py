"""Cuts a loop's iterations into consecutive parts. The order stays, so these are always legal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node, Range
from loopwright.ir.poly import Poly, combine
from loopwright.transform.loops.bounds import clip, simplify_loops
from loopwright.transform.naming import Namer
from loopwright.transform.step import LoopStep, Step


def _find_splittable(step: Step, nest: Nest, label: str, pieces: int) -> tuple[Loop, tuple[Loop, ...]]:
    loop, around = step.affine_loop(nest, label)
    if loop.pragma or loop.lanes:
        raise step.refusal(loop.line, "the loop is parallel" if loop.pragma else "it runs over lanes")
    step.limit_growth(nest, loop, pieces)
    return loop, around


def _splice_parts(step: Step, nest: Nest, loop: Loop, around: Sequence[Loop], parts: list[Node]) -> Nest:
    kept = simplify_loops(parts, [outer.range for outer in around])
    if not kept:
        raise step.refusal(loop.line, "it never does anything")
    # It is marked as reordered so that the parts, which are guarded then, can have hints.
    return tree.splice(replace(nest, reordered=True), loop.label, kept)


@dataclass(frozen=True, slots=True)
class Split(Step):
    """for k: for j: S  ->  for k: {for j.1 < k: S; for j.2 = k: S; for j.3 > k: S}"""

    name: ClassVar[str] = "split"
    usage: ClassVar[str] = "split(LOOP,OUTER)"
    loop: str
    outer: str

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (loop, outer), () = names, numbers
        return cls(loop, outer)

    @property
    def names(self) -> tuple[str, ...]:
        return self.loop, self.outer

    @property
    def action(self) -> str:
        return f"split {self.loop} at {self.outer}"

    def apply(self, nest: Nest) -> Nest:
        loop, around = _find_splittable(self, nest, self.loop, 2)
        point = next((Poly.of(outer.var) for outer in around if outer.label == self.outer), None)
        if point is None:
            raise self.refusal(loop.line, f"{self.outer} is not a loop around it")
        if abs(loop.range.step) > 1:
            raise self.refusal(loop.line, "its step is not 1")
        namer = Namer(nest)
        limits = [(None, point - 1), (point, point), (point + 1, None)][:: loop.range.sign]
        parts: list[Node] = [
            replace(
                clip(loop, low, high),
                label=namer.numbered(loop.label),
                body=tuple(namer.copy(node, str(at)) for node in loop.body),
            )
            for at, (low, high) in enumerate(limits, 1)
        ]
        return _splice_parts(self, nest, loop, around, parts)


@dataclass(frozen=True, slots=True)
class Peel(Step):
    """Runs the first iterations, as `i.edge`, before the rest."""

    name: ClassVar[str] = "peel"
    usage: ClassVar[str] = "peel(LOOP), or peel(LOOP,COUNT)"
    ends: ClassVar[bool] = False  # the last ones too
    loop: str
    count: int = 1

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (loop,), (count,) = names, numbers or [1]
        return cls(loop, count)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.loop,)

    @property
    def numbers(self) -> tuple[int, ...]:
        return (self.count,) * (self.count > 1)

    def apply(self, nest: Nest) -> Nest:
        loop, around = _find_splittable(self, nest, self.loop, 2)
        old, namer = loop.range, Namer(nest)
        if abs(old.step) > 1:
            raise self.refusal(loop.line, "its step is not 1")
        low = old.low + self.count * (self.ends or old.step > 0)
        high = old.high - self.count * (self.ends or old.step < 0)
        edges = [clip(loop, None, low - 1), clip(loop, combine("max", [high + 1, low]), None)]
        before, after = (namer.copy(edge, "edge") for edge in edges[:: old.sign])
        return _splice_parts(self, nest, loop, around, [before, clip(loop, low, high), after])


@dataclass(frozen=True, slots=True)
class Interior(Peel):
    """Peels both ends, so that a compiler can drop the tests for a border from what is left."""

    name: ClassVar[str] = "interior"
    usage: ClassVar[str] = "interior(LOOP), or interior(LOOP,COUNT)"
    ends: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class Separate(LoopStep):
    """Runs the full tiles of `i.outer`, whose loops then have a fixed length, and after them the last."""

    name: ClassVar[str] = "separate"
    usage: ClassVar[str] = "separate(LOOP)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = _find_splittable(self, nest, self.loop, 1)
        old, size = loop.range, abs(loop.range.step)
        if size == 1 or not loop.var.generated:
            raise self.refusal(loop.line, "it is not a loop over tiles", "tile or strip it first")
        # Where the span is negative, this start lies beyond the end as well, or else is the first.
        whole = combine("div", [combine("max", [old.span + 1, Poly.of(0)]), Poly.of(size)])
        full = Range(loop.var, old.first, old.last - old.sign * (size - 1), old.step)
        last = Range(loop.var, old.first + whole * old.step, old.last, old.step)
        edge = Namer(nest).copy(replace(loop, range=last, header=None), "rest")
        parts = [replace(loop, range=full, header=None), *[edge] * (last.trips != 0)]
        return _splice_parts(self, nest, loop, around, parts)
