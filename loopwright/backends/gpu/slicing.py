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
from loopwright.ir import kernel as k
from loopwright.ir.poly import Symbol


@dataclass(frozen=True, slots=True)
class Slices:
    producer: tuple[k.Node, ...]  # assigns the slots
    consumer: tuple[k.Node, ...]  # reads the slots
    slots: tuple[Symbol, ...]
    ordered: bool  # the consumer's iterations depend on each other, or on what only one thread holds


def slices_of(loop: k.For, private: Collection[Symbol], reduced: Collection[Symbol]) -> Slices:
    """Splits a loop. Only the consumer may touch `private` arrays, or the launch's `reduced` ones."""
    own = {local for inner in k.loops([loop]) for local in inner.locals}
    changed = stored(loop.body)
    outer = {symbol for symbol in changed - own if symbol.type.is_number}
    held = named(k.expressions(loop.body)) & {*private, *reduced}
    carried = changed - own if loop.obstacle and not loop.carries else loop.carries & changed
    arrays = {symbol for symbol in own if not symbol.type.is_number}
    slicer = _Slicer(own, reduced, {*outer, *held, *carried, *arrays, *_read_after_stored(loop.body)})
    while not (more := stored(slicer.dependent(loop.body)) & own) <= slicer.late:
        slicer.late |= more
    producer, consumer = slicer.split(loop.body)
    return Slices(producer, consumer, tuple(slicer.slots), bool(outer or held or not loop.independent))


def _read_after_stored(nodes: Sequence[k.Node]) -> set[Symbol]:
    """The arrays in which an iteration may read an element that it has stored itself."""
    found, before = set[Symbol](), set[Symbol]()
    for node, _ in k.walk(nodes):
        before |= stored([node]) if isinstance(node, k.For | k.Repeat) else set()
        found |= named(k.evaluated(node)) & before
        before |= stored([node]) if isinstance(node, k.Assign) else set()
    return {symbol for symbol in found if not symbol.type.is_number}


class _Slicer:
    def __init__(self, own: Collection[Symbol], reduced: Collection[Symbol], late: set[Symbol]) -> None:
        self._own = own  # the variables of which each iteration has a copy
        self._reduced = reduced  # updates of these are printed from their operand, not their value
        self.late = late  # the variables whose values only the consumer knows
        self.slots: list[Symbol] = []

    def _is_early(self, expression: k.Expression) -> bool:
        return self.late.isdisjoint(named(k.parts(expression)))

    def _is_produced(self, node: k.Node) -> bool:
        return all(s in self._own for s in stored([node])) and self.late.isdisjoint(
            stored([node]) | loaded([node])
        )

    def dependent(self, nodes: Sequence[k.Node]) -> Iterator[k.Node]:
        """The statements that the consumer runs. Only an `if` whose test is known early is taken apart."""
        for node in nodes:
            if isinstance(node, k.If) and self._is_early(node.test):
                yield from self.dependent(k.children(node))
            elif not self._is_produced(node):
                yield node

    def split(self, nodes: Sequence[k.Node]) -> tuple[tuple[k.Node, ...], tuple[k.Node, ...]]:
        producer, consumer = list[k.Node](), list[k.Node]()
        for node in nodes:
            slots: dict[k.Expression, k.Variable] = {}
            if self._is_produced(node):
                producer.append(node)
            elif isinstance(node, k.If) and self._is_early(node.test):
                test = self._ahead(as_flag(node.test), slots)
                (early, late), (early_else, late_else) = self.split(node.body), self.split(node.otherwise)
                producer += [*self._filled(node, slots), k.If(node.line, node.test, early, early_else)]
                consumer.append(k.If(node.line, test, late, late_else))
            else:
                consumer.append(self._consumed(node, slots))
                producer += self._filled(node, slots)
        return tuple(producer), tuple(consumer)

    def _filled(self, node: k.Node, slots: dict[k.Expression, k.Variable]) -> list[k.Node]:
        return [k.Assign(node.line, slot, value) for value, slot in slots.items()]

    def _consumed(self, node: k.Node, slots: dict[k.Expression, k.Variable]) -> k.Node:
        if not isinstance(node, k.Assign):
            node = replace(node, test=self._ahead(node.test, slots)) if isinstance(node, k.If) else node
            return k.rewritten([node], lambda old: self._passed(old, slots))[0]
        target = node.target
        if isinstance(target, k.Element):
            target = k.Element(target.array, self._ahead(target.index, slots))
        if node.update and k.symbol_of(target) in self._reduced:
            update = replace(node.update, operand=self._ahead(node.update.operand, slots))
            return k.Assign(node.line, target, join_parts(update.operator, target, update.operand), update)
        return k.Assign(node.line, target, self._ahead(node.value, slots))

    def _passed(self, old: k.Expression, slots: dict[k.Expression, k.Variable]) -> k.Expression:
        """Passes only the producer's variables to code that may not run, whose loads might trap."""
        return self._ahead(old, slots) if isinstance(old, k.Variable) else old

    def _ahead(self, expression: k.Expression, slots: dict[k.Expression, k.Variable]) -> k.Expression:
        """The expression, with its largest parts that the producer can work out read from slots."""
        if self._is_early(expression):
            if all(s.type.is_number and s not in self._own for s in named(k.parts(expression))) and not any(
                isinstance(part, k.Call) for part in k.parts(expression)
            ):
                return expression
            if expression not in slots:
                name = f"lw_slot{len(self.slots) + 1}"
                self.slots.append(local_symbol(name, expression.type))
                self.late.add(self.slots[-1])
                slots[expression] = k.Variable(self.slots[-1])
            return slots[expression]
        match expression:
            case k.Element():
                return k.Element(expression.array, self._ahead(expression.index, slots))
            case k.Cast():
                return k.Cast(self._ahead(expression.operand, slots), expression.type)
            case k.Operation(operator="&&" | "||" | "?", operands=(first, *others)):
                arms = (k.mapped(other, lambda old: self._passed(old, slots)) for other in others)
                return replace(expression, operands=(self._ahead(first, slots), *arms))
            case k.Operation() | k.Call():
                return replace(expression, operands=tuple(self._ahead(o, slots) for o in expression.operands))
        return expression
