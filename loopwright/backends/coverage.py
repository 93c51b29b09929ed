"""Proves which elements of an array some code overwrites, whatever its data.

Such elements need not be copied to a device, and a buffer that holds them can be stored back whole.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from loopwright.analysis.facts import Facts
from loopwright.backends.kernel_nodes import accesses, loaded
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.ir.ranges import Range

Store = tuple[Poly, tuple[Range, ...]]  # an index, and the loops around it


@dataclass(frozen=True, slots=True)
class Rows:
    """Runs of `width` elements that start `pitch` apart, from `low` to `high`. A single run has no pitch."""

    low: Poly
    high: Poly
    width: Poly
    pitch: Poly | None = None


def certain_stores(nodes: Iterable[ir.Node], array: Symbol, around: tuple[Range, ...] = ()) -> list[Store]:
    """The stores to an array that happen in every iteration of the loops around them."""
    found: list[Store] = []
    for node in nodes:
        match node:
            case ir.Assign(target=ir.Element() as target) if (
                target.array is array and target.flat is not None
            ):
                found.append((target.flat, around))
            case ir.For():
                found += certain_stores(node.body, array, (*around, node.range))
            case ir.If():
                otherwise = certain_stores(node.otherwise, array, around)
                found += [store for store in certain_stores(node.body, array, around) if store in otherwise]
    return found


def assigns_all(nodes: Iterable[ir.Node], array: Symbol, low: Poly, high: Poly, facts: Facts) -> bool:
    """Whether the nodes store to every element from `low` to `high`."""
    runs = _runs(certain_stores(nodes, array), facts)
    return any(facts.imply(low - start) and facts.imply(start + width - 1 - high) for start, width, _ in runs)


def first_overwritten(nodes: Sequence[ir.Node], array: Symbol, facts: Facts) -> Iterator[Rows]:
    """The rows that the first node to touch the array stores to, if it reads no old value."""
    for node in nodes:
        touched = [element for element, _ in accesses([node]) if element.array is array]
        if not touched:
            continue
        if array not in loaded([node]) or (len(set(touched)) == 1 and _starts_by_storing(node, array)):
            yield from _rows(certain_stores([node], array), facts)
        return


def overwritten(kernel: Kernel, array: Array) -> Rows | None:
    """The rows that the kernel overwrites, where a device needs none of the array's old values.

    They are all of the array, or else the only part of it that the kernel touches.
    """
    indices = {element.flat for element, _ in accesses(kernel.body) if element.array is array.symbol}
    stores = certain_stores(kernel.body, array.symbol)
    for rows in first_overwritten(kernel.body, array.symbol, Facts(kernel.facts)):
        if (rows.low, rows.high) != (array.low, array.high):
            continue
        if rows.pitch is None or (len(set(stores)) == 1 and indices == {stores[0][0]}):
            return rows
    return None


def written_whole(kernel: Kernel, array: Array) -> bool:
    """Whether the kernel stores to every element, sooner or later."""
    found = _rows(certain_stores(kernel.body, array.symbol), Facts(kernel.facts))
    return any((rows.low, rows.high, rows.pitch) == (array.low, array.high, None) for rows in found)


def _starts_by_storing(node: ir.Node, array: Symbol) -> bool:
    """Whether each element is stored first, as by `c[i][j] = 0` before `c[i][j] += ...`."""
    if isinstance(node, ir.For):
        first = next(n for n in node.body if any(e.array is array for e, _ in accesses([n])))
        moves = any(e.flat and node.var in e.flat.symbols for e, _ in accesses([first]) if e.array is array)
        return moves and _starts_by_storing(first, array)
    return isinstance(node, ir.Assign) and array not in loaded([node])


def _rows(stores: Sequence[Store], facts: Facts) -> Iterator[Rows]:
    """What each store covers, where that is one run or evenly spaced runs."""
    for start, width, others in _runs(stores, facts):
        match others:
            case []:
                yield Rows(start, start + width - 1, width)
            case [(pitch, count)] if width != ONE and pitch.invariant and facts.imply(pitch):
                yield Rows(start, start + pitch * (count - 1) + width - 1, width, pitch)


def _runs(stores: Sequence[Store], facts: Facts) -> Iterator[tuple[Poly, Poly, list[tuple[Poly, Poly]]]]:
    """For each store: the start and the length of a run without gaps that it writes, and its other strides.

    A loop lengthens the run where its stride equals the length so far, as the digits of a number do.
    """
    for index, ranges in stores:
        if not (lattice := _lattice(index, ranges, facts)):
            continue
        start, axes = lattice
        # Stores to neighbouring elements, such as a pixel's colours, are the lowest digit.
        width = Poly.of(next(n for n in range(1, len(stores) + 1) if (index + n, ranges) not in stores))
        while axis := next((each for each in axes if each[0] in (width, -width)), None):
            axes.remove(axis)
            stride, count = axis
            if stride != width:
                start += stride * (count - 1)
            width *= count
        yield start, width, axes


def _lattice(
    index: Poly, ranges: Sequence[Range], facts: Facts
) -> tuple[Poly, list[tuple[Poly, Poly]]] | None:
    """The index at the loops' low ends, and the stride and trip count of each loop that moves the index.

    None where a loop may be empty or varies in length, or the index is not linear.
    """
    axes = []
    for each in reversed(ranges):
        stride = index.coefficient(each.var)
        if stride is None or not each.span.invariant or not facts.imply(each.span):
            return None
        if stride != ZERO:
            if abs(each.step) != 1:
                return None
            axes.append((stride, each.span + 1))
            index = index.substitute({each.var: each.low})
    return index, axes
