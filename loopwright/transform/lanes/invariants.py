"""Spares the lanes the loads and calls that an inner loop would repeat.

Nothing is evaluated that the original would not have evaluated: a flag tells the first use from later ones.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from loopwright.ir import kernel as k
from loopwright.ir.builder import unary
from loopwright.ir.counting import leaves_early
from loopwright.ir.memory import local_base
from loopwright.ir.poly import ONE, Poly, Symbol
from loopwright.ir.types import INT, CType
from loopwright.transform.lanes.lane_code import LaneCode

Nodes = tuple[k.Node, ...]
_CHEAP_CALLS = ("abs", "fabs")


def without_repeats(code: LaneCode, tables: bool) -> LaneCode:
    """With `tables`, the lanes may be given arrays as long as an inner loop."""
    hoisting = _Hoisting(code, tables)
    return replace(code, body=hoisting.block(code.body), arrays=hoisting.arrays)


class _Hoisting:
    def __init__(self, code: LaneCode, tables: bool) -> None:
        self._lane, self._tables, self._numbers = code.lane, tables, count()
        self.arrays = dict(code.arrays)
        self._kept: set[k.Expression] = set()  # by the loops around the one in hand

    def _variable(self, name: str, ctype: CType = INT) -> k.Variable:
        return k.Variable(
            Symbol(f"~{self._lane.key}.held{next(self._numbers)}", name, ctype, "local", generated=True)
        )

    def block(self, nodes: Sequence[k.Node]) -> Nodes:
        """Outer loops come first, so that a value is kept for as long as it can be."""
        found: list[k.Node] = []
        for node in nodes:
            if isinstance(node, k.If):
                found.append(replace(node, body=self.block(node.body), otherwise=self.block(node.otherwise)))
            elif isinstance(node, k.For | k.Repeat):
                flags: list[k.Variable] = []
                kept, self._kept = self._kept, set(self._kept)
                body, after = self._in_variables(node, flags)
                body = self._tabulated(body, replace(node, body=body), flags) if self._tables else body
                found += [
                    *(_set(node.line, flag, 0) for flag in flags),
                    replace(node, body=self.block(body)),
                    *after,
                ]
                self._kept = kept
            else:
                found.append(node)
        return tuple(found)

    def _in_variables(self, loop: k.For | k.Repeat, flags: list[k.Variable]) -> tuple[Nodes, list[k.Node]]:
        """Keeps each element that stays the same throughout the loop in a variable.

        Gives the new body, and the stores that follow the loop.
        """
        used = list(dict.fromkeys(each for each in k.expressions([loop]) if isinstance(each, k.Lvalue)))
        stored = {node.target for node, _ in k.walk([loop]) if isinstance(node, k.Assign)}
        counters = {each.var for each in k.loops([loop])}
        homes: dict[k.Expression, k.Variable] = {}
        for element in (each for each in used if each not in self._kept):
            symbols = _symbols(element)
            others = (other for other in used if other != element and not stored.isdisjoint((other, element)))
            fixed = not k.operands(element) and self._lane in symbols and counters.isdisjoint(symbols)
            if (
                fixed
                and element.base.symbol not in self.arrays
                and not any(_may_meet(element, o) for o in others)
            ):
                homes[element] = self._variable(_name(element), element.type)
        loaded: dict[k.Expression, k.Variable] = {
            each: self._variable(f"have_{homes[each].symbol.name}") for each in homes if each in stored
        }
        changed = {each: self._variable(f"set_{homes[each].symbol.name}") for each in loaded}
        flags += [*loaded.values(), *changed.values()]

        def block(nodes: Sequence[k.Node], known: set[k.Expression]) -> Nodes:
            found: list[k.Node] = []
            for at, node in enumerate(nodes):
                new = [
                    each for each in dict.fromkeys(_sure_loads(node)) if each in homes and each not in known
                ]
                if any(each not in loaded for each in new):  # one flag serves all that are only read here
                    sure = (each for later in _until_break(nodes[at:]) for each in _sure_loads(later))
                    read = [
                        each
                        for each in dict.fromkeys(sure)
                        if each in homes and each not in {*known, *loaded}
                    ]
                    flags.append(self._variable("loaded"))
                    found.append(
                        _once(node.line, flags[-1], [k.Assign(node.line, homes[e], e) for e in read])
                    )
                    known |= set(read)
                for each in (each for each in new if each in loaded):
                    found.append(_once(node.line, loaded[each], [k.Assign(node.line, homes[each], each)]))
                    known.add(each)
                found += rewritten(node, known)
            return tuple(found)

        def rewritten(node: k.Node, known: set[k.Expression]) -> Iterator[k.Node]:
            def value(old: k.Expression) -> k.Expression:
                return k.mapped(old, lambda each: homes[each] if each in known else each)

            if isinstance(node, k.If):
                yield k.If(
                    node.line, value(node.test), block(node.body, {*known}), block(node.otherwise, {*known})
                )
            elif isinstance(node, k.For | k.Repeat):
                yield replace(node, body=block(node.body, {*known}))
            elif isinstance(node, k.Assign) and node.target in homes:
                yield k.Assign(node.line, homes[node.target], value(node.value))
                yield from (_set(node.line, flag[node.target], 1) for flag in (loaded, changed))
                known.add(node.target)
            else:
                yield from k.rewritten([node], lambda each: homes[each] if each in known else each)

        # An element that is stored must be in its variable wherever it is read.
        for each in _unsure_loads(loop.body, loaded):
            del homes[each], loaded[each], changed[each]
        self._kept |= homes.keys()
        stores: list[k.Node] = [
            k.If(loop.line, flag, (k.Assign(loop.line, each, homes[each]),))
            for each, flag in changed.items()
            if isinstance(each, k.Lvalue)
        ]
        return block(loop.body, set()), stores

    def _tabulated(self, nodes: Nodes, outer: k.For | k.Repeat, flags: list[k.Variable]) -> Nodes:
        """Gives each inner loop a table of the gathers and calls that are the same each time that it runs."""
        found: list[k.Node] = []
        for node in nodes:
            if isinstance(node, k.If):
                arms = (self._tabulated(arm, outer, flags) for arm in (node.body, node.otherwise))
                found.append(k.If(node.line, node.test, *arms))
            elif isinstance(node, k.For) and (split := self._with_tables(node, outer)):
                flags.append(self._variable("filled"))
                found += [_once(node.line, flags[-1], [split[0]]), split[1]]
            elif isinstance(node, k.For | k.Repeat):
                found.append(replace(node, body=self._tabulated(node.body, outer, flags)))
            else:
                found.append(node)
        return tuple(found)

    def _with_tables(self, loop: k.For, outer: k.For | k.Repeat) -> tuple[k.For, k.For] | None:
        """A loop that fills the tables, and the given loop as it reads them."""
        bounds = loop.range
        if bounds.step != 1 or not bounds.span.invariant or leaves_early(loop.body):
            return None
        targets = [node.target for node, _ in k.walk([outer]) if isinstance(node, k.Assign)]
        moving = {each.var for each in k.loops([outer])} - {loop.var}
        written = {each.base for each in targets if isinstance(each, k.Lvalue)}
        steady: dict[k.Expression, k.Assign] = {}  # the variables that depend on the inner counter alone

        def repeats(value: k.Expression) -> bool:
            return moving.isdisjoint(_symbols(value)) and not any(
                each.base in written if isinstance(each, k.Lvalue) else each in targets and each not in steady
                for each in k.parts(value)
                if isinstance(each, k.Lvalue | k.Variable)
            )

        place = bounds.travelled, Poly.of(self._lane)
        tables: dict[k.Expression, k.Lvalue] = {}
        body: list[k.Node] = []
        for node in loop.body:
            for value in _outermost(
                node, lambda each: each not in self._kept and self._is_costly(each) and repeats(each)
            ):
                table = self._variable(f"{_name(value)}_table", value.type).symbol
                tables.setdefault(
                    value, k.Lvalue(local_base(table), place, value.type, k.Use(node.line, table.name))
                )
            body += _replaced(node, tables)
            once = (
                isinstance(node, k.Assign)
                and isinstance(node.target, k.Variable)
                and targets.count(node.target) == 1
            )
            if once and isinstance(node, k.Assign) and repeats(node.value):
                steady[node.target] = node
        if not tables or not moving.isdisjoint(bounds.symbols):
            return None
        self.arrays |= {each.base.symbol: bounds.span + 1 for each in tables.values() if each.base.symbol}
        self._kept |= tables.keys()
        stores = [k.Assign(loop.line, table, value) for value, table in tables.items()]
        needed = _needed(list(steady.values()), stores)
        # The loop itself may read a variable before it assigns it, so the filling has copies of its own.
        own: dict[k.Expression, k.Expression] = {
            each.target: self._variable(k.symbol_of(each.target).name, each.target.type) for each in needed
        }
        filling = k.rewritten([*needed, *stores], lambda each: own.get(each, each))
        self._kept.update(store.value for store in filling if isinstance(store, k.Assign))
        return replace(loop, body=filling), replace(loop, body=tuple(body))

    def _is_costly(self, value: k.Expression) -> bool:
        """A call, or a load whose lanes do not lie side by side."""
        if isinstance(value, k.Lvalue):
            *outer, last = value.path or ("",)
            apart = any(self._lane in _symbols(replace(value, path=(step,))) for step in outer)
            if not isinstance(last, Poly):
                return apart or (not isinstance(last, str) and self._lane in _symbols(last))
            return apart or (self._lane in last.symbols and last.coefficient(self._lane) != ONE)
        return isinstance(value, k.Call) and value.name not in _CHEAP_CALLS


def _set(line: int, flag: k.Variable, value: int) -> k.Assign:
    return k.Assign(line, flag, k.Constant(value, INT))


def _once(line: int, flag: k.Variable, nodes: Sequence[k.Node]) -> k.If:
    return k.If(line, unary("!", flag), (*nodes, _set(line, flag, 1)))


def _symbols(value: k.Expression) -> set[Symbol]:
    """The counters and parameters in the value and in its subscripts."""
    found: set[Symbol] = set()
    for each in k.parts(value):
        steps = (
            each.path if isinstance(each, k.Lvalue) else (each.poly,) if isinstance(each, k.Affine) else ()
        )
        found.update(*(step.symbols for step in steps if isinstance(step, Poly)))
    return found


def _name(value: k.Expression) -> str:
    if not isinstance(value, k.Lvalue):
        return value.name if isinstance(value, k.Call) else "value"
    words = [value.base.text, *(step for step in value.path if isinstance(step, str))]
    return "_".join(filter(str.isidentifier, words)) or "element"


def _may_meet(one: k.Lvalue, other: k.Lvalue) -> bool:
    """Whether they may be one element within a lane. The guard keeps different bases apart."""
    differ = (
        mine != theirs
        if isinstance(mine, str)
        else isinstance(mine, Poly) and isinstance(theirs, Poly) and mine.differs_by_constant(theirs)
        for mine, theirs in zip(one.path, other.path, strict=False)
    )
    return one.base == other.base and not any(differ)


def _always(value: k.Expression) -> Sequence[k.Expression]:
    """The operands that are evaluated whenever the value is."""
    lazy = isinstance(value, k.Operation) and value.operator in ("?", "&&", "||")
    return k.operands(value)[:1] if lazy else k.operands(value)


def _own_values(node: k.Node) -> list[k.Expression]:
    if isinstance(node, k.Assign):
        return [*k.operands(node.target), node.value]
    return [node.test] if isinstance(node, k.If) else []


def _outermost(node: k.Node, wanted: Callable[[k.Expression], bool]) -> Iterator[k.Expression]:
    """The largest wanted values that the statement itself is sure to evaluate."""
    pending = _own_values(node)[::-1]
    while pending:
        if wanted(value := pending.pop()):
            yield value
        else:
            pending += reversed(_always(value))


def _sure_loads(node: k.Node) -> Iterator[k.Expression]:
    return _outermost(node, lambda each: isinstance(each, k.Lvalue) and not k.operands(each))


def _unsure_loads(nodes: Sequence[k.Node], among: dict[k.Expression, k.Variable]) -> set[k.Expression]:
    """The elements that some statement reads only in an arm of `?:`, `&&` or `||`."""
    return {
        each
        for node, _ in k.walk(nodes)
        for each in k.evaluated(node)
        if each in among and each not in _sure_loads(node)
    }


def _until_break(nodes: Sequence[k.Node]) -> Iterator[k.Node]:
    for node in nodes:
        yield node
        if leaves_early([node]):
            return


def _replaced(node: k.Node, tables: dict[k.Expression, k.Lvalue]) -> list[k.Node]:
    def value(old: k.Expression) -> k.Expression:
        if old in tables or not isinstance(old, k.Operation | k.Call | k.Cast):
            return tables.get(old, old)
        if isinstance(old, k.Cast):
            return replace(old, operand=value(old.operand))
        return replace(old, operands=tuple(map(value, old.operands)))

    if isinstance(node, k.Assign):
        return [replace(node, value=value(node.value))]
    return [replace(node, test=value(node.test)) if isinstance(node, k.If) else node]


def _needed(assignments: Sequence[k.Assign], users: Sequence[k.Node]) -> list[k.Assign]:
    """The assignments whose variables the users read, directly or not."""
    read, found = set(k.expressions(users)), list[k.Assign]()
    for each in reversed(assignments):
        if each.target in read:
            found.insert(0, each)
            read.update(k.parts(each.value))
    return found
