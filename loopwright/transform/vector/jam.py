"""Unroll-and-jam."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.transform.step import FactorStep
from loopwright.transform.vector.groups import copies_of, replicate, split_into_groups, with_copies
from loopwright.transform.vector.triangles import plan_lockstep

JAM_FACTORS = (2, 4)


@dataclass(frozen=True, slots=True)
class Jam(FactorStep):
    """for i: for j: S(i)  ->  for i by 2: for j: {S(i); S(i+1)}

    It is legal unless a dependence that `i` carries would be reversed. The nest may be imperfect. Each copy
    has its own scalars, so every sum keeps its order.
    """

    name: ClassVar[str] = "jam"
    usage: ClassVar[str] = "jam(LOOP,FACTOR)"
    stage: ClassVar[str] = "block"

    @classmethod
    def proposals(cls, loop: Loop) -> Iterator[Self]:
        if not tree.is_innermost(loop) and not loop.var.generated:
            yield from (cls(loop.label, factor) for factor in JAM_FACTORS)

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
