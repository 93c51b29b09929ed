"""The memory that a rewrite allocates: one block, which the guard asks for last."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from loopwright.analysis.facts import Facts
from loopwright.backends.expressions import Arithmetic
from loopwright.ir import tree
from loopwright.ir.nest import Buffer, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import LONG, CType, pointer_to
from loopwright.transform.parallel import private_buffers

MAX_BYTES = 1e9  # of one buffer; it also keeps the sizes from overflowing
_LINE = 64


@dataclass(frozen=True, slots=True)
class Allocation:
    declaration: str
    tests: list[str]
    opening: list[str]
    closing: str


def allocation(
    nest: Nest, facts: Facts, fresh: Callable[[str], str], name_of: Callable[[Symbol], str]
) -> Allocation:
    """Adds to the facts that every length is positive."""
    site, block = nest.site, fresh("scratch")
    private = [b for loop in tree.loops(nest.body) if loop.threaded for b in private_buffers(nest, loop)]
    declaration, threads = f"void *{block};", fresh("threads") if private else ""
    if private:
        # Declared here, so that the patch needs no header.
        counting = [
            "extern int omp_get_max_threads(void), omp_get_thread_num(void);",
            f"const long {threads} = omp_get_max_threads();",
        ]
        declaration = "\n".join([declaration, *_either(counting, f"const long {threads} = 1;")])
    # Wider elements come first, so that each buffer is aligned for its own.
    buffers = sorted(nest.buffers, key=lambda buffer: -buffer.symbol.type.size)
    tests, sizes, opening = [], [], []
    place = f"(char *){block} + -({site.address_type}){block} % {_LINE}"
    for buffer in buffers:
        element, name = buffer.symbol.type, name_of(buffer.symbol)
        count = math.prod(extent.constant or 1 for extent in buffer.extents)
        lengths = [_length(extent, facts, site.line) for extent in buffer.extents if extent.constant is None]
        copies = [threads] * (buffer in private)
        if lengths := copies + lengths:
            tests.append(f"(double){' * '.join(lengths)} <= {int(MAX_BYTES / count / element.size)}")
        elif count * element.size > MAX_BYTES:
            raise Refusal(site.line, f"the buffer would take more than {MAX_BYTES / 1e9:g} GB")
        sizes.append(" * ".join([f"sizeof({element.declare('')})", *[str(count)] * (count > 1), *lengths]))
        opening.append(f"{_pointer(buffer, site.c89, site.line).declare(name)} = (void *)({place});")
        place = f"{name} + {' * '.join([*copies, Arithmetic(LONG).operand(buffer.extents[0])])}"
    total = " + ".join([*sizes, str(_LINE)])
    tests = [*dict.fromkeys(tests), f"({block} = {site.allocator}malloc({total})) != 0"]
    return Allocation(declaration, tests, opening, f"{site.allocator}free({block});")


def own_part(nest: Nest, buffer: Buffer, whole: str, name: str) -> list[str]:
    """Declares a pointer to the running thread's copy of a buffer."""
    start = f"{_pointer(buffer, nest.site.c89, nest.site.line).declare(name)} = {whole}"
    rows = Arithmetic(LONG).operand(buffer.extents[0])
    return _either([f"{start} + (long)omp_get_thread_num() * {rows};"], f"{start};")


def _either(with_openmp: list[str], without: str) -> list[str]:
    return ["#ifdef _OPENMP", *with_openmp, "#else", without, "#endif"]


def _length(extent: Poly, facts: Facts, line: int) -> str:
    facts.limit(extent.symbols)
    if (
        not extent.invariant
        or any(len(monomial) > 2 for monomial in extent.terms)
        or not facts.ensure(extent - 1)
    ):
        raise Refusal(line, "the length of the buffer cannot be checked")
    return Arithmetic(LONG).operand(extent)


def _pointer(buffer: Buffer, c89: bool, line: int) -> CType:
    row = buffer.symbol.type
    for extent in reversed(buffer.extents[1:]):
        if c89 and extent.constant is None:
            raise Refusal(line, "the buffer's rows have a variable length, which C89 does not allow")
        row = CType("array", target=row, length=Arithmetic(LONG).text(extent), count=extent.constant)
    return pointer_to(row)
