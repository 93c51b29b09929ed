"""Finds the elements of an array that some code is certain to overwrite before it reads any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopwright.analysis.facts import Facts
from loopwright.backends.gpu.nests import accesses, loaded
from loopwright.backends.stores import Store, certain_stores
from loopwright.ir import kernel as k
from loopwright.ir.poly import ZERO, Poly, Symbol


@dataclass(frozen=True, slots=True)
class Rows:
    """Runs of `width` elements that start `pitch` apart, from `low` to `high`. A single run has no pitch."""

    low: Poly
    high: Poly
    width: Poly
    pitch: Poly | None = None


def first_overwritten(nodes: Sequence[k.Node], array: Symbol, facts: Facts) -> Iterator[Rows]:
    """What the first of the nodes that touches the array stores to, where it reads none of the old values."""
    for node in nodes:
        touched = [element for element, _ in accesses([node]) if element.array is array]
        if not touched:
            continue
        if array not in loaded([node]) or (len(set(touched)) == 1 and _starts_by_storing(node, array)):
            stores = certain_stores([node], array)
            yield from filter(None, (_rows(store, stores, facts) for store in stores))
        return


def overwritten(kernel: k.Kernel, array: k.Array) -> Rows | None:
    """Where the device needs none of the array's old values: all of it, or the only rows that it touches."""
    indices = {element.flat for element, _ in accesses(kernel.body) if element.array is array.symbol}
    stores = certain_stores(kernel.body, array.symbol)
    for rows in first_overwritten(kernel.body, array.symbol, Facts(kernel.facts)):
        if (rows.low, rows.high) != (array.low, array.high):
            continue
        if rows.pitch is None or (len(set(stores)) == 1 and indices == {stores[0][0]}):
            return rows
    return None


def written_whole(kernel: k.Kernel, array: k.Array) -> bool:
    """Whether the kernel stores to every element, sooner or later."""
    stores, facts = certain_stores(kernel.body, array.symbol), Facts(kernel.facts)
    found = filter(None, (_rows(store, stores, facts) for store in stores))
    return any((rows.low, rows.high, rows.pitch) == (array.low, array.high, None) for rows in found)


def _starts_by_storing(node: k.Node, array: Symbol) -> bool:
    """As `c[i][j] = 0` does before a loop of `c[i][j] += ...`."""
    if isinstance(node, k.For):
        first = next(n for n in node.body if any(e.array is array for e, _ in accesses([n])))
        moves = any(e.flat and node.var in e.flat.symbols for e, _ in accesses([first]) if e.array is array)
        return moves and _starts_by_storing(first, array)
    return isinstance(node, k.Assign) and array not in loaded([node])


def _rows(store: Store, stores: Sequence[Store], facts: Facts) -> Rows | None:
    """The counters must be the digits of one number. The highest may leave gaps, which makes rows."""
    index, around = store
    ranges = [loop.range for loop in around]
    if not all(r.first.invariant and r.last.invariant and facts.imply(r.span) for r in ranges):
        return None
    # Stores to neighbouring elements, as of a pixel's colours, are the lowest digit.
    width = Poly.of(next(n for n in range(1, len(stores) + 2) if (index + n, around) not in stores))
    digits = [r for r in ranges if r.var in index.symbols]
    if any(abs(digit.step) != 1 for digit in digits):
        return None
    while digit := next((r for r in digits if index.coefficient(r.var) in (width, -width)), None):
        index = index.substitute(
            {digit.var: digit.low if index.coefficient(digit.var) == width else digit.high}
        )
        width *= digit.span + 1
        digits.remove(digit)
    if not digits:
        return Rows(index, index + width - 1, width)
    pitch = index.coefficient(digits[0].var) or ZERO
    if digits[1:] or width.constant == 1 or pitch == ZERO or not facts.imply(pitch):
        return None
    low = index.substitute({digits[0].var: digits[0].low})
    return Rows(low, low + pitch * digits[0].span + width - 1, width, pitch)
