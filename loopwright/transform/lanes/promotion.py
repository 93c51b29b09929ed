"""Scalar promotion: keeps each element that stays the same throughout a loop in a variable."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from loopwright.ir import typed_code as ir
from loopwright.ir.counting import leaves_early
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT, CType
from loopwright.transform.lanes.first_uses import (
    name_for,
    once,
    outermost,
    set_flag,
    symbols_in,
    with_sure_loads,
)

Nodes = tuple[ir.Node, ...]


@dataclass(slots=True)
class _Known:
    """The elements that are sure to be in their variables here, and those that are sure to have changed."""

    loaded: set[ir.Expression] = field(default_factory=set)
    changed: set[ir.Expression] = field(default_factory=set)

    def copy(self) -> "_Known":
        return _Known(set(self.loaded), set(self.changed))


class Promotion:
    """`body` is the loop's new body. The `flags` are cleared before the loop, and the `stores` follow it."""

    def __init__(
        self,
        loop: ir.For | ir.Repeat,
        lane: Symbol,
        wanted: Callable[[ir.Lvalue], bool],
        variable: Callable[[str, CType], ir.Variable],
    ) -> None:
        self._variable = variable
        used = list(dict.fromkeys(each for each in ir.expressions([loop]) if isinstance(each, ir.Lvalue)))
        stored = {node.target for node, _ in ir.walk([loop]) if isinstance(node, ir.Assign)}
        counters = {each.var for each in ir.loops([loop])}
        elements = [each for each in used if wanted(each) and _is_fixed(each, lane, counters)]
        elements = [each for each in elements if _is_apart(each, used, stored)]
        self.homes: dict[ir.Expression, ir.Variable] = {e: variable(name_for(e), e.type) for e in elements}
        written = [each for each in elements if each in stored]
        self._loaded: dict[ir.Expression, ir.Variable] = {
            e: variable(f"have_{name_for(e)}", INT) for e in written
        }
        self._changed: dict[ir.Expression, ir.Variable] = {
            e: variable(f"set_{name_for(e)}", INT) for e in written
        }
        self.flags = [*self._loaded.values(), *self._changed.values()]
        self.stores = [
            ir.If(loop.line, self._changed[e], (ir.Assign(loop.line, e, self.homes[e]),)) for e in written
        ]
        self.body = self._block(loop.body, _Known())

    def _block(self, given: Sequence[ir.Node], known: _Known) -> Nodes:
        nodes, found = (
            [each for node in given for each in with_sure_loads(node, self.homes.keys(), self._variable)],
            list[ir.Node](),
        )
        for at, node in enumerate(nodes):
            if any(each not in self._loaded for each in self._missing([node], known)):
                # One flag serves all the elements that are only read, and that this block is sure to read.
                read = [
                    each
                    for each in self._missing(_until_break(nodes[at:]), known)
                    if each not in self._loaded
                ]
                self.flags.append(self._variable("loaded", INT))
                found.append(self._loading(node.line, self.flags[-1], read, known))
            found += [
                self._loading(node.line, self._loaded[e], [e], known) for e in self._missing([node], known)
            ]
            found += self._rewritten(node, known)
        return tuple(found)

    def _missing(self, nodes: Iterable[ir.Node], known: _Known) -> list[ir.Expression]:
        loads = (each for node in nodes for each in outermost(node, self.homes.__contains__))
        return [each for each in dict.fromkeys(loads) if each not in known.loaded]

    def _loading(
        self, line: int, flag: ir.Variable, elements: Sequence[ir.Expression], known: _Known
    ) -> ir.If:
        known.loaded.update(elements)
        return once(line, flag, [ir.Assign(line, self.homes[each], each) for each in elements])

    def _rewritten(self, node: ir.Node, known: _Known) -> Iterator[ir.Node]:
        def home(old: ir.Expression) -> ir.Expression:
            return self.homes.get(old, old)

        if isinstance(node, ir.If):
            arms = (self._block(arm, known.copy()) for arm in (node.body, node.otherwise))
            yield ir.If(node.line, ir.mapped(node.test, home), *arms)
        elif isinstance(node, ir.For | ir.Repeat):
            yield replace(node, body=self._block(node.body, known.copy()))
        else:
            yield from ir.rewritten([node], home)
        if isinstance(node, ir.Assign) and node.target in self.homes:
            for flags, elements in ((self._loaded, known.loaded), (self._changed, known.changed)):
                if node.target not in elements:
                    elements.add(node.target)
                    yield set_flag(node.line, flags[node.target], 1)


def _is_fixed(element: ir.Lvalue, lane: Symbol, counters: Collection[Symbol]) -> bool:
    symbols = symbols_in(element)
    return not ir.operands(element) and lane in symbols and symbols.isdisjoint(counters)


def _is_apart(element: ir.Lvalue, used: Sequence[ir.Lvalue], stored: set[ir.Place]) -> bool:
    """Whether no store reaches the element under another name, and no load sees its stores under one."""
    others = (other for other in used if other != element and not stored.isdisjoint((other, element)))
    return not any(may_meet(element, other) for other in others)


def may_meet(one: ir.Lvalue, other: ir.Lvalue) -> bool:
    """Whether they may be one element within a lane. The guard keeps different bases apart."""
    differ = (
        mine != theirs
        if isinstance(mine, str)
        else isinstance(mine, Poly) and isinstance(theirs, Poly) and mine.differs_by_constant(theirs)
        for mine, theirs in zip(one.path, other.path, strict=False)
    )
    return one.base == other.base and not any(differ)


def _until_break(nodes: Sequence[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        if leaves_early([node]):
            return
