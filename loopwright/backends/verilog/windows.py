"""Reuse windows: an element that the next iterations read again moves along a row of registers.

A port then fetches only what is new, so it needs fewer lanes and banks. In return a loop starts some
iterations early, in which it only fills its windows.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from loopwright.backends.verilog.counters import Sets
from loopwright.backends.verilog.memories import Access
from loopwright.backends.verilog.values import Graph, Register, Value
from loopwright.ir.poly import Poly, Symbol


@dataclass(frozen=True, slots=True)
class Window:
    access: Access
    stride: int  # elements that it moves in an iteration

    @property
    def lead(self) -> int:
        """The iterations that it takes to fill the window."""
        return (self.access.lanes - 1) // abs(self.stride)

    def open(self, graph: Graph) -> tuple[dict[Value, Value], Sets]:
        """Narrows the access. Gives the registers in place of the lanes that it loses, and their updates."""
        access, memory, offsets = self.access, self.access.detail, self.access.offsets
        reach = range(offsets[0], offsets[-1] + 1)
        needed = {at + ahead * self.stride for at in offsets for ahead in range(self.lead + 1)} & set(reach)
        lanes = {at: graph.make("lane", (access,), memory.span, at) for at in sorted(needed)}
        name = f"{memory.symbol.name}_window"
        kept = {at: Register(name, memory.span) for at in lanes if at + self.stride in reach}
        values = lanes | {at: graph.get(register) for at, register in kept.items()}
        access.touches = [replace(access.touches[0], offset=at) for at in lanes if at not in kept]
        sets = {register: values[at + self.stride] for at, register in kept.items()}
        return {lanes[at]: values[at] for at in kept}, sets


def windows(accesses: Iterable[Access], trips: Symbol, stored: Collection[Symbol]) -> Iterator[Window]:
    """The windows that save banks, on arrays that are only read. `trips` counts the innermost loop."""
    for access in accesses:
        base = access.touches[0].base
        stride = base.coefficient(trips) if isinstance(base, Poly) else None
        if stride is None or not stride.constant or access.detail.symbol in stored:
            continue
        if (abs(stride.constant) - 1).bit_length() < (access.lanes - 1).bit_length():
            yield Window(access, stride.constant)
