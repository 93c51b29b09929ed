"""How a rewrite keeps `errno`, whether or not its file includes <errno.h>."""

import re
from collections.abc import Callable, Sequence

from loopwright.analysis.flattening.math_errors import FAILING
from loopwright.frontend.source.pure_functions import library_name
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Site

ERRNO = "*lw_errno()"
ERRNO_DECLARATION = 'extern int *lw_errno(void) __asm__("__errno_location");'
_OF_THE_TEAM = re.compile(r" num_threads\((?:[^()]|\(\))*\)| if \(.*\)$")


def may_set_errno(loop: Loop, site: Site) -> bool:
    """Whether the loop calls the maths library. Any helper may, if the file names such a function."""
    operations = {operation for leaf in tree.leaves([loop]) for operation in leaf.statement.operations}
    names = (library_name(name).rstrip("fl") for name in site.taken)
    return "call" in operations or ("inline" in operations and not FAILING.isdisjoint(names))


def gathering_errno(pragma: str, loop: Sequence[str], fresh: Callable[[str], str], unit: str) -> list[str]:
    """Wraps a parallel loop so that an error in any thread's `errno` reaches the caller's."""
    saved, error = fresh("old_errno"), fresh("math_error")
    team, sharing = "".join(_OF_THE_TEAM.findall(pragma)), _OF_THE_TEAM.sub("", pragma)

    def with_openmp(*lines: str) -> list[str]:
        return ["#ifdef _OPENMP", *lines, "#endif"]

    region = [
        *with_openmp(f"{ERRNO} = 0;", f"{sharing.replace('omp parallel for', 'omp for')} nowait"),
        *loop,
        *with_openmp(f"{error} = {ERRNO};"),
    ]
    opening = with_openmp(
        ERRNO_DECLARATION,
        f"int {saved} = {ERRNO}, {error} = 0;",
        f"#pragma omp parallel reduction(max : {error}){team}",
    )
    closing = with_openmp(f"{ERRNO} = {error} ? {error} : {saved};")
    lines = [*opening, "{", *(unit + line for line in region), "}", *closing]
    return ["{", *(unit + line for line in lines), "}"]
