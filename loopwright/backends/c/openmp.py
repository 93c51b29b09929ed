"""Prints a parallel loop's pragma, or a region in which each thread has work before and after the loop."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopwright.backends.c.errno import ERRNO, ERRNO_DECLARATION
from loopwright.ir.pragmas import Pragma


class Clauses(NamedTuple):
    of_loop: str
    of_team: str


def clauses(pragma: Pragma, reductions: str, buffered: bool) -> Clauses:
    """`buffered` says that there is a buffer for each thread that OpenMP would start by itself."""
    of_loop, of_team = reductions, ""
    if pragma.collapse > 1:
        of_loop += f" collapse({pragma.collapse})"
    if pragma.dealing:
        order = "monotonic: " if pragma.monotonic and pragma.dealing != "static" else ""
        of_loop += f" schedule({order}{pragma.dealing}{f', {pragma.chunk}' if pragma.chunk else ''})"
    if count := pragma.threads:
        most = "omp_get_max_threads()"
        of_team += f" num_threads({f'{most} < {count} ? {most} : {count}' if buffered else count})"
    return Clauses(of_loop, f"{of_team} if ({pragma.threshold})" if pragma.threshold else of_team)


class Sections(NamedTuple):
    starts: Sequence[str]
    loop: Sequence[str]
    joins: Sequence[str]  # one thread at a time runs these


def with_openmp(*lines: str) -> list[str]:
    return ["#ifdef _OPENMP", *lines, "#endif"]


def parallel_region(
    chosen: Clauses, sections: Sections, fresh: Callable[[str], str] | None, unit: str
) -> list[str]:
    """With `fresh`, which names variables, the caller's `errno` tells of an error in any thread's own."""

    def braced(lines: Sequence[str]) -> list[str]:
        return ["{", *(unit + part if part else "" for line in lines for part in line.split("\n")), "}"]

    team, sharing = chosen.of_team, f"#pragma omp for{chosen.of_loop}"
    # A join may change what another thread's start reads, so it waits for the end of the loop.
    sharing += "" if sections.joins else " nowait"
    lock = with_openmp("#pragma omp critical(lw_join)")
    joins = [*lock, *braced(sections.joins)] if sections.joins else []
    if fresh is None:
        region = [*sections.starts, *with_openmp(sharing), *sections.loop, *joins]
        return [*with_openmp(f"#pragma omp parallel{team}"), *braced(region)]
    saved, error = fresh("old_errno"), fresh("math_error")
    region = [*sections.starts, *with_openmp(f"{ERRNO} = 0;", sharing), *sections.loop]
    region += [*with_openmp(f"{error} = {ERRNO};"), *joins]
    opening = with_openmp(
        ERRNO_DECLARATION,
        f"int {saved} = {ERRNO}, {error} = 0;",
        f"#pragma omp parallel reduction(max : {error}){team}",
    )
    return braced([*opening, *braced(region), *with_openmp(f"{ERRNO} = {error} ? {error} : {saved};")])
