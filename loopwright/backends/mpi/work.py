"""Prints the functions of one step: what it computes, what it touches, and how its parts are joined."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.typed_code import (
    INDENT,
    Dialect,
    braced,
    identity,
    join_parts,
    listed,
    pointer_type,
)
from loopwright.backends.kernel_nodes import at, counter_symbol, local_symbol, stored
from loopwright.backends.mpi.steps import Program, Step, Sum
from loopwright.backends.mpi.touches import Touch, touches
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import LONG, pointer_to

_AT = counter_symbol("at")
_C, _LONGS = Dialect(), Arithmetic(LONG, lambda symbol: (symbol.name, LONG))


def function(opening: str, parameters: Iterable[str], body: Iterable[str]) -> list[str]:
    return [listed(f"{opening}(", list(parameters) or ["void"], ")"), *braced("", body), ""]


def mentioned(nodes: Sequence[ir.Node]) -> set[Symbol]:
    found = {symbol for loop in ir.loops(nodes) for symbol in loop.range.symbols}
    for each in ir.expressions(nodes):
        if isinstance(each, ir.Affine):
            found |= each.poly.symbols
        elif isinstance(each, ir.Variable | ir.Element):
            found.add(ir.symbol_of(each))
    return found


def place_of(array: Symbol) -> str:
    """The name of an array's number in the runtime's table."""
    return f"lw_at_{array.name}"


class StepCode:
    def __init__(self, program: Program, step: Step) -> None:
        self.step, self.name = step, f"lw_step{step.number}"
        self.touches = touches(step, program.arrays)
        self._nodes = self._with_parts()
        outer = (*program.kernel.scalars, *(bounds.var for bounds in step.around))
        used, described = mentioned(self._nodes), {s for touch in self.touches for s in touch.symbols}
        self.scalars = [symbol for symbol in outer if symbol in used]
        self.values = [symbol for symbol in outer if symbol in described]
        summed = {each.array for each in step.sums}
        self.arrays = [array.symbol for array in program.arrays if array.symbol in used - summed]

    def _with_parts(self) -> tuple[ir.Node, ...]:
        """Makes sums wrap, since a part may overflow where the whole would not. One element's sum is a
        variable.
        """
        sums = {each.array: each for each in self.step.sums}
        totals = {each.array: ir.Variable(_total(each)) for each in sums.values() if each.single}

        def wrapping(node: ir.Node) -> ir.Node:
            if not isinstance(node, ir.Assign) or ir.symbol_of(node.target) not in sums:
                return node
            assert node.update is not None
            if node.target.type.kind == "float" or node.update.operator not in "+*":
                return node
            return replace(node, value=join_parts(node.update.operator, node.target, node.update.operand))

        nodes = ir.transformed(self.step.nodes, wrapping)
        return ir.rewritten(
            nodes, lambda old: totals.get(old.array, old) if isinstance(old, ir.Element) else old
        )

    def arguments(self) -> list[str]:
        block = self.step.block
        cast = f"({block.var.type.name})" if block and block.var.type != LONG else ""
        ends = [f"{cast}lw_first", f"{cast}lw_last"] if block else []
        parts = [f"lw_mpi_part(lw_call, {at})" for at in range(len(self.step.sums))]
        return [*ends, *(symbol.name for symbol in (*self.scalars, *self.arrays)), *parts]

    def lines(self) -> list[str]:
        work = [] if self.step.where == "every rank" else self._work()
        return [*work, *self._described(), *self._joins()]

    def _work(self) -> list[str]:
        step, body = self.step, _C.block(self._nodes)
        written = stored(step.nodes)
        parameters = [step.block.var.type.declare(name) for name in ("lw_first", "lw_last") if step.block]
        parameters += [symbol.type.declare(symbol.name) for symbol in self.scalars]
        parameters += [
            f"{pointer_type(s.type.element, s in written)}__restrict {s.name}"
            for s in (*self.arrays, *(each.array for each in step.sums))
        ]
        for each in (each for each in step.sums if each.single):
            total, part = _total(each), f"*{each.array.name}"
            body = [f"{total.type.declare(total.name)} = {part};", *body, f"{part} = {total.name};"]
        what = f"a block of the loop over {step.block.var.name}" if step.block else "rank 0 runs this"
        opening = f"static __attribute__((noinline)) void {self.name}"
        return [f"/* Line {step.nodes[0].line}: {what}. */", *function(opening, parameters, body)]

    def _described(self) -> list[str]:
        names = {symbol.name for touch in self.touches for symbol in touch.symbols}
        unused = [] if self.touches else ["lw_call"]
        unused += [name for name in ("lw_first", "lw_last") if name not in names]
        if not self.values:
            unused.append("lw_values")
        values = [f"{symbol.name} = lw_values[{at}]" for at, symbol in enumerate(self.values)]
        body = [listed("const long ", values, ";")] if values else []
        body += [f"{', '.join(f'(void){name}' for name in unused)};"] if unused else []
        for loops, group in groupby(self.touches, lambda touch: touch.loops):
            lines = list(map(_touch, group))
            for bounds in reversed(loops):
                lines = braced(_header(bounds), lines)
            body += lines
        parameters = ("struct lw_mpi *lw_call", "long lw_first", "long lw_last", "const long *lw_values")
        return function(f"static void {self.name}_touches", parameters, body)

    def _joins(self) -> list[str]:
        lines, entries = [], []
        for each in self.step.sums:
            ctype, name = each.array.type.element, f"{self.name}_{each.array.name}"
            into, part = (at(local_symbol(own, pointer_to(ctype)), _AT) for own in ("into", "part"))
            body = [
                f"{ctype.name} *into = lw_into;",
                f"const {ctype.name} *part = lw_part;",
                "for (long at = 0; at < count; at++)",
                f"{INDENT}into[at] = {_C.expression(join_parts(each.operator, into, part))};",
            ]
            lines += function(
                f"static void {name}_join", ("void *lw_into", "const void *lw_part", "long count"), body
            )
            start = _C.constant(identity(each.operator, ctype))
            lines += [f"static const {ctype.name} {name}_start = {start};", ""]
            entries.append(f"{{{place_of(each.array)}, {int(each.single)}, &{name}_start, {name}_join}},")
        table = braced(f"static const struct lw_mpi_sum {self.name}_sums[] =", entries)
        return [*lines, *table[:-1], "};", ""] if entries else []


def _total(each: Sum) -> Symbol:
    return local_symbol(f"lw_own_{each.array.name}", each.array.type.element)


def _header(bounds: Range) -> str:
    name, last = bounds.var.name, _LONGS.compared(bounds.last)
    test = f"{name} {'<=' if bounds.step > 0 else '>='} {last}"
    return f"for (long {name} = {_LONGS.text(bounds.first)}; {test}; {name} += {bounds.step})"


def _touch(touch: Touch) -> str:
    shape = ", ".join(_LONGS.text(poly) for axis in touch.axes for poly in axis)
    use = f"LW_MPI_{touch.use.upper().replace(' ', '_')}"
    items = ["lw_call", place_of(touch.array), use, _LONGS.text(touch.start), str(len(touch.axes))]
    return listed("lw_mpi_touch(", [*items, f"(const long[]){{{shape}}}" if shape else "NULL"], ");")
