"""The files around the synthesised function: its caller, a test bench for Bambu, and a script for Vitis."""

from loopwright.backends.c.arithmetic import IN_LONG
from loopwright.backends.c.typed_code import Dialect, braced, prototype
from loopwright.backends.design import DECLINED
from loopwright.backends.hls.code import depth, top_name, top_prototype
from loopwright.backends.hls.estimate import CLOCK_MHZ
from loopwright.backends.hls.plan import Plan
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import ZERO

PERIOD_NS = 1000 / CLOCK_MHZ
_SCRIPT = """\
# Synthesises {top} with Vitis HLS. Set your own part and clock here.
open_project -reset {name}_vitis
set_top {top}
add_files {top}.c
open_solution -reset solution -flow_target vivado
set_part xc7z020clg484-1
create_clock -period {period:g}
csynth_design
exit
"""
_BENCH = """\
/* One call at the sizes that the design was tuned for, whose cycles Bambu counts. */
#ifdef __BAMBU_SIM__
#include <mdpi/mdpi_user.h>
#endif
"""


def limits(plan: Plan) -> dict[str, int]:
    """The lengths that depend on the arguments, as C, each with the most that its buffer holds."""
    found: dict[str, int] = {}
    for copy in (copy for copy in plan.copies if copy.length.constant is None):
        length = IN_LONG.compared(copy.length)
        found[length] = min(copy.capacity, found.get(length, copy.capacity))
    return found


def entry_file(plan: Plan) -> str:
    kernel, dialect = plan.kernel, Dialect()
    passed = [symbol.name for symbol in kernel.scalars]
    passed += [
        a.name + (f" + {dialect.operand(ir.Affine(a.low))}" if a.low != ZERO else "") for a in kernel.arrays
    ]
    body = []
    for length, most in limits(plan).items():
        body += [f"if ({length} > {most})", f"    return {DECLINED}; /* too long for its buffer */"]
    body += [f"{top_name(kernel)}({', '.join(passed)});", "return 0;"]
    opening = (
        "/* The host's side. It calls the function as C; with a board, start the hardware here instead. */"
    )
    return "\n".join([opening, f"{top_prototype(kernel)};", "", *braced(prototype(kernel), body), ""])


def bench_file(plan: Plan) -> str:
    kernel, dialect = plan.kernel, Dialect()
    # Data that is used as a subscript must stay within its array.
    indirect = any(isinstance(each, ir.Element) and not each.flat for each in ir.expressions(kernel.body))
    arrays = [
        f"static {array.element.name} lw_{array.name}[{depth(plan, array)}];" for array in kernel.arrays
    ]
    body, declared = [], []
    for at, array in enumerate(kernel.arrays, len(kernel.scalars)):
        value = "1" if indirect else f"({array.element.name})(1 + at % 7)"
        body += [f"for (long at = 0; at < {depth(plan, array)}; at++)", f"    lw_{array.name}[at] = {value};"]
        declared.append(f"m_param_alloc({at}, sizeof lw_{array.name});")
    passed = [dialect.constant(ir.Constant(plan.sizes.get(each, 1.0), each.type)) for each in kernel.scalars]
    passed += [f"lw_{array.name}" for array in kernel.arrays]
    body += ["#ifdef __BAMBU_SIM__", *declared, "#endif"]
    body += [f"{top_name(kernel)}({', '.join(passed)});", "return 0;"]
    return "\n".join([_BENCH, f"{top_prototype(kernel)};", *arrays, "", *braced("int main(void)", body), ""])


def vitis_script(kernel: Kernel) -> str:
    return _SCRIPT.format(name=kernel.name, top=top_name(kernel), period=PERIOD_NS)
