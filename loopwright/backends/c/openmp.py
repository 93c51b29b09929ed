"""Prints a parallel loop as a region, in which each thread has work of its own before and after the loop."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopwright.backends.c.errno import ERRNO, ERRNO_DECLARATION

_OF_THE_TEAM = re.compile(r" num_threads\((?:[^()]|\(\))*\)| if \(.*\)$")


class Sections(NamedTuple):
    starts: Sequence[str]
    loop: Sequence[str]
    joins: Sequence[str]  # one thread at a time runs these


def with_openmp(*lines: str) -> list[str]:
    return ["#ifdef _OPENMP", *lines, "#endif"]


def parallel_region(
    pragma: str, sections: Sections, fresh: Callable[[str], str] | None, unit: str
) -> list[str]:
    """With `fresh`, which names variables, the caller's `errno` tells of an error in any thread's own."""

    def braced(lines: Sequence[str]) -> list[str]:
        return ["{", *(unit + part if part else "" for line in lines for part in line.split("\n")), "}"]

    team = "".join(_OF_THE_TEAM.findall(pragma))
    sharing = _OF_THE_TEAM.sub("", pragma).replace("omp parallel for", "omp for")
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
