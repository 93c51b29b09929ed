"""One way to build a kernel: its pipelines, its buffers, and how those are split to feed the pipelines."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from loopwright.backends.hls.copies import Copy
from loopwright.backends.hls.loops import Use
from loopwright.backends.kernel_nodes import Trips
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol

PORTS = 2  # of a block of RAM
_REGISTERS = 64  # elements; a longer array is not split into single ones
_MOST_BANKS = 32


@dataclass(frozen=True, slots=True)
class Banks:
    """Single registers; banks that take the elements in turn; or one copy of it all for each read."""

    kind: Literal["complete", "cyclic", "replicated"]
    count: int


@dataclass(frozen=True, slots=True)
class Pipeline:
    loop: ir.For
    around: tuple[str, ...]
    factor: int  # iterations that enter the pipeline together
    uses: Sequence[Use]  # by those iterations

    def by_array(self) -> dict[Symbol, list[Use]]:
        found: dict[Symbol, list[Use]] = {}
        for use in self.uses:
            found.setdefault(use.array, []).append(use)
        return found


@dataclass(frozen=True, slots=True)
class Plan:
    kernel: Kernel
    sizes: Mapping[Symbol, int]  # that the plan was made for
    trips: Trips
    pipelines: Mapping[str, Pipeline]
    copies: tuple[Copy, ...]
    banks: Mapping[str, Banks]  # by the name of a copy, of its mask, or of a local array

    def copy(self, array: Symbol, around: Collection[str]) -> Copy | None:
        """The copy that stands in for an array within these loops."""
        own = (copy for copy in self.copies if copy.array.symbol is array)
        return next((copy for copy in own if copy.loop is None or copy.loop in around), None)

    def buffer(self, array: Symbol, around: Collection[str]) -> tuple[str, int] | None:
        """An array's name and length on the chip; None where the array is reached through its port."""
        if copy := self.copy(array, around):
            return copy.name, copy.capacity
        return None if self.kernel.array(array) else (array.name, array.type.count or 1)

    @property
    def schedule(self) -> str:
        steps = [f"pipeline({label})" for label in self.pipelines] or ["sequential()"]
        steps += [
            f"unroll({label},{each.factor})" for label, each in self.pipelines.items() if each.factor > 1
        ]
        steps += [f"buffer({','.join(filter(None, (c.array.name, c.loop)))})" for c in self.copies]
        return "; ".join(steps)


def banks_for(plan: Plan) -> dict[str, Banks]:
    """Splits each buffer whose ports cannot feed a pipeline. The most demanding pipeline decides."""
    found: dict[str, Banks] = {}
    for pipeline in plan.pipelines.values():
        for array, uses in pipeline.by_array().items():
            if (buffer := plan.buffer(array, pipeline.around)) and (banks := _banks(uses, buffer[1])):
                found[buffer[0]] = max(banks, found.get(buffer[0], banks), key=lambda each: each.count)
    for copy in plan.copies:
        if copy.has_gaps and (banks := found.get(copy.name)) and banks.kind != "replicated":
            found[copy.mask] = banks
    return found


def _banks(uses: Sequence[Use], length: int) -> Banks | None:
    if length == 1 or (len(uses) > PORTS and length <= _REGISTERS):
        return Banks("complete", length)
    if len(uses) <= PORTS:
        return None
    for count in (1 << power for power in range(1, _MOST_BANKS.bit_length())):
        if turns(uses, Banks("cyclic", count)) == 1:
            return Banks("cyclic", count)
    return None if any(use.writes for use in uses) else Banks("replicated", min(len(uses), _MOST_BANKS))


def turns(uses: Sequence[Use], banks: Banks | None) -> int:
    """The cycles that a buffer needs for these accesses."""
    if banks and banks.kind == "complete":
        return 1
    if banks and banks.kind == "replicated":
        writes = sum(use.writes for use in uses)
        return max(writes, -((writes - len(uses)) // banks.count))
    # Only addresses that differ by constants are known to fall in different banks.
    count = banks.count if banks else 1
    loads: dict[object, Counter[int]] = {}
    for at, use in enumerate(uses):
        shape, offset = (use.index.shape, use.index.offset) if use.index else (at, 0)
        loads.setdefault(shape, Counter())[offset % count] += 1
    return -(-sum(max(load.values()) for load in loads.values()) // PORTS)
