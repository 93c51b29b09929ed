"""Writes the functions that run on the device."""

from dataclasses import dataclass

from loopwright.backends.c.arithmetic import IN_LONG
from loopwright.backends.c.typed_code import braced, pointer_type
from loopwright.backends.gpu.block import Block, Shape, count_name
from loopwright.backends.gpu.dialects import Device, define_used, words
from loopwright.backends.gpu.iterations import write_iterations
from loopwright.backends.gpu.plan import Launch, Plan
from loopwright.backends.gpu.reductions import Reductions
from loopwright.backends.kernel_nodes import stored
from loopwright.ir.kernel import Array
from loopwright.ir.poly import ZERO, Symbol
from loopwright.ir.types import LONG, CType

_ALIGNMENT = 128  # elements; even bytes then start a line of the cache


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    lines: tuple[str, ...]
    values: tuple[tuple[str, CType], ...]  # the host's variables that it takes, and as which types
    buffers: tuple[Symbol, ...]


@dataclass(frozen=True, slots=True)
class Written:
    """The device's functions for one launch in one shape."""

    shape: Shape
    main: Function
    join: Function | None  # joins the blocks' parts of the reductions
    parts: tuple[Symbol, ...]
    tiled: tuple[str, ...]  # the arrays that are kept in shared memory
    vectors: bool = False


def write_launch(plan: Plan, launch: Launch, shape: Shape, device: Device) -> Written:
    block = Block(plan, launch, shape, device)
    name, reductions = f"lw_{plan.kernel.name}_{launch.number}", Reductions(block)
    parts = tuple(each.parts for each in reductions.sums if each.parts)
    if not launch.axes:
        main = _function(block, name, f"Line {launch.line}, on one thread.", device.block(launch.body), ())
        return Written(shape, main, None, (), ())
    body = [
        *reductions.before(),
        *write_iterations(block, reductions.redirected(launch.body)),
        *reductions.after(),
    ]
    loops = ", ".join(f"{axis.label} along {'xyz'[min(n, 2)]}" for n, axis in enumerate(launch.placed))
    main = _function(block, name, f"Line {launch.line}, with {loops}.", body, parts)
    comment = "Joins the parts that its blocks left."
    join = _function(block, f"{name}_join", comment, reductions.joining(), parts) if parts else None

    prefixes = {home.name: (f"lw_{home.name}_tile", f"lw_{home.name}_bins") for home in plan.homes}
    tiled = (name for name, own in prefixes.items() if any(s.name.startswith(own) for s in block.shared))
    return Written(shape, main, join, parts, tuple(tiled), block.vectors)


def skew(array: Array) -> str:
    """The elements of a buffer that come before its array, so that the array's element 0 is aligned."""
    return f"({IN_LONG.operand(array.low)} & {_ALIGNMENT - 1})"


def offset_name(array: Array) -> str:
    """The name of the host's variable that holds how many elements of a buffer a kernel skips."""
    return f"lw_{array.name}_offset"


def buffer_start(array: Array, device: Device) -> str:
    if device.aligned:
        return f"{IN_LONG.operand(array.low)} - {skew(array)}"
    return IN_LONG.text(array.low)


def _function(block: Block, name: str, comment: str, body: list[str], parts: tuple[Symbol, ...]) -> Function:
    kernel, launch, device = block.plan.kernel, block.launch, block.device
    shared = [(s.name, device.shared.format(s.type.declare(s.name))) for s in block.shared]
    moved = [
        (array.name, f"{array.name} -= {buffer_start(array, device)}; /* its buffer starts there */")
        for array in kernel.arrays
        if array.low != ZERO
    ]
    moved += [(a.name, f"{a.name} += {offset_name(a)};") for a in kernel.arrays if device.offsets]
    lines = define_used([*shared, *moved, *block.definitions], body)
    used, changed = words(lines), {*stored(launch.body), *parts}
    values = [(symbol.name, symbol.type) for symbol in kernel.scalars]
    values += [(loop.var.name, device.index_type) for loop in launch.around]
    values += [(each, LONG) for each in (*map(count_name, launch.axes), "lw_across", "lw_down", "lw_parts")]
    values += [(offset_name(array), LONG) for array in kernel.arrays if device.offsets]
    values = [(each, ctype) for each, ctype in values if each in used]

    buffers = tuple(home for home in (*block.plan.homes, *parts) if home.name in used)
    parameters = [ctype.declare(each) for each, ctype in values]
    for home in buffers:
        # A team's threads read what others have stored, which `restrict` would let a compiler overlook.
        restrict = "" if block.shape.teams and home in changed else device.restrict

        parameters.append(
            device.address_space + pointer_type(home.type.element, home in changed) + restrict + home.name
        )
    text = [f"/* {comment} */", *braced(device.heading(name, block.shape.threads, parameters), lines)]
    return Function(name, tuple(text), tuple(values), buffers)
