"""Describes the elements that a block of a step may touch, as lattices that the runtime turns into sets.

What is read may be overstated, which only costs traffic. What is written is kept exact wherever that can be
done, since two ranks must not both seem to write one element.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from loopwright.backends.mpi.intervals import Spreader, interval
from loopwright.backends.mpi.steps import Step
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array
from loopwright.ir.poly import ONE, ZERO, Op, Poly, Symbol, combine
from loopwright.ir.ranges import Range

# What a step "writes" or "updates" it surely assigns. What it "writes" it does not read, so need not fetch.
Use = Literal["reads", "writes", "updates", "may write", "sums"]


@dataclass(frozen=True, slots=True)
class Touch:
    """`start + i * stride + ...`, for `i` below each axis's count, in each iteration of the loops."""

    array: Symbol
    use: Use
    start: Poly
    axes: tuple[tuple[Poly, Poly], ...]  # counts and strides
    loops: tuple[Range, ...] = ()
    anywhere: bool = False  # the index depends on data, so the touch is all of the array

    @property
    def symbols(self) -> frozenset[Symbol]:
        polys = [self.start, *(poly for axis in self.axes for poly in axis)]
        found = frozenset[Symbol]().union(*(each.symbols for each in polys), *(r.symbols for r in self.loops))
        return found - {loop.var for loop in self.loops}


def touches(step: Step, arrays: Sequence[Array]) -> list[Touch]:
    shared, summed = {array.symbol: array for array in arrays}, {each.array for each in step.sums}
    found = [
        _touch(element, "sums" if element.array in summed else use, ranges, shared[element.array], step)
        for element, use, ranges in _accesses(step.nodes, (), frozenset(), frozenset(), sure=True)
        if element.array in shared
    ]
    return _joined(dict.fromkeys(found))


def _assigned(nodes: Iterable[ir.Node]) -> frozenset[ir.Element]:
    """What these nodes assign on every path, unless one of them breaks."""
    found: set[ir.Element] = set()
    for node in nodes:
        if isinstance(node, ir.If):
            found |= _assigned(node.body) & _assigned(node.otherwise)
        elif (
            isinstance(node, ir.Assign)
            and isinstance(node.target, ir.Element)
            and node.target.flat is not None
        ):
            found.add(node.target)
    return frozenset(found)


def _accesses(
    nodes: Sequence[ir.Node],
    ranges: tuple[Range, ...],
    known: frozenset[ir.Element],
    certain: frozenset[ir.Element],
    sure: bool,
) -> Iterator[tuple[ir.Element, Use, tuple[Range, ...]]]:
    """The iteration has written what is `known`, and will write what is `certain`. `sure` nodes all run."""
    certain |= _assigned(nodes) if sure else frozenset()
    for node in nodes:
        reads = [each for each in ir.evaluated(node) if isinstance(each, ir.Element) and each not in known]
        target = node.target if isinstance(node, ir.Assign) and isinstance(node.target, ir.Element) else None
        yield from ((each, "reads", ranges) for each in reads if each != target)
        if target and target not in known:
            use: Use = "updates" if target in reads else "writes"
            yield target, use if target in certain else "may write", ranges
        if isinstance(node, ir.For):
            yield from _accesses(node.body, (*ranges, node.range), known, certain, sure)
        else:
            for arm in (node.body, node.otherwise) if isinstance(node, ir.If) else (ir.children(node),):
                yield from _accesses(arm, ranges, known, certain, sure=False)
        known |= _assigned([node])


def _touch(element: ir.Element, use: Use, ranges: tuple[Range, ...], array: Array, step: Step) -> Touch:
    spreader, known = Spreader(), {each.var: each for each in ranges}
    start = spreader.index(element.index)
    if use == "updates" and (start is None or step.block is None):
        use = "may write"  # rank 0 sends nothing back, so its steps may be overstated
    if start is None:
        return Touch(array.symbol, use, array.low, ((array.high - array.low + 1, ONE),), anywhere=True)
    loose = use in ("reads", "sums") or (use == "may write" and step.block is None)
    ends = step.block.symbols if step.block and not loose else frozenset()
    axes: list[tuple[Poly, Poly]] = []
    loops: list[Range] = []
    for each in reversed(ranges):
        others = {s for axis in axes for poly in axis for s in poly.symbols}
        others |= {s for loop in loops for s in loop.symbols}
        start = start if each.var in others else _linear(start, each.var, known, spreader, ends)
        stride = start.coefficient(each.var)
        if stride is None or each.var in others:
            loops.insert(0, each)
        elif stride == ZERO and use == "updates" and not each.span.symbols.isdisjoint(known):
            use = "may write"  # the loop may be empty in some iterations of those around it
        elif stride != ZERO or use in ("writes", "updates"):
            counted = _boxed(each, known) if loose else each
            axes.insert(0, (_count(counted), stride * counted.step))
            start = start.substitute({each.var: counted.first})
    for each in spreader.ranges:
        stride = start.coefficient(each.var)
        if stride is None or any(each.var in poly.symbols for axis in axes for poly in axis):
            loops.insert(0, each)
        else:
            axes.append((_count(each), stride))
            start = start.substitute({each.var: each.first})
    use = "may write" if use in ("writes", "updates") and spreader.ranges else use
    return Touch(array.symbol, use, start, tuple(axis for axis in axes if axis[0] != ONE), tuple(loops))


def _count(bounds: Range) -> Poly:
    """A loop's trip count, which is at most zero where the loop is empty."""
    return combine("div", [bounds.span + abs(bounds.step), Poly.of(abs(bounds.step))])


def _boxed(bounds: Range, known: dict[Symbol, Range]) -> Range:
    """Widens a triangle's side to that of the box around it, so that the outer loops need not be run."""
    if bounds.span.symbols.isdisjoint(known):
        return bounds
    low, high = interval(bounds.low, known), interval(bounds.high, known)
    return Range(bounds.var, low[0], high[1], 1) if low and high else bounds


def _linear(
    poly: Poly, counter: Symbol, known: dict[Symbol, Range], spreader: Spreader, ends: frozenset[Symbol]
) -> Poly:
    """Lets each clamp or quotient of the counter be anything in its range, unless that depends on `ends`."""
    total = ZERO
    for monomial, factor in poly.terms.items():
        product = Poly.of(factor)
        for atom in monomial:
            own = Poly.of(atom)
            limits = interval(own, known) if isinstance(atom, Op) and counter in own.symbols else None
            wanted = limits and ends.isdisjoint(limits[0].symbols | limits[1].symbols)
            product *= spreader.between(*limits) if limits and wanted else own
        total += product
    return total


def _joined(found: Iterable[Touch]) -> list[Touch]:
    """Merges neighbours, so that a pixel's three channels are not three sets of single elements."""
    groups: dict[Touch, list[int]] = {}
    for touch in found:
        offset = touch.start.offset
        groups.setdefault(replace(touch, start=touch.start - offset), []).append(offset)
    joined = []
    for touch, offsets in groups.items():
        for offset in sorted(offset for offset in offsets if offset - 1 not in offsets):
            length = next(length for length in range(1, len(offsets) + 1) if offset + length not in offsets)
            axes = (*touch.axes, (Poly.of(length), ONE)) if length > 1 else touch.axes
            joined.append(replace(touch, start=touch.start + offset, axes=axes))
    return joined
