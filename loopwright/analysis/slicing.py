"""Cuts a kernel down to what decides which elements of some arrays it accesses.

    for r: for e in first[r]..first[r + 1]:          for r: for e in first[r]..first[r + 1]:
        y[r] += value[e] * x[column[e]]        ->        note value[e], column[e], x[column[e]]

A slice loads only what the original loads, in the same order. A note is an assignment to the element.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from loopwright.ir import typed_code as ir
from loopwright.ir.counting import as_counted
from loopwright.ir.poly import Symbol
from loopwright.ir.types import INT

_NOTHING = ir.Constant(0, INT)


@dataclass(frozen=True, slots=True)
class Slice:
    body: tuple[ir.Node, ...]
    loose: frozenset[Symbol]  # arrays with noted elements that an early exit may skip
    once: frozenset[str]  # loops whose every iteration notes the same elements
    ends_only: frozenset[str]  # loops whose first and last iterations note the outermost elements


def slice_of(body: Sequence[ir.Node], noted: Collection[Symbol], may_be_loose: Collection[Symbol]) -> Slice:
    needed: set[Symbol] = set()
    while True:
        slicer = _Slicer(noted, may_be_loose, needed)
        nodes = slicer.nodes(body)
        if (read := {each for each in loaded_symbols(nodes) if each.role == "local"}) <= needed:
            break
        needed |= read
    degrees = {loop.label: _degree(loop, noted) for loop in ir.loops(nodes)}
    once, ends = (frozenset(label for label, own in degrees.items() if own == n) for n in (0, 1))
    return Slice(nodes, frozenset(slicer.loose), once, ends)


def loaded_symbols(nodes: Iterable[ir.Node]) -> set[Symbol]:
    found = (each for node, _ in ir.walk(nodes) for each in ir.evaluated(node))
    return {ir.symbol_of(each) for each in found if isinstance(each, ir.Variable | ir.Element)}


class _Slicer:
    def __init__(
        self, noted: Collection[Symbol], may_be_loose: Collection[Symbol], needed: set[Symbol]
    ) -> None:
        self._noted, self._may_be_loose, self._needed = noted, may_be_loose, needed
        self.loose: set[Symbol] = set()

    def nodes(self, nodes: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
        found: list[ir.Node] = []
        for at, node in enumerate(nodes):
            match node:
                case ir.Assign():
                    found += (
                        note for each in (node.value, node.target) for note in self._notes(node.line, each)
                    )
                    if ir.symbol_of(node.target) in self._needed:
                        found.append(replace(node, update=None))
                case ir.If():
                    found += self._notes(node.line, node.test)
                    found += _choice(node.line, node.test, self.nodes(node.body), self.nodes(node.otherwise))
                case ir.Break():
                    found.append(node)
                case ir.Repeat() if at and (whole := self._without_exits(nodes[at - 1], node)):
                    found.append(whole)
                case _:
                    body = self.nodes(node.body)
                    if any(isinstance(each, ir.Assign) for each, _ in ir.walk(body)):
                        found.append(replace(node, body=body))
        return tuple(found)

    def _notes(self, line: int, value: ir.Expression) -> Iterator[ir.Node]:
        operands = ir.operands(value)
        if isinstance(value, ir.Operation) and value.operator in ("?", "&&", "||"):
            arms = [tuple(self._notes(line, each)) for each in operands[1:]]
            arms = [(), *arms] if value.operator == "||" else [*arms, ()]
            yield from self._notes(line, operands[0])
            yield from _choice(line, operands[0], arms[0], arms[1])
            return
        for operand in operands:
            yield from self._notes(line, operand)
        if isinstance(value, ir.Element) and value.array in self._noted:
            yield ir.Assign(line, value, _NOTHING)

    def _without_exits(self, start: ir.Node, loop: ir.Repeat) -> ir.For | None:
        """A search loop without its early exits: finding where it stops would repeat all its work."""
        if not isinstance(start, ir.Assign) or ir.symbol_of(start.target) in self._needed:
            return None
        counted = as_counted(start, loop, f"{ir.symbol_of(start.target).name}.{id(loop)}")
        if counted is None or any(isinstance(each, ir.Repeat) for each, _ in ir.walk(counted.body)):
            return None
        body = self.nodes(
            ir.transformed(counted.body, lambda node: None if isinstance(node, ir.Break) else node)
        )
        assigned = {ir.symbol_of(each.target) for each, _ in ir.walk(body) if isinstance(each, ir.Assign)}
        divides = any(isinstance(e, ir.Operation) and e.operator in "/%" for e in ir.expressions(body))
        if not body or loaded_symbols(body) or divides or not assigned <= {*self._may_be_loose}:
            return None
        self.loose |= assigned
        return replace(counted, body=body)


def _choice(
    line: int, test: ir.Expression, yes: tuple[ir.Node, ...], no: tuple[ir.Node, ...]
) -> list[ir.Node]:
    return [ir.If(line, test, yes, no)] if yes or no else []


def _degree(loop: ir.For, noted: Collection[Symbol]) -> int:
    """0 if the counter decides nothing, 1 if it only moves the noted elements linearly, and otherwise 2."""
    own = {local for each in ir.loops([loop]) for local in each.locals}
    highest = 0
    for node, _ in ir.walk(loop.body):
        if isinstance(node, ir.Assign) and ir.symbol_of(node.target) in noted:
            highest = max(highest, *(_degree_in(index, loop.var) for index in ir.operands(node.target)))
        elif (
            (isinstance(node, ir.Assign) and ir.symbol_of(node.target) not in own)
            or (isinstance(node, ir.For) and loop.var in node.range.symbols)
            or any(_degree_in(each, loop.var) for each in ir.evaluated(node))
        ):
            return 2
    return highest


def _degree_in(value: ir.Expression, counter: Symbol) -> int:
    if isinstance(value, ir.Affine):
        return 0 if counter not in value.poly.symbols else 2 if value.poly.coefficient(counter) is None else 1
    degrees = [_degree_in(each, counter) for each in ir.operands(value)]
    match value:
        case ir.Variable():
            return int(value.symbol is counter)
        case ir.Operation("+" | "-" | "*") if value.type.kind == "int" and value.type.signed:
            return min(sum(degrees), 2) if value.operator == "*" else max(degrees)
        case ir.Cast(operand) if value.type.kind == operand.type.kind == "int" and value.type.holds(
            operand.type
        ):
            return degrees[0]
    return 2 if any(degrees) else 0
