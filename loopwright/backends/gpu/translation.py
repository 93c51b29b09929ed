"""Makes a design of a plan and its launches' shapes: the files for OpenCL, or for CUDA."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from loopwright.backends.design import Design
from loopwright.backends.gpu.block import Shape
from loopwright.backends.gpu.dialects import CudaC, OpenCLC, words
from loopwright.backends.gpu.functions import Written, write_launch
from loopwright.backends.gpu.host_files import cuda_files, opencl_files
from loopwright.backends.gpu.plan import Launch, Plan
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Symbol
from loopwright.ir.types import INT, LONG

Language = Literal["opencl", "cuda"]
_Launches = Mapping[Launch, Written]


@dataclass(frozen=True, slots=True)
class Settings:
    plan: Plan
    shapes: tuple[Shape, ...]  # one for each of the plan's parallel launches
    wide: bool = False  # subscripts have 64 bits whatever the sizes


def design_of(
    language: Language, settings: Settings, sizes: Mapping[Symbol, int], for_gpu: Design | None = None
) -> Design:
    """Writes a design. Its subscripts have 32 bits unless these sizes need more.

    An OpenCL design hands its work to `for_gpu` on any device but a CPU.
    """
    plan, shapes = settings.plan, dict(zip(settings.plan.parallel, settings.shapes, strict=True))
    for index_type in (LONG,) if settings.wide else (INT, LONG):
        device = (OpenCLC if language == "opencl" else CudaC)(
            index_type, any(s.run > 1 for s in settings.shapes)
        )
        launches = {
            each: write_launch(plan, each, shapes.get(each, Shape()), device) for each in plan.launches
        }
        if device.magnitudes.peak_at(sizes) <= INT.maximum:
            break
    steps = [
        *plan.expansions,
        *(step for launch in plan.parallel for step in _steps(launch, launches[launch])),
    ]
    if index_type == LONG and not settings.wide:
        steps.append("index(64)")
    name = plan.kernel.name
    if language == "opencl":
        files, objects = opencl_files(plan, launches, device, for_gpu), [f"{name}.o", "lw_opencl.o"]
    else:
        files, objects = cuda_files(plan, launches, device), [f"{name}.o"]
    return Design(plan.kernel, "; ".join(steps), files, tuple(objects), _reason(plan, launches), settings)


def _steps(launch: Launch, own: Written) -> list[str]:
    shape, labels = own.shape, [axis.label for axis in launch.placed]

    def step(name: str, numbers: Sequence[int]) -> str:
        return f"{name}({','.join([*labels[:2], *map(str, numbers[: len(labels)])])})"

    steps = [f"blocks({','.join(labels[2:])})"] if labels[2:] else []
    steps.append(step("threads", shape.threads))
    if shape.teams:
        return [*steps, f"teams({shape.threads[1]},{shape.strip})"]
    if shape.work != (1, 1):
        together = shape.jam or own.vectors or (shape.strip and own.tiled)
        steps.append(step("registers" if together else "coarsen", shape.work))
    if own.vectors:
        steps.append(f"vectors({shape.run})")
    if own.tiled:
        in_strips = any(name.endswith("_strip") for name in words(own.main.lines))
        steps.append(f"share({','.join([*own.tiled, str(shape.strip)] if in_strips else own.tiled)})")
    return steps if shape.unroll == Shape().unroll else [*steps, f"unroll({shape.unroll})"]


def _reason(plan: Plan, launches: _Launches) -> str:
    launch = max(plan.parallel, key=lambda each: len(each.around) + len(each.axes) + len(ir.loops(each.body)))
    own, labels = launches[launch], " and ".join(axis.label for axis in launch.axes)
    shape, work = own.shape, own.shape.work[0] * own.shape.work[1]
    text = f"each thread takes {'one iteration' if work == 1 else f'{work} iterations'} of {labels}"
    if shape.teams:
        text = f"{shape.threads[1]} threads share the inner loops of each iteration of {labels}"
    if shape.size > 1:
        text += f", in blocks of {shape.size}"
    if own.tiled:
        text += f" that keep {' and '.join(own.tiled)} in shared memory"
    if launch.around:
        text += f"; the arrays stay on the device throughout loop {launch.around[0].label}"
    elif plan.launches[1:]:
        text += f"; it has {len(plan.launches)} launches"
    return text
