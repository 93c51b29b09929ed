"""Scalar replacement: keeps an array element in a variable, which a compiler cannot do if it fears an alias."""

import re
from abc import abstractmethod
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


@dataclass(frozen=True, slots=True)
class Element:
    """One element of memory, with every access to it in a loop."""

    uses: list[tuple[Access, tree.Leaf]]
    text: Text

    @property
    def access(self) -> Access:
        return self.uses[0][0]

    @property
    def written(self) -> bool:
        return any(access.writes for access, _ in self.uses)


def _elements(loop: Loop, around: tuple[Loop, ...]) -> list[Element]:
    """Those that are spelled out wherever they are used, and that every iteration uses."""
    grouped: dict[Key, list[tuple[Access, tree.Leaf]]] = {}
    for leaf in tree.leaves([loop], around):
        for access in leaf.statement.accesses:
            grouped.setdefault((access.base, access.path), []).append((access, leaf))
    sure = {(a.base, a.path) for node in loop.body for a in _unconditional(node)}
    statements = {id(node) for node, _ in tree.walk(loop.body) if isinstance(node, Statement)}
    found = []
    for key, uses in grouped.items():
        access, leaf = uses[0]
        plain = all(
            a.reference
            and a.exact
            and not a.punned
            and id(at.statement) in statements
            and not at.statement.text.hidden
            for a, at in uses
        )
        if (
            plain
            and key in sure
            and access.base.kind != "local"
            and access.type.is_number
            and access.type.spellable
        ):
            holes = leaf.statement.text.holes()
            spelled = next(
                (h.text for h in holes if isinstance(h, Reference) and h.span == access.reference), None
            )
            if spelled and not any(isinstance(hole, Local) for hole in spelled.holes()):
                found.append(Element(uses, spelled))
    return found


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
        if (other.base, other.path) != (mine[0].base, mine[0].path)
    )


@dataclass(frozen=True, slots=True)
class _Replacement(LoopStep):
    nothing: ClassVar[str]

    @abstractmethod
    def _wanted(self, nest: Nest, loop: Loop, around: tuple[Loop, ...], element: Element) -> bool: ...

    def _rewrite(self, nest: Nest, inside: bool) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        leaves = tree.leaves([loop], around)
        everything = list(
            {
                (a, id(leaf.around[-1])): (a, leaf.around) for leaf in leaves for a in leaf.statement.accesses
            }.values()
        )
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
            access = replace(element.access, conditions=(), always=True, reduction=None)
            stem = re.findall(
                r"[A-Za-z_]\w*",
                " ".join([access.base.text, *(s for s in access.path if isinstance(s, str))]),
                re.ASCII,
            )
            name = f"{stem[-1] if stem else 'element'}_{'sum' if element.access.reduction else 'value'}"
            symbol = variables[access.base, access.path] = namer.symbol(name, access.type.writable(), "local")
            own = Access(local_base(symbol), (), True, symbol.type, symbol.name)
            line, spelled = (
                element.uses[0][1].statement.line,
                Text((Reference(access.reference or (0, 0), element.text),)),
            )
            first = [a for a, leaf in element.uses if leaf.statement is element.uses[0][1].statement]
            direct = any(node is element.uses[0][1].statement for node in loop.body)
            if not (direct and inside and all(a.writes and a.always for a in first)):
                loads.append(Statement(line, spelled, (replace(access, writes=False), own), Local(symbol)))
            if element.written:
                text = Text((*spelled.pieces, " = ", Local(symbol), ";"))
                stores.append(
                    Statement(line, text, (replace(own, writes=False), replace(access, writes=True)))
                )
        body = tuple(tree.transform(node, lambda old: _swapped(old, variables)) for node in loop.body)
        nest, symbols = replace(nest, reordered=True), tuple(variables.values())
        if inside:
            return tree.splice(
                nest, loop.label, [replace(loop, body=(*loads, *body, *stores), locals=loop.locals + symbols)]
            )
        return tree.splice(nest, loop.label, [*loads, replace(loop, body=body), *stores], symbols)


def _swapped(node: Node, variables: dict[Key, Symbol]) -> Node:
    if not isinstance(node, Statement):
        return node
    spans = {a.reference: variables[a.base, a.path] for a in node.accesses if (a.base, a.path) in variables}
    if not spans:
        return node

    def hole(old: Hole) -> Hole:
        return Local(spans[old.span]) if isinstance(old, Reference) and old.span in spans else old

    def access(old: Access) -> Access:
        symbol = variables.get((old.base, old.path))
        return old if symbol is None else replace(old, base=local_base(symbol), path=(), reference=None)

    return replace(node, text=node.text.map(hole), accesses=tuple(map(access, node.accesses)))


@dataclass(frozen=True, slots=True)
class Replace(_Replacement):
    """for k: c[i] += ...  ->  t = c[i]; for k: t += ...; c[i] = t, for each element that the loop updates in place."""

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
        key = element.access.base, element.access.path
        siblings = around[-1].body if around else ()
        if any(a.writes and (a.base, a.path) == key for node in siblings for a in _unconditional(node)):
            return True
        return Facts(nest.assumptions.conditions).imply(
            loop.range.high - loop.range.low, [o.range for o in around]
        )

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
