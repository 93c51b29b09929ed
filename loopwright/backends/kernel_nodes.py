"""Queries and constructors for a kernel's nodes, which several back ends share."""

from collections.abc import Iterable, Mapping

from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import INT, LONG, CType

Trips = Mapping[str, tuple[int, int, int]]  # by a loop's label: the fewest, the usual and the most


def stored(nodes: Iterable[ir.Node]) -> set[Symbol]:
    return {ir.symbol_of(node.target) for node, _ in ir.walk(nodes) if isinstance(node, ir.Assign)}


def named(found: Iterable[ir.Expression]) -> set[Symbol]:
    """The variables and arrays among these expressions."""
    return {ir.symbol_of(each) for each in found if isinstance(each, ir.Variable | ir.Element)}


def loaded(nodes: Iterable[ir.Node]) -> set[Symbol]:
    return named(each for node, _ in ir.walk(nodes) for each in ir.evaluated(node))


def accesses(
    nodes: Iterable[ir.Node], outer: Iterable[ir.For] = ()
) -> list[tuple[ir.Element, tuple[ir.For, ...]]]:
    """Loads and stores in the order in which they happen, each with the loops around it."""
    return [
        (each, around)
        for node, around in ir.walk(nodes, tuple(outer))
        for each in (*ir.evaluated(node), *([node.target] if isinstance(node, ir.Assign) else ()))
        if isinstance(each, ir.Element)
    ]


def at(array: Symbol, index: Poly | Symbol | int) -> ir.Element:
    return ir.Element(array, ir.Affine(Poly.of(index)))


def all_of(tests: Iterable[ir.Expression]) -> ir.Expression:
    first, *others = tests
    return ir.Operation("&&", (first, all_of(others)), INT) if others else first


def all_nonnegative(polys: Iterable[Poly]) -> ir.Expression:
    return all_of(ir.Operation(">=", (ir.Affine(poly), ir.Affine(ZERO)), INT) for poly in polys)


def as_flag(test: ir.Expression) -> ir.Expression:
    """1 where the test holds, and otherwise 0."""
    return ir.Operation("?", (test, ir.Constant(1, INT), ir.Constant(0, INT)), INT)


def local_symbol(name: str, ctype: CType) -> Symbol:
    return Symbol(name, name, ctype, "local")


def counter_symbol(name: str, ctype: CType = LONG) -> Symbol:
    return Symbol(name, name, ctype, "iterator")


def trips_of(kernel: Kernel, sizes: Mapping[Symbol, int]) -> Trips:
    """Each loop's trip count with the outer counters at their lowest, in the middle, and at their highest."""
    counts: dict[str, list[int]] = {}
    for share in (0, 1, 2):
        values: dict[Symbol, float] = dict(sizes)
        for loop in ir.loops(kernel.body):
            low, high = int(loop.range.low.evaluate(values)), int(loop.range.high.evaluate(values))
            values[loop.var] = low + max(high - low, 0) * share // 2
            counts.setdefault(loop.label, []).append(max((high - low) // abs(loop.range.step) + 1, 0))
    return {label: (min(found), found[1], max(found)) for label, found in counts.items()}
