"""Does the lanes' integer arithmetic in 8 or 16 bits where the result is the same, so that more lanes fit.

The low bits of a sum or a product depend on no higher ones, so such arithmetic may wrap around. A comparison,
a division or a subscript needs the whole value, whose range must then fit. It is all or nothing: one wider
value would set the number of lanes in a vector anyway.
"""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.ir import kernel as k
from loopwright.ir.builder import binary, converted
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import CType
from loopwright.transform.lanes.divergence import Divergence
from loopwright.transform.lanes.value_ranges import Bounds, ValueRanges, fits

Low = tuple[k.Expression, int]  # an unsigned value, and how many of its low bits are those of the original


class _TooWide(Exception):
    pass


def narrowed(body: Sequence[k.Node], divergence: Divergence) -> tuple[k.Node, ...] | None:
    """None where the lanes need `int` or more. Unlike C's, the new operations are not promoted to `int`."""
    if any(each.type.kind != "int" and divergence.varies(each) for each in k.expressions(body)):
        return None
    ranges = ValueRanges(body)
    for size in (1, 2):
        try:
            return _Narrowing(size, divergence, ranges).whole(body)
        except _TooWide:
            continue
    return None


class _Narrowing:
    def __init__(self, size: int, divergence: Divergence, ranges: ValueRanges) -> None:
        self._unsigned, self._signed = (k.NUMBERS[CType("int", size, signed)] for signed in (False, True))
        self._size, self._bits, self._divergence, self._range = size, 8 * size, divergence, ranges.of
        wide = (symbol for symbol in divergence.varying if symbol.type.size > size)
        self._homes = {symbol: k.Variable(replace(symbol, type=self._unsigned)) for symbol in wide}
        self._valid: dict[Symbol, int] = dict.fromkeys(self._homes, self._bits)  # after any assignment

    def whole(self, body: Sequence[k.Node]) -> tuple[k.Node, ...]:
        while True:
            before, result = dict(self._valid), self._block(body)
            if self._valid == before:
                return result

    def _block(self, nodes: Sequence[k.Node]) -> tuple[k.Node, ...]:
        return tuple(self._statement(node) for node in nodes if id(node) not in self._divergence.unread)

    def _statement(self, node: k.Node) -> k.Node:
        match node:
            case k.If():
                return k.If(
                    node.line, self._test(node.test), self._block(node.body), self._block(node.otherwise)
                )
            case k.For() | k.Repeat():
                return replace(node, body=self._block(node.body))
            case k.Assign(line, k.Variable(symbol), value) if symbol in self._homes:
                value, valid = self._low(value)
                self._valid[symbol] = min(self._valid[symbol], valid)
                return k.Assign(line, self._homes[symbol], value)
            case k.Assign(line, target, value) if any(map(self._divergence.varies, (target, value))):
                while isinstance(value, k.Cast) and value.operand.type.kind == "int":
                    if value.operand.type.size <= target.type.size:
                        break
                    value = value.operand
                place = self._element(target) if isinstance(target, k.Lvalue) else target
                return k.Assign(line, place, self._truncated(value, target.type))
        return node

    def _truncated(self, value: k.Expression, ctype: CType) -> k.Expression:
        if value.type == ctype and isinstance(value, k.Variable | k.Lvalue) and ctype.size <= self._size:
            return self._element(value) if isinstance(value, k.Lvalue) else value
        low, valid = self._low(value)
        if valid < 8 * ctype.size:
            raise _TooWide
        return converted(low, ctype)

    def _element(self, value: k.Lvalue) -> k.Lvalue:
        """Subscripts are scalar code, which keeps its types."""

        def restored(old: k.Expression) -> k.Expression:
            narrow = isinstance(old, k.Variable) and old.symbol in self._homes
            return converted(self._exact(old), old.type) if narrow else old

        steps = (step if isinstance(step, Poly | str) else k.mapped(step, restored) for step in value.path)
        return replace(value, path=tuple(steps))

    def _holding(self, *ranges: Bounds) -> CType | None:
        types = (self._unsigned, self._signed)
        return next((ctype for ctype in types if all(fits(bounds, ctype) for bounds in ranges)), None)

    def _exact(self, value: k.Expression, *others: Bounds) -> k.Expression:
        """The whole value, in a type that holds the other ranges too."""
        ctype, (low, valid) = self._holding(self._range(value), *others), self._low(value)
        if ctype is None or valid < self._bits:
            raise _TooWide
        return converted(low, ctype)

    def _test(self, value: k.Expression) -> k.Expression:
        if not self._divergence.varies(value):
            return value
        match value:
            case k.Operation("!" | "&&" | "||" as operator, operands):
                return k.Operation(operator, tuple(map(self._test, operands)), self._unsigned)
            case k.Operation(operator, (left, right)) if operator in k.COMPARISONS:
                ranges = self._compared_range(left, right), self._compared_range(right, left)
                sides = (
                    self._compared(side, own, ranges) for side, own in zip((left, right), ranges, strict=True)
                )
                return k.Operation(operator, tuple(sides), self._unsigned)
        return self._exact(value)

    def _compared_range(self, value: k.Expression, other: k.Expression) -> Bounds:
        """A threshold that all lanes share may be clamped to just beyond the range of the other side."""
        if value.type.kind != "int":
            raise _TooWide
        own, (low, high) = self._range(value), self._range(other)
        if self._divergence.varies(value):
            return own
        return min(max(own[0], low - 1), high + 1), min(max(own[1], low - 1), high + 1)

    def _compared(self, value: k.Expression, own: Bounds, ranges: Sequence[Bounds]) -> k.Expression:
        if own == self._range(value):
            return self._exact(value, *ranges)
        if (ctype := self._holding(*ranges)) is None:
            raise _TooWide
        low, high = (k.Constant(end, value.type) for end in own)
        below = k.Operation("?", (binary(">=", value, high), high, value), value.type)
        return converted(k.Operation("?", (binary("<=", value, low), low, below), value.type), ctype)

    def _low(self, value: k.Expression) -> Low:
        own, bits = self._unsigned, self._bits
        if value.type.kind != "int":
            raise _TooWide
        if not self._divergence.varies(value):
            return converted(value, own), bits
        match value:
            case k.Variable(symbol) if symbol in self._homes:
                return self._homes[symbol], self._valid[symbol]
            case k.Variable() | k.Lvalue() if value.type.size <= self._size:
                return converted(self._truncated(value, value.type), own), bits
            case k.Affine(poly):
                return k.Affine(poly, own), bits
            case k.Cast(operand) if value.type.size >= self._size or fits(self._range(operand), value.type):
                return self._low(operand)
            case k.Cast(operand):
                return converted(self._truncated(operand, value.type), own), bits
            case k.Call("abs", (operand,)):
                whole = self._exact(operand, (-1, 0))
                negative, low = (
                    k.Operation("<", (whole, k.Constant(0, whole.type)), own),
                    converted(whole, own),
                )
                return k.Operation("?", (negative, k.Operation("-", (low,), own), low), own), bits
            case k.Operation(operator) if operator in k.LOGICAL:
                return self._test(value), bits
            case k.Operation("?", (test, yes, no)):
                (yes, one), (no, other) = self._low(yes), self._low(no)
                return k.Operation("?", (self._test(test), yes, no), own), min(one, other)
            case k.Operation("<<" | ">>" | "/" | "%" as operator, (left, right)):
                return self._by_constant(operator, left, right)
            case k.Operation(operator, operands):
                lows, valid = zip(*map(self._low, operands), strict=True)
                # A mask clears the bits that are not known.
                least, most = self._range(operands[-1])
                cleared = operator == "&" and valid[-1] == bits and least >= 0 and most < 1 << min(valid)
                return k.Operation(operator, lows, own), bits if cleared else min(valid)
        raise _TooWide

    def _by_constant(self, operator: str, left: k.Expression, right: k.Expression) -> Low:
        own, bits, (number, most) = self._unsigned, self._bits, self._range(right)
        divides = operator in ("/", "%")
        shared = not self._divergence.varies(left)  # scalar code would promote it to `int` again
        if shared or number != most or not (number > 0 if divides else 0 <= number < bits):
            raise _TooWide
        low, valid = self._low(left)
        ctype = self._holding(self._range(left), (number, number))
        if operator != "<<" and ctype and valid == bits:
            operands = converted(low, ctype), k.Constant(number, ctype)
            return converted(k.Operation(operator, operands, ctype), own), bits
        if divides:
            raise _TooWide
        valid = min(bits, valid + number) if operator == "<<" else max(0, valid - number)
        return k.Operation(operator, (low, k.Constant(number, own)), own), valid
