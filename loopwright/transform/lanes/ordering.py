"""Keeps the order between lanes whose iterations depend on each other, or may.

Where the dependences are certain, the statements that carry them run for one lane after another, once the
rest has run in vectors. Where a load only may overlap a store, the lanes watch for that as they go.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

from loopwright.ir import kernel as k
from loopwright.ir.memory import Base
from loopwright.ir.poly import Poly, Symbol
from loopwright.transform.lanes.lane_code import LaneCode

Nodes = tuple[k.Node, ...]


def with_serial_tail(code: LaneCode, carrying: Collection[Base]) -> LaneCode | None:
    """The tail starts at the first statement that touches these bases. None if no work comes before it."""

    def is_carried(value: k.Expression) -> bool:
        return isinstance(value, k.Lvalue) and value.base in carrying

    at = next((at for at, node in enumerate(code.body) if any(map(is_carried, k.expressions([node])))), None)
    if at is None:
        return code
    before, first = _split(code, code.body[at], lambda value: not any(map(is_carried, k.parts(value))))
    head = (*code.body[:at], *before)
    if not any(isinstance(each, k.Operation | k.Call) for each in k.expressions(head)):
        return None
    return replace(code, body=head, tail=(first, *code.body[at + 1 :]))


def with_watch(code: LaneCode, may_alias: Collection[tuple[Base, Base]]) -> LaneCode | None:
    """Puts every store after the loads that may overlap one, so that a group can still be run again in order.

    Until the overlap is seen, such a load may give a stale number. None unless that can do no harm.
    """
    stored = {each.base for each in _stores(code, code.body)}
    watched = {one for one, other in may_alias if other in stored}

    def is_watched(value: k.Expression) -> bool:
        return isinstance(value, k.Lvalue) and value.base in watched

    at = next((at for at, node in enumerate(code.body) if any(_stores(code, [node]))), len(code.body))
    head, stores = code.body[:at], code.body[at:]
    if stores and any(map(is_watched, k.evaluated(stores[0]))):
        before, first = _split(code, stores[0], lambda value: value.type.kind == "float")
        head, stores = (*head, *before), (first, *stores[1:])
    if watched & stored or any(map(is_watched, k.expressions(stores))) or not _is_harmless(head, is_watched):
        return None
    counters = {loop.var for loop in k.loops(stores)}
    if not all(_is_one_stretch(target, code.lane, counters) for target in _stores(code, stores)):
        return None
    return replace(code, body=head, stores=stores, watched=frozenset(filter(is_watched, k.expressions(head))))


def _stores(code: LaneCode, nodes: Sequence[k.Node]) -> Iterator[k.Lvalue]:
    """The elements of the user's memory that the nodes assign."""
    targets = (node.target for node, _ in k.walk(nodes) if isinstance(node, k.Assign))
    return (each for each in targets if isinstance(each, k.Lvalue) and each.base.symbol not in code.arrays)


def _split(code: LaneCode, node: k.Node, early: Callable[[k.Expression], bool]) -> tuple[Nodes, k.Node]:
    """Moves the largest parts that a statement is sure to evaluate, and that are `early`, into variables."""
    before: list[k.Node] = []
    numbers = count()

    def held(value: k.Expression) -> k.Expression:
        if isinstance(value, k.Variable | k.Constant | k.Affine | k.Macro):
            return value
        if early(value):
            key = f"~{code.lane.key}.early{next(numbers)}"
            variable = k.Variable(Symbol(key, "part", value.type, "local", generated=True))
            before.append(k.Assign(node.line, variable, value))
            return variable
        return within(value)

    def within(value: k.Expression) -> k.Expression:
        match value:
            case k.Operation("?" | "&&" | "||", (first, *others)):
                return replace(value, operands=(held(first), *others))
            case k.Operation() | k.Call():
                return replace(value, operands=tuple(map(held, value.operands)))
            case k.Cast(operand):
                return replace(value, operand=held(operand))
            case k.Lvalue():
                return replace(
                    value, path=tuple(e if isinstance(e, Poly | str) else held(e) for e in value.path)
                )
        return value

    if isinstance(node, k.Assign):
        value, target = held(node.value), within(node.target)
        assert isinstance(target, k.Place)
        node = k.Assign(node.line, target, value)
    elif isinstance(node, k.If):
        node = replace(node, test=held(node.test))
    return tuple(before), node


def _is_harmless(nodes: Sequence[k.Node], is_watched: Callable[[k.Expression], bool]) -> bool:
    """Whether the watched loads feed only floating-point arithmetic: no test, choice, subscript or call."""
    statements, stale = [node for node, _ in k.walk(nodes)], set[Symbol | None]()

    def home(place: k.Expression) -> Symbol | None:
        return place.base.symbol if isinstance(place, k.Lvalue) else getattr(place, "symbol", None)

    def is_stale(value: k.Expression) -> bool:
        return any(is_watched(part) or (home(part) and home(part) in stale) for part in k.parts(value))

    for _ in statements:
        stale |= {
            home(node.target) for node in statements if isinstance(node, k.Assign) and is_stale(node.value)
        }
    if any(isinstance(node, k.If) and is_stale(node.test) for node in statements):
        return False
    stale_values = filter(is_stale, k.expressions(nodes))
    return all(each.type.kind == "float" and _is_arithmetic(each) for each in stale_values)


def _is_arithmetic(value: k.Expression) -> bool:
    return not (isinstance(value, k.Call) or (isinstance(value, k.Operation) and value.operator == "?"))


def _is_one_stretch(target: k.Lvalue, lane: Symbol, counters: Collection[Symbol]) -> bool:
    """Whether the elements of all lanes lie between those of the first and the last."""
    if k.operands(target) or target.base.kind == "rows":
        return False
    steps = [step for step in target.path if isinstance(step, Poly)]
    factors = [step.coefficient(lane) for step in steps]
    rising = all(
        factor is not None and factor.constant is not None and factor.offset >= 0 for factor in factors
    )
    return rising and all(step.symbols.isdisjoint(counters) for step in steps)
