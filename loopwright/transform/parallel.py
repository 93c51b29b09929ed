"""Shares a loop's iterations among threads."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import Dependence, dependences
from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.memory import Access
from loopwright.ir.nest import Buffer, Loop, Nest
from loopwright.ir.poly import ONE, Poly, Symbol
from loopwright.transform.step import DependenceViolation, LoopStep, reorderable

LEAST_WORK = 30_000  # statements; with fewer, waking the threads costs more than they save


@dataclass(frozen=True, slots=True)
class Parallel(LoopStep):
    """Adds `#pragma omp parallel for`, where the loop carries no dependence but that of a reorderable sum."""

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
        sums = self.sums(nest, loop, around, "is carried by it")
        reassociated = nest.reassociated or any(found.reduction == "float" for found in sums.values())
        clauses = list(sums)
        # The rows of a triangle differ in length, so they are dealt out in turn.
        uneven = any(
            loop.var in inner.range.symbols and inner.range.most_trips is None
            for inner in tree.loops(loop.body)
        )
        clauses += ["schedule(static, 1)"] * uneven + self._threshold(nest, loop, around)
        threaded = replace(
            loop, pragma=" ".join(["#pragma omp parallel for", *clauses]), threaded=True, header=None
        )
        nest = replace(nest, reordered=True, entered=True, reassociated=reassociated)
        return tree.splice(nest, loop.label, [threaded])

    def sums(self, nest: Nest, loop: Loop, around: tuple[Loop, ...], harm: str) -> dict[str, Dependence]:
        """The `reduction` clauses that the loop needs, each with a dependence that calls for it."""
        clauses: dict[str, Dependence] = {}
        own = {buffer.symbol for buffer in private_buffers(nest, loop)}
        for found in dependences(nest, loop, around):
            if found.carried and found.source.access.base.symbol not in own:
                access = found.source.access
                if not (reorderable(nest, found) and _reducible(access, loop)):
                    raise DependenceViolation(self, loop.line, found, harm)
                clauses[f"reduction({access.reduction} : {access.base.text})"] = found
        return clauses

    def _threshold(self, nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> list[str]:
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
                work, sizes = work / abs(bounds.step), [*sizes, size.name]
            else:
                return []
        work *= len(path[-1].body)
        if not work or (not sizes and work < LEAST_WORK):
            raise self.refusal(loop.line, "it has too little work to share")
        return [f"if ((double){' * '.join(sizes)} > {round(LEAST_WORK / work)})"] if sizes else []


def private_buffers(nest: Nest, loop: Loop) -> list[Buffer]:
    """Those of which each of the loop's threads gets its own."""
    refilled = [buffer for buffer in nest.buffers if loop.label in buffer.refilled]
    return [buffer for buffer in refilled if buffer.symbol in tree.symbols([loop])]


def check_threads(nest: Nest) -> None:
    """Later steps may have moved a loop that `parallel` proved, or changed it, so it is proved anew."""
    harm = "is carried by it after the steps that follow"
    for loop, around in tree.walk(nest.body):
        if isinstance(loop, Loop) and loop.threaded:
            step = Parallel(loop.label)
            for clause, found in step.sums(nest, loop, around, harm).items():
                if clause not in str(loop.pragma):
                    raise DependenceViolation(step, loop.line, found, harm)


def _size(length: Poly | None) -> Symbol | None:
    """The one parameter that a length is about."""
    symbols = list(length.symbols) if length else []
    return symbols[0] if length and len(symbols) == 1 and length.coefficient(symbols[0]) == ONE else None


def _reducible(access: Access, loop: Loop) -> bool:
    """OpenMP reduces a variable by name, and the loop must do nothing else with it."""
    base = access.base
    alike = all(
        other.reduction == access.reduction for other in tree.accesses(loop.body) if other.base == base
    )
    # The threads' parts are joined in the variable's own type, where a signed sum could overflow.
    wraps = access.type.kind == "float" or not access.type.promoted.signed
    return (
        alike
        and (wraps or access.reduction not in ("+", "*"))
        and base.kind == "object"
        and not access.path
        and not base.reachable
        and base.text.isidentifier()
    )
