"""The analytic ranker: a cost model of the transformed nest, which needs no training."""

from dataclasses import dataclass

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.model.core import Core, core_cycles
from loopwright.model.memory import Traffic, memory_cycles
from loopwright.model.shape import Level, shape

_OVERLAP = 0.3  # the share of the smaller of computing and waiting that the larger does not hide
_PER_STATEMENT = 0.001  # longer code must earn its place
_NOTABLE = 1.4


@dataclass(frozen=True, slots=True)
class Estimate:
    cycles: float
    core: Core
    misses: list[Traffic]  # for each cache
    memory: float  # cycles
    top: Level


class AnalyticRanker:
    def __init__(self, nest: Nest, values: Values, target: Target, threads: int = 1) -> None:
        self._values, self._target, self._threads = values, target, threads
        self.original = self.estimate(nest)

    def estimate(self, nest: Nest) -> Estimate:
        top = shape(nest, Values(self._values.named, self._values.fallback))
        core = core_cycles(top, self._target, self._threads)
        memory, misses = memory_cycles(top, self._target.caches)
        # Threads have their own nearer caches, but share the way to memory.
        memory /= 1 + (self._threads**0.5 - 1) * core.shared / max(core.statements, 1)
        cycles = max(core.cycles, memory) + _OVERLAP * min(core.cycles, memory)
        return Estimate(
            cycles * (1 + _PER_STATEMENT * len(tree.leaves(nest.body))), core, misses, memory, top
        )

    def speedup(self, new: Estimate) -> float:
        old = self.original
        # Trips are counted at a loop's middle, which misjudges a triangle; but no rewrite changes the work.
        miscount = (
            new.core.statements / old.core.statements if new.core.statements * old.core.statements else 1
        )
        return max(old.cycles, 1) * miscount / max(new.cycles, 1)

    def reasons(self, nest: Nest) -> list[str]:
        """The improvements over the original that the model sees in this nest."""
        old, new = self.original, self.estimate(nest)
        found = []
        if new.core.shared > old.core.shared + 0.3 * new.core.statements:
            found.append("the threads share the work")
        if old.core.strided > max(_NOTABLE * new.core.strided, 0.2 * old.core.statements):
            found.append("the inner loop reads memory in order instead of jumping between rows")
        if new.core.vectorised > old.core.vectorised + 0.3 * new.core.statements:
            found.append("the inner loop can use vector instructions")
        if old.core.waiting > max(_NOTABLE * new.core.waiting, 0.2 * old.core.cycles):
            found.append("independent sums run side by side instead of each addition waiting for the last")
        if any(before[0] > _NOTABLE * after[0] for before, after in zip(old.misses, new.misses, strict=True)):
            found.append("data is reused while it is still in the cache")
        elif not found and old.core.accesses > 1.1 * new.core.accesses:
            found.append("values stay in registers, so there are fewer loads and stores")
        return found
