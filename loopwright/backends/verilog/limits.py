"""What a module is built for: integers alone, and sizes and addresses of so many bits."""

from collections.abc import Mapping
from functools import reduce

from loopwright.backends.verilog.values import Span
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import Atom, Poly, Symbol, symbols_of, truncated
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal

SIDE_BITS, LENGTH_BITS = 16, 24  # of a size that multiplies another, and of any other size or an address


def check_buildable(kernel: Kernel) -> None:
    for node, _ in ir.walk(kernel.body):
        used = [*([node.target] if isinstance(node, ir.Assign) else []), *ir.evaluated(node)]
        if real := next((each for each in used if each.type.kind == "float"), None):
            named = (
                f"`{ir.symbol_of(real).name}`" if isinstance(real, ir.Variable | ir.Element) else "a value"
            )
            reason = f"{named} is a `{real.type.name}`, and the open FPGA flow has no floating point"
            raise Refusal(node.line, reason, "use fixed-point integers, or the HLS output")
        for array in (each.array for each in used if isinstance(each, ir.Element)):
            if kernel.array(array) is None and array.type.count is None:
                reason = f"the local array `{array.name}` has no constant length, so no memory can be built"
                raise Refusal(node.line, reason, "give it a constant length")


class Limits:
    """The ranges that a module's inputs may have. They are widened if the call at `sizes` needs that."""

    def __init__(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> None:
        self._facts, self._sizes = kernel.facts, sizes
        polys = [end for loop in ir.loops(kernel.body) for end in (loop.range.first, loop.range.last)]
        polys += [e.flat for e in ir.expressions(kernel.body) if isinstance(e, ir.Element) and e.flat]
        polys += [end for array in kernel.arrays for end in (array.low, array.high)]
        monomials = [monomial for poly in polys for monomial in poly.terms]
        sides = {s for monomial in monomials if monomial[1:] for atom in monomial for s in symbols_of(atom)}
        used = {symbol for poly in polys for symbol in poly.symbols}
        self.spans: dict[Symbol, Span] = {}  # of the arguments, and later of counters too
        for symbol in kernel.scalars:
            low, high = symbol.type.minimum, symbol.type.maximum
            if symbol in used:
                bits = max(SIDE_BITS if symbol in sides else LENGTH_BITS, sizes.get(symbol, 0).bit_length())
                low, high = max(low, -(1 << bits)), min(high, (1 << bits) - 1)
            for fact in kernel.facts:
                if (above := (fact - symbol).constant) is not None:
                    low = min(max(low, -above), high)
                elif (below := (fact + symbol).constant) is not None:
                    high = max(min(high, below), low)
            self.spans[symbol] = Span(low, high)

    def span(self, poly: Poly) -> Span:
        total = Span(0, 0)
        for monomial, factor in poly.terms.items():
            term = Span(factor, factor)
            for atom in monomial:
                term = term.corners(self._atom(atom), int.__mul__)
            total = total.corners(term, int.__add__)
        return total

    def _atom(self, atom: Atom) -> Span:
        if isinstance(atom, Symbol):
            return self.spans.get(atom) or Span.of(atom.type)
        spans = list(map(self.span, atom.operands))
        if atom.kind == "rem":
            return Span((1 - spans[1].high) * spans[0].signed, spans[1].high - 1)
        if atom.kind == "div":
            return spans[0].corners(spans[1], truncated)
        return reduce(lambda a, b: a.corners(b, min if atom.kind == "min" else max), spans)

    def runs(self, bounds: Range) -> bool:
        """Whether the loop is sure to have an iteration."""
        return all(
            any(self.span(gap - fact).low >= 0 for fact in (Poly.of(0), *self._facts))
            for gap in bounds.span.alternatives("min")
        )

    def address_bits(self, array: Array) -> int:
        last = array.high - array.low
        now = int(last.evaluate(self._sizes)) if last.symbols <= self._sizes.keys() else 0
        return max(min(self.span(last).high.bit_length(), max(LENGTH_BITS, now.bit_length())), 1)
