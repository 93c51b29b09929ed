"""Loads and stores: which share a wide port, and which must keep their order.

A load is made whether or not its statement runs, so no address waits for a condition.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from loopwright.backends.verilog.arithmetic import Arithmetic
from loopwright.backends.verilog.counters import Counters
from loopwright.backends.verilog.limits import Limits
from loopwright.backends.verilog.values import Span, Value, named
from loopwright.ir.poly import Poly, Symbol

_GAP = 4  # elements between neighbours that still share a port
Path = tuple[Value, ...]  # the conditions under which a statement runs


@dataclass(eq=False, slots=True)
class Memory:
    symbol: Symbol
    span: Span  # of an element
    address_bits: int
    low: Poly  # the subscript at address 0
    local: bool


@dataclass(frozen=True, slots=True)
class Touch:
    """One load or store of the kernel, at `base + offset`."""

    base: Poly | Value
    offset: int
    copy: int | None  # of an unrolled body
    path: Path = ()
    stored: Value | None = None


@dataclass(eq=False, slots=True)
class Access(Value):
    """One use of a port, for neighbouring elements. Its operator is `read` or `write`, its detail a Memory.

    Its operands are the address and, for each of `offsets` that is written, a condition and a value.
    """

    touches: list[Touch] = field(default_factory=list)

    @property
    def offsets(self) -> list[int]:
        return sorted({touch.offset for touch in self.touches})

    @property
    def lanes(self) -> int:
        return self.offsets[-1] - self.offsets[0] + 1


class Traffic:
    """The accesses of one iteration, in an order in which they may run."""

    def __init__(self, graph: Arithmetic, limits: Limits, lanes: int = 1) -> None:
        self._graph, self._limits, self._lanes = graph, limits, lanes
        self.accesses: list[Access] = []
        self.carried: Collection[Symbol] = ()  # by the innermost loop

    def _overlap(self, memory: Memory, a: Touch, b: Touch) -> bool:
        """Whether two touches may meet, in one iteration or between a loop's body and the code around it."""
        if None not in (a.copy, b.copy) and a.copy != b.copy and memory.symbol not in self.carried:
            return False
        if a.base == b.base:
            return a.offset == b.offset
        if isinstance(a.base, Value) or isinstance(b.base, Value):
            return True
        return self._limits.span(a.base - b.base + a.offset - b.offset).holds(Span(0, 0))

    def _conflict(self, a: Access, b: Access) -> bool:
        pairs = ((x, y) for x in a.touches for y in b.touches)
        return _rivals(a, b) and any(self._overlap(a.detail, x, y) for x, y in pairs)

    def _near(self, access: Access, touch: Touch) -> bool:
        low, high, at = access.offsets[0], access.offsets[-1], touch.offset
        fits = low - _GAP <= at <= high + _GAP and max(high, at) - min(low, at) < self._lanes
        return fits and access.touches[0].base == touch.base

    def load(self, memory: Memory, touch: Touch) -> Value:
        """Joins an earlier load, or takes an earlier store's value, where no store is in between."""
        own = Access("read", (), Span(0, 0), memory, 2, touches=[touch])
        for access in (each for each in reversed(self.accesses) if each.detail is memory):
            if access.operator == "read" and self._near(access, touch):
                access.touches.append(touch)
                own = access
                break
            if self._conflict(access, own):
                last = next(each for each in reversed(access.touches) if self._overlap(memory, each, touch))
                same = (last.base, last.offset) == (touch.base, touch.offset)
                if last.stored and same and touch.path[: len(last.path)] == last.path:
                    return last.stored
                break
        if own not in self.accesses:
            self.accesses.append(own)
        return self._graph.make("lane", (own,), memory.span, touch.offset)

    def store(self, memory: Memory, touch: Touch) -> None:
        """Delays an earlier store to join this one, where nothing in between depends on the earlier."""
        own = Access("write", (), Span(0, 0), memory, touches=[touch])
        for at, access in reversed(list(enumerate(self.accesses))):
            fits = access.detail is memory and access.operator == "write" and self._near(access, touch)
            if fits and not any(self._conflict(access, later) for later in self.accesses[at + 1 :]):
                own.touches[:0] = self.accesses.pop(at).touches
                break
        self.accesses.append(own)

    def close(self, counters: Counters) -> None:
        """Gives each access its operands."""
        graph = self._graph
        for access in self.accesses:
            base = access.touches[0].base
            operands = [base if isinstance(base, Value) else counters.value(base + access.offsets[0])]
            for offset in access.offsets if access.operator == "write" else ():
                wanted, value = graph.zero, None
                for touch in access.touches:
                    if touch.offset == offset and touch.stored:
                        test = graph.both(*touch.path)
                        value = graph.select(test, touch.stored, value or touch.stored)
                        wanted = graph.bitwise("|", wanted, test)
                operands += [wanted, value or graph.zero]
            named(operands[0], f"{access.detail.symbol.name}_address")
            access.operands = tuple(operands)

    def ordered(self) -> Iterator[tuple[Value, Value, int]]:
        """The pairs of accesses that must keep their order within an iteration."""
        for at, later in enumerate(self.accesses):
            yield from ((first, later, 0) for first in self.accesses[:at] if self._conflict(first, later))

    def recurring(
        self, trips: Symbol | None, outer: Collection[Symbol]
    ) -> Iterator[tuple[Value, Value, int]]:
        """Pairs of which the second must come later, so many iterations on.

        `trips` counts the innermost loop, and `outer` are the arrays that the others of the pipeline carry.
        """
        for a, b in ((a, b) for a in self.accesses for b in self.accesses if a is not b and _rivals(a, b)):
            if a.detail.symbol in outer:
                yield a, b, 1
            elif a.detail.symbol in self.carried:
                found = [self._distance(x, y, trips) for x in a.touches for y in b.touches]
                if nearest := min(filter(None, found), default=None):
                    yield a, b, nearest

    def _distance(self, a: Touch, b: Touch, trips: Symbol | None) -> int | None:
        """The fewest iterations after which `b` may touch what `a` did; None if it never does."""
        if a.copy is None or b.copy is None:
            return None  # one stands outside the innermost loop, so its place in an iteration orders it
        if isinstance(a.base, Value) or a.base != b.base:
            return 1
        stride = a.base.coefficient(trips) if trips else Poly.of(0)
        if stride is None:
            return 1
        if stride.constant is None:
            return 1 if a.offset != b.offset or self._limits.span(stride).holds(Span(0, 0)) else None
        if not stride.constant:
            return 1 if a.offset == b.offset else None
        steps, rest = divmod(a.offset - b.offset, stride.constant)
        return steps if steps > 0 and not rest else None


def _rivals(a: Access, b: Access) -> bool:
    return a.detail is b.detail and "write" in (a.operator, b.operator)
