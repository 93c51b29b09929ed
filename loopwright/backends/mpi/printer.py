"""Prints a kernel's steps, the code that every rank runs around them, and the entry point."""

from collections.abc import Iterable, Sequence
from textwrap import fill

from loopwright.backends.c.scope import indented
from loopwright.backends.c.typed_code import INDENT, Dialect, braced, branch, listed, parameters
from loopwright.backends.mpi.steps import Control, Dealing, Program, Step
from loopwright.backends.mpi.work import StepCode, function, mentioned, place_of
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import Symbol
from loopwright.ir.ranges import Range

_C = Dialect()
_HEAD = """\
/* {title}
 *
 * Each step has a function that computes a block of it, and one that tells the runtime which elements that
 * block touches. From those the runtime works out every message; see lw_mpi_plans.h.
 */
#include <math.h>
#include <stdlib.h>

#include "lw_mpi.h"
"""


def source(program: Program, dealing: Dealing, reason: str) -> str:
    kernel, printer = program.kernel, _Printer(program)
    title = f"The loop at line {kernel.line}, for MPI: {reason}."
    lines = [_HEAD.format(title=fill(title, 110, subsequent_indent=" * "))]
    lines += [listed("enum { ", (place_of(array.symbol) for array in program.arrays), " };"), ""]
    if kernel.scalars:
        lines += [*_table("struct lw_arguments", (f"{s.type.declare(s.name)};" for s in kernel.scalars)), ""]
    lines += [line for code in printer.codes for line in code.lines()]
    entries = [_entry(code, dealing) for code in printer.codes]
    lines += [*_table("static const struct lw_mpi_step lw_steps[] =", entries), ""]
    return "\n".join([*lines, *printer.every_rank(), *_entry_point(kernel)])


def _table(opening: str, lines: Iterable[str]) -> list[str]:
    return [*braced(opening, lines)[:-1], "};"]


def _entry(code: StepCode, dealing: Dealing) -> str:
    step = code.step
    dealing = dealing if step.whole else Dealing()
    # How far a rank gets before its messages arrive varies, and must not change how a sum rounds.
    rounds = any(each.array.type.element.kind == "float" for each in step.sums)
    fields = {
        "where": f"LW_MPI_{step.where.upper().replace(' ', '_')}",
        "touches": f"{code.name}_touches",
        "value_count": len(code.values),
        "stride": step.whole.step if step.whole else 1,
        "chunks": dealing.chunks,
        "overlap": int(dealing.overlap and not rounds),
        "lead": dealing.lead,
        "sum_count": len(step.sums),
        "sums": step.sums and f"{code.name}_sums",
    }
    return listed("{", (f".{name} = {value}" for name, value in fields.items() if value), "},")


def _entry_point(kernel: Kernel) -> list[str]:
    body, given = [], "NULL, 0"
    if kernel.scalars:
        body = [listed("const struct lw_arguments lw_given = {", (s.name for s in kernel.scalars), "};")]
        given = "&lw_given, sizeof lw_given"
    pointers = (array.name if array.written else f"(void *){array.name}" for array in kernel.arrays)
    body.append(listed("void *const lw_arrays[] = {", pointers, "};"))
    body.append(f"return lw_mpi_call(lw_kernel, {given}, lw_arrays);")
    return function(f"int {kernel.name}", parameters(kernel), body)


class _Printer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.codes = [StepCode(program, step) for step in program.steps]
        self._used: set[Symbol] = set()  # by the lines so far; compilers warn of a variable that is not

    def every_rank(self) -> list[str]:
        program, kernel = self._program, self._program.kernel
        surveys = [line for code in self.codes for line in self._survey(code)]
        steps = self._sequence(program.body)
        entries = [self._array(array) for array in program.arrays]
        scalars = [s for s in kernel.scalars if s in self._used]
        body = ["const struct lw_arguments *lw_given = lw_data;"] if scalars else ["(void)lw_data;"]
        body += [f"const {symbol.type.declare(symbol.name)} = lw_given->{symbol.name};" for symbol in scalars]
        body += _table("const struct lw_mpi_array lw_arrays[] =", entries)
        body += ["long lw_first, lw_last;", ""]
        body += [f"lw_mpi_open(lw_call, {len(entries)}, lw_arrays, {len(self.codes)}, lw_steps);", *surveys]
        body += ["if (!lw_mpi_allocate(lw_call))", f"{INDENT}return;"]
        body += [
            f"{array.element.name} *{array.name} = lw_mpi_array(lw_call, {place_of(array.symbol)});"
            for array in program.arrays
            if array.symbol in self._used
        ]
        signature = ("struct lw_mpi *lw_call", "const void *lw_data")
        kernel_lines = function("static void lw_kernel", signature, [*body, "", *steps])
        return ["/* Every rank runs this. */", *kernel_lines]

    def _array(self, array: Array) -> str:
        self._used |= array.low.symbols | array.high.symbols
        role = "LOCAL" if array not in self._program.kernel.arrays else "RESULT" if array.written else "INPUT"
        return (
            f"{{{_C.poly(array.low)}, {_C.poly(array.high)}, sizeof({array.element.name}), LW_MPI_{role}}},"
        )

    def _naming(self, name: str, code: StepCode) -> str:
        """A call that is given the step's bounds, and the values on which the step's touches depend."""
        whole = code.step.whole
        self._used |= {*code.values, *(whole.symbols if whole else ())}
        ends = [_C.poly(whole.first), _C.poly(whole.last)] if whole else ["0", "0"]
        values = f"(const long[]){{{', '.join(s.name for s in code.values)}}}" if code.values else "NULL"
        return listed(f"{name}(", ["lw_call", str(code.step.number), *ends, values], ");")

    def _loop(self, bounds: Range, lines: list[str]) -> list[str]:
        self._used |= bounds.symbols
        return braced(_C.header(bounds), lines)

    def _survey(self, code: StepCode) -> list[str]:
        """Surveys a step's touches within the outer loops that move them. Rank 0's steps need no survey."""
        step = code.step
        if step.where == "first rank":
            return []
        lines = [self._naming("lw_mpi_survey", code)]
        moving = {*code.values, *(step.whole.symbols if step.whole else ())}
        for bounds in reversed(step.around):
            if bounds.var in moving:
                lines, moving = self._loop(bounds, lines), moving | bounds.symbols
        return lines

    def _sequence(self, items: Sequence[Step | Control]) -> list[str]:
        parts = (self._step(item) if isinstance(item, Step) else self._control(item) for item in items)
        return [line for part in parts for line in part]

    def _step(self, step: Step) -> list[str]:
        code = self.codes[step.number]
        self._used |= {*code.scalars, *code.arrays}
        work = "continue;" if step.where == "every rank" else listed(f"{code.name}(", code.arguments(), ");")
        loop = ["while (lw_mpi_next(lw_call, &lw_first, &lw_last))", *indented([work], INDENT)]
        return [self._naming("lw_mpi_begin", code), *loop]

    def _control(self, control: Control) -> list[str]:
        node, body = control.node, self._sequence(control.body)
        match node:
            case ir.For():
                return self._loop(node.range, body)
            case ir.Repeat():
                return braced("for (;;)", body)
            case ir.Break():
                return ["break;"]
        self._used |= mentioned([ir.If(node.line, node.test, ())])
        lines = branch(_C.expression(node.test), body, self._sequence(control.otherwise))
        return [*(self._step(control.fetch) if control.fetch else []), *lines]
