"""Replaces nests by calls of kernels in plain C, which copy their arrays as a device would."""

from plain_platform import plain_c
from support import request

from loopwright.analysis.kernels import bind
from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.typed_code import Dialect, prototype
from loopwright.backends.host.call import call_site
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.transform.outer_parallelism import expose_parallelism
from loopwright.tuning.load_source import open_request


def copying(kernel):
    """The kernel in C, run on copies of just the ranges that it says it needs, as a device would."""
    inner = plain_c(kernel).replace(f"int {kernel.name}(", f"static int {kernel.name}_inner(")
    lines, passed = [], [symbol.name for symbol in kernel.scalars]
    ends = {
        array: (f"({Dialect().poly(array.low)})", f"({Dialect().poly(array.high)})")
        for array in kernel.arrays
    }
    for array, (low, high) in ends.items():
        size = f"sizeof *{array.name} * (size_t)({high} - {low} + 1)"
        lines.append(
            f"char *lw_{array.name} = __builtin_memcpy(malloc({size}), {array.name} + {low}, {size});"
        )
        passed.append(f"(void *)((unsigned long)lw_{array.name} - sizeof *{array.name} * {low})")
    lines.append(f"{kernel.name}_inner({', '.join(passed)});")
    for array, (low, high) in ends.items():
        size = f"sizeof *{array.name} * (size_t)({high} - {low} + 1)"
        lines += [f"__builtin_memcpy({array.name} + {low}, lw_{array.name}, {size});"] * array.written
        lines.append(f"free(lw_{array.name});")
    return "\n".join([inner, f"{prototype(kernel)} {{", *lines, "REACHED; return 0; }\n"])


def ported(source, reached, steps=lambda nest: expose_parallelism(nest)[1], **options):
    """The file with each nest that can be a kernel called as one, the kernels' text, and the refusals.

    `steps` transforms each nest first.
    """
    opened = open_request(request(source.encode(), **options), Runner())
    rewrites, kernels, refusals = [], [], []
    for found in (found for found in opened.found if found.function.startswith("kernel")):
        try:
            if found.nest is None:
                raise found.refusals[0]
            binding = bind(steps(found.nest), f"kernel_port{len(kernels)}", for_gpu="to" in options)
        except Refusal as refusal:
            refusals.append(f"{found.function}: {refusal.reason}")
            continue
        rewrites.append(call_site(binding))
        kernels.append(copying(binding.kernel).replace("REACHED", reached))
    return apply_rewrites(opened.program.source, rewrites).decode(), "".join(kernels), refusals
