"""The block simulator: a core to which instructions are given one at a time, with every access a cache hit.

It holds no figure of any CPU. `machine.py` measures those from llvm-mca, whose rules of issue these follow.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

Use = tuple[tuple[int, ...], int]  # any one of these units, for so many cycles
Feeds = Sequence[Sequence[tuple[int, int]]]  # for each instruction: who waits for it, and for how many cycles


@dataclass(frozen=True, slots=True)
class Timing:
    micro_operations: int
    latency: int
    uses: tuple[Use, ...]
    loads: bool = False
    stores: bool = False
    first_result: int | None = None  # its cycle, for one whose results may not overtake earlier ones
    begins_group: bool = False
    ends_group: bool = False


@dataclass(frozen=True, slots=True)
class Pipeline:
    width: int  # micro-operations a cycle
    units: int
    in_order: bool

    def idle(self, timings: Sequence[Timing], feeds: Feeds) -> "Core":
        return (InOrder if self.in_order else OutOfOrder)(self, timings, feeds)


class Core(ABC):
    __slots__ = ("busy", "cycle", "end", "feeds", "last", "mark", "ready", "slots", "timings", "width")

    def __init__(self, pipeline: Pipeline, timings: Sequence[Timing], feeds: Feeds) -> None:
        self.width, self.timings, self.feeds = pipeline.width, timings, feeds
        self.cycle = 0  # at which the front of the pipeline stands
        self.slots = pipeline.width  # left in that cycle
        self.last = -1  # when the latest instruction began
        self.end = 0  # when all that were given have their results
        self.mark = 0  # what some instructions may not overtake
        self.ready = [0] * len(timings)  # when the inputs of each are there
        self.busy = [0] * pipeline.units

    def copy(self) -> Self:
        other = object.__new__(type(self))
        other.width, other.timings, other.feeds = self.width, self.timings, self.feeds
        other.cycle, other.slots, other.last = self.cycle, self.slots, self.last
        other.end, other.mark, other.ready, other.busy = self.end, self.mark, self.ready[:], self.busy[:]
        return other

    def run(self, order: Iterable[int]) -> int:
        for chosen in order:
            self.issue(chosen)
        return self.cycles

    @property
    @abstractmethod
    def cycles(self) -> int:
        """The cycles until every instruction given so far has ended."""

    @abstractmethod
    def earliest(self, at: int) -> int:
        """The cycle in which an instruction would begin, were it given next."""

    @abstractmethod
    def issue(self, at: int) -> None: ...

    @abstractmethod
    def outlook(self, remaining: Iterable[int]) -> Hashable:
        """Equal for two cores that would need equally many more cycles, whatever the order of the rest."""

    def _begin(self, at: int, start: int, timing: Timing) -> None:
        self.last, ready = start, self.ready
        if start + timing.latency > self.end:
            self.end = start + timing.latency
        for later, delay in self.feeds[at]:
            if start + delay > ready[later]:
                ready[later] = start + delay

    def _take_slots(self, timing: Timing) -> None:
        self.slots -= timing.micro_operations
        while self.slots < 0:  # one that is wider than the core spills into later cycles
            self.cycle += 1
            self.slots += self.width
        if timing.ends_group:
            self.slots = 0


class InOrder(Core):
    """`busy` is when each unit comes free, and `mark` when the latest result that keeps order comes."""

    __slots__ = ()

    @property
    def cycles(self) -> int:
        return self.end + 1

    def earliest(self, at: int) -> int:
        timing, busy, start = self.timings[at], self.busy, self.cycle
        if self.slots < timing.micro_operations <= self.width or (
            timing.begins_group and self.slots < self.width
        ):
            start += 1
        if self.ready[at] > start:
            start = self.ready[at]
        if timing.first_result is not None and self.mark - timing.first_result > start:
            start = self.mark - timing.first_result
        for units, _ in timing.uses:
            free = busy[units[0]] if len(units) == 1 else min(map(busy.__getitem__, units))
            if free > start:
                start = free
        return start

    def issue(self, at: int) -> None:
        timing, busy, start = self.timings[at], self.busy, self.earliest(at)
        if start > self.cycle:
            self.cycle, self.slots = start, self.width
        self._take_slots(timing)
        for units, cycles in timing.uses:  # units take turns
            busy[units[0] if len(units) == 1 else min(units, key=busy.__getitem__)] = start + cycles
        if timing.first_result is not None and timing.latency:
            self.mark = start + timing.latency
        self._begin(at, start, timing)

    def outlook(self, remaining: Iterable[int]) -> Hashable:
        now, ready, timings = self.cycle, self.ready, self.timings
        key: list[object] = [self.slots, self.end - now, max(self.mark - now, 0)]
        key += [free - now if free > now else 0 for free in self.busy]
        for at in remaining:
            key.append(ready[at] - now if ready[at] > now else 0)
            for units, _ in timings[at].uses:
                if len(units) > 1:
                    key.append(tuple(sorted(units, key=self.busy.__getitem__)))
        return tuple(key)


class OutOfOrder(Core):
    """Instructions enter in order, and the oldest gets a unit first. Its queues never fill.

    `busy` has a bit for each cycle in which a unit is taken, and `mark` is when the latest access began.
    """

    __slots__ = ()

    @property
    def cycles(self) -> int:
        return self.end + 2

    def _entry(self, timing: Timing) -> int:
        fits = self.slots >= (self.width if timing.begins_group else min(timing.micro_operations, self.width))
        return self.cycle if fits else self.cycle + 1

    def earliest(self, at: int) -> int:
        timing, busy = self.timings[at], self.busy
        start = max(
            self._entry(timing) + bool(timing.uses), self.ready[at], self.mark if timing.stores else 0
        )
        taken = 0
        for units, _ in timing.uses:
            everywhere = -1
            for unit in units:
                everywhere &= busy[unit]
            taken |= everywhere
        taken >>= start
        return start + (~taken & (taken + 1)).bit_length() - 1

    def issue(self, at: int) -> None:
        timing, busy, start = self.timings[at], self.busy, self.earliest(at)
        if self._entry(timing) > self.cycle:
            self.cycle, self.slots = self.cycle + 1, self.width
        self._take_slots(timing)
        for units, cycles in timing.uses:
            unit = min(units, key=lambda each: (busy[each] >> start & 1, busy[each]))
            busy[unit] |= ((1 << cycles) - 1) << start
        if timing.loads or timing.stores:
            self.mark = max(self.mark, start)
        self._begin(at, start, timing)

    def outlook(self, remaining: Iterable[int]) -> Hashable:
        remaining = list(remaining)
        wanted = sorted({unit for at in remaining for units, _ in self.timings[at].uses for unit in units})
        waits = (self.ready[at] for at in remaining)
        return (self.cycle, self.slots, self.end, self.mark, *waits, *(self.busy[unit] for unit in wanted))
