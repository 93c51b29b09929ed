"""What a statement reads and writes."""

from dataclasses import dataclass, field
from typing import Literal

from loopwright.ir.poly import ONE, Poly, Symbol
from loopwright.ir.types import OPAQUE, CType


@dataclass(frozen=True, slots=True)
class Base:
    """The storage that an access starts from.

    object   a named variable or array
    pointer  what an invariant pointer points into; the path starts with a subscript
    rows     what a table of pointers points into; the path starts with the row, then the subscript
    local    a variable private to a loop body
    unknown  any memory that a pointer can reach
    """

    kind: Literal["object", "pointer", "rows", "local", "unknown"]
    key: str
    text: str = field(compare=False)
    type: CType = field(default=OPAQUE, compare=False)  # of `text`
    reachable: bool = field(default=True, compare=False)  # by some pointer
    parameter: bool = field(default=False, compare=False)  # a function's parameter, never assigned
    assignable: bool = field(default=False, compare=False)  # `text` is a pointer variable or field
    symbol: Symbol | None = field(default=None, compare=False)


UNKNOWN = Base("unknown", "?", "memory")

# A subscript, a struct's field, or None for a subscript that is not known.
PathStep = Poly | str | None


@dataclass(frozen=True, slots=True)
class Access:
    base: Base
    path: tuple[PathStep, ...]
    writes: bool
    type: CType
    text: str = field(compare=False)  # for messages
    conditions: tuple[Poly, ...] = ()  # each is at least zero whenever the access happens
    always: bool = True  # it happens whenever its statement runs
    reference: tuple[int, int] | None = field(default=None, compare=False)  # its hole in the text
    # Further holes: the array that its first data-dependent subscript indexes, and the semicolon of an
    # assignment to it that stands under a condition.
    array: tuple[int, int] | None = field(default=None, compare=False, kw_only=True)
    end: tuple[int, int] | None = field(default=None, compare=False, kw_only=True)
    reduction_operator: str | None = None  # where this is the accumulator of an update, as in `x += e`
    # That update is a signed sum, a `min` or a `max`, which may be reordered only in parts of a thread's own.
    needs_parts: bool = False
    punned: bool = False  # through a union, so its type says nothing about aliasing
    jumps: bool = field(default=False, compare=False, kw_only=True)  # a barrier that is only a jump
    partial: bool = False  # the path stops at a union, short of what is accessed
    # Bounds on a first subscript that is not known, in the iterators of the nest as it was first read.
    reach: tuple[Poly, Poly] | None = field(default=None, compare=False)
    # The path as first read, where the analysis has split a subscript into rows. Steps do not update it.
    flat_path: tuple[PathStep, ...] | None = field(default=None, compare=False, kw_only=True)

    @property
    def barrier(self) -> bool:
        """A call, jump or volatile access, which nothing may be moved across."""
        return self.base is UNKNOWN and self.writes and self.type.kind == "opaque"

    @property
    def subscripts(self) -> tuple[Poly, ...]:
        return tuple(step for step in self.path if isinstance(step, Poly))

    def moves_with(self, var: Symbol) -> bool:
        return any(var in subscript.symbols for subscript in self.subscripts)

    def in_order(self, var: Symbol) -> bool:
        """Whether each step of the iterator leads to the very next element."""
        *outer, last = self.path
        alone = not any(isinstance(step, Poly) and var in step.symbols for step in outer)
        return alone and isinstance(last, Poly) and last.coefficient(var) == ONE

    @property
    def exact(self) -> bool:
        return self.base is not UNKNOWN and None not in self.path and not self.partial


def local_base(symbol: Symbol) -> Base:
    return Base("local", symbol.key, symbol.name, symbol.type, reachable=False, symbol=symbol)


@dataclass(frozen=True, slots=True)
class Extent:
    """The elements of a base that a nest may touch, `low` to `high` inclusive; None for all of an object."""

    base: Base
    elements: tuple[Poly, Poly] | None
    rows: tuple[Poly, Poly] | None = None
