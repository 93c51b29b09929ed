"""Finds which part of each array a launch's blocks touch, so that transfers can overlap the kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.analysis.facts import Facts
from loopwright.backends.gpu.block import Shape, shift_of
from loopwright.backends.gpu.plan import Launch, Plan
from loopwright.backends.kernel_nodes import accesses
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import ZERO, Poly

_SIDES = 3  # of a grid


@dataclass(frozen=True, slots=True)
class Footprint:
    """Block `b` along the sliced side touches only elements `first + b * stride` up to `end + b * stride`.

    Elements count from the array's lowest. The stride's sign is tested at run time.
    """

    stride: Poly
    first: Poly
    end: Poly


@dataclass(frozen=True, slots=True)
class Slicing:
    side: int  # of the grid, along which the outermost loop lies
    footprints: dict[Array, Footprint]


def slicing_of(plan: Plan, shapes: Sequence[Shape]) -> Slicing | None:
    """None unless the plan is one launch, whose outermost loop walks through some array."""
    launch = plan.steps[0]
    if plan.steps[1:] or not isinstance(launch, Launch) or not 0 < len(launch.axes) <= _SIDES:
        return None
    side, shape = launch.placed.index(launch.axes[0]), shapes[0]
    base, span = launch.axes[0].first - (0 if side else shift_of(launch, shape)), shape.span(side)
    reduced = {reduction.symbol for reduction in launch.reductions}
    footprints = {}
    for array in plan.kernel.arrays:
        if array.symbol not in reduced and (walk := _walk(plan.kernel, launch, array)):
            start = walk.stride * base - array.low
            last = start + walk.stride * (span - 1)
            footprints[array] = Footprint(walk.stride * span, start + walk.first, last + walk.end)
    return Slicing(side, footprints) if footprints else None


def _walk(kernel: Kernel, launch: Launch, array: Array) -> Footprint | None:
    """The footprint of one iteration of the outermost loop, by its counter and from element 0."""
    counter, facts = launch.axes[0].var, Facts(kernel.facts)
    strides, lows, highs = set(), [], []
    for element, around in accesses(launch.body):
        if element.array is not array.symbol:
            continue
        stride = None if element.flat is None else element.flat.coefficient(counter)
        if element.flat is None or stride is None or stride == ZERO or not stride.invariant:
            return None
        ranges = [*(axis.range for axis in launch.axes), *(loop.range for loop in around)]
        rest = element.flat - stride * counter
        low, high = facts.extreme(rest, "min", ranges), facts.extreme(rest, "max", ranges)
        if low is None or high is None:
            return None
        strides.add(stride)
        lows.append(low)
        highs.append(high)
    # A bound that needed a new fact does not hold for every call.
    if len(strides) != 1 or facts.known != list(kernel.facts):
        return None
    return Footprint(strides.pop(), facts.hull("min", lows), facts.hull("max", highs) + 1)
