"""Statements without loops, as one graph in which each `if` has become a choice between values."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from loopwright.backends.c.typed_code import identity
from loopwright.backends.verilog.arithmetic import Arithmetic, Term
from loopwright.backends.verilog.counters import Counters, Sets
from loopwright.backends.verilog.limits import Limits
from loopwright.backends.verilog.memories import Access, Memory, Path, Touch, Traffic
from loopwright.backends.verilog.values import Register, Span, Value, named
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import ZERO, Symbol


@dataclass(eq=False, slots=True)
class Block:
    """A pipeline. It runs one iteration, and another for as long as `again` holds."""

    name: str
    title: str = ""
    sets: Sets = field(default_factory=dict)
    accesses: list[Access] = field(default_factory=list)
    orders: list[tuple[Value, Value, int]] = field(default_factory=list)  # earlier, later, iterations between
    again: Value | None = None
    exits: "list[tuple[Value, Block | None]]" = field(default_factory=list)  # None ends the run
    unroll: int = 1
    lead: int = 0  # iterations before each run of the innermost loop, which fill its windows


class Storage:
    """The kernel's variables and arrays. `known` holds ranges that an earlier translation has found."""

    def __init__(self, kernel: Kernel, limits: Limits, known: dict[Symbol, Span]) -> None:
        self.graph, self.limits, self._known = Arithmetic(), limits, known
        self.inputs = {symbol: Register(symbol.name, limits.spans[symbol]) for symbol in kernel.scalars}
        self.counters = Counters(self.graph, limits, self.inputs)
        self.registers = dict(self.inputs)
        self.memories = {
            array.symbol: Memory(
                array.symbol, Span.of(array.element), limits.address_bits(array), array.low, False
            )
            for array in kernel.arrays
        }
        self.assigned: dict[Symbol, Span] = {}

    def register(self, symbol: Symbol) -> Register:
        if symbol not in self.registers:
            span = self._known.get(symbol) or Span.of(symbol.type)
            self.registers[symbol] = Register(symbol.name, span, late=True)
        return self.registers[symbol]

    def memory(self, symbol: Symbol) -> Memory:
        if symbol not in self.memories:
            span = self._known.get(symbol) or Span.of(symbol.type.element)
            bits = Span(0, (symbol.type.count or 1) - 1).bits
            self.memories[symbol] = Memory(symbol, span, bits, ZERO, True)
        return self.memories[symbol]

    def note(self, symbol: Symbol, value: Value) -> Value:
        self.assigned[symbol] = self.assigned.get(symbol, value.span) | value.span
        return named(value, symbol.name if symbol.type.is_number else f"{symbol.name}_new")


@dataclass(frozen=True, slots=True)
class _Held:
    """A variable. Updates are gathered, and joined in a tree, so that its recurrence is one operation."""

    base: Value | None  # None before it is assigned
    operator: str = ""
    parts: tuple[Value, ...] = ()


class Builder:
    def __init__(self, storage: Storage, block: Block, lanes: int = 1) -> None:
        self.block, self._storage, self._graph = block, storage, storage.graph
        self.traffic = Traffic(storage.graph, storage.limits, lanes)
        self.copy: int | None = None  # of the innermost loop's body
        self.setup: Builder | None = None  # runs once before a loop, and loads what the loop never changes
        self.stored: Collection[Symbol] = ()  # the arrays that the loop writes
        self._variables: dict[Symbol, _Held] = {}
        self._path: Path = ()

    def close(self) -> Block:
        for symbol, held in self._variables.items():
            if value := self._settled(symbol, held):
                self.block.sets[self._storage.register(symbol)] = value
        self.traffic.close(self._storage.counters)
        self.block.accesses = self.traffic.accesses
        self.block.orders += self.traffic.ordered()
        return self.block

    def forget(self, symbols: Iterable[Symbol]) -> None:
        """Empties these variables, so that they carry nothing from one iteration to the next."""
        self._variables |= {symbol: _Held(None) for symbol in symbols if symbol.type.is_number}

    def run(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            if isinstance(node, ir.If):
                self.branch(self.test(node.test), self.running(node.body), self.running(node.otherwise))
            elif isinstance(node, ir.Assign):
                self._assign(node)

    def running(self, nodes: Iterable[ir.Node]) -> Callable[[], None]:
        return lambda: self.run(nodes)

    def branch(self, test: Value, yes: Callable[[], None], no: Callable[[], None] = lambda: None) -> None:
        if test.constant is not None:
            return yes() if test.constant else no()
        before, path, arms = self._variables, self._path, []
        for condition, arm in ((test, yes), (self._graph.negation(test), no)):
            self._variables, self._path = dict(before), (*path, condition)
            arm()
            arms.append(self._variables)
        self._variables, self._path = dict(before), path
        for symbol in {**arms[0], **arms[1]}:
            old = self._held(symbol)
            self._variables[symbol] = self._merged(symbol, test, *(arm.get(symbol, old) for arm in arms))
        return None

    def _merged(self, symbol: Symbol, test: Value, yes: _Held, no: _Held) -> _Held:
        graph, operators = self._graph, {yes.operator, no.operator} - {""}
        if yes == no:
            return yes
        if yes.base is no.base and len(operators) == 1:
            (operator,) = operators
            neutral = graph.number(int(identity(operator, symbol.type).value))
            parts = [part if part in no.parts[at : at + 1] else None for at, part in enumerate(yes.parts)]
            shared = [*parts, None].index(None)
            own = [graph.select(test, part, neutral) for part in yes.parts[shared:]]
            own += [graph.select(test, neutral, part) for part in no.parts[shared:]]
            return _Held(yes.base, operator, (*yes.parts[:shared], *own))
        a, b = self._settled(symbol, yes), self._settled(symbol, no)
        return _Held(graph.select(test, a, b) if a and b else a or b)

    def _held(self, symbol: Symbol) -> _Held:
        return self._variables.get(symbol) or _Held(self._graph.get(self._storage.register(symbol)))

    def _settled(self, symbol: Symbol, held: _Held) -> Value | None:
        if held.base is None or not held.parts:
            return held.base
        span = Span.of(symbol.type)
        parts = self._graph.joined(held.operator, held.parts, span)
        return self._storage.note(symbol, self._graph.joined(held.operator, [held.base, parts], span))

    def _assign(self, node: ir.Assign) -> None:
        storage, symbol = self._storage, ir.symbol_of(node.target)
        if isinstance(node.target, ir.Element):
            value = storage.note(symbol, self.value(node.value))
            self.traffic.store(storage.memory(symbol), self._touch(node.target, value))
        elif node.update:
            self._update(symbol, node.update.operator, self.value(node.update.operand))
        elif extreme := self._extreme(symbol, value := self.value(node.value)):
            self._update(symbol, *extreme)
        else:
            self._variables[symbol] = _Held(storage.note(symbol, value))

    def _update(self, symbol: Symbol, operator: str, operand: Value) -> None:
        held = self._held(symbol)
        if held.operator != operator:
            held = _Held(self._settled(symbol, held))
        self._variables[symbol] = _Held(held.base, operator, (*held.parts, operand))

    def _extreme(self, symbol: Symbol, value: Value) -> tuple[str, Value] | None:
        """Recognises a minimum or maximum with the variable's own value, as a helper function leaves it."""
        if value.operator != "?" or value.operands[0].operator != "<":
            return None
        (test, yes, no), old = value.operands, self._settled(symbol, self._held(symbol))
        other = no if yes is old else yes
        chooses = {*test.operands} == {yes, no} and old in (yes, no)
        if not (chooses and Span.of(symbol.type).holds(other.span)):
            return None
        return "min" if test.operands[0] is yes else "max", other

    def _touch(self, element: ir.Element, stored: Value | None = None) -> Touch:
        counters, low = self._storage.counters, self._storage.memory(element.array).low
        if element.flat is None:
            address = self._graph.add(self.value(element.index), counters.value(-low))
            return Touch(address, 0, self.copy, self._path, stored)
        index = element.flat.substitute(counters.meanings) - low
        return Touch(index - index.offset, index.offset, self.copy, self._path, stored)

    def _load(self, element: ir.Element) -> Value:
        touch, memory = self._touch(element), self._storage.memory(element.array)
        fixed = not isinstance(touch.base, Value) and not self._storage.counters.moving(touch.base)
        early = self.setup if fixed and element.array not in self.stored else None
        return (early or self).traffic.load(memory, touch)

    def test(self, expression: ir.Expression) -> Value:
        return self._graph.truth(self.value(expression))

    def value(self, expression: ir.Expression) -> Value:
        return self._graph.wrap(self._exact(expression), Span.of(expression.type))

    def _exact(self, expression: ir.Expression) -> Value:
        graph, counters = self._graph, self._storage.counters
        match expression:
            case ir.Constant():
                return graph.number(int(expression.value))
            case ir.Variable(symbol) if symbol in counters.meanings:
                return counters.value(counters.meanings[symbol])
            case ir.Variable(symbol):
                return self._settled(symbol, self._held(symbol)) or graph.zero
            case ir.Affine():
                return counters.value(expression.poly.substitute(counters.meanings))
            case ir.Element():
                return self._load(expression)
            case ir.Cast():
                return self.value(expression.operand)
            case ir.Call():  # `abs` is the only one on integers
                return graph.absolute(self.value(expression.operands[0]))
            case ir.Operation("+" | "-" | "~"):
                return graph.total(self._terms(expression, 1))
            case ir.Operation("!", (operand,)):
                return graph.negation(self.test(operand))
            case ir.Operation("?", (test, yes, no)):
                return graph.select(self.test(test), self.value(yes), self.value(no))
        assert isinstance(expression, ir.Operation)
        a, b = map(self.value, expression.operands)
        return graph.binary(expression.operator, a, b, 8 * expression.type.size)

    def _terms(self, expression: ir.Expression, sign: int) -> Iterator[Term]:
        """Flattens a sum, which wraps to the same result in any order."""
        match expression:
            case ir.Operation("+" | "-" as operator, (*first, last)):
                for operand in first:
                    yield from self._terms(operand, sign)
                yield from self._terms(last, sign if operator == "+" else -sign)
            case ir.Operation("~", (operand,)):
                yield from self._terms(operand, -sign)
                yield -sign, self._graph.one
            case _:
                yield sign, self.value(expression)
