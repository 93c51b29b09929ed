"""What the threads of a parallel loop do beside its iterations.

Later steps may have moved a loop that `parallel` proved, or changed it. So it is proved anew when it is
printed, and only then gets its `reduction` clauses and each thread's part of a histogram or a selection.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.work import iterations
from loopwright.ir import tree
from loopwright.ir.nest import Nest, Node, Statement
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.ir.text import Text
from loopwright.transform.memory.copies import guarded_by
from loopwright.transform.naming import Namer
from loopwright.transform.openmp.parallel import Parallel, prove, thread_part
from loopwright.transform.openmp.reductions import Part, Reduction, with_parts

_BIN_COST = 4  # the scalar accesses that a nest must make for each bin that a thread clears and joins


@dataclass(frozen=True, slots=True)
class Team:
    """Each thread declares `locals`, runs `starts` and its iterations, and then runs `joins` under a lock."""

    clauses: tuple[Text, ...]
    locals: tuple[Symbol, ...]
    starts: tuple[Node, ...]
    joins: tuple[Node, ...]
    cost: Poly  # the least work that pays for the starts and joins, over all runs of the loop


def with_teams(nest: Nest) -> tuple[Nest, dict[str, Team]]:
    """The nest as it is printed, and the team of each threaded loop by its label. Raises Refusal."""
    teams = {}
    for step in [Parallel(loop.label) for loop in tree.loops(nest.body) if loop.threaded]:
        nest, teams[step.loop] = _with_team(step, nest)
    return nest, teams


def _with_team(step: Parallel, nest: Nest) -> tuple[Nest, Team]:
    loop, around = step.affine_loop(nest, step.loop)
    roles = prove(step, nest, loop, around, "is carried by it after the steps that follow")
    clauses = tuple(role.clause for role in roles if isinstance(role, Reduction) and role.has_clause)
    others = [role for role in roles if not (isinstance(role, Reduction) and role.has_clause)]
    facts, namer, parts, ready = Facts(nest.assumptions.conditions), Namer(nest), list[Part](), loop
    for role in others:
        if (made := thread_part(nest, ready, role, namer, facts, len(others))) is None:
            raise step.refusal(
                loop.line, "after the steps that follow, threads cannot keep their parts apart"
            )
        ready, parts = made[0], [*parts, made[1]]
    copies = [copy for part in parts for copy in part.copies]
    starts, shared = (tuple(n for p in parts for n in p.starts), [n for part in parts for n in part.shared])
    bins = (math.prod((high - low + 1 for low, high in c.spans), start=ONE) for c in copies if c.spans)
    cost = sum(bins, ZERO) * iterations([outer.range for outer in around]) * _BIN_COST
    arrays = (copy.symbol for copy in copies if copy.spans and not copy.buffer)
    team = Team(clauses, (*arrays, *_declared(starts)), starts, tuple(part.join for part in parts), cost)
    if not parts:
        return nest, team
    nest, loop = with_parts(guarded_by(nest, facts), ready, parts)
    # Ties are settled by the order in which a thread meets them.
    if loop.pragma and any(part.shared for part in parts):
        loop = replace(loop, pragma=replace(loop.pragma, monotonic=True))
    buffers = (replace(copy.buffer, refilled=(loop.label,)) for copy in copies if copy.buffer)
    nest = replace(nest, buffers=(*nest.buffers, *buffers))
    return tree.splice(nest, loop.label, [*shared, loop], _declared(shared)), team


def _declared(nodes: Iterable[Node]) -> tuple[Symbol, ...]:
    return tuple(
        node.initialises.symbol for node in nodes if isinstance(node, Statement) and node.initialises
    )
