"""The shapes to try for a plan's launches, the likeliest first, and the neighbours of the best."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, zip_longest
from math import gcd, prod

from loopwright.backends.design import Design
from loopwright.backends.gpu.block import SHARED_BYTES, VECTOR_BYTES, Shape
from loopwright.backends.gpu.cooperation import can_cooperate, slot_bytes
from loopwright.backends.gpu.expansion import expansion_of
from loopwright.backends.gpu.guesses import for_gpu, for_processor
from loopwright.backends.gpu.plan import Launch, Plan, plan_of, private_bytes
from loopwright.backends.gpu.time_tiles import time_tiles
from loopwright.backends.gpu.translation import Language, Settings, design_of
from loopwright.backends.gpu.unrolling import SHORT
from loopwright.backends.gpu.windows import can_run
from loopwright.backends.kernel_nodes import accesses
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.ir.refusal import Refusal

_LARGE = 4096  # iterations of a loop whose size is not known
_MOST_THREADS, _MOST_JAMMED, _MOST_WORK = 512, 128, 1 << 16
_PRIVATE_BYTES = 1 << 19  # of a block's local arrays, which a processor keeps on one stack
_OTHER_PLANS = 2  # designs of a plan that is not the likeliest
_FUSED_STEPS = (3, 2, 1)  # of a stencil, in one launch; the likeliest first
_GPU_BLOCKS, _CPU_BLOCKS = 112, 16  # the fewest that keep a device busy


@dataclass(frozen=True, slots=True)
class Space:
    language: Language
    processor: bool  # the device is a CPU: it wants few threads, each with a long run to vectorise
    sized: bool = True  # the sizes are those that matter, and were not cut down for a simulation

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterator[Design]:
        """The designs to try, the likeliest first. Raises Refusal when called, and not while iterating."""
        first, *others = (self._guessed(plan, sizes) for plan in self._plans(kernel, sizes))
        return chain(first, *(islice(other, _OTHER_PLANS) for other in others))

    def _plans(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> list[Plan]:
        """Plans that copy a scratch array come first, unless the freed loop has few iterations."""
        expansion, plans = expansion_of(kernel), []
        with suppress(Refusal):
            plans += [plan_of(kernel, expansion)] if expansion else []
        if not plans:
            plain = plan_of(kernel)
            fused = [plan_of(kernel, each) for each in map(partial(time_tiles, kernel), _FUSED_STEPS) if each]
            return [plain, *fused[-1:]] if self.processor else [*fused, plain]
        with suppress(Refusal):
            width = min(prod(self._extents(launch, sizes)) for launch in plans[0].parallel)
            plans.insert(1 if width >= _CPU_BLOCKS else 0, plan_of(kernel))
        return plans

    def _extents(self, launch: Launch, sizes: Mapping[Symbol, int]) -> list[int]:
        return _extents(launch, sizes if self.sized else {})

    def _guesses(self, launch: Launch, sizes: Mapping[Symbol, int]) -> list[Shape]:
        if self.processor:
            return for_processor(launch)
        return for_gpu(launch, _extents(launch, sizes), _alignment(launch, sizes))

    def _guessed(self, plan: Plan, sizes: Mapping[Symbol, int]) -> Iterator[Design]:
        guesses = [self._guesses(launch, sizes if self.sized else {}) for launch in plan.parallel]
        rows = (
            [shape or own[0] for shape, own in zip(row, guesses, strict=True)]
            for row in zip_longest(*guesses)
        )
        return self._distinct(plan, rows, sizes, fill=True)

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterator[Design]:
        """Tries each move on all launches together, and then on each launch alone."""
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
        extents = [self._extents(launch, sizes) for launch in plan.parallel]
        for row in rows:
            shapes = tuple(fit_shape(*each, blocks) for each in zip(row, plan.parallel, extents, strict=True))
            # On a processor, narrow subscripts gain nothing and keep the compiler from using vectors.
            design = design_of(self.language, Settings(plan, shapes, wide=self.processor), sizes)
            text = "".join(design.files.values())
            if seen.isdisjoint((text, design.schedule)):
                seen.update((text, design.schedule))
                yield design


def _extents(launch: Launch, sizes: Mapping[Symbol, int]) -> list[int]:
    """The iterations of each placed axis, with each counter around it at its middle."""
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


def _alignment(launch: Launch, sizes: Mapping[Symbol, int]) -> int:
    """The largest power of two, up to a vector of bytes, that divides every long stride that is known."""
    found, axes = VECTOR_BYTES, {axis.var for axis in launch.axes}
    for index in (e.flat for e, _ in accesses(launch.body) if e.flat and not axes.isdisjoint(e.flat.symbols)):
        for stride in (index.coefficient(symbol) for symbol in index.symbols if symbol.role == "iterator"):
            length = int(stride.evaluate(sizes)) if stride and stride.symbols <= sizes.keys() else 0
            if abs(length) > SHORT:
                found = gcd(found, length)
    return found


def _moves(shape: Shape) -> list[Shape]:
    def scaled(pair: tuple[int, int], x: float, y: float) -> tuple[int, int]:
        return max(int(pair[0] * x), 1), max(int(pair[1] * y), 1)

    factors = [(2, 1), (1, 2), (0.5, 1), (1, 0.5)]
    moves = [replace(shape, work=scaled(shape.work, *each)) for each in factors]
    moves += [replace(shape, strip=strip) for strip in (2 * shape.strip, shape.strip // 2)]
    moves += [replace(shape, threads=scaled(shape.threads, *each)) for each in (*factors, (2, 0.5), (0.5, 2))]
    moves.append(replace(shape, unroll=1024 if shape.unroll < 1024 else 64))
    for run in (min(2 * shape.run, VECTOR_BYTES), max(shape.run // 2, 1)):
        work = scaled(shape.work, run / shape.run, 1) if shape.windowed else shape.work
        moves.append(replace(shape, run=run if shape.run > 1 else 1, work=work))
    return [*moves, replace(shape, run=1, teams=False, jam=not shape.jam, strip=0)]


def fit_shape(shape: Shape, launch: Launch, extents: Sequence[int], blocks: int) -> Shape:
    """Cuts a shape down to the loops' sizes and to what a device can hold, and so that there are enough
    blocks.
    """
    if shape.teams and can_cooperate(launch):
        return _fitted_teams(shape, launch, extents[0], blocks)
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
        crowded |= shape.windowed and not can_run(launch, min(shape.run, work[0]) * work[1])
        return count < blocks or crowded or prod(work) > (_MOST_JAMMED if jammed else _MOST_WORK)

    while prod(work) > 1 and excessive():
        work[work[1] > 1 and (work[1] >= work[0] or shape.windowed or not jammed)] //= 2
    while prod(threads) > 1 and (prod(threads) > _MOST_THREADS or private * prod(threads) > _PRIVATE_BYTES):
        threads[threads[1] > 1] //= 2
    run = min(shape.run, work[0]) if shape.windowed else shape.run
    return replace(shape, threads=(threads[0], threads[1]), work=(work[0], work[1]), run=run, teams=False)


def _fitted_teams(shape: Shape, launch: Launch, extent: int, blocks: int) -> Shape:
    """Puts fewer and larger teams in a block, until there are enough blocks and they fit."""
    across, helpers = shape.threads
    while across > 1 and -(-extent // across) < min(blocks, extent):
        across, helpers = across // 2, helpers * 2
    each = max(slot_bytes(launch), private_bytes(launch.locals, launch.body) * SHARED_BYTES // _PRIVATE_BYTES)
    while across * helpers > 1 and (
        across * helpers > _MOST_THREADS or across * helpers * each > SHARED_BYTES // 2
    ):
        across, helpers = (across, helpers // 2) if helpers > 1 else (across // 2, 1)
    return Shape((across, helpers), strip=max(shape.strip, helpers), unroll=shape.unroll, teams=True)
