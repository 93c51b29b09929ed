"""Queries and constructors for a kernel's nodes, which several back ends share."""

from collections.abc import Iterable, Mapping

from loopwright.ir import kernel as k
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import INT, LONG, CType

Trips = Mapping[str, tuple[int, int, int]]  # by a loop's label: the fewest, the usual and the most


def stored(nodes: Iterable[k.Node]) -> set[Symbol]:
    return {k.symbol_of(node.target) for node, _ in k.walk(nodes) if isinstance(node, k.Assign)}


def named(found: Iterable[k.Expression]) -> set[Symbol]:
    """The variables and arrays among these expressions."""
    return {k.symbol_of(each) for each in found if isinstance(each, k.Variable | k.Element)}


def loaded(nodes: Iterable[k.Node]) -> set[Symbol]:
    return named(each for node, _ in k.walk(nodes) for each in k.evaluated(node))


def accesses(
    nodes: Iterable[k.Node], outer: Iterable[k.For] = ()
) -> list[tuple[k.Element, tuple[k.For, ...]]]:
    """Loads and stores in the order in which they happen, each with the loops around it."""
    return [
        (each, around)
        for node, around in k.walk(nodes, tuple(outer))
        for each in (*k.evaluated(node), *([node.target] if isinstance(node, k.Assign) else ()))
        if isinstance(each, k.Element)
    ]


def at(array: Symbol, index: Poly | Symbol | int) -> k.Element:
    return k.Element(array, k.Affine(Poly.of(index)))


def all_of(tests: Iterable[k.Expression]) -> k.Expression:
    first, *others = tests
    return k.Operation("&&", (first, all_of(others)), INT) if others else first


def all_nonnegative(polys: Iterable[Poly]) -> k.Expression:
    return all_of(k.Operation(">=", (k.Affine(poly), k.Affine(ZERO)), INT) for poly in polys)


def as_flag(test: k.Expression) -> k.Expression:
    """1 where the test holds, and otherwise 0."""
    return k.Operation("?", (test, k.Constant(1, INT), k.Constant(0, INT)), INT)


def local_symbol(name: str, ctype: CType) -> Symbol:
    return Symbol(name, name, ctype, "local")


def counter_symbol(name: str, ctype: CType = LONG) -> Symbol:
    return Symbol(name, name, ctype, "iterator")


def trips_of(kernel: k.Kernel, sizes: Mapping[Symbol, int]) -> Trips:
    """Each loop's trip count with the outer counters at their lowest, in the middle, and at their highest."""
    counts: dict[str, list[int]] = {}
    for share in (0, 1, 2):
        values: dict[Symbol, float] = dict(sizes)
        for loop in k.loops(kernel.body):
            low, high = int(loop.range.low.evaluate(values)), int(loop.range.high.evaluate(values))
            values[loop.var] = low + max(high - low, 0) * share // 2
            counts.setdefault(loop.label, []).append(max((high - low) // abs(loop.range.step) + 1, 0))
    return {label: (min(found), found[1], max(found)) for label, found in counts.items()}
