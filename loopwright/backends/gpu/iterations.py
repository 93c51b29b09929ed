"""Writes the iterations of one thread: in turn, or jammed so that they share their inner loops."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from math import prod

from loopwright.backends.c.typed_code import braced
from loopwright.backends.gpu.block import Block
from loopwright.backends.gpu.cooperation import write_teams
from loopwright.backends.gpu.dialects import Definition, define_used, loop_lines
from loopwright.backends.gpu.plan import element_of
from loopwright.backends.gpu.staging import Staged, read_from_tiles, stage_tiles
from loopwright.backends.gpu.strips import Strips
from loopwright.backends.gpu.tiles import Sweep, tiles_of
from loopwright.backends.gpu.unrolling import inlined_size, is_short, unrolled_size
from loopwright.backends.gpu.windows import write_runs
from loopwright.backends.kernel_nodes import at, stored
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import LONG, array_of

_RUN = 4  # neighbouring iterations, whose operands one instruction then reads from a tile
_PATCH = 8, 4  # a warp's threads along x and y
_MOST_UNROLLED = 2048  # assignments in a strip


def write_iterations(block: Block, body: Sequence[ir.Node]) -> list[str]:
    launch, shape, device = block.launch, block.shape, block.device
    if shape.teams:
        return write_teams(block, body)
    if shape.windowed:
        return write_runs(block, body, lambda: _in_turn(block, body))
    if shape.strip and shape.size > 1:
        before = len(block.shared)
        lines = _Jam(block, guarded=True, tiled=True).lines(body)
        if len(block.shared) > before:
            return lines
    if not shape.jam or shape.work == (1, 1):
        return _in_turn(block, body)
    if any(map(launch.ragged, launch.axes)):
        return _Jam(block, guarded=True, tiled=False).lines(body)
    whole = [device.at_most(_own(block, n).last, axis.last) for n, axis in enumerate(launch.placed[:2])]
    return device.either(whole, _Jam(block, guarded=False, tiled=False).lines(body), _in_turn(block, body))


def _own(block: Block, dimension: int) -> Range:
    """A thread's iterations. Along x they alternate with its neighbours', so that accesses coalesce."""
    work, thread = block.shape.work[dimension], block.threads[dimension]
    step = 1 if dimension else block.shape.threads[0]
    first = block.bases[dimension] + thread * (work if dimension else 1)
    return Range(block.launch.placed[dimension].var, first, first + step * (work - 1), step)


def _in_turn(block: Block, body: Sequence[ir.Node]) -> list[str]:
    launch, device = block.launch, block.device
    device.unroll = block.shape.unroll
    late = [axis for axis in launch.placed[2:] if launch.ragged(axis)]
    levels: list[tuple[Definition | None, str]] = []
    for dimension, axis in reversed(list(enumerate(launch.placed[:2]))):
        own = _own(block, dimension)
        # The bound of y may need x, which is not known yet.
        bounded = block.shape.work[dimension] > 1 and launch.placed[0].var not in axis.last.symbols
        late += [] if bounded else [axis]
        if block.shape.work[dimension] == 1:
            levels.append((device.define(axis.var, own.first), ""))
        else:
            last = combine("min", [own.last, axis.last]) if bounded else own.last
            levels.append((None, device.header(replace(own, last=last))))
    tests = [device.at_most(Poly.of(axis.var), axis.last) for axis in launch.axes if axis in late]
    if block.shift:
        tests.append(device.ordered(launch.placed[0].first, Poly.of(launch.placed[0].var)))
    lines = device.when(tests, device.block(body, launch.locals))
    for definition, header in reversed(levels):
        lines = define_used([definition], lines) if definition else braced(header, lines)
    return lines


def _divided(value: Poly, divisor: int) -> tuple[Poly, Poly]:
    """The quotient and the remainder."""
    return combine("div", [value, Poly.of(divisor)]), combine("rem", [value, Poly.of(divisor)])


class _Jam:
    """Repeats each run of statements for all of a thread's iterations, within the loops that they share.

    With `guarded`, some iterations may lie outside the loops. All threads then still reach every barrier, and
    only statements that could do harm are skipped.
    """

    def __init__(self, block: Block, guarded: bool, tiled: bool) -> None:
        self._block, self._device, self._guarded, self._tiled = block, block.device, guarded, tiled
        launch, shape, device = block.launch, block.shape, block.device
        self._axes, self._copies = launch.placed[:2], prod(shape.work)
        self._headers: list[str] = []
        self._definitions: list[Definition] = []
        self._sweeps: dict[Symbol, Sweep] = {}
        self._own = {*launch.locals, *(local for loop in ir.loops(launch.body) for local in loop.locals)}
        self._copy = ZERO
        for dimension, axis in enumerate(self._axes):
            work, turn = shape.work[dimension], ZERO
            if work > 1:
                counter = device.counter(f"lw_{axis.var.name}_copy")
                self._headers.append(device.repeat(counter, work))
                turn = Poly.of(counter)
            offset = device.counter(f"lw_{axis.var.name}_offset")
            self._definitions.append(device.define(offset, self._offset(dimension, turn)))
            self._definitions.append(device.define(axis.var, block.bases[dimension] + offset))
            self._sweeps[axis.var] = Sweep(block.bases[dimension], Poly.of(offset), shape.span(dimension))
            self._copy += turn * (shape.work[0] if dimension else 1)

        self._constant = set(block.plan.homes) - stored(launch.body)

    def _offset(self, dimension: int, turn: Poly) -> Poly:
        """An iteration's place in its block. In a product, a warp is a patch that reads few cells."""
        block, work, threads = self._block, self._block.shape.work[dimension], self._block.shape.threads
        strips = self._tiled and any(not is_short(loop) for loop in ir.loops(block.launch.body))
        thread = block.threads[dimension]
        if strips and threads[0] > _PATCH[0] and threads[1] % _PATCH[1] == 0:
            across, warp = threads[0] // _PATCH[0], _divided(block.rank, prod(_PATCH))
            lane = _divided(warp[1], _PATCH[0])[::-1][dimension]
            thread = lane + _divided(warp[0], across)[::-1][dimension] * _PATCH[dimension]
        run = _RUN if strips and work % _RUN == 0 else work if dimension else 1
        runs, within = _divided(turn, run) if run < work else (ZERO, turn)
        return (thread + runs * threads[dimension]) * run + within

    def lines(self, body: Sequence[ir.Node]) -> list[str]:
        stages = stage_tiles(self._block, tiles_of(body, self._sweeps, self._constant)) if self._tiled else []
        filling = [line for stage in stages for line in stage.fill()]
        if stages:
            filling.append(self._device.barrier)
        return filling + self._level(read_from_tiles(body, stages), self._block.launch.locals)

    def _is_common(self, node: ir.Node) -> bool:
        return isinstance(node, ir.For) and node.range.symbols.isdisjoint(self._sweeps)

    def _level(self, nodes: Sequence[ir.Node], variables: Sequence[Symbol]) -> list[str]:
        if not any(map(self._is_common, nodes)):
            return self._repeated(nodes, variables)
        lines, nodes = self._expanded(nodes, variables)
        for common, run in groupby(nodes, self._is_common):
            if common:
                lines += [line for loop in run if isinstance(loop, ir.For) for line in self._common(loop)]
            else:
                lines += self._repeated(list(run), ())
        return lines

    def _expanded(
        self, nodes: Sequence[ir.Node], variables: Sequence[Symbol]
    ) -> tuple[list[str], Sequence[ir.Node]]:
        """Gives each iteration its own locals."""
        copies = self._copies
        if copies == 1:
            return list(map(self._device.declaration, variables)), nodes
        wide = {v: replace(v, type=array_of(element_of(v), (v.type.count or 1) * copies)) for v in variables}
        self._own.update(wide.values())

        def change(old: ir.Expression) -> ir.Expression:
            if isinstance(old, ir.Variable) and old.symbol in wide:
                return at(wide[old.symbol], self._copy)
            if not (isinstance(old, ir.Element) and old.array in wide):
                return old
            if old.flat is not None:
                return at(wide[old.array], old.flat * copies + self._copy)
            row = ir.Operation("*", (ir.Cast(old.index, LONG), ir.Constant(copies, LONG)), LONG)
            return ir.Element(wide[old.array], ir.Operation("+", (row, ir.Affine(self._copy)), LONG))

        lines = [
            new.type.declare(new.name) + (" = {0};" if v.type.is_number else ";") for v, new in wide.items()
        ]
        return lines, ir.rewritten(nodes, change)

    def _repeated(self, nodes: Sequence[ir.Node], variables: Sequence[Symbol]) -> list[str]:
        device, launch = self._device, self._block.launch
        device.unroll = self._block.shape.unroll // self._copies
        lines = device.block(nodes, variables)
        if self._guarded and not self._harmless(nodes):
            axes = [axis for axis in launch.axes if axis in self._axes or launch.ragged(axis)]
            lines = device.when([device.at_most(Poly.of(axis.var), axis.last) for axis in axes], lines)
        inner = device.unrolled(self._headers, define_used(self._definitions, lines))
        return inner if self._headers or (inner == lines and not variables) else braced("", inner)

    def _harmless(self, nodes: Sequence[ir.Node]) -> bool:
        """Whether an iteration outside the loops may run the nodes, which then change only its locals."""
        if not all(isinstance(node, ir.Assign) for node in nodes) or not stored(nodes) <= self._own:
            return False
        for each in ir.expressions(nodes):
            if isinstance(each, ir.Element) and each.array not in self._block.shared:
                if each.array not in self._own or each.flat != self._copy:
                    return False
            elif isinstance(each, ir.Operation) and each.operator in "/%" and each.type.kind == "int":
                return False
        return True

    def _common(self, loop: ir.For) -> list[str]:
        device, shape = self._device, self._block.shape
        innermost = not any(self._is_common(inner) and not is_short(inner) for inner in ir.loops(loop.body))
        if self._tiled and innermost and loop.range.step == 1 and not is_short(loop):
            start, offset = (device.counter(f"lw_{loop.var.name}_{end}") for end in ("strip", "offset"))
            sweeps = {**self._sweeps, loop.var: Sweep(Poly.of(start), Poly.of(offset), shape.strip)}
            if stages := stage_tiles(
                self._block, tiles_of(loop.body, sweeps, self._constant, loop.var), True
            ):
                return self._strips(loop, start, offset, stages)
        unrolled = unrolled_size([loop]) <= shape.unroll // (1 if self._copies <= 8 else self._copies)
        return loop_lines(device.header(loop.range), self._level(loop.body, loop.locals), unrolled)

    def _strips(self, loop: ir.For, start: Symbol, offset: Symbol, stages: Sequence[Staged]) -> list[str]:
        def body(half: Poly) -> list[str]:
            counter = self._device.define(loop.var, Poly.of(start) + offset)
            # All loops within are short or not common, so none of them stages anything more.
            return define_used([counter], self._level(read_from_tiles(loop.body, stages, half), loop.locals))

        unrolled = inlined_size(loop.body) * self._block.shape.strip * self._copies <= _MOST_UNROLLED
        return Strips(self._block, loop.range, start, offset, stages, body, unrolled).lines()
