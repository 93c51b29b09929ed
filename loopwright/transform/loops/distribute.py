"""Splits a loop into one loop for each group of statements that must stay together."""

from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import Dependence, dependences
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Node
from loopwright.transform.naming import Namer
from loopwright.transform.step import DependenceViolation, LoopStep


@dataclass(frozen=True, slots=True)
class Distribute(LoopStep):
    """for i: {S; T}  ->  for i.1: S; for i.2: T

    Every dependence keeps its order, because statements on a cycle of dependences stay in one loop, and the
    new loops run sources first. Statements that share a variable of the body stay in one loop too.
    """

    name: ClassVar[str] = "distribute"
    usage: ClassVar[str] = "distribute(LOOP)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        if not loop.body[1:]:
            raise self.refusal(loop.line, "its body is a single statement")
        owner = [at for at, node in enumerate(loop.body) for _ in tree.leaves([node])]
        used = [tree.symbols([node]).intersection(loop.locals) for node in loop.body]
        follows = [
            {other for other, theirs in enumerate(used) if mine & theirs} | {at}
            for at, mine in enumerate(used)
        ]
        backward: Dependence | None = None
        for dependence in dependences(nest, loop, around):
            source, sink = owner[dependence.source.leaf], owner[dependence.sink.leaf]
            follows[source].add(sink)
            backward = backward or (dependence if sink < source else None)
        groups = _components(follows)
        if len(groups) == 1:
            shared = [local.name for local in loop.locals if sum(local in mine for mine in used) > 1]
            if backward and not shared:
                raise DependenceViolation(self, loop.line, backward, "closes a cycle")
            remedy = f"strip {loop.label}, then expand({shared[0]},{loop.label})"
            raise self.refusal(loop.line, f"its statements share the variable `{shared[0]}`", remedy)
        nest = self.check_if_parallel(nest, loop, around)
        self._keep_private(loop)
        namer = Namer(nest)
        pieces = [_piece(loop, [loop.body[at] for at in group], namer) for group in groups]
        return tree.splice(replace(nest, reordered=True), loop.label, pieces)

    def _keep_private(self, loop: Loop) -> None:
        """Refuses a loop that writes a `private` array, whose contents would not reach the next parallel
        loop.
        """
        private = loop.pragma.private if loop.pragma else frozenset()
        for access in tree.accesses(loop.body):
            if access.writes and access.base.kind == "object" and access.base.text in private:
                raise self.refusal(loop.line, f"`{access.base.text}` is private to each thread")


def _piece(loop: Loop, body: list[Node], namer: Namer) -> Loop:
    used = tree.symbols(body)
    own = tuple(local for local in loop.locals if local in used)
    return replace(loop, label=namer.numbered(loop.label), body=tuple(body), locals=own)


def _components(follows: list[set[int]]) -> list[list[int]]:
    """The strongly connected components, sources first and otherwise in the order of the text."""
    for middle in range(len(follows)):
        for reached in follows:
            if middle in reached:
                reached |= follows[middle]
    remaining = list(range(len(follows)))
    groups = []
    while remaining:
        first = next(
            at for at in remaining if all(at not in follows[o] or o in follows[at] for o in remaining)
        )
        groups.append([at for at in remaining if at in follows[first] and first in follows[at]])
        remaining = [at for at in remaining if at not in groups[-1]]
    return groups
