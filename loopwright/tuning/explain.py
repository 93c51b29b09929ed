"""A file's nests: their dependences, what is legal, and what is refused and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from loopwright.analysis.dependences import dependences
from loopwright.analysis.nests import FoundNest, adjacent_runs, find_nests, join_nests
from loopwright.backends.c.fallbacks import without_fallbacks
from loopwright.backends.c.guards import Guard
from loopwright.frontend.source.unit import Declaration
from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Loop, Nest, Node
from loopwright.ir.refusal import Refusal
from loopwright.ir.time_limits import time_limit
from loopwright.model.strategy.readiness import Readiness
from loopwright.sandbox import Runner
from loopwright.search import moves
from loopwright.search.adjacent_nests import outer_fusions
from loopwright.search.space import Space
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.loops.fuse import Fuse
from loopwright.transform.loops.interchange import Interchange
from loopwright.transform.loops.tile import Tile
from loopwright.transform.rules.abstraction import Abstraction, abstraction
from loopwright.transform.rules.code import Code
from loopwright.transform.schedule import Schedule, apply_step
from loopwright.transform.step import Step
from loopwright.transform.vector.jam import Jam
from loopwright.transform.vector.unroll import Unroll
from loopwright.tuning.adjacent_nests import refuse_fusion
from loopwright.tuning.load_source import read_program
from loopwright.tuning.parallel_map import parallel_map
from loopwright.tuning.reports import to_report
from loopwright.tuning.request import Request
from loopwright.tuning.result import RefusalReport


@dataclass(frozen=True, slots=True)
class LoopFacts:
    label: str
    line: int
    depth: int
    affine: bool
    parallel: bool  # the loop carries no dependence


@dataclass(frozen=True, slots=True)
class DependenceFacts:
    kind: str
    source: str
    sink: str
    loops: tuple[str, ...]
    direction: tuple[str, ...]
    proven: bool


@dataclass(frozen=True, slots=True)
class Explanation:
    function: str
    line: int
    label: str
    loops: tuple[LoopFacts, ...] = ()
    dependences: tuple[DependenceFacts, ...] = ()  # those that a loop carries
    guards: tuple[str, ...] = ()
    legal: tuple[str, ...] = ()
    refusals: tuple[RefusalReport, ...] = ()
    abstraction: dict[str, int] | None = None  # of its function
    readiness: Readiness | None = None  # the readiness tree's answer for that abstraction


def explain(request: Request, runner: Runner) -> list[Explanation]:
    program, options = read_program(request, runner), request.options
    functions = program.functions(options.function)

    def explain_all(share: Sequence[Declaration]) -> list[Explanation]:
        nests = without_fallbacks(list(find_nests(program, share, options.line, options.reassociate)))
        following = {id(one): other for row in adjacent_runs(nests) for one, other in pairwise(row)}
        each = (_with_fusions(_explained(found), found, following.get(id(found))) for found in nests)
        abstractions = _abstractions(nests)
        return [_with_readiness(one, abstractions.get(one.function)) for one in each]

    return parallel_map(explain_all, functions) if options.line is None else explain_all(functions)


def _with_readiness(explanation: Explanation, state: Abstraction | None) -> Explanation:
    if state is None:
        return explanation
    from loopwright.model.strategy.model import shipped  # it loads NumPy, which tuning may not need

    return replace(explanation, abstraction=state._asdict(), readiness=shipped().tree.explain(state))


def _abstractions(nests: Sequence[FoundNest]) -> dict[str, Abstraction]:
    found = {}
    for name, own in groupby(nests, lambda each: each.function):
        together = list(own)
        if loops := next((each.loops for each in together if each.loops), None):
            found[name] = abstraction(Code(loops), together)
    return found


def _with_fusions(explanation: Explanation, found: FoundNest, following: FoundNest | None) -> Explanation:
    """Adds the ways to fuse a nest with the next one, and the refusal of a plain fusion."""
    if following is None:
        return explanation
    run = join_nests([found, following])
    if run.nest is None:
        return replace(explanation, refusals=(*explanation.refusals, to_report(refuse_fusion(run))))
    outcome = Space(run.nest, "default").outcome
    plain: tuple[Step, ...] = (Fuse(found.label, following.label),)
    refusal = outcome(plain)
    ways = [steps for _, steps in outer_fusions(outcome)]
    if isinstance(refusal, Refusal):
        explanation = replace(explanation, refusals=(*explanation.refusals, to_report(refusal)))
    else:
        ways.insert(0, plain)
    fusions = dict.fromkeys(str(Schedule(steps)) for steps in ways)
    return replace(explanation, legal=(*explanation.legal, *fusions))


def _basic_steps(nest: Nest) -> Iterator[Step]:
    """One step of each kind, wherever the shape of the nest invites it."""
    for band in moves.bands(nest):
        labels = tuple(loop.label for loop in band)
        yield from (Interchange((a, b)) for at, a in enumerate(labels) for b in labels[at + 1 :])
        if labels[1:]:
            yield Tile(labels, (32,) * len(labels))
    for node, _ in tree.walk(nest.body):
        if isinstance(node, Loop) and node.body[1:]:
            yield Distribute(node.label)
        children = [child for child in tree.children(node) if isinstance(child, Loop)]
        if len(children) == len(tree.children(node)):
            yield from (Fuse(a.label, b.label) for a, b in pairwise(children))
        if isinstance(node, Loop) and tree.loops(node.body):
            yield Jam(node.label, 2)
        elif isinstance(node, Loop | IrregularLoop) and tree.is_innermost(node):
            yield Unroll(node.label, 2)


def _tried(nest: Nest) -> Iterator[Step | Refusal]:
    for step in _basic_steps(nest):
        try:
            apply_step(step, nest)
            yield step
        except Refusal as refusal:
            yield refusal


def structural_refusals(nest: Nest) -> list[Refusal]:
    """The refusals of basic steps that one second finds, since they only add to a job's report."""
    refusals: dict[tuple[int, str], Refusal] = {}
    with time_limit(1.0):
        for outcome in _tried(nest):
            if isinstance(outcome, Refusal):
                refusals.setdefault((outcome.line, outcome.reason), outcome)
    return list(refusals.values())


def _explained(found: FoundNest) -> Explanation:
    nest, refusals = found.nest, list(found.refusals)
    bare = Explanation(found.function, found.line, found.label, refusals=tuple(map(to_report, refusals)))
    if nest is None:
        return bare
    try:
        roots = [node for node in nest.body if isinstance(node, Loop)]
        known = [dependence for root in roots for dependence in dependences(nest, root, ())]
    except Refusal as refusal:
        return replace(bare, refusals=(*bare.refusals, to_report(refusal)))
    carriers = {d: d.loops[d.direction.index("<")] for d in known if "<" in d.direction}
    loops = tuple(_loops(nest.body, 0, set(carriers.values())))
    facts = dict.fromkeys(
        DependenceFacts(d.kind, d.source.text, d.sink.text, d.loops, d.direction, d.proven) for d in carriers
    )
    outcomes = list(_tried(nest))
    refusals += [outcome for outcome in outcomes if isinstance(outcome, Refusal)]
    legal = tuple(str(outcome) for outcome in outcomes if isinstance(outcome, Step))
    guards = Guard(nest.assumptions.conditions, nest.assumptions.apart, nest.site).described()
    reports = tuple(map(to_report, refusals))
    return replace(bare, loops=loops, dependences=tuple(facts), guards=guards, legal=legal, refusals=reports)


def _loops(nodes: tuple[Node, ...], depth: int, carrying: set[str]) -> Iterator[LoopFacts]:
    for node in nodes:
        looping = isinstance(node, Loop | IrregularLoop)
        if isinstance(node, Loop | IrregularLoop):
            affine = isinstance(node, Loop)
            yield LoopFacts(node.label, node.line, depth, affine, affine and node.label not in carrying)
        yield from _loops(tree.children(node), depth + looping, carrying)
