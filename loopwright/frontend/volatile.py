"""Whether code may make volatile accesses, for where their types are not understood."""

from collections.abc import Sequence

from loopwright.frontend.unit import Unit

VOLATILE = frozenset({"volatile", "__volatile", "__volatile__", "_Atomic"})


def words_reached(unit: Unit, spans: Sequence[tuple[int, int]]) -> set[str]:
    """The tokens in these inclusive spans, and in every declaration that they use, directly or not."""
    used = unit.needed({name for span in spans for name in unit.mentioned(*span)}, bodies=True)
    every = (*spans, *((each.start, each.end) for each in used))
    return {token for start, end in every for token in unit.tokens[start : end + 1]}
