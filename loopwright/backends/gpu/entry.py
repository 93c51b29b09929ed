"""Writes the bodies of the entry points, which find their arrays on the device and start the launches."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

from loopwright.backends.c.arithmetic import IN_LONG
from loopwright.backends.c.typed_code import INDENT, Dialect, braced, branch, listed
from loopwright.backends.coverage import overwritten, written_whole
from loopwright.backends.design import DECLINED
from loopwright.backends.gpu.block import count_name, shift_of
from loopwright.backends.gpu.device_entry import origin_name
from loopwright.backends.gpu.dialects import Device, words
from loopwright.backends.gpu.functions import Function, Written, buffer_start, offset_name, skew
from loopwright.backends.gpu.overlap import slicing_of
from loopwright.backends.gpu.plan import Around, Axis, Choice, Launch, Plan, Step
from loopwright.backends.magnitudes import terms_in_double
from loopwright.ir.kernel import Array
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import INT, CType

_HOST = Dialect()


def functions_of(launches: Mapping[Launch, Written]) -> list[Function]:
    return [function for own in launches.values() for function in (own.main, own.join) if function]


class Entry(ABC):
    def __init__(self, plan: Plan, launches: Mapping[Launch, Written], device: Device) -> None:
        self._plan, self._launches, self._device = plan, launches, device
        self._slots = list(plan.homes)
        self._slots += [part for each in launches.values() for part in each.parts]

    @abstractmethod
    def from_host(self) -> list[str]:
        """The body for arrays in the host's memory, which are copied."""

    @abstractmethod
    def on_device(self) -> list[str]:
        """The body for arrays that are already on the device."""

    @abstractmethod
    def _handle(self, element: CType, name: str) -> str:
        """Starts the declaration of a buffer."""

    @abstractmethod
    def _passed(self, function: Function, arguments: Sequence[tuple[str, str]]) -> list[str]:
        """The function and the arguments of a launch. Each argument comes with its type, unless a buffer."""

    @cached_property
    def _launching(self) -> list[str]:
        return self._steps(self._plan.steps)

    @property
    def _used_arrays(self) -> list[Array]:
        used = words(self._launching)
        return [array for array in self._plan.kernel.arrays if _buffer(array.symbol) in used]

    def _body(self, opening: Sequence[str], sending: Sequence[str], closing: str) -> list[str]:
        kernel, device, lines, used = self._plan.kernel, self._device, [], words(self._launching)
        if device.index_type == INT and device.magnitudes.peak.constant is None:
            lines.append("/* The device works out subscripts in 32 bits. */")
            terms = terms_in_double(device.magnitudes.peak, "lw_size")
            lines += [listed("if (", terms, f" > {INT.maximum}.0)", " +"), f"{INDENT}return {DECLINED};"]
        lines += ["/* After a failure the calls do nothing, and the last one reports it. */", *opening]
        for home, count in self._plan.scratch.items():
            if _buffer(home) in used:
                lines.append(self._scratch(home, IN_LONG.operand(count)))
        lines += [*sending, *self._launching, closing]
        used, arguments = words(lines), (*kernel.scalars, *(array.symbol for array in kernel.arrays))
        return [*(f"(void){each.name};" for each in arguments if each.name not in used), *lines]

    def _array(self, array: Array) -> list[str]:
        aligned = self._device.aligned
        slot = str(self._slots.index(array.symbol))
        rows = overwritten(self._plan.kernel, array) if array.written else None
        kept = array.written and not rows and not written_whole(self._plan.kernel, array)
        read = not rows and (array.read or not kept)
        flags = {"LW_READ": read, "LW_KEPT": kept, "LW_WRITTEN": array.written}
        uses = [name for name, holds in flags.items() if holds]
        start = array.name if array.low == ZERO else f"{array.name} + {IN_LONG.operand(array.low)}"
        length = _bytes(array, array.high - array.low + 1)
        arguments = [slot, start, f"sizeof *{array.name}", length, " | ".join(uses)]
        if aligned:
            arguments.append("0" if array.low == ZERO else f"sizeof *{array.name} * {skew(array)}")
        call = "lw_aligned_array(" if aligned else "lw_array("
        lines = [listed(self._handle(array.element, _buffer(array.symbol)) + call, arguments, ");")]
        if rows and rows.pitch:
            lines.append(
                listed("lw_rows(", [slot, _bytes(array, rows.pitch), _bytes(array, rows.width)], ");")
            )
        return lines

    def _scratch(self, symbol: Symbol, count: str) -> str:
        element, slot = symbol.type.element, self._slots.index(symbol)
        return (
            f"{self._handle(element, _buffer(symbol))}lw_scratch({slot}, sizeof({element.name}) * {count});"
        )

    def _steps(self, steps: Sequence[Step]) -> list[str]:
        lines: list[str] = []
        for step in steps:
            match step:
                case Launch():
                    lines += self._launch(step)
                case Around():
                    lines += braced(_HOST.header(step.loop.range), self._steps(step.steps))
                case Choice(test=test):
                    text = f"lw_flag({_buffer(test)})" if isinstance(test, Symbol) else _HOST.expression(test)
                    lines += branch(text, self._steps(step.steps), self._steps(step.otherwise))
        return lines

    def _launch(self, launch: Launch) -> list[str]:
        own = self._launches[launch]
        if not launch.axes:
            return [self._call(own.main, ["1"] * 3, own)]
        lines = [line for axis in launch.axes for line in _counted(launch, axis)]
        counts = list(map(count_name, launch.placed))
        counts[0] += f" + {shift}" if (shift := shift_of(launch, own.shape)) else ""
        for dimension, name in enumerate(("lw_across", "lw_down")):
            blocks = (
                f"lw_blocks({counts[dimension]}, {own.shape.span(dimension)})" if counts[dimension:] else 1
            )
            lines.append(f"const long {name} = {blocks};")
        grid = ["lw_across", "lw_down", " * ".join(counts[2:]) or "1"]
        if own.join:
            lines.append(f"const long lw_parts = {' * '.join(grid).removesuffix(' * 1')};")
            lines += [self._scratch(part, "lw_parts") for part in own.parts]
        lines.append(self._call(own.main, grid, own))
        return braced("", lines + ([self._call(own.join, ["1"] * 3, own)] if own.join else []))

    def _call(self, function: Function, grid: Sequence[str], own: Written) -> str:
        arguments = [(name, ctype.name or "") for name, ctype in function.values]
        arguments += [(_buffer(symbol), "") for symbol in function.buffers]
        name, *rest = self._passed(function, arguments)
        return listed("LW_LAUNCH(", [name, *grid, *map(str, own.shape.threads), *rest], ");")


class OpenCLEntry(Entry):
    def from_host(self) -> list[str]:
        name = self._plan.kernel.name
        lines = [f'lw_begin("{name}", &lw_{name}_code);']
        for array in self._used_arrays:
            offset = f"const long {offset_name(array)} = lw_offset({self._slots.index(array.symbol)});"
            lines += [*self._array(array), offset]
        return self._body(lines, ["lw_upload();"], "return lw_end();")

    def on_device(self) -> list[str]:
        name = self._plan.kernel.name
        lines = [f'lw_begin_on_device("{name}_on_device", &lw_{name}_code, lw_queue);']
        for array in self._used_arrays:
            start = f" + ({buffer_start(array, self._device)})" if array.low != ZERO else ""
            lines.append(f"cl_mem {_buffer(array.symbol)} = {array.name};")
            lines.append(f"const long {offset_name(array)} = (long){origin_name(array)}{start};")
        return self._body(lines, [], "return lw_end_on_device();")

    def _handle(self, element: CType, name: str) -> str:
        return f"cl_mem {name} = "

    def _passed(self, function: Function, arguments: Sequence[tuple[str, str]]) -> list[str]:
        values = [f"LW_VALUE({ctype or 'cl_mem'}, {name})" for name, ctype in arguments]
        return [str(functions_of(self._launches).index(function)), *values]


class CudaEntry(Entry):
    def from_host(self) -> list[str]:
        arrays = [line for array in self._used_arrays for line in self._array(array)]
        return self._body(
            [f'lw_begin("{self._plan.kernel.name}");', *arrays], self._sending(), "return lw_end();"
        )

    def _sending(self) -> list[str]:
        slicing = slicing_of(self._plan, [own.shape for own in self._launches.values()])
        if slicing is None:
            return ["lw_upload();"]
        lines = []
        for array in self._used_arrays:
            if own := slicing.footprints.get(array):
                counts = (own.stride, own.first, own.end)
                ends = [f"(long)sizeof *{array.name} * {IN_LONG.operand(count)}" for count in counts]
                lines.append(listed("lw_footprint(", [str(self._slots.index(array.symbol)), *ends], ");"))
        return [*lines, f"lw_upload_in_slices({slicing.side});"]

    def on_device(self) -> list[str]:
        lines = [f'lw_begin("{self._plan.kernel.name}_on_device", lw_stream);']
        for array in self._used_arrays:
            start = f" + ({buffer_start(array, self._device)})" if array.low != ZERO else ""
            lines.append(f"{self._handle(array.element, _buffer(array.symbol))}{array.name}{start};")
        return self._body(lines, [], "return lw_end_on_device();")

    def _handle(self, element: CType, name: str) -> str:
        return f"{element.name} *{name} = ({element.name} *)"

    def _passed(self, function: Function, arguments: Sequence[tuple[str, str]]) -> list[str]:
        return [function.name, *(name for name, _ in arguments)]


def _bytes(array: Array, count: Poly) -> str:
    return f"sizeof *{array.name} * {IN_LONG.operand(count)}"


def _buffer(symbol: Symbol) -> str:
    return f"{symbol.name}_buffer2" if symbol.name.startswith("lw_") else f"lw_{symbol.name}_buffer"


def _counted(launch: Launch, axis: Axis) -> list[str]:
    """Declares the most iterations that an axis ever has, by trying the axes around it if need be."""
    name, count = count_name(axis), IN_LONG.text(axis.last - axis.first + 1)
    if not launch.ragged(axis):
        return [f"const long {name} = lw_larger(0, {count});"]
    lines, needed = [f"{name} = lw_larger({name}, {count});"], set(axis.last.symbols)
    for outer in reversed(launch.axes):
        if outer.var in needed:
            lines = braced(_HOST.header(outer.range), lines)
            needed |= outer.last.symbols
    return [f"long {name} = 0;", *lines]
