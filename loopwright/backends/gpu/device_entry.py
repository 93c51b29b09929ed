"""Declares a port's second entry point, for arrays that are already on the device, and writes its tests."""

import textwrap
from abc import ABC, abstractmethod
from itertools import combinations
from typing import ClassVar

from loopwright.backends.c.arithmetic import IN_LONG
from loopwright.backends.c.typed_code import INDENT, listed, parameters
from loopwright.backends.design import DECLINED, FAILED
from loopwright.ir.kernel import Array, Kernel

_ABOUT = """\
Starts the loop at line {line} on `{queue}`, and copies nothing. Returns 0 once its kernels are queued;
{declined} if it does not cover the arguments, and has done nothing; and {failed} if the device failed.
{memory} These elements must be allocated:"""


def origin_name(array: Array) -> str:
    """The name of the argument that says where in its OpenCL buffer an array's element 0 is."""
    return f"lw_{array.name}_origin"


def _declined_if(tests: list[str]) -> list[str]:
    return [listed("if (", tests, ")", " ||"), f"{INDENT}return {DECLINED};"] if tests else []


class DeviceEntry(ABC):
    _queue: ClassVar[str]  # the last argument's name
    _types: ClassVar[tuple[str, ...]]  # declarations that spare the header an `#include`
    _memory: ClassVar[str]

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    @abstractmethod
    def _parameters(self) -> list[str]: ...

    @abstractmethod
    def _declining_arrays(self) -> list[str]: ...

    @property
    def heading(self) -> str:
        return listed(f"int {self._kernel.name}_on_device(", self._parameters(), ")")

    def header(self) -> str:
        about = _ABOUT.format(
            line=self._kernel.line, queue=self._queue, declined=DECLINED, failed=FAILED, memory=self._memory
        )
        extents = [
            f" *   {array.name}[{IN_LONG.text(array.low)}] to {array.name}[{IN_LONG.text(array.high)}]"
            + (", written" if array.written else "")
            for array in self._kernel.arrays
        ]
        comment = [textwrap.fill(about, 110, initial_indent="/* ", subsequent_indent=" * "), *extents, " */"]
        linkage = ["#ifdef __cplusplus", 'extern "C"', "#endif"]
        return "\n".join(["#pragma once", "", *self._types, "", *comment, *linkage, f"{self.heading};", ""])

    def declining(self) -> list[str]:
        """Repeats the tests that the user's function makes before it calls the first entry point."""
        # Limits on single arguments come first, so that no later product overflows.
        facts = sorted(self._kernel.facts, key=lambda fact: (len(fact.symbols), max(map(len, fact.terms))))
        return [*_declined_if([f"{IN_LONG.compared(fact)} < 0" for fact in facts]), *self._declining_arrays()]


class CudaDeviceEntry(DeviceEntry):
    _queue = "lw_stream"
    _types = ("struct CUstream_st; /* what a cudaStream_t points to */",)
    _memory = "Each pointer is to the memory of the current device."

    def _parameters(self) -> list[str]:
        return [*parameters(self._kernel), "struct CUstream_st *lw_stream"]

    def _declining_arrays(self) -> list[str]:
        def span(array: Array) -> str:
            count = IN_LONG.operand(array.high - array.low + 1)
            return f"{array.name} + {IN_LONG.operand(array.low)}, sizeof *{array.name} * {count}"

        pairs = (pair for pair in combinations(self._kernel.arrays, 2) if any(a.written for a in pair))
        return _declined_if([f"lw_overlap({span(a)}, {span(b)})" for a, b in pairs])


class OpenCLDeviceEntry(DeviceEntry):
    _queue = "lw_queue"
    _types = (
        "struct _cl_mem;           /* what a cl_mem points to */",
        "struct _cl_command_queue; /* and a cl_command_queue */",
    )
    _memory = (
        "Each array is a buffer of the queue's context, and the number of its elements that come before the"
        " array's element 0."
    )

    @property
    def arguments(self) -> list[str]:
        arrays = (name for array in self._kernel.arrays for name in (array.name, origin_name(array)))
        return [*(symbol.name for symbol in self._kernel.scalars), *arrays, self._queue]

    def _parameters(self) -> list[str]:
        scalars = parameters(self._kernel)[: len(self._kernel.scalars)]
        arrays = (f"struct _cl_mem *{a.name}, unsigned long {origin_name(a)}" for a in self._kernel.arrays)
        return [*scalars, *arrays, "struct _cl_command_queue *lw_queue"]

    def _declining_arrays(self) -> list[str]:
        extents = [
            f"{{{array.name}, {origin_name(array)}, sizeof({array.element.name}), {IN_LONG.text(array.low)}, "
            f"{IN_LONG.text(array.high)}, {int(array.written)}}}"
            for array in self._kernel.arrays
        ]
        if not extents:
            return []
        return [
            listed("const lw_extent lw_extents[] = {", extents, "};"),
            *_declined_if([f"!lw_fit(lw_queue, {len(extents)}, lw_extents)"]),
        ]
