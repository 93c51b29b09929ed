"""Polynomials in counters, kept in registers that only ever add, so that addresses need no multiplier.

Each loop has a symbol for its trips so far, which starts at 0, and its counter is a polynomial in that.
"""

import math
from dataclasses import dataclass, field
from functools import reduce

from loopwright.backends.verilog.arithmetic import Arithmetic, Term
from loopwright.backends.verilog.limits import Limits
from loopwright.backends.verilog.values import Register, Span, Value, named
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ONE, ZERO, Atom, Monomial, Poly, Symbol, symbols_of
from loopwright.ir.types import LONG

Sets = dict[Register, Value]


@dataclass(eq=False, slots=True)
class Level:
    """A loop that is being translated."""

    loop: ir.For
    trips: Symbol
    stride: int  # how far a trip moves the counter
    distance: Poly
    left: Register  # the distance that remains after this trip; its sign marks the last
    lead: int
    multiples: dict[Poly, Register] = field(default_factory=dict)  # of `trips`, outside a pipeline


class Counters:
    def __init__(self, graph: Arithmetic, limits: Limits, inputs: dict[Symbol, Register]) -> None:
        self._graph, self._limits, self._inputs = graph, limits, inputs
        self.meanings: dict[Symbol, Poly] = {}  # of the kernel's counters
        self.outer: list[Level] = []  # the loops that wait for their bodies to end
        self.piped: list[Level] = []  # the loops that make up the pipeline, the outermost first
        self._inductions: dict[tuple[Poly, ...], dict[Level, Register]] = {}

    def enter(self, loop: ir.For, unroll: int = 1, lead: int = 0) -> Level:
        """Starts a loop, which runs `lead` trips before its first iteration."""
        bounds, name, stride = loop.range, loop.var.name, abs(loop.range.step) * unroll
        far = bounds.span.substitute(self.meanings)
        most = max(self._limits.span(far).high, 0) + lead * stride
        trips = Symbol(f"{name}#{len(self._limits.spans)}", name, LONG, "iterator")
        self._limits.spans[trips] = Span(0, most // stride)
        moved = (Poly.of(trips) - lead) * bounds.step * unroll
        self.meanings[loop.var] = bounds.first.substitute(self.meanings) + moved
        return Level(loop, trips, stride, far, Register(f"{name}_left", Span(-stride, most - stride)), lead)

    def empty(self, level: Level) -> Value:
        graph, runs = self._graph, self._limits.runs(level.loop.range)
        return graph.zero if runs else graph.less(self.value(level.distance), graph.zero)

    def start(self, level: Level) -> Value:
        return named(self.value(level.distance + (level.lead - 1) * level.stride), f"{level.left.name}_start")

    def last(self, level: Level) -> Value:
        graph = self._graph
        return named(graph.less(graph.get(level.left), graph.zero), f"{level.trips.name}_last")

    def moving(self, poly: Poly) -> bool:
        return any(level.trips in poly.symbols for level in self.piped)

    def value(self, poly: Poly) -> Value:
        """The value of a polynomial in trip counts and arguments."""
        graph, levels = self._graph, {level.trips: at for at, level in enumerate(self.piped)}
        strides = [ZERO] * len(levels)
        fixed: list[Term] = []
        varying: list[Term] = []
        for monomial, factor in poly.terms.items():
            moving = [atom for atom in monomial if not levels.keys().isdisjoint(symbols_of(atom))]
            if len(moving) == 1 and isinstance(trips := moving[0], Symbol):
                strides[levels[trips]] += Poly({tuple(a for a in monomial if a is not trips): factor})
            else:
                (varying if moving else fixed).extend(graph.scaled(self._product(monomial), factor))
        if common := math.gcd(*(factor for stride in strides for factor in stride.terms.values())):
            # Low bits that never change are left out, which also shows an aligned address to be so.
            unit = common & -common
            reduced = tuple(Poly({m: f // unit for m, f in stride.terms.items()}) for stride in strides)
            varying += graph.scaled(self._induction(reduced), unit)
        return graph.total([(1, graph.total(fixed)), *varying])

    def _product(self, monomial: Monomial) -> Value:
        graph = self._graph
        for at, level in reversed(list(enumerate(self.outer))):
            if level.trips in monomial:
                where = monomial.index(level.trips)
                rest = Poly({monomial[:where] + monomial[where + 1 :]: 1})
                if not any(each.trips in rest.symbols for each in (*self.outer[at:], *self.piped)):
                    return self._multiple(level, rest)
        return reduce(graph.multiply, map(self._atom, monomial), graph.one)

    def _multiple(self, level: Level, factor: Poly) -> Value:
        if factor not in level.multiples:
            name = f"{level.trips.name}_{'count' if factor == ONE else 'offset'}"
            level.multiples[factor] = Register(name, self._limits.span(factor * level.trips))
        return self._graph.get(level.multiples[factor])

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Symbol):
            return self._graph.get(self._inputs[atom]) if atom in self._inputs else self.value(Poly.of(atom))
        operands = list(map(self.value, atom.operands))
        if atom.kind in ("min", "max"):
            return self._graph.joined(atom.kind, operands)
        return self._graph.divide("/" if atom.kind == "div" else "%", *operands)

    def _induction(self, strides: tuple[Poly, ...]) -> Value:
        """The sum of each level's trips times its stride. A register for each level holds the sum so far."""
        if strides not in self._inductions:
            total, registers = ZERO, {}
            for level, stride in zip(self.piped, strides, strict=True):
                if stride != ZERO:
                    total += stride * level.trips
                    name = f"{level.trips.name}_{'count' if total.atom else 'offset'}"
                    registers[level] = Register(name, self._limits.span(total), strides)
            self._inductions[strides] = registers
        return self._graph.get(list(self._inductions[strides].values())[-1])

    def advancing(self, level: Level) -> Value:
        """Whether this iteration of the pipeline ends an iteration of the loop."""
        inner = self.piped[: self.piped.index(level) : -1]
        return named(self._graph.both(*map(self.last, inner)), f"{level.trips.name}_advancing")

    def end_pipeline(self) -> tuple[Sets, Sets]:
        """The first values of the pipeline's registers, and what each iteration sets them to."""
        graph, first, then = self._graph, Sets(), Sets()

        def advance(level: Level, register: Register, step: Value, again: Value) -> Value:
            old = graph.get(register)
            new = named(graph.add(old, step), f"{register.name}_stepped")
            new = new if level is self.piped[0] else graph.select(self.last(level), again, new)
            then[register] = named(graph.select(self.advancing(level), new, old), f"{register.name}_next")
            return then[register]

        for level in self.piped:
            first[level.left] = self.start(level)
            advance(level, level.left, graph.number(-level.stride), first[level.left])
        for strides, registers in self._inductions.items():
            outer = graph.zero
            for level, register in registers.items():
                first[register] = graph.zero
                outer = advance(level, register, self.value(strides[self.piped.index(level)]), outer)
        self.piped, self._inductions = [], {}
        return first, then

    def end_outer(self) -> tuple[Sets, Sets]:
        """Like `end_pipeline`, for the innermost loop of `outer`."""
        graph, level = self._graph, self.outer.pop()
        steps = {register: self.value(factor) for factor, register in level.multiples.items()}
        first = {**dict.fromkeys(steps, graph.zero), level.left: self.start(level)}
        steps[level.left] = graph.number(-level.stride)
        return first, {register: graph.add(graph.get(register), step) for register, step in steps.items()}
