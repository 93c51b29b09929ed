"""Whether code may make volatile accesses, for where their types are not understood."""

from collections.abc import Sequence

from loopwright.frontend.source.unit import Unit
from loopwright.ir.types import CType

VOLATILE = frozenset({"volatile", "__volatile", "__volatile__", "_Atomic"})


def words_reached(unit: Unit, spans: Sequence[tuple[int, int]]) -> set[str]:
    """The tokens in these inclusive spans, and in every declaration that they use, directly or not."""
    used = unit.needed({name for span in spans for name in unit.mentioned(*span)}, bodies=True)
    every = (*spans, *((each.start, each.end) for each in used))
    return {token for start, end in every for token in unit.tokens[start : end + 1]}


def leads_to_volatile(types: Sequence[CType]) -> bool:
    """Whether any of the types, or of what they hold, point to or return, is volatile."""
    waiting, seen = list(types), set[int]()
    while waiting:
        ctype = waiting.pop()
        if ctype.volatile:
            return True
        if id(ctype) not in seen:
            seen.add(id(ctype))
            waiting += [*ctype.fields.values(), *([ctype.target] if ctype.target else [])]
    return False
