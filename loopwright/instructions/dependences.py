"""The dependence DAG of a block: every order that respects it computes what the original does."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopwright.instructions.instruction import FLAGS, ZERO, Access, Instruction
from loopwright.instructions.processors import X86_64, Architecture

Edge = tuple[int, int]
_REMEMBERED = 64  # accesses; the next one waits for them all, which keeps the work linear


def dependences(instructions: Sequence[Instruction], architecture: Architecture) -> list[list[int]]:
    """For each instruction, the earlier ones that it must follow, less those that the others imply."""
    before: list[set[int]] = [set() for _ in instructions]
    for edges in (_registers(instructions), _flags(instructions), _memory(instructions, architecture)):
        for earlier, later in edges:
            before[later].add(earlier)
    if instructions and instructions[-1].branch:
        before[-1] = set(range(len(instructions) - 1))
    ancestors: list[int] = []  # as sets of bits
    direct: list[list[int]] = []
    for at, own in enumerate(before):
        reached, kept = 1 << at, []
        for earlier in sorted(own, reverse=True):
            if not reached >> earlier & 1:
                reached |= ancestors[earlier]
                kept.append(earlier)
        ancestors.append(reached)
        direct.append(kept)
    return direct


def _registers(instructions: Sequence[Instruction]) -> Iterator[Edge]:
    """Writes keep their order, so one that changes only part of a register needs no rule of its own."""
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    for at, instruction in enumerate(instructions):
        for name in (instruction.reads | instruction.writes) - FLAGS - {ZERO}:
            if name in writer:
                yield writer[name], at
            if name in instruction.writes:
                yield from ((reader, at) for reader in readers.pop(name, ()))
                writer[name] = at
            else:
                readers[name].append(at)


def _flags(instructions: Sequence[Instruction]) -> Iterator[Edge]:
    """Most values of a flag go unread. Their writers may pass each other, but not part one from its readers.

    The last value counts as read, since the next block may want it.
    """
    for flag in FLAGS & frozenset().union(*(each.reads | each.writes for each in instructions)):
        readers: list[int] = []  # of the last value that was read
        writers: list[int] = []  # since then
        source = None
        for at, instruction in enumerate(instructions):
            if flag in instruction.reads:
                if writers:
                    source, readers = writers.pop(), []
                    yield from ((writer, source) for writer in writers)
                    writers = []
                if source is not None:
                    yield source, at
                readers.append(at)
                if len(readers) > _REMEMBERED:
                    yield from ((reader, at) for reader in readers)
                    readers = [at]
            if flag in instruction.writes:
                yield from ((reader, at) for reader in readers)
                writers.append(at)
        yield from ((writer, writers[-1]) for writer in writers)


@dataclass(frozen=True, slots=True)
class _Made:
    at: int
    access: Access
    origin: object  # equal for two accesses whose addresses differ only by their offsets


def _memory(instructions: Sequence[Instruction], architecture: Architecture) -> Iterator[Edge]:
    strong = architecture == X86_64
    versions: dict[str | None, int] = {}
    earlier: list[_Made] = []
    fence = None
    for at, instruction in enumerate(instructions):
        if (access := instruction.access) and not access.constant:
            parts = (access.base, versions.get(access.base), access.index, versions.get(access.index))
            made = _Made(at, access, (*parts, access.scale))
            if fence is not None:
                yield fence, at
            if len(earlier) == _REMEMBERED:
                yield from ((each.at, at) for each in earlier)
                earlier, fence = [], at
            else:
                yield from ((each.at, at) for each in earlier if _ordered(each, made, strong))
                earlier.append(made)
        versions.update(dict.fromkeys(instruction.writes, at))


def _ordered(first: _Made, second: _Made, strong: bool) -> bool:
    one, other = first.access, second.access
    # On x86-64 an acquiring load and a releasing store are plain moves, so any access may be one.
    # Other threads can then tell every change of order but that of a load which passes a store.
    if strong and (one.loads or other.stores):
        return True
    if first.origin != second.origin or one.offset is None or other.offset is None:
        return one.stores or other.stores
    # Even two loads of one place keep their order, or a later one could see an older value.
    return one.offset < other.offset + other.size and other.offset < one.offset + one.size


def is_legal(order: Sequence[int], before: Sequence[Sequence[int]]) -> bool:
    if sorted(order) != list(range(len(before))):
        return False
    place = {chosen: at for at, chosen in enumerate(order)}
    return all(place[earlier] < place[later] for later, own in enumerate(before) for earlier in own)


def successors(before: Sequence[Sequence[int]]) -> list[list[int]]:
    after: list[list[int]] = [[] for _ in before]
    for later, own in enumerate(before):
        for earlier in own:
            after[earlier].append(later)
    return after


def random_order(before: Sequence[Sequence[int]], chance: random.Random) -> list[int]:
    """Each step is an even choice among the instructions that may go next."""
    after, waiting = successors(before), [len(own) for own in before]
    available, order = [at for at, count in enumerate(waiting) if not count], []
    while available:
        order.append(available.pop(chance.randrange(len(available))))
        for later in after[order[-1]]:
            waiting[later] -= 1
            if not waiting[later]:
                available.append(later)
    return order
