"""Scalar replacement: keeps an element in a variable, which a compiler cannot do if it fears an alias."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import Placed, may_meet, placed_accesses
from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Nest, Node, Statement
from loopwright.ir.text import Local, Reference
from loopwright.transform.memory.elements import (
    Element,
    Key,
    elements,
    key_of,
    replace_elements,
    unconditional_accesses,
)
from loopwright.transform.naming import Namer
from loopwright.transform.step import LoopStep


def _alone(nest: Nest, element: Element, everything: list[Placed], equal: int) -> bool:
    """Whether no other access may reach the element while a variable stands in for it."""
    mine = replace(element.access, conditions=()), element.uses[0][1].around[:equal]
    return not any(
        (other.writes or element.written) and may_meet(nest, mine, (other, loops), equal)
        for other, loops in everything
        if key_of(other) != element.key
    )


def _outermost(chosen: list[Element]) -> list[Element]:
    """Drops the elements that occur only in subscripts of the others: their variables would be unused."""
    spans = {(id(leaf.statement), access.reference) for element in chosen for access, leaf in element.uses}

    def inside(access: Access, statement: Statement) -> bool:
        return any(
            isinstance(inner, Reference) and inner.span == access.reference
            for hole in statement.text.holes()
            if isinstance(hole, Reference) and (id(statement), hole.span) in spans
            for inner in hole.text.holes()
        )

    return [each for each in chosen if not all(inside(use, leaf.statement) for use, leaf in each.uses)]


@dataclass(frozen=True, slots=True)
class _Replacement(LoopStep):
    nothing: ClassVar[str]

    @abstractmethod
    def _wanted(self, nest: Nest, loop: Loop, around: tuple[Loop, ...], element: Element) -> bool: ...

    def _rewrite(self, nest: Nest, inside: bool) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        everything = placed_accesses(loop, around)
        chosen = [
            element
            for element in elements(loop, around)
            if self._wanted(nest, loop, around, element)
            and _alone(nest, element, everything, len(around) + inside)
        ]
        chosen = _outermost(chosen)
        if not chosen:
            raise self.refusal(loop.line, self.nothing)
        namer = Namer(nest)
        variables: dict[Key, Local] = {}
        loads: list[Node] = []
        stores: list[Node] = []
        for element in chosen:
            symbol = namer.symbol(element.variable_name, element.access.type.writable(), "local")
            variables[element.key] = Local(symbol)
            load, store = element.load_and_store(symbol)
            if not (inside and element.set_before_use(loop)):
                loads.append(load)
            if element.written:
                stores.append(store)
        body = tuple(tree.transform(node, lambda old: replace_elements(old, variables)) for node in loop.body)
        nest, symbols = replace(nest, reordered=True), tuple(home.symbol for home in variables.values())
        if inside:
            held = replace(loop, body=(*loads, *body, *stores), locals=loop.locals + symbols)
            return tree.splice(nest, loop.label, [held])
        return tree.splice(nest, loop.label, [*loads, replace(loop, body=body), *stores], symbols)


@dataclass(frozen=True, slots=True)
class Replace(_Replacement):
    """for k: c[i] += ...  ->  t = c[i]; for k: t += ...; c[i] = t

    It is legal if no other access in the loop may reach the element, and the original is sure to store to it.
    """

    name: ClassVar[str] = "replace"
    usage: ClassVar[str] = "replace(LOOP)"
    nothing: ClassVar[str] = (
        "it updates no element that stays the same in all its iterations and is safe to hold"
    )
    written: ClassVar[bool] = True

    def _wanted(self, nest: Nest, loop: Loop, around: tuple[Loop, ...], element: Element) -> bool:
        inner = {inner.var for inner in tree.loops([loop])}
        mentioned = element.text.symbols().union(
            *(subscript.symbols for subscript in element.access.subscripts)
        )
        if element.written != self.written or not inner.isdisjoint(mentioned):
            return False
        # If the loop does not run, the element may not exist; unless the code around it uses it too.
        nearby = (
            access for node in tree.siblings(nest, loop.label) for access in unconditional_accesses(node)
        )
        if any(access.writes >= self.written and key_of(access) == element.key for access in nearby):
            return True
        return Facts(nest.assumptions.conditions).imply(loop.range.span, [outer.range for outer in around])

    def apply(self, nest: Nest) -> Nest:
        loop, _ = self.affine_loop(nest, self.loop)
        if loop.pragma:
            raise self.refusal(loop.line, "the loop is parallel")
        return replace(self._rewrite(nest, inside=False), entered=True)


@dataclass(frozen=True, slots=True)
class Hoist(Replace):
    """for j: ... a[i] ...  ->  t = a[i]; for j: ... t ...

    It is legal if nothing in the loop may write the element, and the original is sure to read it.
    """

    name: ClassVar[str] = "hoist"
    usage: ClassVar[str] = "hoist(LOOP)"
    nothing: ClassVar[str] = (
        "it reads no element that stays the same in all its iterations and is safe to hold"
    )
    written: ClassVar[bool] = False


@dataclass(frozen=True, slots=True)
class Reuse(_Replacement):
    """for j: {c[j] += x; c[j] += y}  ->  for j: {t = c[j]; t += x; t += y; c[j] = t}

    It is legal if every iteration uses the element, and no other access in that iteration may reach it.
    """

    name: ClassVar[str] = "reuse"
    usage: ClassVar[str] = "reuse(LOOP)"
    nothing: ClassVar[str] = "no two of its statements share an element that is safe to hold"

    def _wanted(self, nest: Nest, loop: Loop, around: tuple[Loop, ...], element: Element) -> bool:
        stores = any(access.writes and access.base.kind != "local" for access in tree.accesses(loop.body))
        return stores and len({id(leaf.statement) for _, leaf in element.uses}) > 1

    def apply(self, nest: Nest) -> Nest:
        loop, _ = self.affine_loop(nest, self.loop)
        if not tree.is_innermost(loop):
            raise self.refusal(loop.line, "it is not an innermost loop")
        return self._rewrite(nest, inside=True)
