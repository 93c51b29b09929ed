"""Does the lanes' integer arithmetic in 8 or 16 bits where the result is the same, so that more lanes fit.

The low bits of a sum or a product depend on no higher ones, so such arithmetic may wrap around. A comparison,
a division or a subscript needs the whole value, whose range must then fit. It is all or nothing: one wider
value would set the number of lanes in a vector anyway.
"""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, converted
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import CType
from loopwright.transform.lanes.divergence import Divergence
from loopwright.transform.lanes.value_ranges import Bounds, ValueRanges, fits

Low = tuple[ir.Expression, int]  # an unsigned value, and how many of its low bits are those of the original


class _TooWide(Exception):
    pass


def narrowed(body: Sequence[ir.Node], divergence: Divergence) -> tuple[ir.Node, ...] | None:
    """None where the lanes need `int` or more. Unlike C's, the new operations are not promoted to `int`."""
    if any(each.type.kind != "int" and divergence.varies(each) for each in ir.expressions(body)):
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
        self._unsigned, self._signed = (ir.NUMBERS[CType("int", size, signed)] for signed in (False, True))
        self._size, self._bits, self._divergence, self._range = size, 8 * size, divergence, ranges.of
        wide = (symbol for symbol in divergence.varying if symbol.type.size > size)
        self._homes = {symbol: ir.Variable(replace(symbol, type=self._unsigned)) for symbol in wide}
        self._valid: dict[Symbol, int] = dict.fromkeys(self._homes, self._bits)  # after any assignment

    def whole(self, body: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
        while True:
            before, result = dict(self._valid), self._block(body)
            if self._valid == before:
                return result

    def _block(self, nodes: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
        return tuple(self._statement(node) for node in nodes if id(node) not in self._divergence.unread)

    def _statement(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.If():
                return ir.If(
                    node.line, self._test(node.test), self._block(node.body), self._block(node.otherwise)
                )
            case ir.For() | ir.Repeat():
                return replace(node, body=self._block(node.body))
            case ir.Assign(line, ir.Variable(symbol), value) if symbol in self._homes:
                value, valid = self._low(value)
                self._valid[symbol] = min(self._valid[symbol], valid)
                return ir.Assign(line, self._homes[symbol], value)
            case ir.Assign(line, target, value) if any(map(self._divergence.varies, (target, value))):
                while isinstance(value, ir.Cast) and value.operand.type.kind == "int":
                    if value.operand.type.size <= target.type.size:
                        break
                    value = value.operand
                place = self._element(target) if isinstance(target, ir.Lvalue) else target
                return ir.Assign(line, place, self._truncated(value, target.type))
        return node

    def _truncated(self, value: ir.Expression, ctype: CType) -> ir.Expression:
        if value.type == ctype and isinstance(value, ir.Variable | ir.Lvalue) and ctype.size <= self._size:
            return self._element(value) if isinstance(value, ir.Lvalue) else value
        low, valid = self._low(value)
        if valid < 8 * ctype.size:
            raise _TooWide
        return converted(low, ctype)

    def _element(self, value: ir.Lvalue) -> ir.Lvalue:
        """Subscripts are scalar code, which keeps its types."""

        def restored(old: ir.Expression) -> ir.Expression:
            narrow = isinstance(old, ir.Variable) and old.symbol in self._homes
            return converted(self._exact(old), old.type) if narrow else old

        steps = (step if isinstance(step, Poly | str) else ir.mapped(step, restored) for step in value.path)
        return replace(value, path=tuple(steps))

    def _holding(self, *ranges: Bounds) -> CType | None:
        types = (self._unsigned, self._signed)
        return next((ctype for ctype in types if all(fits(bounds, ctype) for bounds in ranges)), None)

    def _exact(self, value: ir.Expression, *others: Bounds) -> ir.Expression:
        """The whole value, in a type that holds the other ranges too."""
        ctype, (low, valid) = self._holding(self._range(value), *others), self._low(value)
        if ctype is None or valid < self._bits:
            raise _TooWide
        return converted(low, ctype)

    def _test(self, value: ir.Expression) -> ir.Expression:
        if not self._divergence.varies(value):
            return value
        match value:
            case ir.Operation("!" | "&&" | "||" as operator, operands):
                return ir.Operation(operator, tuple(map(self._test, operands)), self._unsigned)
            case ir.Operation(operator, (left, right)) if operator in ir.COMPARISONS:
                ranges = self._compared_range(left, right), self._compared_range(right, left)
                sides = (
                    self._compared(side, own, ranges) for side, own in zip((left, right), ranges, strict=True)
                )
                return ir.Operation(operator, tuple(sides), self._unsigned)
        return self._exact(value)

    def _compared_range(self, value: ir.Expression, other: ir.Expression) -> Bounds:
        """A threshold that all lanes share may be clamped to just beyond the range of the other side."""
        if value.type.kind != "int":
            raise _TooWide
        own, (low, high) = self._range(value), self._range(other)
        if self._divergence.varies(value):
            return own
        return min(max(own[0], low - 1), high + 1), min(max(own[1], low - 1), high + 1)

    def _compared(self, value: ir.Expression, own: Bounds, ranges: Sequence[Bounds]) -> ir.Expression:
        if own == self._range(value):
            return self._exact(value, *ranges)
        if (ctype := self._holding(*ranges)) is None:
            raise _TooWide
        low, high = (ir.Constant(end, value.type) for end in own)
        below = ir.Operation("?", (binary(">=", value, high), high, value), value.type)
        return converted(ir.Operation("?", (binary("<=", value, low), low, below), value.type), ctype)

    def _low(self, value: ir.Expression) -> Low:
        own, bits = self._unsigned, self._bits
        if value.type.kind != "int":
            raise _TooWide
        if not self._divergence.varies(value):
            return converted(value, own), bits
        match value:
            case ir.Variable(symbol) if symbol in self._homes:
                return self._homes[symbol], self._valid[symbol]
            case ir.Variable() | ir.Lvalue() if value.type.size <= self._size:
                return converted(self._truncated(value, value.type), own), bits
            case ir.Affine(poly):
                return ir.Affine(poly, own), bits
            case ir.Cast(operand) if value.type.size >= self._size or fits(self._range(operand), value.type):
                return self._low(operand)
            case ir.Cast(operand):
                return converted(self._truncated(operand, value.type), own), bits
            case ir.Call("abs", (operand,)):
                whole = self._exact(operand, (-1, 0))
                negative, low = (
                    ir.Operation("<", (whole, ir.Constant(0, whole.type)), own),
                    converted(whole, own),
                )
                return ir.Operation("?", (negative, ir.Operation("-", (low,), own), low), own), bits
            case ir.Operation(operator) if operator in ir.LOGICAL:
                return self._test(value), bits
            case ir.Operation("?", (test, yes, no)):
                (yes, one), (no, other) = self._low(yes), self._low(no)
                return ir.Operation("?", (self._test(test), yes, no), own), min(one, other)
            case ir.Operation("<<" | ">>" | "/" | "%" as operator, (left, right)):
                return self._by_constant(operator, left, right)
            case ir.Operation(operator, operands):
                lows, valid = zip(*map(self._low, operands), strict=True)
                # A mask clears the bits that are not known.
                least, most = self._range(operands[-1])
                cleared = operator == "&" and valid[-1] == bits and least >= 0 and most < 1 << min(valid)
                return ir.Operation(operator, lows, own), bits if cleared else min(valid)
        raise _TooWide

    def _by_constant(self, operator: str, left: ir.Expression, right: ir.Expression) -> Low:
        own, bits, (number, most) = self._unsigned, self._bits, self._range(right)
        divides = operator in ("/", "%")
        shared = not self._divergence.varies(left)  # scalar code would promote it to `int` again
        if shared or number != most or not (number > 0 if divides else 0 <= number < bits):
            raise _TooWide
        low, valid = self._low(left)
        ctype = self._holding(self._range(left), (number, number))
        if operator != "<<" and ctype and valid == bits:
            operands = converted(low, ctype), ir.Constant(number, ctype)
            return converted(ir.Operation(operator, operands, ctype), own), bits
        if divides:
            raise _TooWide
        valid = min(bits, valid + number) if operator == "<<" else max(0, valid - number)
        return ir.Operation(operator, (low, ir.Constant(number, own)), own), valid
