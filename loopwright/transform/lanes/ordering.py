"""Keeps the order between lanes whose iterations depend on each other, or may.

Where the dependences are certain, the statements that carry them run for one lane after another, once the
rest has run in vectors. Where a load only may overlap a store, the lanes watch for that as they go.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

from loopwright.ir import typed_code as ir
from loopwright.ir.memory import Base
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import CType
from loopwright.transform.lanes.first_uses import with_sure_loads
from loopwright.transform.lanes.lane_code import LaneCode

Nodes = tuple[ir.Node, ...]


def with_serial_tail(code: LaneCode, carrying: Collection[Base]) -> LaneCode | None:
    """The tail starts at the first statement that touches these bases. None if no work comes before it."""

    def is_carried(value: ir.Expression) -> bool:
        return isinstance(value, ir.Lvalue) and value.base in carrying

    at = next((at for at, node in enumerate(code.body) if any(map(is_carried, ir.expressions([node])))), None)
    if at is None:
        return code
    before, first = _split(code, code.body[at], lambda value: not any(map(is_carried, ir.parts(value))))
    head = (*code.body[:at], *before)
    if not any(isinstance(each, ir.Operation | ir.Call) for each in ir.expressions(head)):
        return None
    return replace(code, body=head, tail=(first, *code.body[at + 1 :]))


def with_watch(code: LaneCode, may_alias: Collection[tuple[Base, Base]]) -> LaneCode | None:
    """Puts every store after the loads that may overlap one, so that a group can still be run again in order.

    None where that cannot be done, or the stores do not lie in known stretches of memory.
    """
    stored = {each.base for each in _stores(code, code.body)}
    watched = {one for one, other in may_alias if other in stored}

    def is_watched(value: ir.Expression) -> bool:
        return isinstance(value, ir.Lvalue) and value.base in watched

    at = next((at for at, node in enumerate(code.body) if any(_stores(code, [node]))), len(code.body))
    head, stores = code.body[:at], code.body[at:]
    if watched & stored or any(map(is_watched, ir.expressions(stores))):
        return None
    counters = {loop.var for loop in ir.loops(stores)}
    if not all(_is_one_stretch(target, code.lane, counters) for target in _stores(code, stores)):
        return None
    loads, variable = frozenset(filter(is_watched, ir.expressions(head))), _new_variables(code, "watched")

    def sure(nodes: Sequence[ir.Node]) -> Iterator[ir.Node]:
        """A load is tested before its statement, so it must not stand in an arm that may be skipped."""
        for node in (each for old in nodes for each in with_sure_loads(old, loads, variable)):
            node = replace(node, otherwise=tuple(sure(node.otherwise))) if isinstance(node, ir.If) else node
            yield (
                node if isinstance(node, ir.Assign | ir.Break) else replace(node, body=tuple(sure(node.body)))
            )

    if not loads:
        return code
    head = tuple(sure(head))
    return replace(
        code, body=head, stores=stores, watched=frozenset(filter(is_watched, ir.expressions(head)))
    )


def _new_variables(code: LaneCode, kind: str) -> Callable[[str, CType], ir.Variable]:
    keys = (f"~{code.lane.key}.{kind}{number}" for number in count())
    return lambda name, ctype: ir.Variable(Symbol(next(keys), name, ctype, "local", generated=True))


def _stores(code: LaneCode, nodes: Sequence[ir.Node]) -> Iterator[ir.Lvalue]:
    """The elements of the user's memory that the nodes assign."""
    targets = (node.target for node, _ in ir.walk(nodes) if isinstance(node, ir.Assign))
    return (each for each in targets if isinstance(each, ir.Lvalue) and each.base.symbol not in code.arrays)


def _split(code: LaneCode, node: ir.Node, early: Callable[[ir.Expression], bool]) -> tuple[Nodes, ir.Node]:
    """Moves the largest parts that a statement is sure to evaluate, and that are `early`, into variables."""
    before: list[ir.Node] = []
    new_variable = _new_variables(code, "early")

    def held(value: ir.Expression) -> ir.Expression:
        if isinstance(value, ir.Variable | ir.Constant | ir.Affine | ir.Macro):
            return value
        if early(value):
            variable = new_variable("part", value.type)
            before.append(ir.Assign(node.line, variable, value))
            return variable
        return within(value)

    def within(value: ir.Expression) -> ir.Expression:
        if isinstance(value, ir.Operation) and value.operator in ("?", "&&", "||"):
            return replace(value, operands=(held(value.operands[0]), *value.operands[1:]))
        return ir.with_operands(value, held)

    if isinstance(node, ir.Assign):
        value, target = held(node.value), within(node.target)
        assert isinstance(target, ir.Place)
        node = ir.Assign(node.line, target, value)
    elif isinstance(node, ir.If):
        node = replace(node, test=held(node.test))
    return tuple(before), node


def _is_one_stretch(target: ir.Lvalue, lane: Symbol, counters: Collection[Symbol]) -> bool:
    """Whether the elements of all lanes lie between those of the first and the last."""
    if ir.operands(target) or target.base.kind == "rows":
        return False
    steps = [step for step in target.path if isinstance(step, Poly)]
    factors = [step.coefficient(lane) for step in steps]
    rising = all(
        factor is not None and factor.constant is not None and factor.offset >= 0 for factor in factors
    )
    return rising and all(step.symbols.isdisjoint(counters) for step in steps)
