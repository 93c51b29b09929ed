"""Gathers the typed code that one lane runs.

In that code a lane's own scalars are `Variable`s, and everything else is an `Lvalue` in memory. A lane's own
array is a column of an array that all lanes share, so that the lanes' elements lie side by side.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.aggregates import by_member
from loopwright.ir.builder import binary, converted, unary
from loopwright.ir.counting import polynomial, with_counted_loops
from loopwright.ir.memory import local_base
from loopwright.ir.nest import Branch, Loop, Nest, Node
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import LONG, CType
from loopwright.transform.lanes.folding import Folding


@dataclass(frozen=True, slots=True)
class LaneCode:
    lane: Symbol
    count: int  # of the lanes
    body: tuple[ir.Node, ...]
    # The lanes' own arrays, each with its length. An element's subscripts are its place there, and the lane.
    arrays: dict[Symbol, Poly]
    apart: bool  # whether elements of different bases are sure to be different
    # The rest are set in ordering.py.
    watched: frozenset[ir.Expression] = frozenset()  # the loads in `body` that may overlap one of the stores
    stores: tuple[ir.Node, ...] = ()  # these follow `body`, unless a watched load would have overlapped one
    tail: tuple[ir.Node, ...] = ()  # this follows `body` for one lane after another


def lane_code(nest: Nest, loop: Loop) -> LaneCode:
    """Raises Refusal where the body has something that typed code does not model."""
    bounds = loop.range
    if bounds.first != ZERO or bounds.step != 1 or not bounds.trips or bounds.trips % 4:
        raise Refusal(loop.line, f"{loop.label} no longer counts its lanes")
    inner = tree.loops([loop])
    if any(each.pragma or each.lanes or (each.masked and each is not loop) for each in inner):
        raise Refusal(loop.line, "lanes cannot hold threads or other vectors")
    body, arrays = typed_body(nest, loop)
    ranges = [each.range for each in (*tree.find(nest, loop.label)[1], loop)]
    body = Folding(nest, ranges).block(body)
    return LaneCode(loop.var, bounds.trips, body, arrays, not nest.assumptions.may_alias)


def typed_body(nest: Nest, loop: Loop) -> tuple[tuple[ir.Node, ...], dict[Symbol, Poly]]:
    """The code of one iteration, and its own arrays."""
    gathering = _Gathering(nest, loop, {local for each in tree.loops([loop]) for local in each.locals})
    body = tuple(gathering.nodes(loop.body))
    body = body if nest.site.wraps else ir.rewritten(with_counted_loops(body), _with_polynomials)
    return body, gathering.arrays


class _Gathering:
    def __init__(self, nest: Nest, loop: Loop, private: set[Symbol]) -> None:
        self._nest, self._loop, self._private = nest, loop, private
        self._homes: dict[tuple[object, ...], Symbol] = {}
        self._owners: dict[Symbol, str] = {}  # copies of a loop share their symbols, but not their variables
        self._line = loop.line
        self.arrays: dict[Symbol, Poly] = {}

    def nodes(self, nodes: Iterable[Node]) -> Iterator[ir.Node]:
        for node in nodes:
            if isinstance(node, Loop):
                yield self._counted(node)
                continue
            own = tree.own_statement(node)
            assert own is not None
            if barrier := next((access for access in own.accesses if access.barrier), None):
                raise Refusal(own.line, barrier.text, "move that statement out of the loop")
            code = list(self._statements(own.code.nodes))
            if isinstance(node, Branch):
                test = code.pop()
                assert isinstance(test, ir.If)
                code.append(
                    ir.If(
                        own.line, test.test, tuple(self.nodes(node.body)), tuple(self.nodes(node.otherwise))
                    )
                )
            yield from code

    def _counted(self, loop: Loop) -> ir.For:
        outer, self._owners = self._owners, self._owners | dict.fromkeys(loop.locals, loop.label)
        body, self._owners = tuple(self.nodes(loop.body)), outer
        return ir.For(loop.label, loop.line, loop.range, body)

    def _statements(self, nodes: Sequence[ir.Node]) -> Iterator[ir.Node]:
        for node in nodes:
            self._line = node.line
            match node:
                case ir.VariableLength(line):
                    raise Refusal(line, "a lane cannot have an array of variable length")
                case ir.Assign(line, ir.Lvalue() as target, value) if target.type.kind in ("array", "struct"):
                    yield from self._statements(by_member(line, target, value))
                case ir.Assign(line, target, value):
                    given, place = self._value(value), self._value(target)
                    assert isinstance(place, ir.Place)
                    yield ir.Assign(line, place, converted(given, place.type))
                case ir.If(line, test, body, otherwise):
                    arms = tuple(self._statements(body)), tuple(self._statements(otherwise))
                    yield ir.If(line, self._value(test), *arms)
                case ir.Repeat(line, body):
                    yield ir.Repeat(line, tuple(self._statements(body)))
                case _:
                    yield node

    def _value(self, old: ir.Expression) -> ir.Expression:
        match old:
            case ir.Opaque():
                raise old.refusal()
            case ir.Macro():  # it is printed by name, so its value in this build does not matter
                size = self._nest.parameters.get(old.name)
                return (
                    ir.Affine(Poly.of(size), ir.NUMBERS[size.type])
                    if size
                    else ir.Macro(old.name, "", ir.Constant(1, old.type))
                )
            case ir.Operation("{}"):
                raise Refusal(self._line, *ir.UNBRACED)
            case ir.Cast():
                return converted(self._value(old.operand), old.type)
            case ir.Operation(operator, (operand,)):
                return unary(operator, self._value(operand))
            case ir.Operation() | ir.Call():
                return replace(old, operands=tuple(map(self._value, old.operands)))
            case ir.Lvalue():
                if old.type not in ir.NUMBERS:
                    raise old.refusal()
                path = tuple(step if isinstance(step, Poly | str) else self._value(step) for step in old.path)
                symbol = old.base.symbol
                own = symbol is not None and (symbol in self._private or symbol.key.startswith("$$"))
                return (
                    self._own(replace(old, path=path), symbol) if symbol and own else replace(old, path=path)
                )
            case ir.Variable(symbol):
                return ir.Variable(self._home(symbol, [], symbol.type))
        return old

    def _own(self, lvalue: ir.Lvalue, symbol: Symbol) -> ir.Variable | ir.Lvalue:
        """Each field of a struct is a variable of its own, and an array's axes are laid end to end."""
        ctype, length = symbol.type, 1
        index: ir.Expression = ir.Affine(ZERO)
        for step in lvalue.path:
            if isinstance(step, str):
                ctype = ctype.fields[step]
                continue
            if (count := ctype.count) is None:
                raise Refusal(lvalue.use.line, "a lane cannot have an array of variable length")
            offset = ir.Affine(step) if isinstance(step, Poly) else converted(step, LONG)
            index = (
                offset if length == 1 else binary("+", binary("*", index, ir.Constant(count, LONG)), offset)
            )
            ctype, length = ctype.element, length * count
        fields = [step for step in lvalue.path if isinstance(step, str)]
        home = self._home(symbol, fields, lvalue.type)
        if len(fields) == len(lvalue.path):
            return ir.Variable(home)
        self.arrays[home] = Poly.of(length)
        path = polynomial(index) or index, Poly.of(self._loop.var)
        return ir.Lvalue(local_base(home), path, lvalue.type, lvalue.use)

    def _home(self, symbol: Symbol, fields: list[str], ctype: CType) -> Symbol:
        key = symbol, self._owners.get(symbol), *fields
        if key not in self._homes:
            name = "_".join([symbol.name, *filter(str.isidentifier, fields)])
            generated = (
                symbol.generated or symbol not in self._private or bool(fields) or not symbol.type.is_number
            )
            number = f"~{self._loop.label}.{len(self._homes)}"
            self._homes[key] = Symbol(number, name, ctype, "local", symbol.outside, generated)
        return self._homes[key]


def _with_polynomials(old: ir.Expression) -> ir.Expression:
    """Once a loop has been found to count, the subscripts in its counter are polynomials."""
    if not isinstance(old, ir.Lvalue):
        return old
    steps = (
        step if isinstance(step, Poly | str) else polynomial(step, modular=True) or step for step in old.path
    )
    return replace(old, path=tuple(steps))
