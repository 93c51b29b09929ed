"""Questions about a kernel's nodes that several parts of the mapping ask."""

from collections.abc import Iterable

from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT

SHORT = 32  # iterations, up to which a loop with fixed bounds is unrolled, or lies whole within a tile
_LONG_CALLS, _CALL_SIZE = {*k.ROUNDED_CALLS, "fmod"}, 48  # each is about as long as so many assignments


def trips(loop: k.For) -> int | None:
    """None unless both bounds are constants."""
    bounds = loop.range
    if bounds.first.constant is None or bounds.last.constant is None:
        return None
    return max(bounds.span.offset // abs(bounds.step) + 1, 0)


def is_short(loop: k.For) -> bool:
    return 0 < (trips(loop) or 0) <= SHORT


def unrolled_size(nodes: Iterable[k.Node], per_call: int = 0) -> float:
    """Assignments, once all loops are unrolled; infinite where one cannot be.

    Each call of a function such as `sin` adds `per_call`.
    """
    total = 0.0
    for node in nodes:
        if isinstance(node, k.Repeat) or (isinstance(node, k.For) and not is_short(node)):
            return float("inf")
        times = trips(node) if isinstance(node, k.For) else 1
        total += 1 if isinstance(node, k.Assign) else (times or 1) * unrolled_size(k.children(node), per_call)
        total += per_call * sum(isinstance(e, k.Call) and e.name in _LONG_CALLS for e in k.evaluated(node))
    return total


def inlined_size(nodes: Iterable[k.Node]) -> float:
    """With the maths library's code, of which nvcc takes minutes to compile some hundreds of copies."""
    return unrolled_size(nodes, _CALL_SIZE)


def stored(nodes: Iterable[k.Node]) -> set[Symbol]:
    return {k.symbol_of(node.target) for node, _ in k.walk(nodes) if isinstance(node, k.Assign)}


def named(found: Iterable[k.Expression]) -> set[Symbol]:
    """The variables and arrays among these."""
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
