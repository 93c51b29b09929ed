"""Proves that each iteration of a loop fills a variable before it reads it, and so can have its own copy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from loopwright.analysis.facts import Facts
from loopwright.analysis.sets import System
from loopwright.analysis.variables import Use, Variable, declared_length, subscript_span
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import LONG


def is_private(variable: Variable, loop: Loop, facts: Facts) -> bool:
    """Whether every read gets its value from a write in the same iteration of the loop.

    Adds to `facts` what the proof relies on.
    """
    uses = _outward_uses(variable)
    depth = next((at + 1 for at, outer in enumerate(uses[0].loops) if outer is loop), 0)
    if not depth or not all(use.loops[depth - 1 : depth] and use.loops[depth - 1] is loop for use in uses):
        return False
    writes = [(at, use) for at, use in enumerate(uses) if _is_certain(use)]

    def sources(read: Use, place: int, element: Sequence[Poly]) -> Iterator[System]:
        for at, write in writes:
            if write.arms != read.arms[: len(write.arms)]:
                continue
            pairs = takewhile(lambda pair: pair[0] is pair[1], zip(write.loops, read.loops, strict=False))
            common = [shared for shared, _ in pairs]
            # A write under a condition is certain only for the rest of the same run of its arm.
            for level in range(max([depth, *(arm[2] for arm in write.arms)]), len(common)):
                earlier = _writing(variable, write, element, common[:level])
                earlier.precede(common[level].var, -common[level].range.sign)
                yield earlier
            if at < place and write.statement is not read.statement:
                yield _writing(variable, write, element, common)

    def is_covered(place: int, read: Use) -> bool:
        found = _instances(variable, read, facts)
        return found is not None and found[0].implies_any(sources(read, place, found[1]))

    def is_covered_in_bounds(place: int, read: Use) -> bool:
        """`j < N` fills all that may be read of `t[N]`, while the macro has its value."""
        for symbol in (s for _, use in writes for inner in use.loops[depth:] for s in inner.range.symbols):
            if symbol.value is not None:
                facts.add(Poly.of(symbol) - symbol.value)
        for at, step in enumerate(read.access.path):
            if isinstance(step, Poly) and (length := declared_length(read.access, at)) and length.value:
                facts.ensure(
                    -step + length.value - 1, [each.range for each in read.loops], read.access.conditions
                )
        return is_covered(place, read)

    return all(
        is_covered(*read) or (variable.rank > 0 and is_covered_in_bounds(*read))
        for read in enumerate(uses)
        if not read[1].access.writes
    )


def outlives(variable: Variable, nest: Nest) -> bool:
    """Whether code outside the variable's loop may read what that loop leaves in it."""
    base = variable.access.base
    others = sum(access.base == base for access in tree.accesses(nest.body)) - len(variable.uses)
    return others > 0 or base.symbol is None


def final_writes(variable: Variable, band: Sequence[Loop], facts: Facts) -> list[Use] | None:
    """A few writes that, in the band's last iteration, store to every element that any iteration stores to.

    None where the last iteration may leave an element as an earlier one wrote it.
    """
    outside = list(takewhile(lambda outer: outer is not band[0], variable.uses[0].loops))
    last = [is_last(loop) for loop in band]
    certain = (use for use in _outward_uses(variable) if _is_certain(use) and not use.arms)
    candidates, chosen = sorted(certain, key=lambda use: len(use.loops)), list[Use]()

    def covered(instances: System, element: Sequence[Poly]) -> bool:
        return instances.implies_any(_writing(variable, w, element, outside).require(last, 1) for w in chosen)

    for use in [*candidates, *(use for use in variable.uses if use.access.writes)]:
        if (found := _instances(variable, use, facts)) is None:
            return None
        if not covered(*found) and any(use is each for each in candidates):
            chosen.append(use)
            candidates = [each for each in candidates if each is not use]
        elif not covered(*found):
            return None
    return chosen


def is_last(loop: Loop) -> Poly:
    """At least zero in the loop's last iteration, and in no other."""
    return (-loop.range.last + loop.var) * loop.range.sign + abs(loop.range.step) - 1


def _outward_uses(variable: Variable) -> list[Use]:
    """The uses as they look from outside their statements.

    A read of what its own statement has just written is left out, and writes in both arms of an `if` count as
    one that always happens.
    """
    found = []
    for _, group in groupby(variable.uses, key=lambda use: id(use.statement)):
        uses, exposed = list(group), list[ir.Lvalue]()
        if all(use.access.writes and use.access.always for use in uses) or not any(
            u.access.writes for u in uses
        ):
            found += uses
            continue
        code = uses[0].statement.code.nodes
        written, parts = _surely_written(code, [], exposed), list(ir.expressions(code))
        modelled = not any(isinstance(part, ir.Opaque) for part in parts)
        for use in uses:
            access = use.access
            spelled = (each for each in parts if isinstance(each, ir.Lvalue) and each.base == access.base)
            mine = [each for each in spelled if each.use.reference == access.reference]
            named = mine and (access.reference or not access.path)
            if access.writes and named and all(each in written for each in mine):
                alike = [
                    u.access.conditions for u in uses if u.access.writes and u.access.path == access.path
                ]
                conditions = tuple(poly for poly in access.conditions if all(poly in each for each in alike))
                found.append(replace(use, access=replace(access, always=True, conditions=conditions)))
            elif access.writes or not (named and modelled) or any(each in exposed for each in mine):
                found.append(use)
    return found


def _surely_written(
    nodes: Sequence[ir.Node], before: list[ir.Lvalue], exposed: list[ir.Lvalue]
) -> list[ir.Lvalue]:
    """The places that are written after the code, on every path. Adds to `exposed` what it may read first."""
    for node in nodes:
        exposed += (each for each in ir.evaluated(node) if isinstance(each, ir.Lvalue) and each not in before)
        if (
            isinstance(node, ir.Assign)
            and isinstance(node.target, ir.Lvalue)
            and not ir.operands(node.target)
        ):
            before = [*before, node.target]
        elif isinstance(node, ir.If):
            yes, no = (_surely_written(arm, before, exposed) for arm in (node.body, node.otherwise))
            before = [each for each in yes if each in no]
        elif isinstance(node, ir.Repeat):
            _surely_written(node.body, before, exposed)
    return before


def _is_certain(use: Use) -> bool:
    """Whether the use writes whenever its statement runs, to an element that isl can follow."""
    access = use.access
    polys = (*access.subscripts, *access.conditions, *(gap for each in use.loops for gap in each.range.gaps))
    return access.writes and access.always and access.exact and all(poly.affine for poly in polys)


def _instances(variable: Variable, use: Use, facts: Facts) -> tuple[System, list[Poly]] | None:
    """The instances of a use, on side 0, and their subscripts. One that depends on data takes every value."""
    system, element = System().inside(loop.range for loop in use.loops).require(use.access.conditions), []
    for at, step in enumerate(use.access.path[variable.fixed :], variable.fixed):
        if not isinstance(step, Poly):
            if (span := subscript_span(use, at, facts)) is None:
                return None
            step = Poly.of(Symbol(f"?{at}", "", LONG, "iterator"))
            system.require([step - span[0], span[1] - step])
        element.append(step)
    return system.require(facts.known), element


def _writing(variable: Variable, write: Use, element: Sequence[Poly], equal: Sequence[Loop]) -> System:
    """The instances of a write, on side 1, to side 0's element in side 0's iteration of the `equal` loops."""
    system = System().inside((loop.range for loop in write.loops), 1).require(write.access.conditions, 1)
    counters = [Poly.of(loop.var) for loop in equal]
    subscripts = write.access.subscripts[len(write.access.subscripts) - variable.rank :]
    for theirs, mine in zip((*element, *counters), (*subscripts, *counters), strict=True):
        system.equate(theirs, mine)
    return system
