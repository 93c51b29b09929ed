"""The step that skips the start of a search a block at a time."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Nest, Node
from loopwright.ir.refusal import Refusal
from loopwright.transform.searches.plan import plan, surroundings
from loopwright.transform.step import FactorStep


@dataclass(frozen=True, slots=True)
class Skip(FactorStep):
    """for i: if (T(i)) break  ->  f = 0; while (no T in f ... f + 63) f += 64; for i from f: if (T(i)) break

    The test of a block has no branch, so a compiler makes vectors of it. It is legal where an iteration that
    fails `T` does nothing, `T` cannot trap, and the elements of the block are proved to exist; see plan.py.
    The loop may also be one around a call of a helper that searches, and may count down.
    """

    name: ClassVar[str] = "skip"
    usage: ClassVar[str] = "skip(LOOP,BLOCK)"

    def apply(self, nest: Nest) -> Nest:
        loop, _ = tree.find(nest, self.loop)
        own = [loop] if isinstance(loop, IrregularLoop) else loop.body
        places = [place for place in surroundings(nest.body) if any(place.node is node for node in own)]
        marked: dict[int, Node] = {}
        refusal = Refusal(loop.line, "it is no search that may end early, and calls no helper with one")
        for place in places:
            node = place.node
            try:
                plan(nest, place)
            except Refusal as why:
                refusal = why
                continue
            if isinstance(node, IrregularLoop):
                marked[id(node)] = replace(node, header=replace(node.header, skips=self.factor))
            else:
                marked[id(node)] = replace(node, skips=self.factor)
        if not marked:
            raise self.refusal(refusal.line, refusal.reason, refusal.remedy)
        if isinstance(loop, IrregularLoop):
            new = marked[id(loop)]
        else:
            new = replace(loop, body=tuple(marked.get(id(node), node) for node in loop.body))
        return replace(tree.splice(nest, loop.label, [new]), reordered=True, entered=True)
