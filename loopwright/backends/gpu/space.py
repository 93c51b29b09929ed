"""The shapes to try for a plan's launches, the likeliest first, and the neighbours of the best."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from math import prod

from loopwright.backends.design import Design
from loopwright.backends.gpu.block import Shape
from loopwright.backends.gpu.nests import accesses, is_short, stored, trips, unrolled_size
from loopwright.backends.gpu.plan import Launch, Plan, element_of, plan_of, private_bytes
from loopwright.backends.gpu.translation import Language, Settings, design_of
from loopwright.ir import kernel as k
from loopwright.ir.poly import ZERO, Poly, Symbol

_LARGE = 4096  # iterations of a loop whose size is not known
_MOST_THREADS, _MOST_JAMMED, _MOST_WORK = 512, 128, 1 << 16
_PRIVATE_BYTES = 1 << 19  # of a block's local arrays, which a processor keeps on one stack
_WINDOW = 12  # reads of one array, from which a tile with a halo likely beats the cache
_GPU_BLOCKS, _CPU_BLOCKS = 64, 16  # the fewest that keep a device busy


@dataclass(frozen=True, slots=True)
class Space:
    language: Language
    processor: bool  # the device is a CPU: it wants few threads, each with a long run to vectorise
    sized: bool = True  # the sizes are those that matter, and were not cut down for a simulation

    def designs(self, kernel: k.Kernel, sizes: Mapping[Symbol, int]) -> Iterator[Design]:
        """Raises Refusal at once."""
        plan = plan_of(kernel)
        guesses = [(_for_processor if self.processor else _for_gpu)(launch) for launch in plan.parallel]
        rows = (
            [shape or own[0] for shape, own in zip(row, guesses, strict=True)]
            for row in zip_longest(*guesses)
        )
        return self._distinct(plan, rows, sizes, fill=True)

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterator[Design]:
        """Each move on all launches together, and then on each alone."""
        assert isinstance(best.settings, Settings)
        shapes = best.settings.shapes
        moves = [_moves(shape) for shape in shapes]
        rows = [list(row) for row in zip(*moves, strict=True)]
        rows += [[*shapes[:n], moved, *shapes[n + 1 :]] for n, own in enumerate(moves) for moved in own]
        # The first is the best itself, so that no move that changes nothing follows it.
        return islice(self._distinct(best.settings.plan, [list(shapes), *rows], sizes, fill=False), 1, None)

    def _distinct(
        self, plan: Plan, rows: Iterable[Sequence[Shape]], sizes: Mapping[Symbol, int], fill: bool
    ) -> Iterator[Design]:
        seen: set[str] = set()
        blocks = (_CPU_BLOCKS if self.processor else _GPU_BLOCKS) if fill else 1
        extents = [_extents(launch, sizes if self.sized else {}) for launch in plan.parallel]
        for row in rows:
            shapes = tuple(fitted(*each, blocks) for each in zip(row, plan.parallel, extents, strict=True))
            # On a processor, narrow subscripts gain nothing and keep the compiler from using vectors.
            design = design_of(self.language, Settings(plan, shapes, wide=self.processor), sizes)
            text = "".join(design.files.values())
            if seen.isdisjoint((text, design.schedule)):
                seen.update((text, design.schedule))
                yield design


def _extents(launch: Launch, sizes: Mapping[Symbol, int]) -> list[int]:
    """Of its axes as they are placed, with each counter around them at its middle."""
    values: dict[Symbol, float] = dict(sizes)
    found = {}
    for bounds in (*(loop.range for loop in launch.around), *(axis.range for axis in launch.axes)):
        if bounds.symbols <= values.keys():
            values[bounds.var] = (bounds.low.evaluate(values) + bounds.high.evaluate(values)) // 2
        known = bounds.span.symbols <= values.keys()
        found[bounds.var] = max(int(bounds.span.evaluate(values)) + 1, 1) if known else _LARGE
    if not sizes and len(launch.axes) == 1 and launch.axes[0].range.span.constant is None:
        return [_LARGE * _LARGE]
    return [found[axis.var] for axis in launch.placed]


def _reads(launch: Launch, nodes: Sequence[k.Node]) -> list[tuple[Symbol, Poly, tuple[k.For, ...]]]:
    changed = stored(launch.body)
    return [(e.array, e.flat, loops) for e, loops in accesses(nodes) if e.flat and e.array not in changed]


def _slides(index: Poly, loop: k.For, counters: Sequence[Symbol]) -> bool:
    stride = index.coefficient(loop.var)
    return stride not in (None, ZERO) and stride in map(index.coefficient, counters)


def _is_product(launch: Launch) -> bool:
    """Whether it has a long inner loop in which neighbouring iterations read the same elements."""
    counters = [axis.var for axis in launch.placed[:2]]
    for loop in k.loops(launch.body):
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


def _for_gpu(launch: Launch) -> list[Shape]:
    arrays = any(not local.type.is_number for local in launch.locals)
    plain = [Shape((32, 8), unroll=1024 if arrays else 64), Shape((64, 4), (1, 4)), Shape((128, 1), (4, 1))]
    plain += [Shape((32, 8), (2, 4), jam=True), Shape((16, 16))]
    halos = [
        Shape((32, 8), (1, 4), True, 16),
        Shape((32, 8), (1, 1), True, 16),
        Shape((32, 8), (2, 2), True, 16),
    ]
    if _is_product(launch):
        # A tile of 8 by 8 sums fits a thread's registers only where each is one word.
        words = sum(-(-element_of(v).size // 4) * (v.type.count or 1) for v in launch.locals)
        tiles = [Shape((16, 16), (4, 4), True, 16), Shape((16, 16), (2, 2), True, 16)]
        if words <= 1 and unrolled_size(n for loop in k.loops(launch.body) for n in loop.body) <= 2:
            tiles = [Shape((16, 16), (8, 8), True, 8), Shape((16, 16), (8, 4), True, 16), *tiles]
        if not launch.axes[1:]:
            tiles = [Shape((128, 1), (1, 1), True, 128), Shape((256, 1), (4, 1), True, 64)]
        return [*tiles[words > 4 :], *plain]
    if launch.reductions:
        return [Shape((64, 4), (4, 4)), Shape((256, 1), (64, 1)), *plain, halos[0]]
    return [*halos, *plain] if _has_window(launch) and not arrays else [*plain, *halos]


def _for_processor(launch: Launch) -> list[Shape]:
    runs = [Shape(work=(4096, 8)), Shape(work=(256, 4)), Shape(work=(4096, 8), unroll=1024)]
    jammed = [Shape(work=work, jam=True) for work in ((16, 4), (32, 2), (8, 8), (32, 1), (8, 1))]
    others = [Shape((64, 4)), Shape((4, 16), (8, 4), True, 32)]
    if _is_product(launch):
        return [*jammed[:3], runs[0], *jammed[3:], *others]
    if k.loops(launch.body):
        return [runs[0], jammed[3], *runs[1:], jammed[0], jammed[4], *others]
    return [*runs, *others]


def _moves(shape: Shape) -> list[Shape]:
    def scaled(pair: tuple[int, int], x: float, y: float) -> tuple[int, int]:
        return max(int(pair[0] * x), 1), max(int(pair[1] * y), 1)

    factors = [(2, 1), (1, 2), (0.5, 1), (1, 0.5)]
    moves = [replace(shape, work=scaled(shape.work, *each)) for each in factors]
    moves += [replace(shape, strip=strip) for strip in (2 * shape.strip, shape.strip // 2)]
    moves += [replace(shape, threads=scaled(shape.threads, *each)) for each in (*factors, (2, 0.5), (0.5, 2))]
    moves.append(replace(shape, unroll=1024 if shape.unroll < 1024 else 64))
    return [*moves, replace(shape, jam=not shape.jam, strip=0)]


def fitted(shape: Shape, launch: Launch, extents: Sequence[int], blocks: int) -> Shape:
    """Cut down to the loops' sizes and to what a device can hold, and so that there are enough blocks."""
    threads, work = list(shape.threads), list(shape.work)
    if not extents[1:]:
        threads, work = [prod(threads), 1], [prod(work), 1]
    wide, high = extents[0], (*extents, 1)[1]
    while threads[0] * work[0] >= 2 * wide and threads[0] * work[0] > 1:
        if work[0] > 1:
            work[0] //= 2
        else:
            threads = [threads[0] // 2, threads[1] * 2 if extents[1:] else 1]
    while threads[1] * work[1] >= 2 * high:
        (work if work[1] > 1 else threads)[1] //= 2
    private = private_bytes(launch.locals, launch.body)
    jammed = shape.jam or shape.strip > 0

    def excessive() -> bool:
        count = -(-wide // (threads[0] * work[0])) * -(-high // (threads[1] * work[1])) * prod(extents[2:])
        crowded = jammed and private * prod(work) * prod(threads) > _PRIVATE_BYTES
        return count < blocks or crowded or prod(work) > (_MOST_JAMMED if jammed else _MOST_WORK)

    while prod(work) > 1 and excessive():
        work[work[1] > 1 and (work[1] >= work[0] or not jammed)] //= 2
    while prod(threads) > 1 and (prod(threads) > _MOST_THREADS or private * prod(threads) > _PRIVATE_BYTES):
        threads[threads[1] > 1] //= 2
    return replace(shape, threads=(threads[0], threads[1]), work=(work[0], work[1]))
