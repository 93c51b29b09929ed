"""Shares a loop's iterations among threads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import Dependence
from loopwright.analysis.facts import Facts
from loopwright.analysis.privates import is_private
from loopwright.analysis.reductions import common_operator
from loopwright.analysis.selections import Selection, selection_by
from loopwright.analysis.variables import Variable, carried_variables
from loopwright.ir import tree
from loopwright.ir.nest import Buffer, Loop, Nest
from loopwright.ir.poly import ONE, Poly, Symbol
from loopwright.ir.pragmas import Pragma
from loopwright.transform.memory.privatise import privatised
from loopwright.transform.memory.stack import SMALL_ARRAY_BYTES
from loopwright.transform.naming import Namer
from loopwright.transform.openmp.reductions import Part, Reduction, part_of, with_parts
from loopwright.transform.openmp.selections import selection_part
from loopwright.transform.step import DependenceViolation, LoopStep, Step

LEAST_WORK = 30_000  # statements; with fewer, waking the threads costs more than they save
_EXTREMES = {"min": "<", "max": ">"}
_CARRIED = "is carried by it"


@dataclass(frozen=True, slots=True)
class Parallel(LoopStep):
    """Adds `#pragma omp parallel for`, where the loop carries no dependence but those of reductions.

    Each iteration first gets its own copy of the variables that it fills before reading them.
    """

    name: ClassVar[str] = "parallel"
    usage: ClassVar[str] = "parallel(LOOP)"

    @property
    def action(self) -> str:
        return f"run {self.loop} in parallel"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        if loop.lanes or any(other.pragma for other in (*around, *tree.loops([loop]))):
            raise self.refusal(loop.line, "it is parallel already, or a loop around it or within it is")
        if nest.site.thread_bound:
            own = "each thread has its own copy of a variable that it uses"
            raise self.refusal(loop.line, f"{own}, or `omp simd` or a macro rules out the pragma")
        nest = self._with_parts(self._with_private_copies(nest))
        loop, around = self.affine_loop(nest, self.loop)
        # The rows of a triangle differ in length, so they are dealt out in turn.
        uneven = any(
            loop.var in inner.range.symbols and inner.range.most_trips is None
            for inner in tree.loops(loop.body)
        )
        pragma = Pragma(dealing="static", chunk=1) if uneven else Pragma()
        pragma = replace(pragma, threshold=self._threshold(nest, loop, around))
        threaded = replace(loop, pragma=pragma, threaded=True, header=None)
        nest = replace(nest, reordered=True, entered=True)
        return tree.splice(nest, loop.label, [threaded])

    def _with_private_copies(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        for role, variable, found in _roles(nest, loop, around):
            if role is None or (isinstance(role, Selection) and not role.order):
                if variable and (new := privatised(nest, [loop], variable)):
                    return self._with_private_copies(new)
                if role is None:
                    raise DependenceViolation(self, loop.line, found, _CARRIED)
        return nest

    def _with_parts(self, nest: Nest) -> Nest:
        """A sum that OpenMP cannot reduce gets a part that it can. `with_teams` makes all other parts."""
        loop, around = self.affine_loop(nest, self.loop)
        facts, namer, parts = Facts(nest.assumptions.conditions), Namer(nest), list[Part]()
        for role, _, found in _roles(nest, loop, around):
            assert role is not None
            if isinstance(role, Reduction):
                nest = replace(nest, reassociated=nest.reassociated or role.floating)
            if isinstance(role, Reduction) and role.has_clause:
                continue
            if (made := thread_part(nest, loop, role, namer, facts)) is None:
                raise DependenceViolation(self, loop.line, found, _CARRIED)
            if isinstance(role, Reduction) and not role.variable.rank and role.operator not in _EXTREMES:
                parts.append(made[1])
        if not parts:
            return nest
        nest, loop = with_parts(nest, loop, parts)
        nodes = [*(part.starts[0] for part in parts), loop, *(part.join for part in parts)]
        return tree.splice(nest, loop.label, nodes, tuple(part.copies[0].symbol for part in parts))

    def _threshold(self, nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> str | None:
        """A test of the loop's work, in the sizes that the guard has already read."""
        path = max((leaf.around for leaf in tree.leaves([loop])), key=len, default=(loop,))
        checked = {symbol for fact in nest.assumptions.conditions for symbol in fact.symbols}
        ranges, work = [outer.range for outer in around], 1.0
        sizes: list[str] = []
        for inner in path:
            bounds = inner.range
            length = Facts().extreme(bounds.span + 1, "max", ranges)
            ranges.append(bounds)
            if bounds.most_trips is not None:
                work *= bounds.most_trips
            elif (size := _size(length)) is not None and size in checked:
                work, sizes = work / abs(bounds.step), [*sizes, f"(double){size.name}"]
            else:
                return None
        work *= len(path[-1].body)
        if not work or (not sizes and work < LEAST_WORK):
            raise self.refusal(loop.line, "it has too little work to share")
        return f"{' * '.join(sizes)} > {round(LEAST_WORK / work)}" if sizes else None


def private_buffers(nest: Nest, loop: Loop) -> list[Buffer]:
    """Those of which each of the loop's threads gets its own."""
    refilled = [buffer for buffer in nest.buffers if loop.label in buffer.refilled]
    return [buffer for buffer in refilled if buffer.of_lanes or buffer.symbol in tree.symbols([loop])]


def shared_loops(loop: Loop) -> list[Loop]:
    """The loop, and those within it whose iterations its threads share too."""
    return tree.band(loop)[: loop.pragma.collapse] if loop.pragma and loop.threaded else [loop]


def _roles(
    nest: Nest, loop: Loop, around: tuple[Loop, ...]
) -> Iterator[tuple[Reduction | Selection | None, Variable | None, Dependence]]:
    """Each variable through which the loop's threads depend on each other, and how they can share it."""
    own = {buffer.symbol for buffer in private_buffers(nest, loop)}
    shared = []
    for variable, found in carried_variables(nest, loop, around, len(shared_loops(loop)), own):
        # An array has no say in another variable's role, and the search mostly stops at the first.
        if variable is None or variable.rank:
            yield _reduction(nest, variable) if variable else None, variable, found
        else:
            shared.append((variable, found))
    variables = [variable for variable, _ in shared]
    roles = {id(each): _reduction(nest, each) or selection_by(each, variables) for each in variables}
    recorded = {id(v) for role in roles.values() if isinstance(role, Selection) for v in role.variables[1:]}
    for variable, found in (pair for pair in shared if id(pair[0]) not in recorded):
        role, facts = roles.get(id(variable)), Facts(nest.assumptions.conditions)
        if not role and is_private(variable, loop, facts):
            role = Selection((variable,))
        yield role, variable, found


def thread_part(
    nest: Nest, loop: Loop, role: Reduction | Selection, namer: Namer, facts: Facts, among: int = 1
) -> tuple[Loop, Part] | None:
    """A thread's part, which has its share of the stack `among` so many, and the loop made ready for it."""
    if isinstance(role, Reduction) and role.operator in _EXTREMES and not role.variable.rank:
        role = Selection((role.variable,), _EXTREMES[role.operator], ties_matter=False)
    if isinstance(role, Selection):
        # The iterations of collapsed loops have no numbers that could settle a tie.
        return (
            None if role.ties_matter and shared_loops(loop)[1:] else selection_part(loop, role, namer, facts)
        )
    part = part_of(nest, loop, role, namer, facts, SMALL_ARRAY_BYTES // among)
    return (loop, part) if part else None


def _reduction(nest: Nest, variable: Variable) -> Reduction | None:
    """Of arrays, only histograms count: one with affine subscripts has a better loop to share."""
    if variable.rank and not variable.indirect:
        return None
    operator = common_operator([use.access for use in variable.uses], in_parts=True)
    allowed = nest.reassociate or variable.access.type.kind != "float"
    return Reduction(variable, operator) if operator and allowed else None


def prove(
    step: Step, nest: Nest, loop: Loop, around: tuple[Loop, ...], harm: str
) -> list[Reduction | Selection]:
    """What a threaded loop reduces and selects. Raises Refusal unless threads may share it as it is now."""
    band = shared_loops(loop)
    if loop.pragma and len(band) < loop.pragma.collapse:
        raise step.refusal(loop.line, "the loops that it coalesces are no longer perfectly nested")
    for inner in band[1:]:
        if not inner.range.symbols.isdisjoint(outer.var for outer in band):
            raise step.refusal(inner.line, f"the bounds of {inner.label} depend on a loop outside it")
        if inner.lanes or inner.pragma:
            raise step.refusal(inner.line, f"{inner.label} runs over lanes, or is parallel itself")
        if private_buffers(nest, inner) != private_buffers(nest, loop):
            raise step.refusal(inner.line, f"a buffer is not filled anew in each iteration of {inner.label}")
    roles: list[Reduction | Selection] = []
    for role, _, found in _roles(nest, loop, around):
        if role is None or (isinstance(role, Reduction) and role.floating and not nest.reassociated):
            raise DependenceViolation(step, loop.line, found, harm)
        roles.append(role)
    return roles


def _size(length: Poly | None) -> Symbol | None:
    """The one parameter that a length is about."""
    symbols = list(length.symbols) if length else []
    return symbols[0] if length and len(symbols) == 1 and length.coefficient(symbols[0]) == ONE else None
