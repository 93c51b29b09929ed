"""Makes a design of a plan and its launches' shapes: the files for OpenCL, or for CUDA."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from loopwright.backends.design import Design, runtime_file
from loopwright.backends.gpu import device_entry
from loopwright.backends.gpu.block import Shape
from loopwright.backends.gpu.dialects import CudaC, Device, OpenCLC, listed, words
from loopwright.backends.gpu.entry import Entry
from loopwright.backends.gpu.functions import Function, Written, written
from loopwright.backends.gpu.plan import Launch, Plan
from loopwright.ir import kernel as k
from loopwright.ir.poly import Symbol
from loopwright.ir.types import DOUBLE, FLOAT, INT, LONG

Language = Literal["opencl", "cuda"]
COMMON_HEADERS = ("lw_launch.h", "lw_staging.h")
_Launches = Mapping[Launch, Written]


@dataclass(frozen=True, slots=True)
class Settings:
    plan: Plan
    shapes: tuple[Shape, ...]  # one for each of the plan's parallel launches
    wide: bool = False  # subscripts have 64 bits whatever the sizes


def design_of(language: Language, settings: Settings, sizes: Mapping[Symbol, int]) -> Design:
    """Subscripts have 32 bits unless these sizes need more."""
    plan, shapes = settings.plan, dict(zip(settings.plan.parallel, settings.shapes, strict=True))
    for index_type in (LONG,) if settings.wide else (INT, LONG):
        device = (OpenCLC if language == "opencl" else CudaC)(
            index_type, any(s.run > 1 for s in settings.shapes)
        )
        launches = {each: written(plan, each, shapes.get(each, Shape()), device) for each in plan.launches}
        if device.magnitudes.peak_at(sizes) <= INT.maximum:
            break
    steps = [
        *plan.expansions,
        *(step for launch in plan.parallel for step in _steps(launch, launches[launch])),
    ]
    schedule = "; ".join(steps + ["index(64)"] * (index_type == LONG and not settings.wide))
    name = plan.kernel.name
    if language == "opencl":
        files, objects = _opencl(plan, launches, device), [f"{name}.o", "lw_opencl.o"]
    else:
        files, objects = _cuda(plan, launches, device), [f"{name}.o"]
    return Design(plan.kernel, schedule, files, tuple(objects), _reason(plan, launches), settings)


def _steps(launch: Launch, own: Written) -> list[str]:
    shape, labels = own.shape, [axis.label for axis in launch.placed]

    def step(name: str, numbers: Sequence[int]) -> str:
        return f"{name}({','.join([*labels[:2], *map(str, numbers[: len(labels)])])})"

    steps = [f"blocks({','.join(labels[2:])})"] * bool(labels[2:]) + [step("threads", shape.threads)]
    if shape.teams:
        return [*steps, f"teams({shape.threads[1]},{shape.strip})"]
    if shape.work != (1, 1):
        together = shape.jam or own.vectors or (shape.strip and own.tiled)
        steps.append(step("registers" if together else "coarsen", shape.work))
    steps += [f"vectors({shape.run})"] * own.vectors
    strips = any(name.endswith("_strip") for name in words(own.main.lines))
    steps += [f"share({','.join([*own.tiled, *[str(shape.strip)] * strips])})"] * bool(own.tiled)
    return steps + [f"unroll({shape.unroll})"] * (shape.unroll != Shape().unroll)


def _reason(plan: Plan, launches: _Launches) -> str:
    launch = max(plan.parallel, key=lambda each: len(each.around) + len(each.axes) + len(k.loops(each.body)))
    own, labels = launches[launch], " and ".join(axis.label for axis in launch.axes)
    shape, work = own.shape, own.shape.work[0] * own.shape.work[1]
    text = f"each thread takes {'one iteration' if work == 1 else f'{work} iterations'} of {labels}"
    if shape.teams:
        text = f"{shape.threads[1]} threads share the inner loops of each iteration of {labels}"
    text += f", in blocks of {shape.size}" * (shape.size > 1)
    text += f" that keep {' and '.join(own.tiled)} in shared memory" * bool(own.tiled)
    if launch.around:
        text += f"; the arrays stay on the device throughout loop {launch.around[0].label}"
    return text + f"; it has {len(plan.launches)} launches" * (len(plan.launches) > 1 and not launch.around)


def _functions(launches: _Launches) -> list[Function]:
    return [function for own in launches.values() for function in (own.main, own.join) if function]


def _text(*parts: Sequence[str]) -> str:
    return "\n\n".join("\n".join(part) for part in parts if part) + "\n"


def _needs(kernel: k.Kernel) -> list[str]:
    found = list(k.expressions(kernel.body))
    single = [each for each in found if each.type == FLOAT] if not kernel.reassociate else []
    divides = any(
        (isinstance(each, k.Operation) and each.operator == "/")
        or (isinstance(each, k.Call) and each.name == "sqrt")
        for each in single
    )
    needs = {"DOUBLES": any(e.type == DOUBLE for e in found), "DENORMALS": bool(single), "DIVISION": divides}
    return [f"LW_{name}" for name, needed in needs.items() if needed]


def _opencl(plan: Plan, launches: _Launches, device: Device) -> dict[str, str]:
    kernel, functions, needs = plan.kernel, _functions(launches), _needs(plan.kernel)
    pragmas = [f"#pragma OPENCL FP_CONTRACT {'ON' if kernel.reassociate else 'OFF'}"]
    pragmas += ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] * ("LW_DOUBLES" in needs)
    if any("atom_add" in words(function.lines) for function in functions):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable")

    def passed(function: Function, arguments: Sequence[tuple[str, str]]) -> list[str]:
        values = [f"LW_VALUE({ctype or 'cl_mem'}, {name})" for name, ctype in arguments]
        return [str(functions.index(function)), *values]

    entry = Entry(plan, launches, lambda _, name: f"cl_mem {name} = ", passed)
    fields = ["lw_source", " | ".join(needs) or "0", str(len(functions)), "lw_names", "lw_kernels"]
    program = [
        "static const char lw_source[] =",
        f'#include "{kernel.name}_source.h"',
        "    ;",
        listed("static const char *const lw_names[] = {", [f'"{each.name}"' for each in functions], "};"),
        f"static cl_kernel lw_kernels[{len(functions)}];",
        listed("static const lw_program lw_code = {", fields, "};"),
    ]
    heading = [f"/* Runs {kernel.name}.cl. It returns 0 where it has. */", '#include "lw_opencl.h"']
    return {
        f"{kernel.name}.cl": _text(pragmas, *(function.lines for function in functions)),
        f"{kernel.name}.c": _text(
            heading, program, entry.lines(device, f'lw_begin("{kernel.name}", &lw_code);')
        ),
        **{name: runtime_file(name) for name in ("lw_opencl.h", "lw_opencl.c", *COMMON_HEADERS)},
    }


def _cuda(plan: Plan, launches: _Launches, device: Device) -> dict[str, str]:
    kernel = plan.kernel
    entry = Entry(
        plan,
        launches,
        lambda ctype, name: f"{ctype.name} *{name} = ({ctype.name} *)",
        lambda function, arguments: [function.name, *(name for name, _ in arguments)],
    )
    first, *rest = entry.lines(device, f'lw_begin("{kernel.name}");')
    host = ["/* It returns 0 where it has run. */", f'extern "C" {first}', *rest]
    second = entry.on_device(device, f'lw_begin("{kernel.name}_on_device", lw_stream);')
    functions = (function.lines for function in _functions(launches))
    return {
        f"{kernel.name}.cu": _text(
            ['#include "lw_cuda.h"'], *functions, host, device_entry.definition(kernel, second)
        ),
        f"{kernel.name}_on_device.h": device_entry.header(kernel),
        **{
            name: runtime_file(name)
            for name in ("lw_cuda.h", "lw_emulation.h", "lw_vectors.h", *COMMON_HEADERS)
        },
    }
