"""Modulo scheduling: gives each operation a stage, with the shortest interval between iterations."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from loopwright.backends.verilog.blocks import Block
from loopwright.backends.verilog.memories import Access
from loopwright.backends.verilog.values import Register, Value, in_order
from loopwright.backends.verilog.widths import Widths

# Nanoseconds of logic in a stage. A recurrence may slow the clock, where that is better than another cycle.
_PERIODS = (9.0, 12.0, 16.0)
_ROUNDS = 12
_ONCE = 1 << 20  # the interval of a block that does not repeat
Stages = dict[Value, int]


def latency(value: Value) -> int:
    """Cycles until the result. A memory takes one, and a divider one for each bit of its dividend."""
    return int(value.detail[0]) if value.operator == "/" else int(value.operator == "read")


def _delay(value: Value, widths: Widths) -> float:
    """Rough nanoseconds on an iCE40 HX, with routing. They only decide where registers go."""
    operands = [widths.get(operand, 1) for operand in value.operands]
    match value.operator:
        case "+" | "-":
            return 2.0 + 0.13 * widths[value]
        case "<":
            return 2.8 + 0.13 * max(operands)
        case "==":
            return 1.2 * math.log(2 * max(operands), 4) + 0.6
        case "*":
            return 0.5 + 1.6 * min(operands) + 0.13 * max(operands)
        case "<<" | ">>":
            return 0.0 if value.operands[1].constant is not None else 1.4 * operands[1]
        case "&" | "|" | "^":
            return 1.0
        case "?" | "/":
            return 1.6
    return 0.0 if not isinstance(value, Access) else 3.0 if value.lanes == 1 else 6.0


@dataclass(frozen=True, slots=True)
class Plan:
    block: Block
    widths: Widths
    order: list[Value]  # operands first; a `set` has its register as its detail
    stages: Stages  # in which each takes its operands
    ports: dict[Value, int]
    interval: int

    @property
    def length(self) -> int:
        stages = (stage + latency(value) + 1 for value, stage in self.stages.items())
        return max(1, self.interval if self.block.again else 1, *stages)

    def homes(self) -> Stages:
        """The last stage in which each value needs no copy. What never changes has no entry."""
        sets = {value.detail: self.stages[value] for value in self.order if value.operator == "set"}
        homes = {value: stage + latency(value) for value, stage in self.stages.items() if value.operands}
        return homes | {v: sets[v.detail] for v in self.order if v.operator == "get" and v.detail in sets}

    def copies(self) -> dict[Value, int]:
        """How many registers take each value to its last use. Each holds the value for one interval."""
        homes, last = self.homes(), self.length - 1
        uses = [(operand, stage) for value, stage in self.stages.items() for operand in value.operands]
        uses += [(test, last) for test in (self.block.again, *(test for test, _ in self.block.exits)) if test]
        found: dict[Value, int] = {}
        for value, stage in uses:
            if stage > homes.get(value, stage):
                found[value] = max(found.get(value, 0), -((homes[value] - stage) // self.interval))
        return found

    def flip_flops(self) -> int:
        return sum(self.widths[value] * count for value, count in self.copies().items())


class Scheduler:
    """`live` are the registers that anything reads; `ports` is the most read ports that a memory may have."""

    def __init__(self, block: Block, widths: Widths, live: Collection[Register], ports: int) -> None:
        self._block, self._widths = block, widths
        self._ports = {"read": ports if block.again else 1, "write": 1}
        gets = {value.detail: value for value in widths if value.operator == "get"}
        sets = [Value("set", (value,), r.span, r) for r, value in block.sets.items() if r in live]
        # Each second value comes so many cycles after the first, less an interval for each iteration between.
        self._edges = [(a, b, 1, apart) for a, b, apart in block.orders if a in widths and b in widths]
        for each in (each for each in sets if each.detail in gets):
            self._edges += [(gets[each.detail], each, 0, 0), (each, gets[each.detail], 1, 1)]
        self._after: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
        for first, second, cycles, apart in self._edges:
            if not apart:
                self._after[second].append((first, cycles))
        self._order = in_order([*reversed(widths), *sets], lambda v: (first for first, _ in self._after[v]))
        # When a memory's data is ready, after its banks have been rotated.
        self._answers = {a: 3.0 + 1.3 * (a.lanes - 1).bit_length() for a in block.accesses}
        self._delays = {value: _delay(value, widths) for value in self._order}

    def quickest(self) -> tuple[Plan, float]:
        """The plan with the shortest interval, and the clock period that this plan needs."""
        uses = Counter((value.operator, value.detail) for value in self._order if isinstance(value, Access))
        interval = max((-(-count // self._ports[kind]) for (kind, _), count in uses.items()), default=1)
        interval = interval if self._block.again else _ONCE
        failed = interval - 1
        while not (found := self._fitted(interval)):
            failed, interval = interval, interval + 1 + interval // 3
        while interval - failed > 1:
            if shorter := self._fitted(middle := (failed + interval) // 2):
                found, interval = shorter, middle
            else:
                failed = middle
        return found

    def _fitted(self, interval: int) -> tuple[Plan, float] | None:
        """A plan with this interval, at the shortest period that works."""
        if not (slowest := self._place(interval, _PERIODS[-1], {})):
            return None
        plans = ((plan, period) for period in _PERIODS[:-1] if (plan := self._place(interval, period, {})))
        return next(plans, (slowest, _PERIODS[-1]))

    def plan(self) -> Plan:
        """The quickest plan, with counters moved to the stages that use them where that saves registers."""
        best, period = self.quickest()
        families: dict[Hashable, list[Value]] = defaultdict(list)
        for value in self._order:
            if value.operator == "get" and value.detail.family and self._block.again:
                families[value.detail.family].append(value)
        floors, length = Stages(), best.length
        for family in families.values():
            for stage in range(max(length - 6, 1), length):
                tried = floors | dict.fromkeys(family, stage)
                plan = self._place(best.interval, period, dict(tried))
                if plan and plan.length <= length and plan.flip_flops() < best.flip_flops():
                    best, floors = plan, tried
        return best

    def _place(self, interval: int, period: float, floors: Stages) -> Plan | None:
        """Places each operation as early as possible, and delays any that is too soon after an earlier
        iteration.
        """
        for _ in range(_ROUNDS + self._block.lead):
            stages, ports = self._earliest(interval, period, floors)
            again = self._block.again
            if again and stages[again] + latency(again) >= interval:
                return None
            settled = True
            for first, second, cycles, apart in self._edges:
                if (least := stages[first] + cycles - apart * interval) > stages[second]:
                    floors[second], settled = max(floors.get(second, 0), least), False
            if settled:
                return Plan(self._block, self._widths, self._order, stages, ports, interval)
        return None

    def _earliest(self, interval: int, period: float, floors: Stages) -> tuple[Stages, dict[Value, int]]:
        stages, ports = Stages(), dict[Value, int]()
        ready: dict[Value, tuple[int, float]] = {}
        taken: Counter[Hashable] = Counter()
        for value in self._order:
            after = ((stages[first] + cycles, 0.0) for first, cycles in self._after[value])
            stage, time = max([(floors.get(value, 0), 0.0), *after, *(ready[o] for o in value.operands)])
            delay = self._delays[value]
            if delay and time and time + delay > period:
                stage, time = stage + 1, 0.0
            if isinstance(value, Access):
                while taken[slot := (value.operator, value.detail, stage % interval)] >= self._ports[slot[0]]:
                    stage += 1
                ports[value] = taken[slot]
                taken[slot] += 1
                ready[value] = stage + 1, self._answers[value]
            else:
                ready[value] = (stage + latency(value), 0.0) if latency(value) else (stage, time + delay)
            stages[value] = stage
        return stages, ports
