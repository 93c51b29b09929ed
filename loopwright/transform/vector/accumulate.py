"""Splits a sum into several that run side by side."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import dependences
from loopwright.analysis.reductions import common_operator
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.assignments import assignment, local_location
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Nest, Node, Statement
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.text import Local
from loopwright.ir.types import DOUBLE, INT, array_of
from loopwright.transform.memory.expand import require_movable
from loopwright.transform.naming import Namer
from loopwright.transform.step import DependenceViolation, FactorStep, reorderable
from loopwright.transform.vector.groups import split_into_groups

# Adding -0.0 changes nothing, not even the sign of a zero.
_NEUTRAL = {("+", "float"): -0.0, ("+", "int"): 0, ("*", "float"): 1, ("*", "int"): 1}


@dataclass(frozen=True, slots=True)
class Accumulate(FactorStep):
    """for k: s += a[k]  ->  for k by 8: for lane: part[lane] += a[k + lane]; for lane: s += part[lane]

    It is legal if the loop only updates `s`, and the sum may be reordered: it is unsigned, or it is
    floating-point and `--reassociate` was given.
    """

    name: ClassVar[str] = "accumulate"
    usage: ClassVar[str] = "accumulate(LOOP,SUMS)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        if loop.pragma or loop.lanes or not tree.is_innermost(loop):
            raise self.refusal(loop.line, "it is not a plain innermost loop")
        self.limit_growth(nest, loop, 3)
        sums = _sums(loop)
        if not sums:
            remedy = f"replace({loop.label}) first, if the sum is kept in memory"
            raise self.refusal(loop.line, "it adds to no variable of its own", remedy)
        for found in dependences(nest, loop, around):
            if found.source.access.base.symbol in sums and not reorderable(nest, found):
                raise DependenceViolation(self, loop.line, found, "would be reordered")
        floating = any(variable.type.kind == "float" for variable in sums)
        if floating and not nest.reassociate:
            raise self.refusal(loop.line, "it reorders a floating-point sum", "--reassociate allows that")
        namer = Namer(nest)
        main, rest = split_into_groups(self, loop, namer)
        lane = namer.symbol("lane", loop.var.type.promoted, "iterator")
        homes = {}
        for variable in sums:
            require_movable(self, loop, variable)
            parts = array_of(variable.type.writable(), self.factor)
            homes[variable] = Local(namer.symbol(f"{variable.name}_parts", parts, "local"), (Poly.of(lane),))

        def lanes(body: list[Node], own: tuple[Symbol, ...] = ()) -> Loop:
            bounds = Range(lane, ZERO, Poly.of(self.factor - 1), 1)
            return Loop(
                namer.numbered(f"{loop.label}.lanes"), loop.line, bounds, tuple(body), own, lanes=True
            )

        ends = [_start_and_end(loop.line, variable, homes[variable], sums[variable]) for variable in sums]
        values = {loop.var: Poly.of(loop.var) + Poly.of(lane) * loop.range.step}
        starting = lanes([start for start, _ in ends])
        adding = lanes([tree.substitute(node, values, homes) for node in loop.body], loop.locals)
        nodes = [starting, replace(main, body=(adding,), locals=()), lanes([end for _, end in ends]), *rest]
        nest = replace(nest, reordered=True, reassociated=nest.reassociated or floating)
        return tree.splice(nest, loop.label, nodes, tuple(home.symbol for home in homes.values()))


def _sums(loop: Loop) -> dict[Symbol, str]:
    """The scalars from further out that the loop only ever updates, with their operators."""
    uses: dict[Symbol, list[Access]] = {}
    for access in tree.accesses(loop.body):
        if (variable := access.base.symbol) and variable not in loop.locals and not access.path:
            uses.setdefault(variable, []).append(access)
    return {
        variable: operator
        for variable, own in uses.items()
        if (operator := common_operator(own))
        and (operator, variable.type.kind) in _NEUTRAL
        and _wraps(variable)
    }


def _wraps(variable: Symbol) -> bool:
    """Joining the parts must not overflow, as it could once a narrow type was promoted."""
    return variable.type.kind == "float" or not variable.type.promoted.signed


def _start_and_end(line: int, variable: Symbol, home: Local, operator: str) -> tuple[Statement, Statement]:
    part, whole = (local_location(each, variable.type, line) for each in (home, Local(variable)))
    whole = replace(whole, access=replace(whole.access, reduction_operator=operator))
    neutral = _NEUTRAL[operator, variable.type.kind]
    start = assignment(
        line, part, ir.Constant(neutral, DOUBLE if isinstance(neutral, float) else INT), str(neutral)
    )
    return start, assignment(line, whole, part, operator=operator)
