"""A kernel is a nest made ready for another machine: it has only scalars and flat arrays.

No two symbols of a kernel share a name. None is a keyword of C, C++, OpenCL or CUDA, or starts with `lw_`,
which is kept for the translators. Every type is one of `NUMBERS`, and nothing is left of the user's file.
"""

from dataclasses import dataclass

from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.typed_code import ROUNDED_CALLS, Call, Node, expressions
from loopwright.ir.types import CType


@dataclass(frozen=True, slots=True)
class Array:
    """Memory of the caller's. A scalar that the nest assigns is an array of one element.

    Every element from `low` to `high` may be read, but other threads may write those that the nest leaves.
    No written array overlaps another array. An access that really happens is within that range.
    """

    symbol: Symbol  # a pointer to element 0
    low: Poly  # in the integer arguments; it may be negative, and is at most `high`
    high: Poly
    read: bool
    written: bool

    @property
    def name(self) -> str:
        return self.symbol.name

    @property
    def element(self) -> CType:
        return self.symbol.type.element


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str  # of its entry point, which takes the scalars and then the arrays
    line: int
    scalars: tuple[Symbol, ...]
    arrays: tuple[Array, ...]
    body: tuple[Node, ...]
    locals: tuple[Symbol, ...] = ()
    facts: tuple[Poly, ...] = ()  # the caller has checked that each is at least zero
    reassociate: bool = False  # floating-point sums may be reordered, and multiplies and adds fused
    steps: str = ""  # the schedule that gave the nest this form

    def array(self, symbol: Symbol) -> Array | None:
        """The argument with this symbol; None for a local array."""
        return next((array for array in self.arrays if array.symbol is symbol), None)

    @property
    def exact(self) -> bool:
        """Whether a translation must match the original bit for bit."""
        found = list(expressions(self.body))
        rounded = any(isinstance(each, Call) and each.name in ROUNDED_CALLS for each in found)
        return not rounded and not (self.reassociate and any(each.type.kind == "float" for each in found))
