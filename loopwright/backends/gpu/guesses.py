"""The shapes that are likeliest to suit a launch, the best first. A GPU's were timed on an H100."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from loopwright.backends.gpu.block import VECTOR_BYTES, Shape
from loopwright.backends.gpu.cooperation import can_cooperate, suits_teams
from loopwright.backends.gpu.plan import Launch, element_of
from loopwright.backends.gpu.unrolling import inlined_size, is_short, trips
from loopwright.backends.gpu.windows import can_run
from loopwright.backends.kernel_nodes import accesses, stored
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol

_WINDOW = 12  # reads of one array, from which a tile with a halo likely beats the cache
_NARROW = 1 << 15  # iterations, below which one thread for each leaves most of a GPU idle
_TEAMS = ((8, 64), 512), ((8, 32), 256), ((32, 16), 128), ((2, 128), 1024)  # threads, and strips


def _reads(launch: Launch, nodes: Sequence[ir.Node]) -> list[tuple[Symbol, Poly, tuple[ir.For, ...]]]:
    changed = stored(launch.body)
    return [(e.array, e.flat, loops) for e, loops in accesses(nodes) if e.flat and e.array not in changed]


def _slides(index: Poly, loop: ir.For, counters: Sequence[Symbol]) -> bool:
    stride = index.coefficient(loop.var)
    return stride not in (None, ZERO) and stride in map(index.coefficient, counters)


def _is_product(launch: Launch) -> bool:
    """Whether the launch has a long inner loop in which neighbouring iterations read the same elements."""
    counters = [axis.var for axis in launch.placed[:2]]
    for loop in ir.loops(launch.body):
        if not is_short(loop) and loop.range.symbols.isdisjoint(counters):
            indices = [index for _, index, _ in _reads(launch, loop.body) if loop.var in index.symbols]
            shared = [not i.symbols >= set(counters) or _slides(i, loop, counters) for i in indices]
            shared += [False for element, _ in accesses(loop.body) if element.flat is None]
            if any(shared) and (all(shared) or not counters[1:]):
                return True
    return False


def _has_window(launch: Launch) -> bool:
    """Whether each iteration reads many neighbours in one array."""
    counters, reads = [axis.var for axis in launch.placed[:2]], Counter[Symbol]()
    for array, index, around in set(_reads(launch, launch.body)):
        if index.symbols >= set(counters):
            reads[array] += prod(trips(loop) or 1 for loop in around if _slides(index, loop, counters))
    return any(count >= _WINDOW for count in reads.values())


def _in_runs(launch: Launch, alignment: int) -> list[Shape]:
    """Shapes that move vectors, where neighbouring iterations touch neighbouring elements."""
    counters = [axis.var for axis in launch.placed[:2]]
    moving = [e for e, _ in accesses(launch.body) if e.flat and counters[0] in e.flat.symbols]
    strides = [e.flat.coefficient(counters[0]) for e in moving if e.flat]
    if not moving or any(stride is None or stride.constant is None for stride in strides):
        return []
    run = min(VECTOR_BYTES // min(element.type.size for element in moving), alignment)
    if run == 1 or not can_run(launch, run):
        return []
    stencil = len(set(moving)) > 2 * len({element.array for element in moving}) or bool(ir.loops(launch.body))
    if launch.reductions:
        shapes = [((128, 1), run, 1, 4), ((128, 1), run, 8, 1), ((64, 4), run, 4, 1)]
    elif stencil and counters[1:]:
        shapes = [((32, 4), min(run, 8), 1, 8), ((32, 8), min(run, 8), 1, 4)]
        shapes.append(((32, 4), run, 1, 4) if run > 8 else ((64, 2), run, 1, 2))
    else:
        shapes = [((64, 4), run, 1, 1), ((128, 1), run, 1, 2)]
    return [Shape(threads, (own * turns, rows), True, run=own) for threads, own, turns, rows in shapes]


def _in_tiles(launch: Launch, alignment: int) -> list[Shape]:
    if not launch.axes[1:]:
        return [Shape((128, 1), (1, 1), True, 128), Shape((256, 1), (4, 1), True, 64)]
    # A tile of 8 by 16 sums fits a thread's registers only where each is one word.
    words = sum(-(-element_of(v).size // 4) * (v.type.count or 1) for v in launch.locals)
    sides = ((16, 16), (4, 4)), ((16, 8), (2, 4)), ((16, 16), (2, 2))
    tiles = [Shape(threads, work, True, 16) for threads, work in sides]
    if words <= 1 and inlined_size(n for loop in ir.loops(launch.body) for n in loop.body) <= 2:
        tiles = [Shape((16, 8), (8, 16), True, 8), Shape((16, 8), (8, 8), True, 16), *tiles]
    return [replace(tile, run=min(alignment, 4)) for tile in (tiles[2:] if words > 4 else tiles)]


def for_gpu(launch: Launch, extents: Sequence[int], alignment: int) -> list[Shape]:
    """`alignment` is a power of two that divides the lengths of the arrays' rows."""
    arrays = any(not local.type.is_number for local in launch.locals)
    plain = [Shape((32, 8), unroll=1024 if arrays else 64), Shape((64, 4), (1, 4)), Shape((128, 1), (4, 1))]
    plain += [Shape((32, 8), (2, 4), jam=True), Shape((16, 16))]
    halos = [Shape((32, 8), work, True, 16) for work in ((1, 4), (1, 1), (2, 2))]
    narrow = prod(extents) < _NARROW and can_cooperate(launch)
    teams = [Shape(threads, strip=strip, teams=True) for threads, strip in _TEAMS] if narrow else []
    runs = [] if arrays else _in_runs(launch, alignment)
    suited = narrow and suits_teams(launch)
    if narrow and not suited:  # small blocks at least reach every multiprocessor
        shapes = [Shape((64, 1), unroll=plain[0].unroll), *_in_tiles(launch, alignment), *plain]
    elif _is_product(launch):
        shapes = [*_in_tiles(launch, alignment), *plain]
    elif launch.reductions:
        shapes = [*runs, Shape((64, 4), (4, 4)), Shape((256, 1), (64, 1)), *plain, halos[0]]
    elif _has_window(launch) and not arrays:
        shapes = [*runs, plain.pop(3), *halos, *plain]
    else:
        shapes = [*runs, *plain, *halos]
    return [*teams, *shapes] if suited else [*shapes, *teams[:1]]


def for_processor(launch: Launch) -> list[Shape]:
    runs = [Shape(work=(4096, 8)), Shape(work=(256, 4)), Shape(work=(4096, 8), unroll=1024)]
    jammed = [Shape(work=work, jam=True) for work in ((16, 4), (32, 2), (8, 8), (32, 1), (8, 1))]
    others = [Shape((64, 4)), Shape((4, 16), (8, 4), True, 32)]
    if _is_product(launch):
        return [*jammed[:3], runs[0], *jammed[3:], *others]
    if ir.loops(launch.body):
        return [runs[0], jammed[3], *runs[1:], jammed[0], jammed[4], *others]
    return [*runs, *others]
