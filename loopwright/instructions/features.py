"""What a learner sees of a choice: the paper's five features of a pair, or richer ones of each candidate."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from loopwright.instructions.problem import Partial, Problem
from loopwright.instructions.simulator import Timing

VERSION = 1
CLASSES = 20  # the last is for all that are too rare to have their own
# Odd; the class of each; and the signs of the differences in critical path, dual issue and delay.
SHAPE = (2, CLASSES, CLASSES, 3, 3, 3)
CELLS = int(np.prod(SHAPE))
FIXED = (
    *("latency", "micro-operations", "occupancy", "choice of units", "loads", "stores", "overtakes"),
    *("early result", "alone", "successors", "consumers", "nearest consumer", "farthest consumer"),
    *("path of consumers", "latency of consumers", "chain"),
)
CHANGING = (
    *("delay", "delay beyond the least", "dual", "waits for inputs", "inputs to spare"),
    *("path", "path short of the most"),
    *("bound beyond the most", "result after the mark", "result after the end", "finish beyond the least"),
    *("load of its units", "load short of the most", "load beyond the path", "frees", "path of the freed"),
    *("odd", "slots", "remaining", "candidates"),
)  # fmt: skip
Floats = NDArray[np.float32]
Paper = tuple[int, int, int, int]  # of a candidate: its class, critical path, dual issue and delay


def class_name(timing: Timing) -> str:
    """Instructions of one class are timed alike."""
    uses = " ".join(f"{'|'.join(map(str, units))}x{cycles}" for units, cycles in timing.uses)
    return f"{timing.latency} cycles on {uses or 'no unit'}"


def classes_of(problem: Problem, names: Sequence[str]) -> list[int]:
    numbers = {name: at for at, name in enumerate(names)}
    found = {timing: numbers.get(class_name(timing), CLASSES - 1) for timing in set(problem.timings)}
    return [found[timing] for timing in problem.timings]


def paper(partial: Partial, candidates: Sequence[int], classes: Sequence[int]) -> list[Paper]:
    core, heights = partial.core, partial.problem.heights
    starts = [core.earliest(at) for at in candidates]
    return [
        (classes[at], heights[at], start == core.last, start - core.cycle)
        for at, start in zip(candidates, starts, strict=True)
    ]


def cell(odd: int, first: Paper, second: Paper) -> int:
    """The number of a triple's cell in a table of SHAPE."""
    found = (odd * CLASSES + first[0]) * CLASSES + second[0]
    for at in (1, 2, 3):
        found = found * 3 + 1 + (second[at] > first[at]) - (second[at] < first[at])
    return found


def fixed(problem: Problem) -> Floats:
    """A row of FIXED for each instruction. None names a unit or a class, so they mean the same on any CPU."""
    timings, heights = problem.timings, problem.heights
    chains = [0] * problem.size
    for at in reversed(range(problem.size)):
        chains[at] = max((chains[later] + 1 for later in problem.after[at]), default=0)
    rows = []
    for at, timing in enumerate(timings):
        consumers = [each for each in problem.feeds[at] if each[0] > at]
        delays = [delay for _, delay in consumers] or [0]
        first = timing.first_result
        rows.append(
            (
                timing.latency,
                timing.micro_operations,
                max((cycles for _, cycles in timing.uses), default=0),
                min((len(units) for units, _ in timing.uses), default=0),
                timing.loads,
                timing.stores,
                first is None,
                0 if first is None else timing.latency - first,
                timing.begins_group + timing.ends_group,
                len(problem.after[at]),
                len(consumers),
                min(delays),
                max(delays),
                max((heights[later] - heights[at] for later, _ in consumers), default=0),
                max((timings[later].latency for later, _ in consumers), default=0),
                chains[at],
            )
        )
    return squash(rows)


def changing(partial: Partial, candidates: Sequence[int]) -> Floats:
    """A row of CHANGING for each candidate."""
    problem, core, load, waiting = partial.problem, partial.core, partial.load, partial.waiting
    heights, timings, now = problem.heights, problem.timings, core.cycle
    starts = [core.earliest(at) for at in candidates]
    soonest, highest, busiest = min(starts), heights[partial.available[0]], max(load)
    finishes = [start + timings[at].latency for at, start in zip(candidates, starts, strict=True)]
    first_finish, mark = min(finishes), max(core.mark, now)
    shared = (len(partial.order) & 1, core.slots, problem.size - len(partial.order), len(candidates))
    rows = []
    for at, start, finish in zip(candidates, starts, finishes, strict=True):
        own, freed, freed_height = 0.0, 0, 0
        for unit, _ in problem.demands[at]:
            if load[unit] > own:
                own = load[unit]
        for later in problem.after[at]:
            if waiting[later] == 1:
                freed += 1
                if heights[later] > freed_height:
                    freed_height = heights[later]
        height, inputs = heights[at], core.ready[at]
        rows.append(
            (
                start - now,
                start - soonest,
                start == core.last,
                inputs - now if inputs > now else 0,
                min(start - inputs, 4),
                height,
                highest - height,
                start + height - soonest - highest,
                finish - mark,
                finish - max(core.end, now),
                finish - first_finish,
                own,
                busiest - own,
                own - highest,
                freed,
                freed_height,
                *shared,
            )
        )
    return squash(rows)


def squash(rows: Sequence[Sequence[float]]) -> Floats:
    """Small counts stay apart, and a block of thousands of cycles stays near what was trained on."""
    return np.arcsinh(np.array(rows, np.float32))
