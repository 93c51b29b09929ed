"""A launch's shape, and where each of a block's threads and iterations then lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from loopwright.backends.gpu.dialects import Definition, Device
from loopwright.backends.gpu.plan import Axis, Launch, Plan
from loopwright.backends.kernel_nodes import local_symbol
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.types import CType, array_of

SHARED_BYTES = 32 << 10  # the least that OpenCL promises a block
VECTOR_BYTES = 16  # the most that one instruction moves


@dataclass(frozen=True, slots=True)
class Shape:
    """How a launch's iterations are spread. Pairs are along x and y, and threads come in powers of two."""

    threads: tuple[int, int] = (1, 1)  # of a block
    work: tuple[int, int] = (1, 1)  # iterations of a thread
    jam: bool = False  # a thread's iterations share their inner loops, and so their loads
    strip: int = 0  # iterations of an inner loop that a tile in shared memory holds; 0 for no tiles
    unroll: int = 64  # the most assignments that unrolling an inner loop may give
    run: int = 1  # neighbouring elements along x that a thread moves at once, into tiles or else into windows
    teams: bool = False  # the threads along y share the inner loops of one iteration, in strips

    @property
    def windowed(self) -> bool:
        return self.run > 1 and not self.strip

    @property
    def size(self) -> int:
        return prod(self.threads)

    def span(self, dimension: int) -> int:
        """The iterations of one block along a dimension."""
        return self.threads[dimension] * self.work[dimension] if dimension < 2 else 1


def shift_of(launch: Launch, shape: Shape) -> int:
    """The iterations by which the grid starts early along x, so that runs start on round numbers."""
    return (launch.placed[0].first.constant or 0) % shape.run if shape.windowed else 0


def count_name(axis: Axis) -> str:
    """The name of the host's variable that holds the most iterations of an axis."""
    return f"lw_{axis.var.name}_count"


class Block:
    """The state that the parts of one device function share while that function is written."""

    def __init__(self, plan: Plan, launch: Launch, shape: Shape, device: Device) -> None:
        self.plan, self.launch, self.shape, self.device = plan, launch, shape, device
        self.shared: list[Symbol] = []
        self.definitions: list[Definition] = []
        self.vectors = False  # some of the code moves vectors
        self.shift = shift_of(launch, shape)
        device.unroll, device.atomic, device.private = shape.unroll, set(), set()
        for loop in launch.around:
            device.magnitudes.count(loop.var, loop.range.first, loop.range.last, 0)
        self.threads = [self._thread(dimension) for dimension in (0, 1)]
        self.rank = ZERO  # among all the threads of the block
        if shape.size > 1:
            rank = device.counter("lw_thread")
            self.definitions.append(device.define(rank, self.threads[0] + self.threads[1] * shape.threads[0]))
            self.rank = Poly.of(rank)
        for axis in launch.axes:
            device.magnitudes.count(axis.var, axis.first, axis.last, shape.span(launch.placed.index(axis)))
            device.magnitudes.note(Poly.of(axis.var) + device.magnitudes.note(axis.first))
        self.bases = [self._base(axis, dimension) for dimension, axis in enumerate(launch.placed[:2])]
        self._layers(launch.placed[2:])

    def _thread(self, dimension: int) -> Poly:
        if self.shape.threads[dimension] == 1:
            return ZERO
        symbol = self.device.counter(f"lw_t{'xy'[dimension]}")
        self.device.magnitudes.counters[symbol] = Poly.of(self.shape.threads[dimension])
        self.definitions.append(self.device.given(symbol, self.device.thread(dimension)))
        return Poly.of(symbol)

    def _base(self, axis: Axis, dimension: int) -> Poly:
        """The block's first iteration."""
        device, span = self.device, self.shape.span(dimension)
        base = device.counter(f"lw_{axis.var.name}_base")
        device.magnitudes.counters[base] = device.magnitudes.counters[axis.var]
        text = (f"{span} * " if span > 1 else "") + device.group(dimension)
        self.definitions.append(
            device.given(base, self._from(axis.first - (0 if dimension else self.shift), text))
        )
        return Poly.of(base)

    def _layers(self, axes: Sequence[Axis]) -> None:
        """Defines the counters of the axes beyond x and y, as the digits of the block's z."""
        device, text, layers = self.device, self.device.group(2), Poly.of(1)
        for axis in axes:
            count = f"({device.index_type.name}){count_name(axis)}"
            digit = text if axis is axes[-1] else f"{text} % {count}"
            self.definitions.append(device.given(axis.var, self._from(axis.first, digit)))
            text = f"{text} / {count}"
            layers *= device.magnitudes.counters[axis.var] + device.magnitudes.note(axis.first)
        device.magnitudes.note(layers)

    def _from(self, first: Poly, text: str) -> str:
        start = self.device.poly(first)
        return text if first == ZERO else f"{text} + {start if start.isalnum() else f'({start})'}"

    @property
    def room(self) -> int:
        """Bytes of shared memory that are left."""
        return SHARED_BYTES - sum((s.type.count or 0) * s.type.element.size + 16 for s in self.shared)

    def share(self, name: str, element: CType, count: int) -> Symbol:
        self.shared.append(local_symbol(name, array_of(element, count)))
        return self.shared[-1]

    def extent(self, array: Symbol) -> tuple[Poly, Poly]:
        """The first and last elements that the device has."""
        own = self.plan.kernel.array(array)
        return (own.low, own.high) if own else (ZERO, self.plan.scratch[array] - 1)

    def inside(self, element: ir.Element) -> list[str]:
        """The tests that an element is within its array."""
        assert element.flat is not None
        return self.contains(element.array, element.flat, ())

    def guarded(self, element: ir.Element) -> str:
        """A load that gives zero outside the array."""
        tests, text = self.inside(element), self.device.element(element)
        return f"{' && '.join(tests)} ? {text} : 0" if tests else text

    def contains(self, array: Symbol, corner: Poly, sides: Sequence[tuple[Poly, int]]) -> list[str]:
        """The tests that a box, with a stride and an extent along each side, is within the array."""
        (low, high), first, last = self.extent(array), corner, corner
        pairs = [(ZERO, stride) for stride, _ in sides if stride.constant is None]
        for stride, extent in sides:
            if (stride.constant or 0) < 0:
                first += stride * (extent - 1)
            else:
                last += stride * (extent - 1)
        pairs += [(low, first), (last, high)]
        doubtful = [(a, b) for a, b in pairs if (b - a).constant is None or (b - a).offset < 0]
        return [self.device.ordered(a, b) for a, b in doubtful]

    def aligned(self, element: ir.Element, width: int, strides: Sequence[Poly], lead: int = 0) -> list[str]:
        """The tests that an element, and all that these strides reach, lie `lead` elements into a vector."""
        device, size = self.device, element.type.size
        address = f"(size_t)&{device.element(element)} % {width * size} == {lead * size}"
        doubtful = [stride for stride in strides if any(factor % width for factor in stride.terms.values())]
        return [*(f"{device.poly(combine('rem', [s, Poly.of(width)]))} == 0" for s in doubtful), address]
