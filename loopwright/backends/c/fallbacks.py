"""Recognises the copy of the original that an earlier patch keeps behind its guard.

That copy runs only where the guard fails, so a gain in it is no gain in the program. A patch carries no mark,
so its guard is known by what it tests.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from loopwright.analysis.facts import LIMITS
from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.arithmetic import condition
from loopwright.frontend.c.branches import Branch, failing_branches
from loopwright.ir.refusal import Refusal

_FLAG = re.compile(r"(apart|callable|ported)_?\d*")  # what a patch names the outcome of a longer guard
# Tests that only a patch writes: of overlap, of a buffer, and of a macro's spelling or type. Without spaces.
_OWN_TEST = re.compile(
    r"\((uintptr_t|size_t|unsignedlong)\)[^|]*\+sizeof[^|]*<=\(\1\)[^|]*\|\|\(\1\)"
    r"|\(scratch_?\d*=(__builtin_)?malloc\(.*\)!=0$"
    r"|\(void\)\(scratch_?\d*=(__builtin_)?malloc\("
    r"|__builtin_strcmp\(LW_TEXT\("
    r"|\(0\*\(.*[-+]1\)/2(==|>)0"
    r"|\(int\)\(\(\w+\)0\.5\*2\)=="
)
_LIMIT = re.compile(rf".*(<=|>=?-)({'|'.join(str(n + more) for n in LIMITS for more in (0, 1))})L?(-1)?")
_TYPE_TEST = re.compile(r"sizeof\(\w+\)(==|<=)sizeof\(\w+\)")
_REASON = "it is the original that an earlier patch keeps for when its guard fails, so it may never run"
_REMEDY = "to tune this loop afresh, revert that patch"


def without_fallbacks(found: Sequence[FoundNest]) -> list[FoundNest]:
    """Returns the same loops, with a refusal for each that is such a copy."""
    behind: dict[Branch, list[FoundNest]] = {}
    for each in found:
        for choice in failing_branches(each.loops, each.node) if each.loops else ():
            behind.setdefault(choice, []).append(each)
    copies = {id(each) for choice, kept in behind.items() if _is_guard(choice, kept) for each in kept}
    return [
        replace(each, nest=None, refusals=(Refusal(each.line, _REASON, _REMEDY),))
        if id(each) in copies
        else each
        for each in found
    ]


def _is_guard(choice: Branch, kept: Sequence[FoundNest]) -> bool:
    tests = choice.tests
    if any(map(_FLAG.fullmatch, choice.flags)) or any(map(_OWN_TEST.search, tests)):
        return True
    # Otherwise it must test nothing but what the analysis takes for granted of these very loops.
    facts = (fact for each in kept if each.nest for fact in each.nest.assumptions.conditions)
    own = {_bare(condition(part)) for fact in facts for part in fact.alternatives("min")}
    others = [test for test in tests if _bare(test) not in own]
    if others and all(map(_TYPE_TEST.fullmatch, tests)):
        return choice.trivial  # as in `sizeof(double) == sizeof(double)`
    return others != tests and all(
        _LIMIT.fullmatch(_bare(test)) or _TYPE_TEST.fullmatch(test) for test in others
    )


def _bare(test: str) -> str:
    """A test without its brackets, since releases differ in those that they put around a macro."""
    return re.sub(r"[\s()]", "", test)
