"""Cuts a loop's iterations into consecutive parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.ir.poly import Poly, combine
from loopwright.ir.ranges import Range
from loopwright.transform.loops.bounds import clip, edges, simplify_loops
from loopwright.transform.naming import Namer
from loopwright.transform.step import LoopStep, Step


def find_splittable(step: Step, nest: Nest, label: str, pieces: int) -> tuple[Loop, tuple[Loop, ...]]:
    loop, around = step.affine_loop(nest, label)
    if loop.pragma or loop.lanes or loop.masked:
        raise step.refusal(loop.line, "the loop is parallel" if loop.pragma else "it runs over lanes")
    step.limit_growth(nest, loop, pieces)
    return loop, around


def _splice_parts(step: Step, nest: Nest, loop: Loop, around: Sequence[Loop], parts: list[Node]) -> Nest:
    kept = simplify_loops(parts, [outer.range for outer in around])
    if not kept:
        raise step.refusal(loop.line, "it never does anything")
    # Marking the nest as reordered gives it a guard, behind which the parts may have `ivdep` hints.
    return tree.splice(replace(nest, reordered=True), loop.label, kept)


def with_edges(step: Step, nest: Nest, loop: Loop, around: Sequence[Loop], low: Poly, high: Poly) -> Nest:
    """The iterations below `low` and those above `high` get loops of their own."""
    if abs(loop.range.step) > 1:
        raise step.refusal(loop.line, "its step is not 1")
    namer = Namer(nest)
    before, after = (namer.copy(edge, "edge") for edge in edges(loop, low, high))
    return _splice_parts(step, nest, loop, around, [before, clip(loop, low, high), after])


@dataclass(frozen=True, slots=True)
class Split(Step):
    """for k: for j: S  ->  for k: {for j.1 < k: S; for j.2 = k: S; for j.3 > k: S}

    The order stays, so it is always legal.
    """

    name: ClassVar[str] = "split"
    usage: ClassVar[str] = "split(LOOP,OUTER)"
    loop: str
    outer: str

    @property
    def action(self) -> str:
        return f"split {self.loop} at {self.outer}"

    def apply(self, nest: Nest) -> Nest:
        loop, around = find_splittable(self, nest, self.loop, 2)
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
    """for i: S  ->  for i.edge < COUNT: S; for i >= COUNT: S. The order stays, so it is always legal."""

    name: ClassVar[str] = "peel"
    usage: ClassVar[str] = "peel(LOOP), or peel(LOOP,COUNT)"
    ends: ClassVar[bool] = False  # whether the last iterations are peeled too
    loop: str
    count: int = 1

    def apply(self, nest: Nest) -> Nest:
        loop, around = find_splittable(self, nest, self.loop, 2)
        old = loop.range
        low = old.low + self.count if self.ends or old.step > 0 else old.low
        high = old.high - self.count if self.ends or old.step < 0 else old.high
        return with_edges(self, nest, loop, around, low, high)


@dataclass(frozen=True, slots=True)
class Interior(Peel):
    """for i: S  ->  for i.edge: S; for i: S; for i.edge2: S. The order stays, so it is always legal.

    With both ends peeled, a compiler can drop the tests for a border from the middle loop.
    """

    name: ClassVar[str] = "interior"
    usage: ClassVar[str] = "interior(LOOP), or interior(LOOP,COUNT)"
    ends: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class Separate(LoopStep):
    """for i.outer: for i < min(end, n): S  ->  for i.outer: for i < end: S; for i.outer.rest: for i < n: S

    The loops of the full tiles then have a fixed length. The order stays, so it is always legal.
    """

    name: ClassVar[str] = "separate"
    usage: ClassVar[str] = "separate(LOOP)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = find_splittable(self, nest, self.loop, 1)
        old, size = loop.range, abs(loop.range.step)
        if size == 1 or not loop.var.generated:
            raise self.refusal(loop.line, "it is not a loop over tiles", "tile or strip it first")
        # `max` keeps the number of full tiles from being negative where the loop is empty.
        whole = combine("div", [combine("max", [old.span + 1, Poly.of(0)]), Poly.of(size)])
        full = Range(loop.var, old.first, old.last - old.sign * (size - 1), old.step)
        last = Range(loop.var, old.first + whole * old.step, old.last, old.step)
        parts: list[Node] = [replace(loop, range=full, header=None)]
        if last.trips != 0:
            parts.append(Namer(nest).copy(replace(loop, range=last, header=None), "rest"))
        return _splice_parts(self, nest, loop, around, parts)
