"""Splits a loop's body into what any thread can work out ahead, and what must happen in the loop's order.

    for j:                              producer:  d = f(a[j]); slot1 = d < limit; if (d < limit) slot2 = g(d)
        d = f(a[j])                ->
        if (d < limit) sum += g(d)      consumer:  if (slot1) sum += slot2

The producer stores only to the iteration's own scalars and to slots, and reads nothing that another iteration
changes, so its iterations may run at once. Every operation keeps its operands, so no result changes.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from loopwright.backends.c.typed_code import join_parts
from loopwright.backends.kernel_nodes import as_flag, loaded, local_symbol, named, stored
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Symbol


@dataclass(frozen=True, slots=True)
class Slices:
    producer: tuple[ir.Node, ...]  # assigns the slots
    consumer: tuple[ir.Node, ...]  # reads the slots
    slots: tuple[Symbol, ...]
    ordered: bool  # the consumer's iterations depend on each other, or on what only one thread holds


def slices_of(loop: ir.For, private: Collection[Symbol], reduced: Collection[Symbol]) -> Slices:
    """Splits a loop. Only the consumer may touch `private` arrays, or the launch's `reduced` ones."""
    own = {local for inner in ir.loops([loop]) for local in inner.locals}
    changed = stored(loop.body)
    outer = {symbol for symbol in changed - own if symbol.type.is_number}
    held = named(ir.expressions(loop.body)) & {*private, *reduced}
    carried = changed - own if loop.obstacle and not loop.carries else loop.carries & changed
    arrays = {symbol for symbol in own if not symbol.type.is_number}
    slicer = _Slicer(own, reduced, {*outer, *held, *carried, *arrays, *_read_after_stored(loop.body)})
    while not (more := stored(slicer.dependent(loop.body)) & own) <= slicer.late:
        slicer.late |= more
    producer, consumer = slicer.split(loop.body)
    return Slices(producer, consumer, tuple(slicer.slots), bool(outer or held or not loop.independent))


def _read_after_stored(nodes: Sequence[ir.Node]) -> set[Symbol]:
    """The arrays in which an iteration may read an element that it has stored itself."""
    found, before = set[Symbol](), set[Symbol]()
    for node, _ in ir.walk(nodes):
        before |= stored([node]) if isinstance(node, ir.For | ir.Repeat) else set()
        found |= named(ir.evaluated(node)) & before
        before |= stored([node]) if isinstance(node, ir.Assign) else set()
    return {symbol for symbol in found if not symbol.type.is_number}


class _Slicer:
    def __init__(self, own: Collection[Symbol], reduced: Collection[Symbol], late: set[Symbol]) -> None:
        self._own = own  # the variables of which each iteration has a copy
        self._reduced = reduced  # updates of these are printed from their operand, not their value
        self.late = late  # the variables whose values only the consumer knows
        self.slots: list[Symbol] = []

    def _is_early(self, expression: ir.Expression) -> bool:
        return self.late.isdisjoint(named(ir.parts(expression)))

    def _is_produced(self, node: ir.Node) -> bool:
        return all(s in self._own for s in stored([node])) and self.late.isdisjoint(
            stored([node]) | loaded([node])
        )

    def dependent(self, nodes: Sequence[ir.Node]) -> Iterator[ir.Node]:
        """The statements that the consumer runs. Only an `if` whose test is known early is taken apart."""
        for node in nodes:
            if isinstance(node, ir.If) and self._is_early(node.test):
                yield from self.dependent(ir.children(node))
            elif not self._is_produced(node):
                yield node

    def split(self, nodes: Sequence[ir.Node]) -> tuple[tuple[ir.Node, ...], tuple[ir.Node, ...]]:
        producer, consumer = list[ir.Node](), list[ir.Node]()
        for node in nodes:
            slots: dict[ir.Expression, ir.Variable] = {}
            if self._is_produced(node):
                producer.append(node)
            elif isinstance(node, ir.If) and self._is_early(node.test):
                test = self._ahead(as_flag(node.test), slots)
                (early, late), (early_else, late_else) = self.split(node.body), self.split(node.otherwise)
                producer += [*self._filled(node, slots), ir.If(node.line, node.test, early, early_else)]
                consumer.append(ir.If(node.line, test, late, late_else))
            else:
                consumer.append(self._consumed(node, slots))
                producer += self._filled(node, slots)
        return tuple(producer), tuple(consumer)

    def _filled(self, node: ir.Node, slots: dict[ir.Expression, ir.Variable]) -> list[ir.Node]:
        return [ir.Assign(node.line, slot, value) for value, slot in slots.items()]

    def _consumed(self, node: ir.Node, slots: dict[ir.Expression, ir.Variable]) -> ir.Node:
        if not isinstance(node, ir.Assign):
            node = replace(node, test=self._ahead(node.test, slots)) if isinstance(node, ir.If) else node
            return ir.rewritten([node], lambda old: self._passed(old, slots))[0]
        target = node.target
        if isinstance(target, ir.Element):
            target = ir.Element(target.array, self._ahead(target.index, slots))
        if node.update and ir.symbol_of(target) in self._reduced:
            update = replace(node.update, operand=self._ahead(node.update.operand, slots))
            return ir.Assign(node.line, target, join_parts(update.operator, target, update.operand), update)
        return ir.Assign(node.line, target, self._ahead(node.value, slots))

    def _passed(self, old: ir.Expression, slots: dict[ir.Expression, ir.Variable]) -> ir.Expression:
        """Passes only the producer's variables to code that may not run, whose loads might trap."""
        return self._ahead(old, slots) if isinstance(old, ir.Variable) else old

    def _ahead(self, expression: ir.Expression, slots: dict[ir.Expression, ir.Variable]) -> ir.Expression:
        """The expression, with its largest parts that the producer can work out read from slots."""
        if self._is_early(expression):
            if all(s.type.is_number and s not in self._own for s in named(ir.parts(expression))) and not any(
                isinstance(part, ir.Call) for part in ir.parts(expression)
            ):
                return expression
            if expression not in slots:
                name = f"lw_slot{len(self.slots) + 1}"
                self.slots.append(local_symbol(name, expression.type))
                self.late.add(self.slots[-1])
                slots[expression] = ir.Variable(self.slots[-1])
            return slots[expression]
        match expression:
            case ir.Element():
                return ir.Element(expression.array, self._ahead(expression.index, slots))
            case ir.Cast():
                return ir.Cast(self._ahead(expression.operand, slots), expression.type)
            case ir.Operation(operator="&&" | "||" | "?", operands=(first, *others)):
                arms = (ir.mapped(other, lambda old: self._passed(old, slots)) for other in others)
                return replace(expression, operands=(self._ahead(first, slots), *arms))
            case ir.Operation() | ir.Call():
                return replace(expression, operands=tuple(self._ahead(o, slots) for o in expression.operands))
        return expression
