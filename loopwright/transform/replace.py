"""Scalar replacement: keeps an element in a variable, which a compiler cannot do if it fears an alias."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import Placed, may_meet
from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.memory import Access, Base, PathStep, local_base
from loopwright.ir.nest import Loop, Nest, Node, Statement
from loopwright.ir.poly import Symbol
from loopwright.ir.text import Hole, Local, Reference, Text
from loopwright.transform.naming import Namer
from loopwright.transform.step import LoopStep

Key = tuple[Base, tuple[PathStep, ...]]
# Two names in a row, or a name and a star, at the start of a statement in a block.
_DECLARATION = re.compile(r"(?:[{};]|\bfor\s*\(|\*/|//.*)\s*(?!else\b)[A-Za-z_]\w*[\s*]+[A-Za-z_(]")


@dataclass(frozen=True, slots=True)
class Element:
    """One element of memory, with every access to it in a loop."""

    uses: list[tuple[Access, tree.Leaf]]
    text: Text  # as the first use spells it

    @property
    def access(self) -> Access:
        return self.uses[0][0]

    @property
    def key(self) -> Key:
        return _key(self.access)

    @property
    def written(self) -> bool:
        return any(access.writes for access, _ in self.uses)

    @property
    def variable_name(self) -> str:
        access = self.access
        spelled = " ".join([access.base.text, *(step for step in access.path if isinstance(step, str))])
        words = re.findall(r"[A-Za-z_]\w*", spelled, re.ASCII) or ["element"]
        return f"{words[-1]}_{'sum' if access.reduction else 'value'}"

    def set_before_use(self, loop: Loop) -> bool:
        first = self.uses[0][1].statement
        assigns = all(
            access.writes and access.always for access, leaf in self.uses if leaf.statement is first
        )
        return assigns and any(node is first for node in loop.body)

    def load_and_store(self, symbol: Symbol) -> tuple[Statement, Statement]:
        read = replace(self.access, writes=False, conditions=(), always=True, reduction=None)
        own = Access(local_base(symbol), (), False, symbol.type, symbol.name)
        line, spelled = self.uses[0][1].statement.line, Reference(read.reference or (0, 0), self.text)
        load = Statement(line, Text((spelled,)), (read, replace(own, writes=True)), Local(symbol))
        store = Statement(line, Text((spelled, " = ", Local(symbol), ";")), (own, replace(read, writes=True)))
        return load, store


def _key(access: Access) -> Key:
    return access.base, access.path


def _elements(loop: Loop, around: tuple[Loop, ...]) -> Iterator[Element]:
    """Those that are spelled out wherever they are used, and that every iteration uses."""
    grouped: dict[Key, list[tuple[Access, tree.Leaf]]] = {}
    for leaf in tree.leaves([loop], around):
        for access in leaf.statement.accesses:
            grouped.setdefault(_key(access), []).append((access, leaf))
    sure = {(_key(access), access.writes) for node in loop.body for access in _unconditional(node)}
    statements = {id(node) for node, _ in tree.walk(loop.body) if isinstance(node, Statement)}
    for key, uses in grouped.items():
        access, leaf = uses[0]
        # A store that the original might not make could hit read-only memory, or race with another thread.
        certain = (key, any(use.writes for use, _ in uses)) in sure
        plain = all(id(at.statement) in statements and _swappable(use, at.statement) for use, at in uses)
        if certain and plain and (text := _spelling(access, leaf.statement)):
            yield Element(uses, text)


def _swappable(access: Access, statement: Statement) -> bool:
    number = access.type.is_number and access.type.spellable
    located = access.exact and not access.punned and access.base.kind != "local"
    return number and located and access.reference is not None and not statement.text.hidden


def _spelling(access: Access, statement: Statement) -> Text | None:
    """The access's text, if it means the same outside its statement."""
    if any(isinstance(piece, str) and _DECLARATION.search(piece) for piece in statement.text.pieces):
        return None
    for hole in statement.text.holes():
        if isinstance(hole, Reference) and hole.span == access.reference:
            return None if any(isinstance(inner, Local) for inner in hole.text.holes()) else hole.text
    return None


def _unconditional(node: Node) -> list[Access]:
    if isinstance(node, Loop) and node.range.trips:
        return [access for child in node.body for access in _unconditional(child)]
    return [access for access in node.accesses if access.always] if isinstance(node, Statement) else []


def _alone(nest: Nest, element: Element, everything: list[Placed], equal: int) -> bool:
    """No other access reaches the element while the variable stands in for it."""
    mine = replace(element.access, conditions=()), element.uses[0][1].around[:equal]
    return not any(
        (other.writes or element.written) and may_meet(nest, mine, (other, loops), equal)
        for other, loops in everything
        if _key(other) != element.key
    )


@dataclass(frozen=True, slots=True)
class _Replacement(LoopStep):
    nothing: ClassVar[str]

    @abstractmethod
    def _wanted(self, nest: Nest, loop: Loop, around: tuple[Loop, ...], element: Element) -> bool: ...

    def _rewrite(self, nest: Nest, inside: bool) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        leaves = tree.leaves([loop], around)
        placed = {
            (a, id(leaf.around[-1])): (a, leaf.around) for leaf in leaves for a in leaf.statement.accesses
        }
        everything = list(placed.values())
        chosen = [
            element
            for element in _elements(loop, around)
            if self._wanted(nest, loop, around, element)
            and _alone(nest, element, everything, len(around) + inside)
        ]
        if not chosen:
            raise self.refusal(loop.line, self.nothing)
        namer = Namer(nest)
        variables: dict[Key, Symbol] = {}
        loads: list[Node] = []
        stores: list[Node] = []
        for element in chosen:
            symbol = namer.symbol(element.variable_name, element.access.type.writable(), "local")
            variables[element.key] = symbol
            load, store = element.load_and_store(symbol)
            if not (inside and element.set_before_use(loop)):
                loads.append(load)
            if element.written:
                stores.append(store)
        body = tuple(tree.transform(node, lambda old: _swapped(old, variables)) for node in loop.body)
        nest, symbols = replace(nest, reordered=True), tuple(variables.values())
        if inside:
            held = replace(loop, body=(*loads, *body, *stores), locals=loop.locals + symbols)
            return tree.splice(nest, loop.label, [held])
        return tree.splice(nest, loop.label, [*loads, replace(loop, body=body), *stores], symbols)


def _swapped(node: Node, variables: dict[Key, Symbol]) -> Node:
    if not isinstance(node, Statement):
        return node
    spans = {a.reference: variables[_key(a)] for a in node.accesses if _key(a) in variables}
    if not spans:
        return node

    def hole(old: Hole) -> Hole:
        return Local(spans[old.span]) if isinstance(old, Reference) and old.span in spans else old

    def access(old: Access) -> Access:
        symbol = variables.get(_key(old))
        return old if symbol is None else replace(old, base=local_base(symbol), path=(), reference=None)

    return replace(node, text=node.text.map(hole), accesses=tuple(map(access, node.accesses)))


@dataclass(frozen=True, slots=True)
class Replace(_Replacement):
    """for k: c[i] += ...  ->  t = c[i]; for k: t += ...; c[i] = t, for each element updated in place."""

    name: ClassVar[str] = "replace"
    usage: ClassVar[str] = "replace(LOOP)"
    nothing: ClassVar[str] = (
        "it updates no element that stays the same in all its iterations and is safe to hold"
    )

    def _wanted(self, nest: Nest, loop: Loop, around: tuple[Loop, ...], element: Element) -> bool:
        inner = {inner.var for inner in tree.loops([loop])}
        mentioned = element.text.symbols().union(
            *(subscript.symbols for subscript in element.access.subscripts)
        )
        if not element.written or not inner.isdisjoint(mentioned):
            return False
        # If the loop does not run, the element may not exist; unless the code around it uses it too.
        siblings = around[-1].body if around else ()
        if any(a.writes and _key(a) == element.key for node in siblings for a in _unconditional(node)):
            return True
        return Facts(nest.assumptions.conditions).imply(loop.range.span, [outer.range for outer in around])

    def apply(self, nest: Nest) -> Nest:
        loop, _ = self.affine_loop(nest, self.loop)
        if loop.pragma:
            raise self.refusal(loop.line, "the loop is parallel")
        return replace(self._rewrite(nest, inside=False), entered=True)


@dataclass(frozen=True, slots=True)
class Reuse(_Replacement):
    """Loads once, and stores once, each element that several statements of an innermost body share."""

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
