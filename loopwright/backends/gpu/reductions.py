"""Reductions across a launch: each thread has its own part, and a block joins those of its threads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopwright.backends.c.typed_code import braced, identity, join_parts
from loopwright.backends.gpu.block import Block
from loopwright.backends.gpu.plan import element_of
from loopwright.backends.kernel_nodes import at, local_symbol
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import pointer_to

_MOST_BINS = 4096


@dataclass(frozen=True, slots=True)
class Sum:
    """A reduction to one place."""

    place: ir.Element
    operator: str
    part: ir.Variable
    parts: Symbol | None  # one for each block, which a second launch joins; None where an atomic update does


class Reductions:
    def __init__(self, block: Block) -> None:
        self._block, self._device = block, block.device
        self.sums: list[Sum] = []
        self._trees: dict[Sum, Symbol] = {}
        self._bins: dict[Symbol, tuple[Symbol, str]] = {}
        for reduction in block.launch.reductions:
            if isinstance(reduction.place, ir.Element):
                self._add_sum(reduction.place, reduction.operator)
        for reduction in block.launch.reductions:
            if reduction.place is None:
                self._add_histogram(reduction.symbol, reduction.operator)

    def _add_sum(self, place: ir.Element, operator: str) -> None:
        block, stem, ctype = self._block, f"lw_{place.array.name}", place.type
        part, name = local_symbol(f"{stem}_own", ctype), f"{stem}_parts"
        parts = None if ir.has_atomic(operator, ctype) else local_symbol(name, pointer_to(ctype))
        self.sums.append(Sum(place, operator, ir.Variable(part), parts))
        self._device.private.add(part)
        if block.shape.size > 1:
            self._trees[self.sums[-1]] = block.share(f"{stem}_tree", ctype, block.shape.size)

    def _add_histogram(self, array: Symbol, operator: str) -> None:
        """Counts a small histogram in shared memory first, where far fewer threads contend for it."""
        block, shape, ctype = self._block, self._block.shape, element_of(array)
        low, high = block.extent(array)
        size = (high - low + 1).constant or _MOST_BINS + 1
        self._device.atomic.add(array)
        if size <= min(_MOST_BINS, block.room // ctype.size, shape.span(0) * shape.span(1) // 2):
            bins = block.share(f"lw_{array.name}_bins", ctype, size)
            self._bins[array] = bins, operator
            (self._device.atomic if shape.size > 1 else self._device.private).add(bins)

    def redirected(self, nodes: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
        """Rewrites the nodes to update the thread's parts and the block's bins."""
        parts = {each.place.array: each.part for each in self.sums}

        def change(node: ir.Node) -> ir.Node:
            if not (
                isinstance(node, ir.Assign) and node.update and isinstance(old := node.target, ir.Element)
            ):
                return node
            target: ir.Variable | ir.Element
            if old.array in parts:
                target = parts[old.array]
            elif old.array in self._bins:
                low, kind = self._block.extent(old.array)[0], old.index.type
                moved = ir.Operation("-", (old.index, ir.Affine(low, kind)), kind.promoted)
                target = ir.Element(self._bins[old.array][0], old.index if low == ZERO else moved)
            else:
                return node
            return replace(
                node, target=target, value=join_parts(node.update.operator, target, node.update.operand)
            )

        return ir.transformed(nodes, change)

    def before(self) -> list[str]:
        device, lines = self._device, self._starts(self.sums)
        for bins, operator in self._bins.values():
            header, counter = self._over(bins)
            start = device.constant(identity(operator, bins.type.element))
            lines += braced(header, [f"{device.element(at(bins, counter))} = {start};"])
        return lines + self._bins_barrier()

    def after(self) -> list[str]:
        block, device = self._block, self._device
        lines, last = self._joined(self.sums), []
        number = f"({device.group(2)} * lw_down + {device.group(1)}) * lw_across + {device.group(0)}"
        for each in self.sums:
            if each.parts:
                last.append(f"{each.parts.name}[{number}] = {device.expression(self._total(each))};")
            else:
                update = device.atomically(each.operator, each.place, self._total(each))
                last += device.when(block.inside(each.place), [update])
        lines += self._first_thread(last) + self._bins_barrier()
        for array, (bins, operator) in self._bins.items():
            header, counter = self._over(bins)
            untouched = device.operand(identity(operator, element_of(array)))
            used = f"{device.element(at(bins, counter))} != {untouched}"
            update = device.atomically(
                operator, at(array, block.extent(array)[0] + counter), at(bins, counter)
            )
            lines += braced(header, device.when([used], [update]))
        return lines

    def joining(self) -> list[str]:
        """The body of the second launch, which has one block. Its order is fixed, so results repeat."""
        block, device, sums = self._block, self._device, [each for each in self.sums if each.parts]
        index = ir.Variable(device.counter("lw_at"))
        header = (
            f"for (long lw_at = {device.poly(block.rank)}; lw_at < lw_parts; lw_at += {block.shape.size})"
        )
        adding = [self._add(s, s.part, ir.Element(s.parts, index)) for s in sums if s.parts]
        last = []
        for each in sums:
            last += device.when(block.inside(each.place), [self._add(each, each.place, self._total(each))])
        return [*self._starts(sums), *braced(header, adding), *self._joined(sums), *self._first_thread(last)]

    def _starts(self, sums: Sequence[Sum]) -> list[str]:
        starts = [(each.part.symbol, identity(each.operator, each.part.type)) for each in sums]
        return [f"{own.type.declare(own.name)} = {self._device.constant(start)};" for own, start in starts]

    def _add(self, each: Sum, target: ir.Expression, value: ir.Expression) -> str:
        total = join_parts(each.operator, target, value)
        return f"{self._device.expression(target)} = {self._device.expression(total)};"

    def _total(self, each: Sum) -> ir.Expression:
        return at(self._trees[each], 0) if each in self._trees else each.part

    def _joined(self, sums: Sequence[Sum]) -> list[str]:
        block, device = self._block, self._device
        if not sums or not self._trees:
            return []
        half, trees = device.counter("lw_half"), [(each, self._trees[each]) for each in sums]
        device.magnitudes.counters[half] = Poly.of(block.shape.size)
        lines = [f"{device.element(at(tree, block.rank))} = {s.part.symbol.name};" for s, tree in trees]
        adding = [self._add(s, at(tree, block.rank), at(tree, block.rank + half)) for s, tree in trees]
        header = (
            f"for ({device.index_type.name} lw_half = {block.shape.size // 2}; lw_half > 0; lw_half /= 2)"
        )
        halving = [*device.when(["lw_thread < lw_half"], adding), device.barrier]
        return [*lines, device.barrier, *braced(header, halving)]

    def _over(self, bins: Symbol) -> tuple[str, Symbol]:
        counter, last = self._device.counter("lw_bin"), Poly.of((bins.type.count or 0) - 1)
        return self._device.header(Range(counter, self._block.rank, last, self._block.shape.size)), counter

    def _bins_barrier(self) -> list[str]:
        return [self._device.barrier] if self._bins and self._block.shape.size > 1 else []

    def _first_thread(self, lines: list[str]) -> list[str]:
        return self._device.when(["lw_thread == 0"] if lines and self._block.shape.size > 1 else [], lines)
