"""The kernel's entry point in C, which checks the module's limits and then simulates it."""

from collections.abc import Iterable, Iterator

from loopwright.backends.c.typed_code import INDENT, Dialect, braced, prototype
from loopwright.backends.design import DECLINED
from loopwright.backends.magnitudes import Magnitudes, terms_in_double
from loopwright.backends.verilog.circuit import Circuit
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ONE, ZERO, Poly

_PATIENCE = 1 << 16  # iterations, on average, after which a loop that is not counted is taken to be stuck
_CONTINUED = f"\n{INDENT}"

_ENTRY = """\
/* Runs {name}.v under Icarus Verilog. On a board, this is where the module's driver goes. */
#include "lw_simulator.h"

#ifndef LW_CLOCK_MHZ
#define LW_CLOCK_MHZ 0 /* not known */
#endif

/* The compiled testbench, so that the program needs no file beside it. */
static const char *const lw_program[] = {{
#include "{name}_bench.h"
    0}};

{function}
"""


def entry_point(circuit: Circuit) -> str:
    kernel, dialect = circuit.kernel, Dialect()
    beyond, arrays = list(_beyond(circuit)), []
    count = len(kernel.scalars)
    for array in kernel.arrays:
        first = array.name if array.low == ZERO else f"{array.name} + ({dialect.poly(array.low)})"
        result, length = first if array.written else 0, dialect.poly(array.high - array.low + 1)
        arrays.append(f"{INDENT}{{{first}, {result}, {length}, {array.element.size}}},")
    scalars = "".join(f"(unsigned long){symbol.name}, " for symbol in kernel.scalars)
    each = 1 + sum(plan.length * (1 + plan.block.lead) for plan in circuit.plans)
    terms = terms_in_double(_iterations(kernel.body, Magnitudes()) * each * 2, "lw_magnitude")
    lines = [f"if ({f'{_CONTINUED}|| '.join(beyond)})", f"{INDENT}return {DECLINED};"] if beyond else []
    lines += [
        f"const unsigned long lw_scalars[] = {{{scalars}0}};",
        "const struct lw_array lw_arrays[] = {",
        *arrays,
        f"{INDENT}{{0, 0, 0, 0}}}};",
        "/* More cycles than it can need. */",
        f"double lw_limit = {f'{_CONTINUED}+ '.join(terms)};",
        f"return lw_simulate(lw_program, lw_limit, LW_CLOCK_MHZ, lw_scalars, {count}, lw_arrays);",
    ]
    function = braced(prototype(kernel), "\n".join(lines).split("\n"))
    return _ENTRY.format(name=kernel.name, function="\n".join(function))


def _beyond(circuit: Circuit) -> Iterator[str]:
    """Tests in C, any of which means that the module is not built for this call."""
    dialect = Dialect()
    for symbol, register in circuit.inputs.items():
        ctype, span = symbol.type, register.span
        for sign, end, usual in (("<", span.low, ctype.minimum), (">", span.high, ctype.maximum)):
            if end != usual:
                yield f"{symbol.name} {sign} {dialect.constant(ir.Constant(end, ctype))}"
    spans = zip(circuit.kernel.arrays, circuit.shared, strict=True)
    for count, bits in dict.fromkeys(
        (array.high - array.low + 1, ports.address_bits) for array, ports in spans
    ):
        if count.constant is None:
            # In floating point, since a compiler may warn that a narrow size can never be so large.
            yield f"(double){dialect.operand(ir.Affine(count))} > {1 << bits}"


def _iterations(nodes: Iterable[ir.Node], magnitudes: Magnitudes) -> Poly:
    """A bound on how often any statement runs, in the magnitudes of the arguments."""
    total = ONE
    for node in nodes:
        if isinstance(node, ir.For):
            magnitudes.count(node.var, node.range.first, node.range.last, 0)
            total += (magnitudes.note(node.range.span) + 1) * _iterations(node.body, magnitudes)
        elif isinstance(node, ir.Repeat):
            total += _iterations(node.body, magnitudes) * _PATIENCE
        elif ir.children(node):
            total += _iterations(ir.children(node), magnitudes)
    return total
