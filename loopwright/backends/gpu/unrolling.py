"""Which loops are short enough to unroll on a device, and how much code that gives."""

from collections.abc import Iterable

from loopwright.ir import typed_code as ir

SHORT = 32  # iterations, up to which a loop with fixed bounds is unrolled, or lies whole within a tile
_LONG_CALLS, _CALL_SIZE = {*ir.ROUNDED_CALLS, "fmod"}, 48  # each is about as long as so many assignments


def trips(loop: ir.For) -> int | None:
    """The loop's trip count; None unless both bounds are constants."""
    return None if loop.range.symbols else loop.range.trips


def is_short(loop: ir.For) -> bool:
    return 0 < (trips(loop) or 0) <= SHORT


def unrolled_size(nodes: Iterable[ir.Node], per_call: int = 0) -> float:
    """Counts assignments once all loops are unrolled; infinite where a loop cannot be.

    Each call of a function such as `sin` adds `per_call`.
    """
    total = 0.0
    for node in nodes:
        if isinstance(node, ir.Repeat) or (isinstance(node, ir.For) and not is_short(node)):
            return float("inf")
        times = trips(node) if isinstance(node, ir.For) else 1
        total += (
            1 if isinstance(node, ir.Assign) else (times or 1) * unrolled_size(ir.children(node), per_call)
        )
        total += per_call * sum(isinstance(e, ir.Call) and e.name in _LONG_CALLS for e in ir.evaluated(node))
    return total


def inlined_size(nodes: Iterable[ir.Node]) -> float:
    """Like `unrolled_size`, with the maths library's code: nvcc takes minutes for hundreds of copies."""
    return unrolled_size(nodes, _CALL_SIZE)
