"""Moves a loop innermost through an imperfect nest, whole or a vector's worth at a time."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.transform.memory.expand import arrays_for
from loopwright.transform.naming import Namer
from loopwright.transform.step import FactorStep, LoopStep, Step
from loopwright.transform.vector.groups import Lockstep, split_into_groups
from loopwright.transform.vector.triangles import plan_lockstep


@dataclass(frozen=True, slots=True)
class Sink(LoopStep):
    """for j: {s = 0; for k: s += ...}  ->  for j.1: s[j] = 0; for k: for j.2: s[j] += ...

    It is scalar expansion, distribution and interchange, repeated until the loop is innermost. It is legal
    unless a dependence that `j` carries would be reversed.
    """

    name: ClassVar[str] = "sink"
    usage: ClassVar[str] = "sink(LOOP)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        if loop.pragma:
            raise self.refusal(loop.line, f"the OpenMP pragma keeps {loop.label} outermost", "strip it first")
        lockstep = Lockstep(nest, loop, branches=False)
        nest = lockstep.check(self, around)
        return tree.splice(nest, loop.label, *_sunk(self, lockstep, loop, loop.label, {}, Namer(nest)))


@dataclass(frozen=True, slots=True)
class Vectorize(FactorStep):
    """for j: for k: S(j)  ->  for j by 4: for k: for j.lanes.1 < 4: S(j + lane)

    The short innermost loops become vectors. It is legal unless a dependence that `j` carries would be
    reversed. Each lane has its own scalars, so every sum keeps its order.
    """

    name: ClassVar[str] = "vectorize"
    usage: ClassVar[str] = "vectorize(LOOP,LANES)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        self.limit_growth(nest, loop, 1)
        nest, lockstep, namer, corner = plan_lockstep(self, nest, loop, around)
        main, rest = split_into_groups(self, loop, namer)
        lane = namer.symbol("lane", loop.var.type.promoted, "iterator")
        lanes = Loop("", loop.line, Range(lane, ZERO, Poly.of(self.factor - 1), 1), loop.body, lanes=True)
        values = {loop.var: Poly.of(loop.var) + Poly.of(lane) * loop.range.step}
        body, arrays = _sunk(self, lockstep, lanes, f"{loop.label}.lanes", values, namer)
        body = tuple(tree.substitute(node, corner) for node in body) if corner else body
        return tree.splice(nest, loop.label, [replace(main, body=body, locals=arrays), *rest])


def _confined(lockstep: Lockstep) -> set[Symbol]:
    """The variables that can stay scalars: all their uses are in one unit, directly in the declaring loop."""
    used = [(unit, tree.symbols(unit)) for unit in lockstep.units]
    confined = set()
    for loop in lockstep.shared:
        for variable in loop.locals:
            users = [unit for unit, symbols in used if variable in symbols]
            if len(users) == 1 and any(node is users[0][0] for node in loop.body):
                confined.add(variable)
    return confined


def _sunk(
    step: Step, lockstep: Lockstep, inner: Loop, label: str, values: dict[Symbol, Poly], namer: Namer
) -> tuple[tuple[Node, ...], tuple[Symbol, ...]]:
    """The body with a copy of `inner` around each unit, and the arrays that the body needs."""
    confined = _confined(lockstep)
    homes = arrays_for(step, inner, [v for v in lockstep.variables if v not in confined], namer)

    def unit(nodes: list[Node]) -> list[Node]:
        mine = tree.symbols(nodes) & confined
        scalars = tuple(variable for variable in lockstep.variables if variable in mine)
        body = tuple(tree.substitute(node, values, homes) for node in nodes)
        return [replace(inner, label=namer.numbered(label), body=body, locals=scalars)]

    def own(variables: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
        return tuple(homes[variable].symbol for variable in variables if variable in homes)

    return lockstep.rebuild(unit, own), own(lockstep.loop.locals)
