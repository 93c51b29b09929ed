"""Bounds on the integers of typed code, by interval arithmetic."""

from collections.abc import Sequence
from itertools import product

from loopwright.ir import typed_code as ir
from loopwright.ir.counting import leaves_early
from loopwright.ir.poly import Symbol, folded
from loopwright.ir.types import CType

Bounds = tuple[int, int]
State = dict[Symbol, Bounds]  # a variable that is missing may have any value
_MOST_STATEMENTS = 4_000  # to follow loops through iteration by iteration


def fits(bounds: Bounds, ctype: CType) -> bool:
    return ctype.minimum <= bounds[0] and bounds[1] <= ctype.maximum


class ValueRanges:
    def __init__(self, body: Sequence[ir.Node]) -> None:
        self._found: dict[int, Bounds] = {}
        self._left = _MOST_STATEMENTS
        self._block(body, {})

    def of(self, value: ir.Expression) -> Bounds:
        """Holds whenever the original evaluates this very expression of the body."""
        return self._found.get(id(value), (value.type.minimum, value.type.maximum))

    def _block(self, nodes: Sequence[ir.Node], state: State) -> State:
        state = dict(state)
        for node in nodes:
            self._left -= 1
            match node:
                case ir.Assign(_, target, value):
                    self._value(target, state)
                    bounds = self._value(value, state)
                    if isinstance(target, ir.Variable):
                        state[target.symbol] = bounds
                case ir.If():
                    self._value(node.test, state)
                    state = _joined(self._block(node.body, state), self._block(node.otherwise, state))
                case ir.For() | ir.Repeat():
                    state = self._loop(node, state)
        return state

    def _loop(self, loop: ir.For | ir.Repeat, state: State) -> State:
        early = leaves_early(loop.body)
        trips = loop.range.trips if isinstance(loop, ir.For) and not early else None
        if trips is not None and trips <= self._left:
            for _ in range(trips):
                state = self._block(loop.body, state)
            return state
        # A running maximum settles after one iteration. What still grows then may take any value.
        if not early and self._left > 0:
            state = _joined(state, self._block(loop.body, state))
            while (after := _joined(state, self._block(loop.body, state))) != state:
                state = {symbol: bounds for symbol, bounds in after.items() if state[symbol] == bounds}
            return state
        targets = {node.target for node, _ in ir.walk(loop.body) if isinstance(node, ir.Assign)}
        state = {symbol: bounds for symbol, bounds in state.items() if ir.Variable(symbol) not in targets}
        self._block(loop.body, state)
        return state

    def _value(self, value: ir.Expression, state: State) -> Bounds:
        given = [self._value(operand, state) for operand in ir.operands(value)]
        if value.type.kind != "int":
            return 0, 0
        integers = all(operand.type.kind == "int" for operand in ir.operands(value))
        bounds = state.get(value.symbol) if isinstance(value, ir.Variable) else None
        bounds = bounds or (_result(value, given) if integers else None)
        if bounds is None or not fits(bounds, value.type):
            bounds = value.type.minimum, value.type.maximum
        self._found[id(value)] = _hull(bounds, self._found.get(id(value), bounds))
        return bounds


def _result(value: ir.Expression, given: Sequence[Bounds]) -> Bounds | None:
    """Before any wrapping around."""
    match value, given:
        case ir.Constant(number), _:
            return int(number), int(number)
        case ir.Affine(poly), _ if poly.constant is not None:
            return poly.offset, poly.offset
        case ir.Cast(), [bounds]:
            return bounds
        case ir.Call("abs"), [(low, high)] if low > value.type.minimum:
            return 0, max(-low, high)
        case ir.Operation(operator), _ if operator in ir.LOGICAL:
            return 0, 1
        case ir.Operation("?"), [_, yes, no]:
            return _hull(yes, no)
        case ir.Operation("-" | "~" as operator), [(low, high)]:
            return -high - (operator == "~"), -low - (operator == "~")
        case ir.Operation("&"), [left, right] if max(left[0], right[0]) >= 0:
            return 0, min(high for low, high in (left, right) if low >= 0)
        case ir.Operation("|" | "^"), [left, right] if min(left[0], right[0]) >= 0:
            return 0, (1 << max(left[1], right[1]).bit_length()) - 1
        case ir.Operation("%"), [left, right] if right[0] > 0:
            return (0 if left[0] >= 0 else 1 - right[1]), right[1] - 1
        case ir.Operation(operator), [left, right] if (
            operator in ("+", "-", "*")
            or (operator == "/" and right[0] > 0)
            or (operator in ("<<", ">>") and 0 <= right[0] <= right[1] < 8 * value.type.size)
        ):
            corners = [folded(operator, a, b) or 0 for a, b in product(left, right)]
            return min(corners), max(corners)
    return None


def _hull(one: Bounds, other: Bounds) -> Bounds:
    return min(one[0], other[0]), max(one[1], other[1])


def _joined(one: State, other: State) -> State:
    return {symbol: _hull(bounds, other[symbol]) for symbol, bounds in one.items() if symbol in other}
