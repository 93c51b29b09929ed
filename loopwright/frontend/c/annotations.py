"""What `#pragma stml` lines say of the loops that follow them."""

from bisect import bisect_left

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.syntax import AST
from loopwright.frontend.source.token_map import TokenMap

INDEPENDENT, CHUNKED = "iteration_independent", "loop_schedule"
CHUNKED_COMMENT = f"/* stml {CHUNKED} */"  # what a rule writes, since compilers warn of the pragma


def loop_annotations(function: Function, origins: TokenMap) -> dict[AST, set[str]]:
    """The first word of each annotation before a loop, unless this build's `#if` leaves it out."""
    source, found = origins.source, dict[AST, set[str]]()
    active = (each for each in source.annotations if each.line in function.unit.active_lines)
    notes = [(bisect_left(source.starts, each.end), each.words[2:3]) for each in active]
    for loop in function.loops:
        if (call := origins.calls.get(function.syntax.position(loop))) and (token := call[0]):
            words = {word for before, first in notes if before == token for word in first}
            if CHUNKED_COMMENT in source.text[source.end(token - 1) : source.starts[token]]:
                words.add(CHUNKED)
            if words:
                found[loop] = words
    return found
