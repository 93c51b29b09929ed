"""Makes one pipeline of an innermost loop, and of the loops around it that can be flattened into it."""

from collections.abc import Sequence
from functools import partial

from loopwright.backends.verilog.blocks import Block, Builder, Storage
from loopwright.backends.verilog.counters import Level, Sets
from loopwright.backends.verilog.limits import Limits
from loopwright.backends.verilog.preparing import has_loop, written_arrays
from loopwright.backends.verilog.values import BIT, Register, Span, Value, in_order, named
from loopwright.backends.verilog.windows import windows
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Symbol


def flattenable_chain(loop: ir.For, limits: Limits) -> list[ir.For] | None:
    """The loop and those within it, if they are a chain whose trip counts stay the same throughout.

    A statement beside an inner loop runs in that loop's first or last iteration, so the loop must not be
    empty.
    """
    chain = [loop]
    while inner := [node for node in chain[-1].body if has_loop([node])]:
        if inner[1:] or not isinstance(inner[0], ir.For):
            return None
        if any(outer.var in inner[0].range.span.symbols for outer in chain):
            return None
        if any(outer.body[1:] for outer in chain) and not limits.runs(inner[0].range):
            return None
        chain.append(inner[0])
    return chain


def _carried(loop: ir.For) -> set[Symbol]:
    """What the loop carries, with its local arrays, since its iterations share one memory for each."""
    return {
        *loop.carries,
        *loop.locals,
        *(written_arrays([loop]) if loop.obstacle and not loop.carries else ()),
    }


class Pipeline:
    """`setup` runs once, and works out what the iterations of `loop` have in common."""

    def __init__(self, storage: Storage, nest: ir.For | ir.Repeat, name: str, lanes: int) -> None:
        self._storage, self._graph, self._counters = storage, storage.graph, storage.counters
        self.setup, self.loop = Block(f"{name}_setup", f"Before the loop at line {nest.line}"), Block(name)
        self.empty, self.lead = storage.graph.zero, 0
        self._replaced, self._sliding = dict[Value, Value](), Sets()  # by windows
        self._before, self._body = Builder(storage, self.setup), Builder(storage, self.loop, lanes)
        self._body.setup, self._body.stored = self._before, written_arrays([nest])

    def counted(self, chain: Sequence[ir.For], unroll: int, lead: int, alone: bool) -> "Pipeline":
        """Builds the pipeline with the windows that `lead` iterations fill. `self.lead` would fill all.

        With `alone`, only the innermost loop's work is built, to see what flattening costs that loop.
        """
        graph, counters, body = self._graph, self._counters, self._body
        levels = counters.piped = [*map(counters.enter, chain[:-1]), counters.enter(chain[-1], unroll, lead)]
        body.traffic.carried = _carried(chain[-1])
        self._nest(levels[-1:] if alone else levels, unroll)
        for window in windows(body.traffic.accesses, levels[-1].trips, body.stored):
            self.lead = max(self.lead, window.lead)
            if window.lead <= lead:
                replaced, sets = window.open(graph)
                self._replaced |= replaced
                self._sliding |= sets
        body.close()
        outer = {symbol for loop in chain[:-1] for symbol in _carried(loop) if not alone}
        self.loop.orders += body.traffic.recurring(levels[-1].trips, outer)
        self.loop.again = named(graph.negation(graph.both(*map(counters.last, reversed(levels)))), "again")
        for level in levels:
            self.empty = graph.bitwise("|", self.empty, counters.empty(level))
        first, then = counters.end_pipeline()
        self.setup.sets |= first
        self.loop.sets |= then
        labels = ", ".join(loop.label for loop in chain)
        self.loop.title = f"Loop{'s' if len(chain) > 1 else ''} {labels} at line {chain[0].line}"
        self.loop.unroll, self.loop.lead = unroll, lead
        return self._hoisted()

    def uncounted(self, loop: ir.Repeat, leaving: ir.Expression) -> "Pipeline":
        body = self._body
        body.copy, body.traffic.carried = 0, written_arrays([loop])
        body.run(loop.body[:-1])
        self.loop.again = self._graph.negation(body.test(leaving))
        body.close()
        self.loop.orders += body.traffic.recurring(None, ())
        self.loop.title = f"The loop at line {loop.line}"
        return self._hoisted()

    def _nest(self, levels: Sequence[Level], unroll: int) -> None:
        level, body = levels[0], self._body
        if not levels[1:]:
            return body.branch(self._filled(level), partial(self._copies, level, unroll))
        nodes, ending = level.loop.body, self._counters.advancing(level)
        at = next(at for at, node in enumerate(nodes) if node is levels[1].loop)
        starting = Register(f"{level.trips.name}_starting", BIT)
        self.setup.sets[starting], self.loop.sets[starting] = self._graph.one, ending
        body.branch(self._graph.get(starting), body.running(nodes[:at]))
        self._nest(levels[1:], unroll)
        return body.branch(ending, body.running(nodes[at + 1 :]))

    def _filled(self, level: Level) -> Value:
        graph = self._graph
        if not level.lead:
            return graph.one
        register = Register(f"{level.trips.name}_filling", Span(0, level.lead))
        left, lead = graph.get(register), graph.number(level.lead)
        filled = named(graph.equal(left, graph.zero), f"{level.trips.name}_filled")
        fewer = graph.select(filled, left, graph.subtract(left, graph.one))
        self.setup.sets[register] = lead
        self.loop.sets[register] = graph.select(self._counters.last(level), lead, fewer)
        return filled

    def _copies(self, level: Level, unroll: int) -> None:
        graph, body, loop, meanings = self._graph, self._body, level.loop, self._counters.meanings
        first, step = meanings[loop.var], abs(loop.range.step)
        whole = not any(factor % level.stride for factor in (level.distance + step).terms.values())
        # In the last trip little is left, so a few bits tell which copies still have an iteration.
        left = graph.add(graph.get(level.left), graph.number(level.stride))
        left = graph.wrap(left, Span.wide(level.stride.bit_length()))
        for copy in range(unroll):
            body.copy, meanings[loop.var] = copy, first + copy * loop.range.step
            beyond = graph.both(self._counters.last(level), graph.less(left, graph.number(copy * step)))
            body.forget(loop.locals)
            body.branch(graph.one if whole else graph.negation(beyond), partial(body.run, loop.body))
        body.forget(loop.locals)
        body.copy = None

    def _hoisted(self) -> "Pipeline":
        """Moves what is the same in all iterations to the setup."""
        graph, loop, setup = self._graph, self.loop, self._before.close()
        assert loop.again is not None
        fixed: set[Value] = set()
        moved: dict[Value, Value] = {}

        def used(value: Value) -> Value:
            if value not in moved:
                register = Register(f"{value.name or 'value'}_held", value.span)
                setup.sets[register], moved[value] = value, graph.get(register)
            return moved[value]

        for value in in_order([*loop.accesses, *loop.sets.values(), loop.again]):
            if value in self._replaced:
                moved[value] = self._replaced[value]
            elif value in loop.accesses:
                value.operands, moved[value] = tuple(map(used, value.operands)), value
            elif not value.operands:
                moved[value] = value
                fixed |= set() if value.detail in loop.sets else {value}
            elif fixed.issuperset(value.operands):
                fixed.add(value)
            else:
                operands = tuple(map(used, value.operands))
                moved[value] = graph.make(value.operator, operands, value.span, value.detail)
                moved[value].name = value.name
        loop.sets = {register: used(value) for register, value in loop.sets.items()} | self._sliding
        loop.again = used(loop.again)
        return self
