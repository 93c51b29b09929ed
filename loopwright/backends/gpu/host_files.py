"""Puts a design's kernels and entry points into files, beside the run-time library that they call."""

from collections.abc import Mapping, Sequence

from loopwright.backends.c.typed_code import INDENT, braced, listed, parameters
from loopwright.backends.design import Design, runtime_file
from loopwright.backends.gpu import device_entry
from loopwright.backends.gpu.dialects import Device, words
from loopwright.backends.gpu.entry import CudaEntry, OpenCLEntry, functions_of
from loopwright.backends.gpu.functions import Written
from loopwright.backends.gpu.plan import Launch, Plan
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.types import DOUBLE, FLOAT

COMMON_HEADERS = ("lw_data.h", "lw_launch.h", "lw_resident.h", "lw_staging.h")
OPENCL_RUNTIME = ("lw_opencl.c", "lw_opencl.h", *COMMON_HEADERS)
CUDA_RUNTIME = ("lw_cuda.h", "lw_emulation.h", "lw_vectors.h", *COMMON_HEADERS)


def _text(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(part) for part in parts if part) + "\n"


def _needs(kernel: Kernel) -> list[str]:
    found = list(ir.expressions(kernel.body))
    single = [each for each in found if each.type == FLOAT] if not kernel.reassociate else []
    divides = any(
        (isinstance(each, ir.Operation) and each.operator == "/")
        or (isinstance(each, ir.Call) and each.name == "sqrt")
        for each in single
    )
    needs = {"DOUBLES": any(e.type == DOUBLE for e in found), "DENORMALS": bool(single), "DIVISION": divides}
    return [f"LW_{name}" for name, needed in needs.items() if needed]


def _program(kernel: Kernel, names: Sequence[str]) -> list[str]:
    """Describes the program to the runtime, under the kernel's name: a file may include another design's."""
    own = f"lw_{kernel.name}"
    fields = [f"{own}_source", " | ".join(_needs(kernel)) or "0", str(len(names))]
    fields += [f"{own}_names", f"{own}_kernels", f"{own}_guests"]
    return [
        f"static const char {own}_source[] =",
        f'#include "{kernel.name}_source.h"',
        "    ;",
        listed(f"static const char *const {own}_names[] = {{", [f'"{name}"' for name in names], "};"),
        f"static cl_kernel {own}_kernels[{len(names)}];",
        f"static lw_guest {own}_guests[LW_MOST_GUESTS];",
        listed(f"static const lw_program {own}_code = {{", fields, "};"),
    ]


def _entry(kernel: Kernel) -> str:
    return listed(f"int {kernel.name}(", parameters(kernel) or ["void"], ")")


def _handing_over(queue: str, function: str, arguments: Sequence[str]) -> list[str]:
    return [f"if (lw_wants_threads({queue}))", INDENT + listed(f"return {function}(", arguments, ");")]


def opencl_files(
    plan: Plan, launches: Mapping[Launch, Written], device: Device, for_gpu: Design | None
) -> dict[str, str]:
    """`for_gpu` is a design of the same kernel under another name, which runs on any device but a CPU."""
    kernel, functions = plan.kernel, functions_of(launches)
    pragmas = [f"#pragma OPENCL FP_CONTRACT {'ON' if kernel.reassociate else 'OFF'}"]
    if "LW_DOUBLES" in _needs(kernel):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    if any("atom_add" in words(function.lines) for function in functions):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable")
    entry, second = OpenCLEntry(plan, launches, device), device_entry.OpenCLDeviceEntry(kernel)
    from_host, on_device, included = entry.from_host(), [*second.declining(), *entry.on_device()], []
    if for_gpu:
        other = for_gpu.kernel
        names = [*(symbol.name for symbol in kernel.scalars), *(array.name for array in kernel.arrays)]
        from_host[:0] = _handing_over("NULL", other.name, names)
        on_device[:0] = _handing_over("lw_queue", f"{other.name}_on_device", second.arguments)
        included = [
            "/* This design was tuned on a CPU. Any other device gets the usual shape for a GPU. */",
            f"static {_entry(other)};",
            f"static {device_entry.OpenCLDeviceEntry(other).heading};",
            f'#include "{other.name}.c"',
        ]
    inner = {name: text for name, text in for_gpu.files.items() if name[-2:] != ".h"} if for_gpu else {}
    return {
        **inner,
        f"{kernel.name}.cl": _text(pragmas, *(function.lines for function in functions)),
        f"{kernel.name}.c": _text(
            [f"/* Runs {kernel.name}.cl. It returns 0 where it has. */", '#include "lw_opencl.h"'],
            included,
            _program(kernel, [function.name for function in functions]),
            braced(_entry(kernel), from_host),
            braced(second.heading, on_device),
        ),
        f"{kernel.name}_on_device.h": second.header(),
        **{name: runtime_file(name) for name in OPENCL_RUNTIME},
    }


def cuda_files(plan: Plan, launches: Mapping[Launch, Written], device: Device) -> dict[str, str]:
    kernel = plan.kernel
    entry, second = CudaEntry(plan, launches, device), device_entry.CudaDeviceEntry(kernel)
    from_host = braced(f'extern "C" {_entry(kernel)}', entry.from_host())
    return {
        f"{kernel.name}.cu": _text(
            ['#include "lw_cuda.h"'],
            *(function.lines for function in functions_of(launches)),
            ["/* It returns 0 where it has run. */", *from_host],
            braced(f'extern "C" {second.heading}', [*second.declining(), *entry.on_device()]),
        ),
        f"{kernel.name}_on_device.h": second.header(),
        **{name: runtime_file(name) for name in CUDA_RUNTIME},
    }
