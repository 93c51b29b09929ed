"""How the code around a nest calls its kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

from loopwright.ir.kernel import Kernel
from loopwright.ir.memory import Extent
from loopwright.ir.nest import Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.typed_code import Node


@dataclass(frozen=True, slots=True)
class Rectangle:
    """Rows of a table, in each of which the nest accesses both ends of these columns."""

    rows: tuple[Poly, Poly]
    step: int  # from one of the rows to the next
    columns: tuple[Poly, Poly]
    written: bool
    dense: bool  # it accesses every column between the ends too


@dataclass(frozen=True, slots=True)
class Member:
    """A field of each struct in an array. The kernel sees it as an array of its own."""

    structs: str  # a pointer to the first
    path: str  # `mass`, or `position.x`
    count: int  # of its numbers
    scalar: bool


@dataclass(frozen=True, slots=True)
class Argument:
    """An array, in the caller's words and symbols."""

    pointer: str  # to element 0; for a table of rows, the table
    extent: Extent
    sure: bool = True  # all of the extent is known to be allocated; for a table, all of the rectangles
    rectangles: tuple[Rectangle, ...] = ()  # of a table that is `sure`; they hold every access
    member: Member | None = None  # the extent then counts structs
    columns: str | None = None  # of a table that is inspected: the array of each row's first and last column


@dataclass(frozen=True, slots=True)
class Inspected:
    """An array as the inspection knows it."""

    argument: Argument
    written: bool
    found: bool  # each end of its extent is a variable that the inspection sets
    width: Symbol | None  # of a table
    watched: bool  # it is written, and may overlap what the inspection loads


@dataclass(frozen=True, slots=True)
class Inspection:
    """A pass on the host that finds the extents that depend on data, and checks that arrays are apart.

    Its body is the part of the nest that works out subscripts, in the nest's own symbols. An assignment to
    an element of one of `arrays` stores nothing: it says that the nest accesses that element.
    """

    body: tuple[Node, ...]
    arrays: Mapping[Symbol, Inspected]
    spans: tuple[tuple[bool, tuple[Extent, ...]], ...]  # besides tables: if it is written, and its parts
    ends_only: frozenset[str]  # the loops of which the first and last iterations are enough
    once: frozenset[str]  # and those of which one is
    rising: Mapping[str, tuple[Symbol, ...]]  # by loop: each iteration must lie above the last in these


@dataclass(frozen=True, slots=True)
class Binding:
    kernel: Kernel
    nest: Nest
    # In the order of the kernel's: as C, or the number of the table of rows whose width it is.
    scalars: tuple[str | int, ...]
    arrays: tuple[Argument, ...]
    # What the caller checks: polynomials that are at least zero, tests in C, and extents that are apart.
    facts: tuple[Poly, ...]
    tests: tuple[str, ...]
    apart: tuple[tuple[Extent, Extent], ...]
    assumed: tuple[str, ...] = ()  # what can be neither proved nor checked, in words
    errors: str | None = None  # the caller's variable in which the kernel reports errors of the maths library
    inspection: Inspection | None = None
