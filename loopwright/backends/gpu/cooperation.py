"""Writes a launch in which several threads work on each iteration of its only parallel loop.

This suits loops with too few iterations to fill a device. The threads along y, a team, share an iteration's
inner loops in strips: all of them run the producer of `slicing`, into shared memory, and then the first runs
the consumer. That thread also runs everything outside those loops, and so holds the iteration's variables.
"""

from collections.abc import Collection, Sequence
from itertools import groupby

from loopwright.backends.c.typed_code import braced
from loopwright.backends.gpu.block import VECTOR_BYTES, Block
from loopwright.backends.gpu.dialects import define_used, loop_lines
from loopwright.backends.gpu.plan import Launch
from loopwright.backends.gpu.slicing import Slices, slices_of
from loopwright.backends.gpu.unrolling import is_short, unrolled_size
from loopwright.backends.kernel_nodes import at, loaded, named
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import LONG

_UNROLLED_CONSUMERS = 16  # so that slots are read well before the chain of dependent operations needs them
_UNROLLED_PRODUCERS = 64  # assignments


def _slices(launch: Launch, node: ir.Node, reduced: Collection[Symbol] = ()) -> Slices | None:
    """Splits a long loop whose bounds all threads agree on, if that gives the team some work."""
    if not isinstance(node, ir.For) or is_short(node) or node.range.step != 1:
        return None
    if launch.axes[1:] or launch.axes[0].var in node.range.symbols:
        return None
    found = slices_of(node, [local for local in launch.locals if not local.type.is_number], reduced)
    return found if found.slots or not found.ordered else None


def can_cooperate(launch: Launch) -> bool:
    return any(_slices(launch, node) for node in launch.body)


def suits_teams(launch: Launch) -> bool:
    """Whether teams would share all of the launch's long loops, and leave none to the first thread."""
    pairs = [(node, _slices(launch, node)) for node in launch.body]
    alone = [node for node, slices in pairs if not slices]
    alone += [node for _, slices in pairs if slices and slices.ordered for node in slices.consumer]
    return any(slices for _, slices in pairs) and all(map(is_short, ir.loops(alone)))


def slot_bytes(launch: Launch) -> int:
    """The shared memory that each iteration in a strip needs."""
    return _slot_bytes([slices for node in launch.body if (slices := _slices(launch, node))])


def _slot_bytes(all_slices: Sequence[Slices]) -> int:
    return sum({key: slot.type.size for each in all_slices for key, slot in _keyed(each)}.values())


def write_teams(block: Block, body: Sequence[ir.Node]) -> list[str]:
    device, launch, (axis,) = block.device, block.launch, block.launch.axes
    device.unroll = block.shape.unroll
    place = device.define(axis.var, block.bases[0] + block.threads[0])
    pairs = [(node, _slices(launch, node, device.atomic | device.private)) for node in body]
    team = _Team(block, device.at_most(Poly.of(axis.var), axis.last), [each for _, each in pairs if each])
    lines = list(map(device.declaration, launch.locals))
    for alone, run in groupby(pairs, lambda pair: pair[1] is None):
        if alone:
            lines += device.when(team.leading, device.block([node for node, _ in run]))
            continue
        for node, slices in run:
            assert isinstance(node, ir.For)
            assert slices is not None
            lines += team.loop(node, slices)
    return define_used([place], lines)


class _Team:
    """The threads of one iteration. All of a block's threads reach every barrier."""

    def __init__(self, block: Block, live: str, all_slices: Sequence[Slices]) -> None:
        self._block, self._device, self._live = block, block.device, live
        self.leading = [live, f"{self._device.poly(block.threads[1])} == 0"]
        self._homes: dict[tuple[str, int], Symbol] = {}
        self._length = self._fitting_length(all_slices)

    def loop(self, loop: ir.For, slices: Slices) -> list[str]:
        block, device, bounds = self._block, self._device, loop.range
        (across, helpers), length = block.shape.threads, self._length
        start, offset = (device.counter(f"lw_{loop.var.name}_{end}") for end in ("strip", "offset"))
        header = device.header(Range(start, bounds.first, bounds.last, length))
        device.magnitudes.count(offset, ZERO, Poly.of(length), helpers)
        counter = device.define(loop.var, Poly.of(start) + offset)
        cells: dict[ir.Expression, ir.Element] = {
            ir.Variable(slot): at(home, Poly.of(offset) * across + block.threads[0])
            for slot, home in zip(slices.slots, self._slot_homes(slices, length * across), strict=True)
        }
        making = ir.rewritten(slices.producer, lambda old: cells.get(old, old))
        # Reading every slot first, needed or not, keeps those loads out of the chain of branches.
        reading = [ir.Assign(loop.line, own, cells[own]) for own in map(ir.Variable, slices.slots)]

        def iteration(nodes: Sequence[ir.Node]) -> list[str]:
            used = named(ir.expressions(nodes))
            return define_used(
                [counter], device.block(nodes, [s for s in (*slices.slots, *loop.locals) if s in used])
            )

        def spread(nodes: Sequence[ir.Node]) -> list[str]:
            turn = device.counter("lw_turn")
            turns = device.repeat(turn, length // helpers)
            own = device.define(offset, block.threads[1] + Poly.of(turn) * helpers)
            unrolled = unrolled_size(nodes) * (length // helpers) <= _UNROLLED_PRODUCERS
            whole = [device.at_most(Poly.of(start) + (length - 1), bounds.last)]
            full = loop_lines(turns, define_used([own], iteration(nodes)), unrolled)
            rest = device.header(Range(offset, block.threads[1], bounds.last - start, helpers))
            lines = device.either(whole, full, braced(rest, iteration(nodes)))
            return device.when([self._live], lines) if nodes else []

        if slices.ordered:
            last = combine("min", [Poly.of(length - 1), bounds.last - start])
            using = braced(
                device.header(Range(offset, ZERO, last, 1)), iteration([*reading, *slices.consumer])
            )
            times = _UNROLLED_CONSUMERS if unrolled_size(slices.consumer) <= _UNROLLED_CONSUMERS else 1
            using = device.when(self.leading, [f"#pragma unroll {times}", *using])
            work = [*spread(making), device.barrier, *using, device.barrier]
        else:
            work = [*spread(making), *spread([*reading, *slices.consumer])]
        needed = loaded(slices.producer if slices.ordered else loop.body)
        sharing = self._broadcast([local for local in block.launch.locals if local in needed], loop.line)
        return [*sharing, *braced(header, work), device.fence]

    def _fitting_length(self, all_slices: Sequence[Slices]) -> int:
        """A strip's length: a multiple of the team's size, halved until the slots of all loops fit."""
        block, (across, helpers) = self._block, self._block.shape.threads
        room = block.room - sum(VECTOR_BYTES + LONG.size * across for _ in block.launch.locals)
        room -= sum(VECTOR_BYTES * len(each.slots) for each in all_slices)
        length = max(block.shape.strip // helpers, 1) * helpers
        while length > helpers and _slot_bytes(all_slices) * length * across > room:
            length //= 2
        return length

    def _slot_homes(self, slices: Slices, count: int) -> list[Symbol]:
        """The arrays that hold a loop's slots. Loops run one after another, so they share these arrays."""
        for key, slot in _keyed(slices):
            if key not in self._homes:
                self._homes[key] = self._block.share(f"lw_slots{len(self._homes) + 1}", slot.type, count)
        return [self._homes[key] for key, _ in _keyed(slices)]

    def _broadcast(self, variables: Sequence[Symbol], line: int) -> list[str]:
        """Gives the whole team the first thread's variables, and makes that thread's stores visible."""
        block, device = self._block, self._device
        if not variables:
            return [device.fence]
        for own in variables:
            if (own.name, -1) not in self._homes:
                self._homes[own.name, -1] = block.share(
                    f"lw_{own.name}_common", own.type, block.shape.threads[0]
                )
        pairs = [(ir.Variable(own), at(self._homes[own.name, -1], block.threads[0])) for own in variables]
        giving = device.block([ir.Assign(line, cell, own) for own, cell in pairs])
        taking = device.block([ir.Assign(line, own, cell) for own, cell in pairs])
        return [*device.when(self.leading, giving), device.fence, *device.when([self._live], taking)]


def _keyed(slices: Slices) -> list[tuple[tuple[str, int], Symbol]]:
    """Each slot, with its type and its number among those of that type."""
    types = [slot.type for slot in slices.slots]
    return [((s.type.name or "", types[:n].count(s.type)), s) for n, s in enumerate(slices.slots)]
