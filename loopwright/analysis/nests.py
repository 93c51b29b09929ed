"""Chooses the nests of a file, and analyses each."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from loopwright.analysis.annotations import with_annotations
from loopwright.analysis.assumptions import establish_assumptions
from loopwright.analysis.build_guards import with_other_builds
from loopwright.analysis.kernels import bind
from loopwright.analysis.sets import TooHard
from loopwright.errors import InputError
from loopwright.frontend.c.knowledge import known_in_file
from loopwright.frontend.c.locate import JOINER, LoopNode, Loops
from loopwright.frontend.c.movable import unparsed
from loopwright.frontend.c.other_builds import OtherBuild, common_site, other_builds
from loopwright.frontend.c.outline import free_variables, outline
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.tokens import for_display
from loopwright.frontend.source.unit import Declaration
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.memory import UNKNOWN
from loopwright.ir.nest import IrregularLoop, Nest
from loopwright.ir.outline import Knowledge, Outline
from loopwright.ir.refusal import Refusal, in_build

_MAX_READINGS = 40
_LOOP_WORDS = frozenset({"for", "while"})
# If the front end fails on some form of C, only the loop that holds it is refused.
_FAILURES = (Refusal, TooHard, RecursionError, LookupError, AttributeError, TypeError, ValueError)


@dataclass(frozen=True, slots=True)
class FoundNest:
    """A loop, or a run of adjacent loops, with its nest if it can be rewritten and with its refusals."""

    function: str
    label: str
    line: int
    last_line: int
    nest: Nest | None
    refusals: tuple[Refusal, ...]
    loops: Loops | None = None
    node: LoopNode = None
    following: tuple[LoopNode, ...] = ()  # the other loops of a run
    for_gpu: bool = False  # the loop was lowered in a way that only a GPU port can use

    def outline(self) -> Outline:
        assert self.loops is not None
        assert self.nest is not None
        return outline(self.loops, (self.node, *self.following), self.nest)

    def knowledge(self) -> Knowledge:
        """What the file and the function's callers tell about the nest's variables, if they can be read."""
        assert self.loops is not None
        assert self.nest is not None
        roots = (self.node, *self.following)
        try:
            return known_in_file(self.loops, roots, free_variables(self.loops, roots, self.nest))
        except _FAILURES:
            return Knowledge()

    def with_every_read(self) -> Nest | None:
        """The nest with the reads that lowering leaves out, those of variables that nothing can change."""
        assert self.loops is not None
        return _read_in_one_build(self.loops, replace(self, nest=None), every_read=True).nest


def find_nests(
    program: Program,
    functions: Iterable[Declaration],
    line: int | None = None,
    reassociate: bool = False,
    for_gpu: bool = False,
) -> Iterator[FoundNest]:
    """Every nest of these functions; with `line`, just the one that holds that line."""
    any_found = False
    for declaration in functions:
        first, last = program.lines(declaration)
        if line is not None and not first <= line <= last:
            continue
        for found in _in_function(program, declaration, for_gpu):
            if line is None or found.line <= line <= found.last_line:
                any_found = True
                relaxed = reassociate or program.semantics(declaration).reassociates
                yield replace(found, nest=found.nest and _in_every_build(found.nest, reassociate=relaxed))
    if line is not None and not any_found:
        raise InputError("there is no loop on this line", program.source.name, line)


def adjacent_runs(found: Iterable[FoundNest]) -> list[list[FoundNest]]:
    """The longest runs of two or more affine nests that follow each other directly."""
    runs: list[list[FoundNest]] = []
    for each in found:
        if each.nest and _regular(each.nest):
            if runs and _follows(runs[-1][-1], each):
                runs[-1].append(each)
            else:
                runs.append([each])
    return [run for run in runs if run[1:]]


def _follows(first: FoundNest, second: FoundNest) -> bool:
    loops = first.loops
    return loops is not None and loops is second.loops and loops.follows(first.node, second.node)


def join_nests(parts: Sequence[FoundNest]) -> FoundNest:
    """Lowers adjacent nests as one nest with one guard, so that a step can span them."""
    first, last = parts[0], parts[-1]
    assert first.loops is not None
    assert first.nest is not None
    following = tuple(part.node for part in parts[1:])
    label = JOINER.join(part.label for part in parts)
    run = FoundNest(
        first.function, label, first.line, last.last_line, None, (), first.loops, first.node, following
    )
    for one, other in pairwise(parts):
        if not _follows(one, other):
            reason = f"loop {other.label} does not follow loop {one.label} directly"
            return replace(run, refusals=(Refusal(other.line, reason),))
    run = _read(first.loops, run)
    if run.nest is None:
        return run
    if not _regular(run.nest):
        own = {(note.line, note.reason) for part in parts for note in part.refusals}
        new = [note for note in run.refusals if (note.line, note.reason) not in own]
        unclear = Refusal(first.line, "not all of their loops and accesses are understood")
        cause = next(iter(new), unclear)
        return replace(run, nest=None, refusals=(Refusal(cause.line, f"taken together, {cause.reason}"),))
    if name := _contested(run.nest):
        reason = f"`{name}` is read afterwards, and one of the loops declares another `{name}`"
        return replace(run, nest=None, refusals=(Refusal(first.line, reason, "rename one of them"),))
    return replace(run, nest=_in_every_build(run.nest, reassociate=first.nest.reassociate), refusals=())


def _contested(nest: Nest) -> str | None:
    """A counter that is read after the nest, if another counter or local would shadow its name."""
    own = {s.name for loop in tree.loops(nest.body) for s in (loop.var, *loop.locals) if not s.outside}
    return next((symbol.name for symbol, _ in nest.exits if symbol.name in own), None)


def _in_function(program: Program, declaration: Declaration, for_gpu: bool) -> Iterator[FoundNest]:
    if _LOOP_WORDS.isdisjoint(program.unit.tokens[declaration.start : declaration.end]):
        return
    name, (first, last) = for_display(declaration.names[-1]), program.lines(declaration)
    try:
        loops = Loops(program, declaration)
    except _FAILURES as error:
        yield FoundNest(name, "", first, last, None, (_as_refusal(error, first),))
        return
    for loop in loops.inside():
        yield from _choose(loops, loop, for_gpu)
    for start, end in loops.syntax.unread:
        if not _LOOP_WORDS.isdisjoint(program.unit.tokens[start:end]):
            first, last = program.unit.line(start), program.unit.line(end)
            yield FoundNest(name, "", first, last, None, (unparsed(first),))


def _choose(loops: Loops, loop: LoopNode, for_gpu: bool) -> list[FoundNest]:
    """The nests of a loop. A loop that makes no ordinary kernel is lowered again for a GPU."""
    own = analyse_loop(loops, loop)
    chosen = _own_or_inner(loops, own, for_gpu)
    if not for_gpu or (own.nest and _kernel(own.nest, for_gpu=False)):
        return chosen
    again = _read(loops, replace(own, nest=None, for_gpu=True))
    if again.nest is None or not (kernel := _kernel(again.nest, for_gpu=True)):
        return chosen
    whole = any(each is own for each in chosen)
    return [again] if whole or any(map(_shared_out, kernel.body)) else chosen


def _shared_out(node: ir.Node) -> bool:
    if not (isinstance(node, ir.For) and node.parallel):
        return False
    return all(
        each.place or ir.has_atomic(each.operator, each.symbol.type.element) for each in node.reductions
    )


def _kernel(nest: Nest, for_gpu: bool) -> Kernel | None:
    try:
        return bind(nest, "lw_kernel", for_gpu=for_gpu).kernel
    except _FAILURES:
        return None


def _own_or_inner(loops: Loops, own: FoundNest, for_gpu: bool) -> list[FoundNest]:
    """The loop itself, or else its inner loops if they can be rewritten more freely without it."""
    loop = own.node
    if (own.nest and _regular(own.nest)) or loops.pragmas(loop).deep:
        return [own]
    inner = [found for child in loops.inside(loop) for found in _choose(loops, child, for_gpu)]
    nests = [found.nest for found in inner if found.nest]
    deep = any(
        _regular(nest) and any(around for _, around in tree.walk(nest.body) if len(around) > 1)
        for nest in nests
    )
    barred = own.nest is not None and any(access.barrier for access in tree.accesses(own.nest.body))
    if own.nest is None or deep or (barred and any(map(_regular, nests))):
        return [replace(own, nest=None), *inner] if own.refusals else inner
    return [own]


def _regular(nest: Nest) -> bool:
    irregular = any(isinstance(node, IrregularLoop) for node, _ in tree.walk(nest.body))
    return not irregular and not any(access.base is UNKNOWN for access in tree.accesses(nest.body))


def analyse_loop(loops: Loops, loop: LoopNode) -> FoundNest:
    first, last = loops.lines(loop)
    found = FoundNest(
        for_display(loops.function.name), loops.labels[loop], first, last, None, (), loops, loop
    )
    return _read(loops, found)


def _read(loops: Loops, found: FoundNest) -> FoundNest:
    """Lowers the loops in every build that compiles them. They are a nest only if each build accepts them."""
    found = _read_in_one_build(loops, found)
    if found.nest is None or not loops.program.builds[1:]:
        return found
    site, differing = found.nest.site, []
    try:
        for build in other_builds(loops):
            with in_build(build.name):
                nest = _read_counterpart(build, found)
            if nest:
                site = common_site(site, nest.site)
                if not build.same:
                    differing.append((build.name, nest))
    except _FAILURES as error:
        return replace(found, nest=None, refusals=(_as_refusal(error, found.line),))
    return replace(found, nest=_in_every_build(with_other_builds(found.nest, differing), site=site))


def _read_counterpart(build: OtherBuild, found: FoundNest) -> Nest | None:
    """The same nest in another build; None if that build leaves the loops out. Raises Refusal."""
    assert found.loops is not None
    assert found.nest is not None
    first, *following = (build.counterpart(found.loops, loop) for loop in (found.node, *found.following))
    if first is None:
        return None
    other = _read_in_one_build(build.loops, replace(found, nest=None, node=first, following=tuple(following)))
    if other.nest is None:
        raise other.refusals[0]
    if (other.nest.site.start, other.nest.site.end) != (found.nest.site.start, found.nest.site.end):
        raise Refusal(found.line, "this loop starts or ends somewhere else")
    return other.nest


def _in_every_build(nest: Nest, **changes: Any) -> Nest:
    others = tuple((build, replace(other, **changes)) for build, other in nest.other_builds)
    return replace(nest, other_builds=others, **changes)


def _read_in_one_build(loops: Loops, found: FoundNest, every_read: bool = False) -> FoundNest:
    demoted: frozenset[Hashable] = frozenset()
    try:
        for _ in range(_MAX_READINGS):
            lowered = loops.lower(found.node, demoted, found.following, every_read, found.for_gpu)
            strict = loops.program.semantics(loops.function.declaration).strict_aliasing
            verdict = establish_assumptions(lowered, strict, found.for_gpu)
            if isinstance(verdict, Nest):
                if lowered.early and verdict.assumptions.always_apart:
                    reason = "an earlier loop may change memory from which a later one works out its sizes"
                    raise Refusal(found.line, reason, "work them out before the first loop")
                notes = {(note.line, note.reason): note for note in lowered.notes}
                return replace(found, nest=with_annotations(verdict, loops), refusals=tuple(notes.values()))
            if verdict <= demoted:
                break
            demoted |= verdict
    except _FAILURES as error:
        return replace(found, refusals=(_as_refusal(error, found.line),))
    return replace(found, refusals=(_as_refusal(TooHard(), found.line),))


def _as_refusal(error: Exception, line: int) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, TooHard | RecursionError):
        return Refusal(line, "the analysis of this code is beyond the limit of effort", "split it up")
    return Refusal(line, f"Loopwright failed to read this code ({error!r})", "please report this as a bug")
