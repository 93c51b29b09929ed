"""A block as a scheduler sees it, and a partial schedule of one."""

import bisect
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from loopwright.instructions.dependences import successors
from loopwright.instructions.simulator import Core, Feeds, Pipeline, Timing

CANDIDATES = 12  # in view at once; where more may go next, they are those with the longest critical paths


class Problem:
    def __init__(
        self, pipeline: Pipeline, timings: Sequence[Timing], feeds: Feeds, before: Sequence[Sequence[int]]
    ) -> None:
        self.pipeline, self.timings, self.feeds, self.before = pipeline, timings, feeds, before
        self.size, self.after = len(timings), successors(before)

    @property
    def has_choice(self) -> bool:
        return any(at - 1 not in self.before[at] for at in range(1, self.size))

    @cached_property
    def key(self) -> Hashable:
        """Equal for blocks that pose the same problem."""
        return tuple(self.timings), tuple(map(tuple, self.feeds)), tuple(map(tuple, self.before))

    @cached_property
    def heights(self) -> list[int]:
        """The weighted critical path: the fewest cycles from each instruction's start to the block's end."""
        heights = [timing.latency for timing in self.timings]
        for at in reversed(range(self.size)):
            height = heights[at]
            for later in self.after[at]:
                height = max(height, heights[later])
            for later, delay in self.feeds[at]:
                if later > at:
                    height = max(height, delay + heights[later])
            heights[at] = height
        return heights

    @cached_property
    def ranks(self) -> list[int]:
        """Lower for a longer critical path, and then for an earlier place."""
        return [at - height * self.size for at, height in enumerate(self.heights)]

    @cached_property
    def demands(self) -> list[list[tuple[int, float]]]:
        """The cycles that each instruction takes of each unit, shared evenly where it has a choice."""
        shares = {
            timing.uses: [(unit, cycles / len(units)) for units, cycles in timing.uses for unit in units]
            for timing in {id(each): each for each in self.timings}.values()
        }
        return [shares[timing.uses] for timing in self.timings]

    def idle(self) -> Core:
        return self.pipeline.idle(self.timings, self.feeds)

    def cycles(self, order: Iterable[int]) -> int:
        return self.idle().run(order)


class Partial:
    """What has been scheduled, what may go next, and the state in which that leaves the core."""

    __slots__ = ("available", "core", "load", "order", "problem", "waiting")

    def __init__(self, problem: Problem) -> None:
        self.problem, self.core = problem, problem.idle()
        self.order: list[int] = []
        self.waiting = [len(own) for own in problem.before]
        first = (at for at, count in enumerate(self.waiting) if not count)
        self.available = sorted(first, key=problem.ranks.__getitem__)
        self.load = [0.0] * problem.pipeline.units  # the cycles that the rest will take of each unit
        for demand in problem.demands:
            for unit, cycles in demand:
                self.load[unit] += cycles

    def candidates(self) -> list[int]:
        """The instructions in view, in their original order."""
        return sorted(self.available[:CANDIDATES])

    def take(self, chosen: int) -> None:
        problem, waiting = self.problem, self.waiting
        self.core.issue(chosen)
        self.order.append(chosen)
        self.available.remove(chosen)
        for unit, cycles in problem.demands[chosen]:
            self.load[unit] -= cycles
        for later in problem.after[chosen]:
            waiting[later] -= 1
            if not waiting[later]:
                bisect.insort(self.available, later, key=problem.ranks.__getitem__)

    def after(self, chosen: int) -> "Partial":
        other = object.__new__(Partial)
        other.problem, other.core, other.order = self.problem, self.core.copy(), self.order[:]
        other.waiting, other.available, other.load = self.waiting[:], self.available[:], self.load[:]
        other.take(chosen)
        return other
