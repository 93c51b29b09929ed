"""Unroll-and-jam."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.transform.step import FactorStep
from loopwright.transform.vector.groups import copies_of, replicate, split_into_groups, with_copies
from loopwright.transform.vector.triangles import plan_lockstep


@dataclass(frozen=True, slots=True)
class Jam(FactorStep):
    """for i: for j: S(i)  ->  for i by 2: for j: {S(i); S(i+1)}, unless a dependence would reverse.

    The nest may be imperfect. Each copy has its own scalars, so every sum keeps its order.
    """

    name: ClassVar[str] = "jam"
    usage: ClassVar[str] = "jam(LOOP,FACTOR)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        self.limit_growth(nest, loop, self.factor)
        nest, lockstep, namer, corner = plan_lockstep(self, nest, loop, around)
        main, rest = split_into_groups(self, loop, namer)
        copies = copies_of(self, loop, lockstep.variables, namer)
        body = lockstep.rebuild(
            lambda nodes: replicate(nodes, loop, copies, namer), lambda own: with_copies(own, copies)
        )
        body = tuple(tree.substitute(node, corner) for node in body) if corner else body
        jammed = replace(main, body=body, locals=with_copies(loop.locals, copies))
        return tree.splice(nest, loop.label, [jammed, *rest])
