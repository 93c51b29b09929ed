"""Pragmas that help a compiler to make vectors of a loop."""

from loopwright.analysis.dependences import independent
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest

_IVDEP = ("#if defined(__GNUC__) && !defined(__clang__)", "#pragma GCC ivdep", "#endif")
_GCC_UNROLLS = 16


def hints(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> list[str]:
    lines = list(_IVDEP) if _doubted(nest, loop) and _independent(nest, loop, around) else []
    # gcc unrolls a short loop before it looks for vectors, and then finds them only by luck.
    if loop.lanes and (loop.range.trips or 0) <= _GCC_UNROLLS:
        lines.append("#pragma GCC unroll 1")
    return lines


def _doubted(nest: Nest, loop: Loop) -> bool:
    """Whether gcc may give up on vectors for fear of aliases, since it cannot see what the guard showed."""
    if not tree.is_innermost(loop) or "rest" in loop.label.split(".")[-1]:
        return False
    accesses = tree.accesses(loop.body)
    pointers = any(access.base.kind in ("pointer", "rows") for access in accesses)
    stores = {access.path for access in accesses if access.writes and access.base.kind != "local"}
    written = {access.base for access in accesses if access.writes and access.base.kind != "local"}
    # Nor does it know, as the analysis does, that one part of an array is read and another written.
    crossed = any(access.base in written and access.path not in stores for access in accesses)
    buffers = {buffer.symbol for buffer in nest.buffers}
    packed = any(access.base.symbol in buffers for access in accesses)
    return crossed or (pointers and (packed or len(stores) > (0 if nest.assumptions.apart else 1)))


def _independent(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> bool:
    # Only a reordered nest is guarded by all that its dependences assume.
    if not nest.reordered:
        return False
    # To the analysis each iteration has its own array or struct; to gcc they all share one piece of stack.
    if any(local.type.kind not in ("int", "float", "pointer") for local in loop.locals):
        return False
    return independent(nest, loop, around)
