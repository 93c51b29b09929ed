"""What the threads of a parallel loop do beside its iterations.

Later steps may have moved a loop that `parallel` proved, or changed it. So it is proved anew when it is
printed, and only then gets its `reduction` clauses and each thread's part of a histogram.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.work import iterations
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.ir.text import Text
from loopwright.transform.memory.copies import guarded_by
from loopwright.transform.memory.stack import SMALL_ARRAY_BYTES
from loopwright.transform.naming import Namer
from loopwright.transform.openmp.parallel import PRAGMA, Parallel, private_buffers, prove
from loopwright.transform.openmp.reductions import part_of, with_parts

_COUNT = re.compile(r" num_threads\((\d+)\)")
_BIN_COST = 4  # the scalar accesses that a nest must make for each bin that a thread clears and joins


@dataclass(frozen=True, slots=True)
class Team:
    """Each thread declares `locals`, runs `starts` and its iterations, and then runs `joins` under a lock."""

    clauses: tuple[Text, ...]
    locals: tuple[Symbol, ...]
    starts: tuple[Node, ...]
    joins: tuple[Node, ...]
    cost: Poly  # the least work that pays for the starts and joins, over all runs of the loop

    def pragma(self, nest: Nest, loop: Loop, filled: Callable[[Text], str]) -> str:
        text = PRAGMA + "".join(map(filled, self.clauses)) + str(loop.pragma).removeprefix(PRAGMA)
        if private_buffers(nest, loop):  # there is one for each thread that OpenMP would start by itself
            text = _COUNT.sub(r" num_threads(omp_get_max_threads() < \1 ? omp_get_max_threads() : \1)", text)
        return text


def with_teams(nest: Nest) -> tuple[Nest, dict[str, Team]]:
    """The nest as it is printed, and the team of each threaded loop by its label. Raises Refusal."""
    teams = {}
    for step in [Parallel(loop.label) for loop in tree.loops(nest.body) if loop.threaded]:
        loop, around = step.affine_loop(nest, step.loop)
        reductions = prove(step, nest, loop, around, "is carried by it after the steps that follow")
        facts, namer = Facts(nest.assumptions.conditions), Namer(nest)
        arrays = [each for each in reductions if not each.has_clause]
        parts = [part_of(nest, loop, each, namer, facts, SMALL_ARRAY_BYTES // len(arrays)) for each in arrays]
        if None in parts:
            raise step.refusal(
                loop.line, "after the steps that follow, a thread cannot have its own histogram"
            )
        made = [part for part in parts if part]
        copies = [part.copy for part in made]
        bins = sum((math.prod((high - low + 1 for low, high in c.spans), start=ONE) for c in copies), ZERO)
        teams[loop.label] = Team(
            tuple(each.clause for each in reductions if each.has_clause),
            tuple(copy.symbol for copy in copies if not copy.buffer),
            tuple(part.start for part in made),
            tuple(part.join for part in made),
            bins * iterations([outer.range for outer in around]) * _BIN_COST,
        )
        if made:
            nest, loop = with_parts(guarded_by(nest, facts), loop, made)
            buffers = (replace(copy.buffer, refilled=(loop.label,)) for copy in copies if copy.buffer)
            nest = tree.splice(replace(nest, buffers=(*nest.buffers, *buffers)), loop.label, [loop])
    return nest, teams
