"""The teachers: exhaustive search for small blocks, and beam search for long ones."""

from collections.abc import Hashable, Iterator

from loopwright.instructions.problem import Partial, Problem
from loopwright.instructions.schedulers import CriticalPath, schedule
from loopwright.instructions.simulator import Core

SMALL = 10  # instructions
BEAM = 8
_BRANCHING = 4


class Exhaustive:
    """Tries every legal order. Partial schedules that leave the core in one state are continued once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._needs = [sum(1 << at for at in own) for own in problem.before]
        self._further: dict[Hashable, int] = {}

    def outcomes(self, partial: Partial) -> dict[int, int]:
        """For each candidate, the fewest cycles that the block can take if it goes next."""
        done = sum(1 << at for at in partial.order)
        return {at: self._after(partial.core, done, at) for at in sorted(partial.available)}

    def order(self) -> list[int]:
        partial = Partial(self.problem)
        while partial.available:
            outcomes = self.outcomes(partial)
            partial.take(min(outcomes, key=outcomes.__getitem__))
        return partial.order

    def decisions(self, most: int) -> Iterator[tuple[Partial, dict[int, int]]]:
        """Yields the decisions on the way to any optimal schedule, at most `most` at each depth."""
        level = [Partial(self.problem)]
        while level:
            following: dict[frozenset[int], Partial] = {}
            for partial in level:
                outcomes = self.outcomes(partial)
                if len(set(outcomes.values())) > 1:
                    yield partial, outcomes
                for at, cycles in outcomes.items():
                    if cycles == min(outcomes.values()):
                        following.setdefault(frozenset((*partial.order, at)), partial.after(at))
            spread = list(following.values())
            level = spread[:: -(-len(spread) // most) or 1]

    def _after(self, core: Core, done: int, chosen: int) -> int:
        core = core.copy()
        core.issue(chosen)
        done |= 1 << chosen
        remaining = [at for at in range(self.problem.size) if not done >> at & 1]
        if len(remaining) < 2:
            return core.run(remaining)
        key = (done, core.outlook(remaining))
        if (further := self._further.get(key)) is None:
            best = min(self._after(core, done, at) for at in remaining if not self._needs[at] & ~done)
            further = self._further[key] = best - core.cycle
        return further + core.cycle


def beam_search(problem: Problem, width: int = BEAM) -> list[int]:
    """Never worse than the critical-path scheduler. It takes no hint from the compiler's order or a model."""
    beam = [Partial(problem)]
    for _ in range(problem.size):
        following: dict[Hashable, Partial] = {}
        for partial in beam:
            earliest = partial.core.earliest
            soonest = sorted(partial.candidates(), key=lambda at: (earliest(at), problem.ranks[at]))
            for at in soonest[:_BRANCHING]:
                child = partial.after(at)
                core = child.core
                following.setdefault((*child.available, core.cycle, core.slots, core.end), child)
        beam = sorted(following.values(), key=_promise)[:width]
    return min([*(each.order for each in beam), schedule(problem, CriticalPath())], key=problem.cycles)


def _promise(partial: Partial) -> float:
    """Lower is better: bounds on the end by paths, by units and by width. The greatest counts most."""
    core, problem = partial.core, partial.problem
    now, heights = core.cycle, problem.heights
    path = max([core.end, *(max(now, core.ready[at]) + heights[at] for at in partial.available[:_BRANCHING])])
    units = now + max(partial.load)
    slots = now + (problem.size - len(partial.order) - core.slots) / core.width
    return max(path, units, slots) + (path + units + slots + core.end) / 4
