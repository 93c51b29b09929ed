"""Prints a plan as the one function that is synthesised."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from loopwright.backends.c.arithmetic import IN_LONG
from loopwright.backends.c.typed_code import INDENT, Dialect, braced, parameters
from loopwright.backends.hls.copies import Copy
from loopwright.backends.hls.loops import GUESSED_TRIPS
from loopwright.backends.hls.plan import Pipeline, Plan
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import LONG

_HEAD = """\
/* For high-level synthesis. Each pointer is to the first element that the loops may touch.
 *
 * Trip counts and depths are those of the sizes that it was tuned for; they affect only reports and
 * co-simulation. Bambu rejects some of the pragmas of Vitis HLS, and wants `unroll` before its loop.
 */
#include <math.h>
#include <stdlib.h>

#if defined(__GNUC__) && !defined(__SYNTHESIS__)
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wunused-label"
#endif

typedef char lw_long_must_have_64_bits[sizeof(long) == 8 ? 1 : -1];
"""
_AT, _FIRST, _LAST = (Symbol(f"~{name}", f"lw_{name}", LONG, "iterator") for name in ("at", "first", "last"))


def top_name(kernel: Kernel) -> str:
    return f"{kernel.name}_top"


def top_prototype(kernel: Kernel) -> str:
    return f"void {top_name(kernel)}({', '.join(parameters(kernel)) or 'void'})"


def depth(plan: Plan, array: Array) -> int:
    return max(int((array.high - array.low + 1).evaluate(plan.sizes)), 1)


def _for_vitis(pragmas: Iterable[str]) -> list[str]:
    lines = [f"#pragma HLS {pragma}" for pragma in pragmas]
    return ["#ifndef __BAMBU__", *lines, "#endif"] if lines else []


def _tripcount(fewest: int, usual: int, most: int) -> str:
    return f"loop_tripcount min={fewest} max={most} avg={usual}"


class _Hls(Dialect):
    def __init__(self, plan: Plan, intervals: Mapping[str, int]) -> None:
        self._plan, self._intervals = plan, intervals
        self._around: list[str] = []
        self._labels: Counter[str] = Counter()

    def _label(self, wanted: str) -> str:
        self._labels[wanted] += 1
        return f"{wanted}_loop{self._labels[wanted] if self._labels[wanted] > 1 else ''}:"

    def _placed(self, name: str, index: ir.Expression, origin: Poly, mask: int | None = None) -> str:
        if isinstance(index, ir.Affine):
            text = self.poly(index.poly - origin)
        elif origin == ZERO:
            text = self.expression(index)
        else:
            text = f"(long){self.operand(index)} - {self.operand(ir.Affine(origin))}"
        if mask is not None:
            text = f"{text if text.isidentifier() else f'({text})'} & {mask}"
        return f"{name}[{text}]"

    def _buffered(self, copy: Copy, index: ir.Expression) -> str:
        if copy.ring:
            return self._placed(copy.name, index, copy.array.low, copy.capacity - 1)
        return self._placed(copy.name, index, copy.start)

    def element(self, element: ir.Element) -> str:
        if copy := self._plan.copy(element.array, self._around):
            return self._buffered(copy, element.index)
        array = self._plan.kernel.array(element.array)
        return self._placed(element.array.name, element.index, array.low if array else ZERO)

    def assignment(self, node: ir.Assign) -> list[str]:
        lines, target = super().assignment(node), node.target
        copy = self._plan.copy(ir.symbol_of(target), self._around)
        if copy and copy.has_gaps and isinstance(target, ir.Element):
            # The mark comes first, as the assignment may change what its own index reads.
            return [f"{self._placed(copy.mask, target.index, copy.start)} = 1;", *lines]
        return lines

    def banking(self, name: str) -> list[str]:
        if (banks := self._plan.banks.get(name)) is None:
            return []
        if banks.kind == "replicated":
            return [f"bind_storage variable={name} type=ram_1wnr"]
        factor = f" factor={banks.count}" if banks.kind == "cyclic" else ""
        return [f"array_partition variable={name} type={banks.kind}{factor} dim=1"]

    def declaration(self, symbol: Symbol) -> str:
        return "\n".join([super().declaration(symbol), *_for_vitis(self.banking(symbol.name))])

    def transfer(self, copy: Copy, first: Poly, last: Poly, count: Poly, back: bool = False) -> list[str]:
        """Moves the elements in a span that the array has, in one burst unless there are gaps."""
        array, at = copy.array, ir.Affine(Poly.of(_AT))
        ends, clipping = [first, last], []
        for side, (edge, beyond, name) in enumerate(((array.low, "<", _FIRST), (array.high, ">", _LAST))):
            if ends[side] != edge:
                clipping.append(f"long {name.name} = {self.poly(ends[side])};")
                clipping.append(f"if ({name.name} {beyond} {IN_LONG.compared(edge)})")
                clipping.append(f"{INDENT}{name.name} = {self.poly(edge)};")
                ends[side] = Poly.of(name)
        bounds = Range(_AT, ends[0], ends[1], 1)
        places = [self._buffered(copy, at), self._placed(array.name, at, array.low)]
        trips = max(int(count.evaluate(self._plan.sizes)), 0)
        pragmas = [_tripcount(trips, trips, trips)] if bounds.trips is None else []
        moving = [f"{' = '.join(places[::-1] if back else places)};"]
        if copy.has_gaps:
            mark = self._placed(copy.mask, at, copy.start)
            moving = braced(f"if ({mark})", moving) if back else [*moving, f"{mark} = 0;"]
        body = [*_for_vitis([*pragmas, "pipeline II=1"]), *moving]
        label = self._label(f"{array.name}_{'store' if back else 'load'}")
        lines = [label, *braced(self.header(bounds), body)]
        return braced("", [*clipping, *lines]) if clipping else lines

    def _refreshing(self, loop: ir.For) -> tuple[list[str], list[str], list[str]]:
        """The transfers of a loop's windows: before the loop, and at each iteration's start and end."""
        before, opening, closing = [], [], []
        for copy in (copy for copy in self._plan.copies if copy.loop == loop.label):
            if copy.advance is None:
                opening += self.transfer(copy, copy.start, copy.end, copy.length)
                if copy.written:
                    closing += self.transfer(copy, copy.start, copy.end, copy.length, back=True)
                continue
            first, last = (end.substitute({loop.var: loop.range.first}) for end in (copy.start, copy.end))
            if copy.ring:
                before.append(f"/* {copy.name} is a ring: each iteration loads only what is new to it. */")
            before += self.transfer(copy, first, last - copy.advance, copy.length - copy.advance)
            if copy.ring:
                kept = combine("max", [ZERO, copy.length - copy.advance])
                opening += self.transfer(copy, copy.start + kept, copy.end, copy.advance)
        return before, opening, closing

    def _pipelining(self, pipeline: Pipeline) -> list[str]:
        loop = pipeline.loop
        pragmas = ["pipeline II=1" if self._intervals[loop.label] == 1 else "pipeline"]
        if pipeline.factor > 1:
            pragmas.append(f"unroll factor={pipeline.factor}")
        # An iteration's own array is apart from the next one's only to the analysis; they share their RAM.
        shared = {symbol for inner in ir.loops([loop]) for symbol in inner.locals} | loop.carries
        claims = [
            f"dependence variable={name} type=inter dependent=false"
            for array, uses in pipeline.by_array().items()
            if loop.parallel and array not in shared and len({use.writes for use in uses}) > 1
            for name, _ in [self._plan.buffer(array, pipeline.around) or (array.name, 0)]
        ]
        # Flattening would stretch a claim over the iterations of the loops around, where it may be false.
        return [*pragmas, *claims, "loop_flatten off"] if claims else pragmas

    def loop(self, loop: ir.For) -> list[str]:
        plan, pipeline = self._plan, self._plan.pipelines.get(loop.label)
        pragmas = [_tripcount(*plan.trips[loop.label])] if loop.range.trips is None else []
        if pipeline:
            pragmas += self._pipelining(pipeline)
        elif not plan.pipelines.keys().isdisjoint(self._around):
            pragmas.append("unroll")
        elif plan.pipelines.keys().isdisjoint(inner.label for inner in ir.loops(loop.body)):
            pragmas.append("pipeline off")
        unrolling = [f"#pragma HLS {pragma}" for pragma in pragmas if pragma.startswith("unroll")]
        label, (before, opening, closing) = self._label(loop.var.name), self._refreshing(loop)
        self._around.append(loop.label)
        body = [*_for_vitis(pragmas), *opening, *self.block(loop.body, loop.locals), *closing]
        self._around.pop()
        for_bambu = ["#ifdef __BAMBU__", *unrolling, "#endif"] if unrolling else []
        return [*before, label, *for_bambu, *braced(self.header(loop.range), body)]

    def block(self, nodes: Iterable[ir.Node], variables: Iterable[Symbol] = ()) -> list[str]:
        lines = super().block((), variables)
        for node in nodes:
            if isinstance(node, ir.Repeat):
                guess = _for_vitis([_tripcount(1, GUESSED_TRIPS, GUESSED_TRIPS)])
                lines += [self._label("uncounted"), *braced("for (;;)", [*guess, *self.block(node.body)])]
            else:
                lines += super().block([node])
        return lines


def top_file(plan: Plan, intervals: Mapping[str, int]) -> str:
    kernel, dialect = plan.kernel, _Hls(plan, intervals)
    # A bundle for each array, so that none waits for another's port.
    ports = [
        f"interface mode=m_axi port={array.name} offset=slave bundle=gmem{at} depth={depth(plan, array)}"
        for at, array in enumerate(kernel.arrays)
    ]
    names = [*(symbol.name for symbol in kernel.scalars), *(array.name for array in kernel.arrays)]
    ports += [f"interface mode=s_axilite port={name} bundle=control" for name in (*names, "return")]
    body = [f"{copy.array.element.name} {copy.name}[{copy.capacity}];" for copy in plan.copies]
    masks = {copy.mask: copy.capacity for copy in plan.copies if copy.has_gaps}
    body += [f"unsigned char {name}[{capacity}];" for name, capacity in masks.items()]
    buffers = (*(copy.name for copy in plan.copies), *masks)
    body += _for_vitis(pragma for name in buffers for pragma in dialect.banking(name))
    wholes = [copy for copy in plan.copies if copy.loop is None]
    for copy in wholes:
        body += dialect.transfer(copy, copy.start, copy.end, copy.length)
    body += dialect.block(kernel.body, kernel.locals)
    for copy in (copy for copy in wholes if copy.written):
        body += dialect.transfer(copy, copy.start, copy.end, copy.length, back=True)
    code = [line for line in "\n".join(body).split("\n") if not line.lstrip().startswith(("#", "/*"))]
    used = set(re.findall(r"\w+", "\n".join(code)))
    unused = [f"(void){name};" for name in names if name not in used]
    text = "\n".join(braced(top_prototype(kernel), [*_for_vitis(ports), *unused, *body]))
    # Conditions stand at the margin, and pragmas with the code that they speak of.
    return _HEAD + "\n" + re.sub(r"(?m)^ +(?=#(?:if|endif))", "", text) + "\n"
