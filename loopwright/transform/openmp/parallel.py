"""Shares a loop's iterations among threads."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import Dependence, dependences
from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.nest import Buffer, Loop, Nest
from loopwright.ir.poly import ONE, Poly, Symbol
from loopwright.transform.memory.elements import Key, key_of
from loopwright.transform.openmp.reductions import Accumulator, accumulator, spelled, with_parts
from loopwright.transform.step import DependenceViolation, LoopStep, Step

LEAST_WORK = 30_000  # statements; with fewer, waking the threads costs more than they save
_COLLAPSE, _TEAM = re.compile(r" collapse\((\d+)\)"), re.compile(r" num_threads\((\d+)\)")
_OF_A_LOCAL = re.compile(r" reduction\(\S+ : @.*?@\)")


@dataclass(frozen=True, slots=True)
class Parallel(LoopStep):
    """Adds `#pragma omp parallel for`, where the loop carries no dependence but those of reductions."""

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
        harm, wholes = "is carried by it", []
        for each, found in _accumulators(self, nest, loop, around, harm):
            if each.clause is None:
                if (text := spelled(each, loop)) is None:
                    raise DependenceViolation(self, loop.line, found, harm)
                wholes.append((each, text))
        if wholes:
            nest = with_parts(nest, loop, wholes)
            loop, around = self.affine_loop(nest, self.loop)
        sums = [each for each, _ in _accumulators(self, nest, loop, around, harm)]
        reassociated = nest.reassociated or any(each.floating for each in sums)
        clauses = [str(each.clause) for each in sums]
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
                work, sizes = work / abs(bounds.step), [*sizes, f"(double){size.name}"]
            else:
                return []
        work *= len(path[-1].body)
        if not work or (not sizes and work < LEAST_WORK):
            raise self.refusal(loop.line, "it has too little work to share")
        return [f"if ({' * '.join(sizes)} > {round(LEAST_WORK / work)})"] if sizes else []


def private_buffers(nest: Nest, loop: Loop) -> list[Buffer]:
    """Those of which each of the loop's threads gets its own."""
    refilled = [buffer for buffer in nest.buffers if loop.label in buffer.refilled]
    return [buffer for buffer in refilled if buffer.symbol in tree.symbols([loop])]


def shared_loops(loop: Loop) -> list[Loop]:
    """The loop, and those within it whose iterations its threads share too."""
    found = _COLLAPSE.search(loop.pragma or "") if loop.threaded else None
    return tree.band(loop)[: int(found[1])] if found else [loop]


def _accumulators(
    step: Step, nest: Nest, loop: Loop, around: tuple[Loop, ...], harm: str
) -> Iterator[tuple[Accumulator, Dependence]]:
    """Each with a dependence that calls for it. Raises DependenceViolation for any other between threads."""
    depth, own = len(shared_loops(loop)), {buffer.symbol for buffer in private_buffers(nest, loop)}
    seen: set[tuple[Key, Key]] = set()
    for found in dependences(nest, loop, around):
        ends = key_of(found.source.access), key_of(found.sink.access)
        if set(found.direction[:depth]) != {"="} and ends[0][0].symbol not in own and ends not in seen:
            seen.add(ends)
            if (each := accumulator(nest, loop, around, found)) is None:
                raise DependenceViolation(step, loop.line, found, harm)
            yield each, found


def prove(step: Step, nest: Nest, loop: Loop, around: tuple[Loop, ...], harm: str) -> None:
    """Raises Refusal unless a threaded loop's pragma is right for what the loop now is."""
    band, asked = shared_loops(loop), _COLLAPSE.search(loop.pragma or "")
    if asked and len(band) < int(asked[1]):
        raise step.refusal(loop.line, "the loops that it coalesces are no longer perfectly nested")
    for inner in band[1:]:
        if not inner.range.symbols.isdisjoint(outer.var for outer in band):
            raise step.refusal(inner.line, f"the bounds of {inner.label} depend on a loop outside it")
        if inner.lanes or inner.pragma:
            raise step.refusal(inner.line, f"{inner.label} runs over lanes, or is parallel itself")
        if private_buffers(nest, inner) != private_buffers(nest, loop):
            raise step.refusal(inner.line, f"a buffer is not filled anew in each iteration of {inner.label}")
    for each, found in _accumulators(step, nest, loop, around, harm):
        if each.clause is None or each.clause not in str(loop.pragma):
            raise DependenceViolation(step, loop.line, found, harm)


def check_threads(nest: Nest) -> None:
    """Later steps may have moved a loop that `parallel` proved, or changed it, so it is proved anew."""
    for loop, around in tree.walk(nest.body):
        if isinstance(loop, Loop) and loop.threaded:
            prove(Parallel(loop.label), nest, loop, around, "is carried by it after the steps that follow")


def pragma_of(nest: Nest, loop: Loop, around: tuple[Loop, ...], name: Callable[[Symbol], str]) -> str:
    """As it is printed, for a threaded loop that has been proved."""
    sums = (each for each, _ in _accumulators(Parallel(loop.label), nest, loop, around, "is carried by it"))
    named = {
        f" {each.clause}": f" reduction({each.operator} : {name(variable)})"
        for each in sums
        if (variable := each.access.base.symbol)
    }
    # A step may since have moved a local's updates to another loop.
    text = _OF_A_LOCAL.sub(lambda found: named.get(found[0], ""), str(loop.pragma))
    if private_buffers(nest, loop):  # there is one for each thread that OpenMP would start by itself
        text = _TEAM.sub(r" num_threads(omp_get_max_threads() < \1 ? omp_get_max_threads() : \1)", text)
    return text


def _size(length: Poly | None) -> Symbol | None:
    """The one parameter that a length is about."""
    symbols = list(length.symbols) if length else []
    return symbols[0] if length and len(symbols) == 1 and length.coefficient(symbols[0]) == ONE else None
