"""Cuts a kernel into steps: parallel loops that the ranks share, and what rank 0 runs between them.

Every rank runs the loops and branches around the steps. What lives across steps becomes an array, so that it
moves between ranks by the same rule as the caller's arrays.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import pointer_to


@dataclass(frozen=True, slots=True)
class Dealing:
    """How a loop's iterations go to the ranks."""

    chunks: int = 1  # blocks for each rank, dealt in turn
    overlap: bool = False  # a rank works on the middle of its block while messages travel
    lead: int = 0  # per cent more for rank 0, which has its inputs already


@dataclass(frozen=True, slots=True)
class Sum:
    array: Symbol
    operator: str
    single: bool  # all of the step's updates go to one element


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    where: Literal["blocks", "first rank", "every rank"]
    nodes: tuple[ir.Node, ...]  # the loop that is cut runs over `block` here
    around: tuple[Range, ...]  # the loops that every rank runs around the step
    whole: Range | None = None  # of the loop that is cut
    block: Range | None = None
    sums: tuple[Sum, ...] = ()


@dataclass(frozen=True, slots=True)
class Control:
    """A loop, branch or break that every rank runs."""

    node: ir.For | ir.If | ir.Repeat | ir.Break
    body: "tuple[Step | Control, ...]" = ()
    otherwise: "tuple[Step | Control, ...]" = ()
    fetch: Step | None = None  # gives every rank what a branch's test reads


@dataclass(frozen=True, slots=True)
class Program:
    kernel: Kernel
    arrays: tuple[Array, ...]  # the kernel's, and then its locals that live across steps
    steps: tuple[Step, ...]
    body: tuple[Step | Control, ...]


def band(loop: ir.For) -> list[ir.For]:
    """The loop, and the parallel loops that are all of its body. Their iterations are all independent."""
    match loop.body:
        case (ir.For(parallel=True) as inner,) if not loop.locals:
            return [loop, *band(inner)]
    return [loop]


def cuttable(loop: ir.For) -> list[ir.For]:
    """The loops of a parallel band from which a rank can take a block, while it runs the others whole."""
    found = band(loop)
    counters = {each.var for each in found}
    return [each for each in found if counters.isdisjoint(each.range.symbols)]


def program(kernel: Kernel, cuts: Iterable[Symbol]) -> Program:
    """`cuts` are the counters of the parallel loops to share out, of which none is within another."""
    return _Cutter(kernel, frozenset(cuts)).program()


class _Cutter:
    def __init__(self, kernel: Kernel, cuts: frozenset[Symbol]) -> None:
        self._kernel, self._cuts = kernel, cuts
        self._steps: list[Step] = []
        self._homes: dict[Symbol, Symbol] = {}  # the array that stands for each local that lives across steps

    def program(self) -> Program:
        body = self._sequence(self._hoisted(self._kernel.body, self._kernel.locals), ())
        own = [
            Array(home, ZERO, Poly.of((local.type.count or 1) - 1), read=True, written=True)
            for local, home in self._homes.items()
        ]
        return Program(self._kernel, (*self._kernel.arrays, *own), tuple(self._steps), body)

    def _hoisted(self, nodes: Sequence[ir.Node], variables: Iterable[Symbol]) -> tuple[ir.Node, ...]:
        homes = {s: replace(s, type=pointer_to(s.type)) if s.type.is_number else s for s in variables}
        self._homes |= homes

        def change(old: ir.Expression) -> ir.Expression:
            moved = isinstance(old, ir.Variable) and homes.get(old.symbol)
            return ir.Element(moved, ir.Affine(ZERO)) if moved else old

        return ir.rewritten(nodes, change)

    def _shared(self, node: ir.Node) -> bool:
        return any(loop.var in self._cuts for loop in ir.loops([node])) or _leaves(node)

    def _sequence(self, nodes: Sequence[ir.Node], around: tuple[Range, ...]) -> tuple[Step | Control, ...]:
        found: list[Step | Control] = []
        for shared, group in groupby(nodes, self._shared):
            if shared:
                found += [self._node(node, around) for node in group]
            else:
                found.append(self._added(Step(len(self._steps), "first rank", tuple(group), around)))
        return tuple(found)

    def _added(self, step: Step) -> Step:
        self._steps.append(step)
        return step

    def _node(self, node: ir.Node, around: tuple[Range, ...]) -> Step | Control:
        assert not isinstance(node, ir.Assign)
        if isinstance(node, ir.For):
            cut = next((loop for loop in cuttable(node) if node.parallel and loop.var in self._cuts), None)
            if cut:
                return self._blocks(node, cut, around)
            return Control(node, self._sequence(self._hoisted(node.body, node.locals), (*around, node.range)))
        if isinstance(node, ir.If):
            reads = any(isinstance(part, ir.Element) for part in ir.parts(node.test))
            test = (ir.If(node.line, node.test, ()),)
            fetch = self._added(Step(len(self._steps), "every rank", test, around)) if reads else None
            return Control(
                node, self._sequence(node.body, around), self._sequence(node.otherwise, around), fetch
            )
        return Control(node, self._sequence(ir.children(node), around))

    def _blocks(self, outer: ir.For, cut: ir.For, around: tuple[Range, ...]) -> Step:
        first, last = (
            Poly.of(Symbol(name, name, cut.var.type, "parameter")) for name in ("lw_first", "lw_last")
        )
        block = Range(cut.var, first, last, cut.range.step)

        def change(node: ir.Node) -> ir.Node:
            return replace(node, range=block) if isinstance(node, ir.For) and node.var is cut.var else node

        sums = tuple(_sums(outer, cut, self._homes))
        nodes = ir.transformed([outer], change)
        return self._added(Step(len(self._steps), "blocks", nodes, around, cut.range, block, sums))


def _leaves(node: ir.Node) -> bool:
    """Whether the node may break out of a loop around it."""
    return isinstance(node, ir.Break) or (isinstance(node, ir.If) and any(map(_leaves, ir.children(node))))


def _sums(outer: ir.For, cut: ir.For, homes: Mapping[Symbol, Symbol]) -> Iterator[Sum]:
    """The reductions that the cut loop carries, or that join its blocks through a loop around it."""
    loops = band(outer)
    carrying = loops[: [loop.var for loop in loops].index(cut.var) + 1]
    operators = {homes.get(r.symbol, r.symbol): r.operator for loop in carrying for r in loop.reductions}
    counters = {loop.var for loop in ir.loops([outer])}
    for array, operator in operators.items():
        places = {e.flat for e in ir.expressions([outer]) if isinstance(e, ir.Element) and e.array is array}
        place = places.pop()
        yield Sum(array, operator, not places and place is not None and counters.isdisjoint(place.symbols))
