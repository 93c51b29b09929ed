"""The memory that a rewrite allocates, which the guard asks for last.

Each buffer has a block of its own, since only then does a compiler know that no two overlap.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from loopwright.analysis.facts import Facts
from loopwright.backends.c.arithmetic import IN_LONG
from loopwright.backends.c.scope import Scope
from loopwright.ir import tree
from loopwright.ir.nest import Buffer, Nest
from loopwright.ir.poly import Poly
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import CType, array_of, pointer_to
from loopwright.transform.memory.stack import most_bytes
from loopwright.transform.openmp.parallel import private_buffers

MAX_BYTES = 1e9  # of one buffer; it also keeps the sizes from overflowing
_LINE = 64


@dataclass(frozen=True, slots=True)
class Allocation:
    declaration: str
    tests: list[str]
    opening: list[str]
    closing: str
    blocks: int


def allocation(nest: Nest, facts: Facts, fresh: Callable[[str], str], scope: Scope) -> Allocation:
    """The C that allocates and frees a nest's buffers. Adds to the facts that each length is positive."""
    site, blocks = nest.site, [fresh("scratch") for _ in nest.buffers]
    private = [b for loop in tree.loops(nest.body) if loop.threaded for b in private_buffers(nest, loop)]
    declaration = f"void {', '.join(f'*{block}' for block in blocks)};"
    threads = fresh("threads") if private else ""
    if private:
        # Declared here, so that the patch needs no header. A block of C++ cannot say `extern "C"`.
        most, own = fresh("max_threads"), fresh("thread_num")
        counting = [
            "#ifdef __cplusplus",
            f'extern int {most}() __asm__("omp_get_max_threads"), {own}() __asm__("omp_get_thread_num");',
            f"int (&omp_get_max_threads)() = {most}, (&omp_get_thread_num)() = {own};",
            "#else",
            "extern int omp_get_max_threads(void), omp_get_thread_num(void);",
            "#endif",
            f"const long {threads} = omp_get_max_threads();",
        ]
        declaration = "\n".join([declaration, *_either(counting, f"const long {threads} = 1;")])
    tests, requests, opening = [], [], []
    for buffer, block in zip(nest.buffers, blocks, strict=True):
        element, name = buffer.symbol.type, scope.name(buffer.symbol)
        count = math.prod(extent.constant or 1 for extent in buffer.extents)
        lengths = [_length(extent, facts, site.line) for extent in buffer.extents if extent.constant is None]
        copies = [threads] if buffer in private else []
        if lengths := copies + lengths:
            product = " * ".join(f"(double){length}" for length in lengths)
            tests.append(f"{product} <= {int(MAX_BYTES / count / most_bytes(element))}")
        elif count * most_bytes(element) > MAX_BYTES:
            raise Refusal(site.line, f"the buffer would take more than {MAX_BYTES / 1e9:g} GB")
        factors = [str(count)] if count > 1 else []
        factors += [f"({site.address_type}){length}" for length in lengths]
        size = " * ".join([f"sizeof({element.declare('')})", *factors])
        requests.append(f"{block} = {site.allocator}malloc({size} + {_LINE})")
        opening += [
            f"const long {length} = {IN_LONG.text(extent)};"
            for length, extent in zip(scope.lengths[buffer.symbol], flattened_axes(buffer), strict=True)
            if extent.constant is None
        ]
        pointer, place = _pointer(buffer), f"(char *){block} + -({site.address_type}){block} % {_LINE}"
        opening.append(f"{pointer.declare(name)} = ({pointer.declare('')})(void *)({place});")
    releases = [f"{site.allocator}free({block})" for block in blocks]
    granted = f"({requests[0]}) != 0"
    if blocks[1:]:  # where only some are granted, those are given back
        all_granted = ",\n     ".join([*(f"(void)({request})" for request in requests), " && ".join(blocks)])
        granted = f"(({all_granted})\n    || ({', '.join(f'(void){each}' for each in releases)}, 0))"
    closing = "\n".join(f"{release};" for release in releases)
    return Allocation(declaration, [*dict.fromkeys(tests), granted], opening, closing, len(blocks))


def own_part(buffer: Buffer, whole: str, scope: Scope) -> list[str]:
    """Declares a pointer to the running thread's copy of a buffer."""
    start = f"{_pointer(buffer).declare(scope.name(buffer.symbol))} = {whole}"
    rows = " * ".join([IN_LONG.operand(buffer.extents[0]), *scope.lengths[buffer.symbol]])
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
    return IN_LONG.operand(extent)


def flattened_axes(buffer: Buffer) -> tuple[Poly, ...]:
    """The lengths of the inner axes that are merged with the first: C89 and C++ have no variable rows."""
    last = max((at for at, extent in enumerate(buffer.extents) if extent.constant is None), default=0)
    return buffer.extents[1 : last + 1]


def _pointer(buffer: Buffer) -> CType:
    row = buffer.symbol.type
    for extent in reversed(buffer.extents[1 + len(flattened_axes(buffer)) :]):
        row = array_of(row, extent.offset)
    return pointer_to(row)
