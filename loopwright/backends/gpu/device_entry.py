"""Writes a CUDA port's second entry point, for arrays that are already on the device, and its header."""

import textwrap
from collections.abc import Sequence
from itertools import combinations

from loopwright.backends.design import DECLINED, FAILED
from loopwright.backends.expressions import Arithmetic
from loopwright.backends.gpu.dialects import listed
from loopwright.backends.kernel_c import INDENT, braced, parameters
from loopwright.ir import kernel as k
from loopwright.ir.types import LONG

_LONG = Arithmetic(LONG)
_ABOUT = """\
Starts the loop at line {line} on `lw_stream`, and copies nothing. Returns 0 once its kernels are queued;
{declined} if it does not cover the arguments, and has done nothing; and {failed} if CUDA failed. Each pointer
is to the memory of the current device, in which these elements must be allocated:"""


def _heading(kernel: k.Kernel) -> str:
    return listed(
        f"int {kernel.name}_on_device(", [*parameters(kernel), "struct CUstream_st *lw_stream"], ")"
    )


def header(kernel: k.Kernel) -> str:
    about = _ABOUT.format(line=kernel.line, declined=DECLINED, failed=FAILED)
    extents = [
        f" *   {array.name}[{_LONG.text(array.low)}] to {array.name}[{_LONG.text(array.high)}]"
        + ", written" * array.written
        for array in kernel.arrays
    ]
    comment = [textwrap.fill(about, 110, initial_indent="/* ", subsequent_indent=" * "), *extents, " */"]
    linkage = ["#ifdef __cplusplus", 'extern "C"', "#endif"]
    lines = ["#pragma once", "", "struct CUstream_st; /* what a cudaStream_t points to */", "", *comment]
    return "\n".join([*lines, *linkage, f"{_heading(kernel)};", ""])


def definition(kernel: k.Kernel, body: Sequence[str]) -> list[str]:
    """It makes the tests that the code in the user's function makes for the first entry point."""
    # Limits on single arguments come first, so that no later product overflows.
    facts = sorted(kernel.facts, key=lambda fact: (len(fact.symbols), max(map(len, fact.terms))))
    tests = [f"{_LONG.compared(fact)} < 0" for fact in facts]
    for pair in combinations(kernel.arrays, 2):
        if any(array.written for array in pair):
            ends = (f"{a.name} + {_LONG.operand(end)}" for a in pair for end in (a.low, a.high + 1))
            tests.append(f"lw_overlap({', '.join(ends)})")
    declining = [listed("if (", tests, ")", " ||"), f"{INDENT}return {DECLINED};"] if tests else []
    return braced(f'extern "C" {_heading(kernel)}', [*declining, *body])
