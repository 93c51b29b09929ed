"""Repeats a loop's body."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Nest
from loopwright.transform.naming import Namer
from loopwright.transform.step import FactorStep
from loopwright.transform.vector.groups import copies_of, replicate, split_into_groups, with_copies


@dataclass(frozen=True, slots=True)
class Unroll(FactorStep):
    """for i: S(i)  ->  for i by 2: {S(i); S(i+1)}; for i.rest: S(i). The order stays, so it is always legal.

    A loop that is not affine repeats its step and its test between the copies.
    """

    name: ClassVar[str] = "unroll"
    usage: ClassVar[str] = "unroll(LOOP,FACTOR)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = tree.find(nest, self.loop)
        self.limit_growth(nest, loop, self.factor)
        if isinstance(loop, IrregularLoop):
            if loop.fixed or loop.copies > 1:
                raise self.refusal(loop.line, loop.fixed or "it is unrolled already")
            return tree.splice(nest, loop.label, [replace(loop, copies=self.factor)])
        nest = self.check_if_parallel(nest, loop, around)
        namer = Namer(nest)
        main, rest = split_into_groups(self, loop, namer)
        copies = copies_of(self, loop, list(loop.locals), namer)
        body, own = tuple(replicate(loop.body, loop, copies, namer)), with_copies(loop.locals, copies)
        return tree.splice(nest, loop.label, [replace(main, body=body, locals=own), *rest])
