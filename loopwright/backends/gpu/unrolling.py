"""Which loops are short enough to unroll on a device, and how much code that gives."""

from collections.abc import Iterable

from loopwright.ir import kernel as k

SHORT = 32  # iterations, up to which a loop with fixed bounds is unrolled, or lies whole within a tile
_LONG_CALLS, _CALL_SIZE = {*k.ROUNDED_CALLS, "fmod"}, 48  # each is about as long as so many assignments


def trips(loop: k.For) -> int | None:
    """The loop's trip count; None unless both bounds are constants."""
    return None if loop.range.symbols else loop.range.trips


def is_short(loop: k.For) -> bool:
    return 0 < (trips(loop) or 0) <= SHORT


def unrolled_size(nodes: Iterable[k.Node], per_call: int = 0) -> float:
    """Counts assignments once all loops are unrolled; infinite where a loop cannot be.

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
    """Like `unrolled_size`, with the maths library's code: nvcc takes minutes for hundreds of copies."""
    return unrolled_size(nodes, _CALL_SIZE)
