"""Unroll-and-jam."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import Nest, Node
from loopwright.ir.poly import Poly, Symbol
from loopwright.transform.groups import Spread, copies_of, split
from loopwright.transform.naming import Namer
from loopwright.transform.step import FactorStep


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
        spread = Spread(nest, loop, branches=True)
        nest = self.keep_parallel(spread.check(self, around), loop, around)
        namer = Namer(nest)
        main, rest = split(self, loop, namer)
        copies = copies_of(self, loop, spread.variables, namer)

        def unit(nodes: list[Node]) -> list[Node]:
            result = list(nodes)
            for lane, homes in enumerate(copies[1:], 1):
                values = {loop.var: Poly.of(loop.var) + lane * loop.range.step}
                result += [namer.copy(tree.substitute(node, values, homes), "copy") for node in nodes]
            return result

        def own(variables: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
            return variables + tuple(homes[variable].symbol for homes in copies[1:] for variable in variables)

        jammed = replace(main, body=spread.rebuild(unit, own), locals=own(loop.locals))
        return tree.splice(nest, loop.label, [jammed, *rest])
