"""Spares the lanes the loads and calls that an inner loop would repeat.

Nothing is evaluated that the original would not have evaluated: a flag tells the first use from later ones.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import count

from loopwright.ir import typed_code as ir
from loopwright.ir.counting import leaves_early
from loopwright.ir.memory import local_base
from loopwright.ir.poly import ONE, Poly, Symbol
from loopwright.ir.types import INT, CType
from loopwright.transform.lanes.first_uses import name_for, once, outermost, set_flag, symbols_in
from loopwright.transform.lanes.lane_code import LaneCode
from loopwright.transform.lanes.promotion import Promotion

Nodes = tuple[ir.Node, ...]
_CHEAP_CALLS = ("abs", "fabs")


def without_repeats(code: LaneCode, tables: bool, stores_last: bool = False) -> LaneCode:
    """With `tables`, the lanes may be given arrays as long as an inner loop."""
    hoisting = _Hoisting(code, tables)
    body = hoisting.with_stores_last(code.body) if stores_last else hoisting.block(code.body)
    return replace(code, body=body, arrays=hoisting.arrays)


class _Hoisting:
    def __init__(self, code: LaneCode, tables: bool) -> None:
        self._lane, self._tables, self._numbers = code.lane, tables, count()
        self.arrays = dict(code.arrays)
        self._kept: set[ir.Expression] = set()  # by the loops around the one in hand

    def _variable(self, name: str, ctype: CType = INT) -> ir.Variable:
        return ir.Variable(
            Symbol(f"~{self._lane.key}.held{next(self._numbers)}", name, ctype, "local", generated=True)
        )

    def block(self, nodes: Sequence[ir.Node]) -> Nodes:
        """Outer loops come first, so that a value is kept for as long as it can be."""
        found: list[ir.Node] = []
        for node in nodes:
            if isinstance(node, ir.If):
                found.append(replace(node, body=self.block(node.body), otherwise=self.block(node.otherwise)))
            elif isinstance(node, ir.For | ir.Repeat):
                kept, promotion = self._kept, self.promotion(node)
                self._kept, body, flags = kept | promotion.homes.keys(), promotion.body, promotion.flags
                body = self._tabulated(body, replace(node, body=body), flags) if self._tables else body
                found += [set_flag(node.line, flag, 0) for flag in flags]
                found += [replace(node, body=self.block(body)), *promotion.stores]
                self._kept = kept
            else:
                found.append(node)
        return tuple(found)

    def promotion(self, loop: ir.For | ir.Repeat, among: Container[ir.Expression] | None = None) -> Promotion:
        def wanted(element: ir.Lvalue) -> bool:
            new = element not in self._kept and element.base.symbol not in self.arrays
            return new and (among is None or element in among)

        return Promotion(loop, self._lane, wanted, self._variable)

    def with_stores_last(self, nodes: Nodes) -> Nodes:
        """Treats the statements as a loop that runs once, so that their stores come after them all."""
        stored = {node.target for node, _ in ir.walk(nodes) if isinstance(node, ir.Assign)}
        promotion = self.promotion(ir.Repeat(nodes[0].line, nodes), stored)
        self._kept |= promotion.homes.keys()
        cleared = (set_flag(nodes[0].line, flag, 0) for flag in promotion.flags)
        return *cleared, *self.block(promotion.body), *promotion.stores

    def _tabulated(self, nodes: Nodes, outer: ir.For | ir.Repeat, flags: list[ir.Variable]) -> Nodes:
        """Gives each inner loop a table of the gathers and calls that are the same each time that it runs."""
        found: list[ir.Node] = []
        for node in nodes:
            if isinstance(node, ir.If):
                arms = (self._tabulated(arm, outer, flags) for arm in (node.body, node.otherwise))
                found.append(ir.If(node.line, node.test, *arms))
            elif isinstance(node, ir.For) and (split := self._with_tables(node, outer)):
                flags.append(self._variable("filled"))
                found += [once(node.line, flags[-1], [split[0]]), split[1]]
            elif isinstance(node, ir.For | ir.Repeat):
                found.append(replace(node, body=self._tabulated(node.body, outer, flags)))
            else:
                found.append(node)
        return tuple(found)

    def _with_tables(self, loop: ir.For, outer: ir.For | ir.Repeat) -> tuple[ir.For, ir.For] | None:
        """A loop that fills the tables, and the given loop as it reads them."""
        bounds = loop.range
        if bounds.step != 1 or not bounds.span.invariant or leaves_early(loop.body):
            return None
        targets = [node.target for node, _ in ir.walk([outer]) if isinstance(node, ir.Assign)]
        moving = {each.var for each in ir.loops([outer])} - {loop.var}
        written = {each.base for each in targets if isinstance(each, ir.Lvalue)}
        steady: dict[ir.Expression, ir.Assign] = {}  # the variables that depend on the inner counter alone

        def repeats(value: ir.Expression) -> bool:
            return moving.isdisjoint(symbols_in(value)) and not any(
                each.base in written
                if isinstance(each, ir.Lvalue)
                else each in targets and each not in steady
                for each in ir.parts(value)
                if isinstance(each, ir.Lvalue | ir.Variable)
            )

        place = bounds.travelled, Poly.of(self._lane)
        tables: dict[ir.Expression, ir.Lvalue] = {}
        body: list[ir.Node] = []
        for node in loop.body:
            for value in outermost(
                node, lambda each: each not in self._kept and self._is_costly(each) and repeats(each)
            ):
                table = self._variable(f"{name_for(value)}_table", value.type).symbol
                tables.setdefault(
                    value, ir.Lvalue(local_base(table), place, value.type, ir.Use(node.line, table.name))
                )
            body += _replaced(node, tables)
            single = (
                isinstance(node, ir.Assign)
                and isinstance(node.target, ir.Variable)
                and targets.count(node.target) == 1
            )
            if single and isinstance(node, ir.Assign) and repeats(node.value):
                steady[node.target] = node
        if not tables or not moving.isdisjoint(bounds.symbols):
            return None
        self.arrays |= {each.base.symbol: bounds.span + 1 for each in tables.values() if each.base.symbol}
        self._kept |= tables.keys()
        stores = [ir.Assign(loop.line, table, value) for value, table in tables.items()]
        needed = _needed(list(steady.values()), stores)
        # The loop itself may read a variable before it assigns it, so the filling has copies of its own.
        own: dict[ir.Expression, ir.Expression] = {
            each.target: self._variable(ir.symbol_of(each.target).name, each.target.type) for each in needed
        }
        filling = ir.rewritten([*needed, *stores], lambda each: own.get(each, each))
        self._kept.update(store.value for store in filling if isinstance(store, ir.Assign))
        return replace(loop, body=filling), replace(loop, body=tuple(body))

    def _is_costly(self, value: ir.Expression) -> bool:
        """A call, or a load whose lanes do not lie side by side."""
        if isinstance(value, ir.Lvalue):
            *outer, last = value.path or ("",)
            apart = any(self._lane in symbols_in(replace(value, path=(step,))) for step in outer)
            if not isinstance(last, Poly):
                return apart or (not isinstance(last, str) and self._lane in symbols_in(last))
            return apart or (self._lane in last.symbols and last.coefficient(self._lane) != ONE)
        return isinstance(value, ir.Call) and value.name not in _CHEAP_CALLS


def _replaced(node: ir.Node, tables: dict[ir.Expression, ir.Lvalue]) -> list[ir.Node]:
    def value(old: ir.Expression) -> ir.Expression:
        return tables[old] if old in tables else ir.with_operands(old, value)

    if isinstance(node, ir.Assign):
        return [replace(node, value=value(node.value))]
    return [replace(node, test=value(node.test)) if isinstance(node, ir.If) else node]


def _needed(assignments: Sequence[ir.Assign], users: Sequence[ir.Node]) -> list[ir.Assign]:
    """The assignments whose variables the users read, directly or not."""
    read, found = set(ir.expressions(users)), list[ir.Assign]()
    for each in reversed(assignments):
        if each.target in read:
            found.insert(0, each)
            read.update(ir.parts(each.value))
    return found
