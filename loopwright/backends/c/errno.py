"""How a rewrite keeps `errno`, whether or not its file includes <errno.h>."""

from loopwright.analysis.flattening.math_errors import FAILING
from loopwright.frontend.source.pure_functions import library_name
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Site

ERRNO = "*lw_errno()"
ERRNO_DECLARATION = 'extern int *lw_errno(void) __asm__("__errno_location");'


def may_set_errno(loop: Loop, site: Site) -> bool:
    """A function of the user's may call the maths library in its turn, if the file names that at all."""
    operations = {operation for leaf in tree.leaves([loop]) for operation in leaf.statement.operations}
    names = (library_name(name).rstrip("fl") for name in site.taken)
    return "call" in operations or ("inline" in operations and not FAILING.isdisjoint(names))
