"""Refuses the copy of the original that an earlier patch keeps behind its guard.

That copy runs only where the guard fails, so a gain in it is no gain in the program.
"""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.analysis.facts import LIMITS
from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.arithmetic import condition
from loopwright.frontend.c.earlier_patches import failing_branches, is_guard
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.lower.syntax import If
from loopwright.ir.refusal import Refusal

_REASON = "it is the original that an earlier patch keeps for when its guard fails, so it may never run"
_REMEDY = "to tune this loop afresh, revert that patch"


def without_fallbacks(found: Sequence[FoundNest]) -> list[FoundNest]:
    """Returns the same loops, with a refusal for each that is such a copy."""
    behind: dict[tuple[Loops, If], list[FoundNest]] = {}
    for each in found:
        if each.loops:
            for branch in failing_branches(each.loops, each.node):
                behind.setdefault((each.loops, branch), []).append(each)
    refused = {}
    for (loops, branch), kept in behind.items():
        facts = (fact for each in kept if each.nest for fact in each.nest.assumptions.conditions)
        conditions = (condition(part) for fact in facts for part in fact.alternatives("min"))
        for each in kept if is_guard(loops, branch, conditions, LIMITS) else ():
            refused[id(each)] = replace(each, nest=None, refusals=(Refusal(each.line, _REASON, _REMEDY),))
    return [refused.get(id(each), each) for each in found]
