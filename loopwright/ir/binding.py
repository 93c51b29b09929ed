"""How the code around a nest calls its kernel."""

from dataclasses import dataclass

from loopwright.ir.kernel import Kernel
from loopwright.ir.memory import Extent
from loopwright.ir.nest import Nest
from loopwright.ir.poly import Poly


@dataclass(frozen=True, slots=True)
class Rectangle:
    """Rows of a table, in each of which the nest accesses both ends of these columns."""

    rows: tuple[Poly, Poly]
    step: int  # from one of the rows to the next
    columns: tuple[Poly, Poly]
    written: bool
    dense: bool  # it accesses every column between the ends too


@dataclass(frozen=True, slots=True)
class Argument:
    """An array, in the caller's words and symbols."""

    pointer: str  # to element 0; for a table of rows, the table
    extent: Extent
    sure: bool = True  # all of the extent is known to be allocated; for a table, all of the rectangles
    rectangles: tuple[Rectangle, ...] = ()  # of a table that is `sure`; they hold every access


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
