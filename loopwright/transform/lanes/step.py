"""The step that runs an outer loop in vector lanes."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import Dependence
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import ZERO, Poly
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.transform.lanes.programs import lane_program
from loopwright.transform.naming import Namer
from loopwright.transform.step import DependenceViolation, FactorStep
from loopwright.transform.vector.groups import split_into_groups

MAX_LANES = 256


@dataclass(frozen=True, slots=True)
class Lanes(FactorStep):
    """for i: S(i)  ->  for i by 16: S(i), S(i + 1), ... S(i + 15), side by side in vectors

    `S` may hold conditions, calls, and loops whose lengths differ from lane to lane. A mask says which lanes
    are active. Each lane does the original's operations in the original's order, so the result is exact.
    Statements through which the iterations depend on each other still run one iteration after another, so
    the step is legal where some work comes before them.
    """

    name: ClassVar[str] = "lanes"
    usage: ClassVar[str] = "lanes(LOOP,LANES)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        if self.factor % 4 or self.factor > MAX_LANES:
            raise self.refusal(loop.line, f"the lanes must be a multiple of 4, and at most {MAX_LANES}")
        if any(outer.masked or outer.lanes for outer in around):
            raise self.refusal(loop.line, "it is inside a loop that runs in lanes already")
        self.limit_growth(nest, loop, 1)
        nest, namer = self.check_if_parallel(nest, loop, around), Namer(nest)
        main, rest = split_into_groups(self, loop, namer)
        lane = namer.symbol("lane", loop.var.type.promoted, "iterator")
        values = {loop.var: Poly.of(loop.var) + Poly.of(lane) * loop.range.step}
        body = tuple(tree.substitute(node, values) for node in loop.body)
        bounds = Range(lane, ZERO, Poly.of(self.factor - 1), 1)
        lanes = Loop(namer.label(loop.label, "lanes"), loop.line, bounds, body, loop.locals, masked=True)
        main = replace(main, body=(lanes,), locals=())
        nest = replace(tree.splice(nest, loop.label, [main, *rest]), reordered=True)
        try:
            program = lane_program(nest, lanes, (*around, main))
        except Refusal as refusal:
            raise self.refusal(refusal.line, refusal.reason, refusal.remedy) from None
        if isinstance(program, Dependence):
            raise DependenceViolation(self, loop.line, program, "would join two lanes")
        return nest
