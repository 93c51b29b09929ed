"""Divides a kernel between host and device: which loops become launches, and what runs around them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from math import prod

from loopwright.analysis.facts import Facts
from loopwright.backends.gpu.differences import with_differences
from loopwright.backends.gpu.expansion import Expansion
from loopwright.backends.gpu.registers import promote_elements
from loopwright.backends.gpu.unrolling import trips
from loopwright.backends.kernel_nodes import (
    accesses,
    as_flag,
    at,
    counter_symbol,
    loaded,
    local_symbol,
    named,
    stored,
)
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT, CType, array_of

_TINY = 4  # iterations of an inner loop, such as one over colours, that a thread keeps to itself
_FEW = 16  # iterations of a band, up to which the host runs it and launches the loops inside
_PRIVATE_BYTES = 128 << 10
_SCATTERED = 8  # the cost of a stride, beside 1 for neighbouring elements


@dataclass(frozen=True, slots=True)
class Axis:
    """A parallel loop that counts up by one. Only `last` may depend on the axes around it."""

    label: str
    var: Symbol
    first: Poly
    last: Poly

    @property
    def range(self) -> Range:
        return Range(self.var, self.first, self.last, 1)


@dataclass(frozen=True, slots=True, eq=False)
class Launch:
    """One function on the device. Without axes, one thread runs it."""

    number: int
    line: int
    around: tuple[ir.For, ...]  # on the host
    body: tuple[ir.Node, ...]  # of one iteration
    axes: tuple[Axis, ...] = ()  # the outermost first
    placed: tuple[Axis, ...] = ()  # the same axes, in the order x, y, and then those that share z
    locals: tuple[Symbol, ...] = ()
    reductions: tuple[ir.Reduction, ...] = ()

    def ragged(self, axis: Axis) -> bool:
        return any(other.var in axis.last.symbols for other in self.axes)


@dataclass(frozen=True, slots=True)
class Around:
    """A loop that the host runs."""

    loop: ir.For
    steps: "tuple[Step, ...]"


@dataclass(frozen=True, slots=True)
class Choice:
    test: ir.Expression | Symbol  # a symbol is a flag that the launch before it has set
    steps: "tuple[Step, ...]"
    otherwise: "tuple[Step, ...]"


Step = Launch | Around | Choice


@dataclass(frozen=True, slots=True)
class Plan:
    kernel: Kernel
    steps: tuple[Step, ...]
    launches: tuple[Launch, ...]
    scratch: Mapping[Symbol, Poly]  # arrays that only the device has, with their numbers of elements
    expansions: tuple[str, ...] = ()

    @property
    def parallel(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.axes]

    @property
    def homes(self) -> tuple[Symbol, ...]:
        """Every array in the device's memory."""
        return *(array.symbol for array in self.kernel.arrays), *self.scratch


def element_of(symbol: Symbol) -> CType:
    return symbol.type if symbol.type.is_number else symbol.type.element


def plan_of(kernel: Kernel, expansion: Expansion | None = None) -> Plan:
    """Raises Refusal where no loop can be shared among threads."""
    expansion = expansion or Expansion(kernel.body, {}, ())
    if not any(_offloaded(node, repeated=False) for node in expansion.body):
        obstacles = filter(None, map(_obstacle, ir.loops(expansion.body)))
        raise next(obstacles, Refusal(kernel.line, "it has no counted loop to share among threads"))
    planner = _Planner(kernel)
    steps = planner.steps(with_differences(expansion.body), kernel.locals, ())
    scratch = {home: Poly.of(home.type.count or 0) for home in planner.scratch.values()}
    return Plan(kernel, steps, tuple(planner.launches), {**scratch, **expansion.counts}, expansion.steps)


def private_bytes(variables: Sequence[Symbol], body: Sequence[ir.Node]) -> int:
    """The size of the local arrays that each thread would have."""
    found = (*variables, *(local for loop in ir.loops(body) for local in loop.locals))
    return sum(element_of(local).size * (local.type.count or 0) for local in found)


def _obstacle(loop: ir.For) -> Refusal | None:
    if loop.parallel and private_bytes(loop.locals, loop.body) > _PRIVATE_BYTES:
        return Refusal(
            loop.line, f"the local arrays of loop {loop.label} are too large for each thread to have"
        )
    for reduction in () if loop.obstacle else loop.reductions:
        symbol, ctype = reduction.symbol, element_of(reduction.symbol)
        for node, _ in ir.walk(loop.body):
            if not (isinstance(node, ir.Assign) and ir.symbol_of(node.target) is symbol):
                continue
            start = f"loop {loop.label} cannot run in parallel: its iterations"
            if node.update is None or symbol in named(ir.parts(node.update.operand)):
                return Refusal(node.line, f"{start} read what others add to `{symbol.name}`")
            if reduction.place is None and not ir.has_atomic(reduction.operator, ctype):
                return Refusal(
                    node.line,
                    f"{start} may update the same element of `{symbol.name}`, and devices have no exact "
                    f"atomic `{reduction.operator}` of `{ctype.name}`",
                    "count in `int`, `unsigned` or `long`",
                )
    return loop.obstacle


def _band(root: ir.For, facts: Facts | None = None) -> tuple[list[ir.For], tuple[ir.Node, ...]]:
    """The nested loops that one launch shares out, and the body of one of their iterations."""
    band, before = [root], tuple[ir.Node, ...]()
    shared = {reduction.symbol for reduction in root.reductions}
    flagged = {reduction.symbol for reduction in root.reductions if reduction.operator == "|"}
    while band[-1].body and isinstance(inner := band[-1].body[-1], ir.For):
        # Every thread can repeat statements that only work out the loop's own scalars.
        leading = band[-1].body[:-1]
        # Such statements may also set flags, as for errno, if the inner loop surely has an iteration.
        flags = flagged if facts and facts.imply(inner.range.span) else set()
        repeatable = (
            not ir.loops(leading)
            and stored(leading) - flags <= {local for local in band[-1].locals if local.type.is_number}
            and (stored(inner.body) - flags).isdisjoint(loaded(before + leading) | stored(before + leading))
        )
        if not repeatable or _obstacle(inner) or inner.carries - shared or (trips(inner) or _FEW) <= _TINY:
            break
        band.append(inner)
        before += leading
    return band, before + band[-1].body


def _is_few(root: ir.For) -> bool:
    return prod(trips(loop) or _FEW + 1 for loop in _band(root)[0]) <= _FEW


def _offloaded(node: ir.Node, repeated: bool) -> bool:
    """Whether a node holds a loop to launch. A few iterations are not worth launching over and over."""
    return any(
        isinstance(loop, ir.For) and not _obstacle(loop) and not ((repeated or around) and _is_few(loop))
        for loop, around in ir.walk([node])
    )


def _launched(loop: ir.For) -> bool:
    wider = (inner for inner in ir.loops(loop.body) if trips(inner) is None and inner.independent)
    return not _obstacle(loop) and not (_is_few(loop) and any(wider))


def _known_to_host(test: ir.Expression) -> bool:
    return not any(
        each.type.kind != "int"
        or isinstance(each, ir.Element)
        or (isinstance(each, ir.Variable) and each.symbol.role == "local")
        for each in ir.parts(test)
    )


def _cost(axis: Axis, body: Sequence[ir.Node]) -> float:
    """How scattered the accesses of neighbouring threads are, were this the x axis."""
    total = 0.0
    for element, around in accesses(body):
        if element.flat is None:
            continue
        stride = element.flat.coefficient(axis.var)
        size = _SCATTERED if stride is None or stride.constant is None else abs(stride.offset)
        total += min(size, _SCATTERED) * prod(trips(loop) or 64 for loop in around)
    return total


class _Planner:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._numbers = kernel, count(1)
        self.launches: list[Launch] = []
        self.scratch: dict[Symbol, Symbol] = {}

    def steps(
        self, nodes: Sequence[ir.Node], variables: Sequence[Symbol], around: tuple[ir.For, ...]
    ) -> tuple[Step, ...]:
        for local in variables:
            scalar = local.type.is_number
            self.scratch[local] = replace(local, type=array_of(local.type, 1)) if scalar else local
        found: list[Step] = []
        for steered, run in groupby(nodes, lambda node: _offloaded(node, bool(around))):
            if steered:
                found += [step for node in run for step in self._steered(node, around)]
            else:
                found.append(self._serial(tuple(run), around))
        return tuple(found)

    def _steered(self, node: ir.Node, around: tuple[ir.For, ...]) -> Iterator[Step]:
        match node:
            case ir.For() if _launched(node):
                yield self._parallel(node, around)
            case ir.For():
                yield Around(node, self.steps(node.body, node.locals, (*around, node)))
            case ir.If():
                test: ir.Expression | Symbol = node.test
                if not _known_to_host(node.test):
                    name = f"lw_test{next(self._numbers)}"
                    test = local_symbol(name, array_of(INT, 1))
                    self.scratch[test] = test

                    yield self._serial((ir.Assign(node.line, at(test, 0), as_flag(node.test)),), around)
                yield Choice(test, self.steps(node.body, (), around), self.steps(node.otherwise, (), around))
            case _:
                yield self._serial((node,), around)

    def _on_device(self, old: ir.Expression) -> ir.Expression:
        if isinstance(old, ir.Variable) and old.symbol.role == "iterator":
            return ir.Affine(Poly.of(old.symbol), old.type)
        if isinstance(old, ir.Variable) and old.symbol in self.scratch:
            return at(self.scratch[old.symbol], 0)
        return old

    def _reduction_on_device(self, old: ir.Reduction) -> ir.Reduction:
        home = self.scratch.get(old.symbol, old.symbol)
        return ir.Reduction(
            home, old.operator, at(home, 0) if isinstance(old.place, ir.Variable) else old.place
        )

    def _serial(self, nodes: tuple[ir.Node, ...], around: tuple[ir.For, ...]) -> Launch:
        body = ir.rewritten(nodes, self._on_device)
        self.launches.append(Launch(len(self.launches) + 1, nodes[0].line, around, body))
        return self.launches[-1]

    def _parallel(self, root: ir.For, around: tuple[ir.For, ...]) -> Launch:
        band, body = _band(root, Facts(self._kernel.facts))
        axes, values = _axes(band)
        body = ir.substituted(ir.rewritten(body, self._on_device), values)
        reductions = tuple(map(self._reduction_on_device, root.reductions))
        homes = {*(array.symbol for array in self._kernel.arrays), *self.scratch.values()}
        body, held = promote_elements(body, homes - {each.symbol for each in reductions}, self._kernel.facts)
        placed = tuple(sorted(axes, key=lambda axis: (_cost(axis, body), -axes.index(axis))))
        variables = (*(local for loop in band for local in loop.locals), *held)
        number = len(self.launches) + 1
        self.launches.append(Launch(number, root.line, around, body, axes, placed, variables, reductions))
        return self.launches[-1]


def _axes(band: Sequence[ir.For]) -> tuple[tuple[Axis, ...], Mapping[Symbol, Poly]]:
    """The band's axes, and the old counter of each renumbered loop in terms of the new one."""
    axes: list[Axis] = []
    values: dict[Symbol, Poly] = {}
    for loop in band:
        first, last = loop.range.first.substitute(values), loop.range.last.substitute(values)
        step, outer = loop.range.step, {axis.var for axis in axes}
        low, high = (first, last) if step > 0 else (last, first)
        if abs(step) == 1 and outer.isdisjoint(low.symbols):
            axes.append(Axis(loop.label, loop.var, low, high))
            continue
        name = f"lw_{loop.var.name}_turn"
        turn = counter_symbol(name, loop.var.type)
        # Division truncates, so it is the number of turns that is divided: an empty loop then has none.
        turns = combine("div", [high - low + abs(step), Poly.of(abs(step))])
        axes.append(Axis(loop.label, turn, ZERO, turns - 1))
        values[loop.var] = low + turn if abs(step) == 1 else first + Poly.of(turn) * step
    return tuple(axes), values
