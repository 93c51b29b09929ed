"""Loads fields, globals and row pointers once, where a compiler must fear that a store changes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.analysis.dependences import may_meet
from loopwright.analysis.facts import Facts
from loopwright.frontend.source.edits import unused_name
from loopwright.ir import tree
from loopwright.ir.memory import Access, Base
from loopwright.ir.nest import Branch, Loop, Nest, Node, Statement
from loopwright.ir.poly import Symbol
from loopwright.ir.text import Derived, Hole, Reference, Text
from loopwright.ir.types import CType
from loopwright.transform.memory.elements import array_name, last_name, spelling
from loopwright.transform.step import LoopStep


@dataclass(frozen=True, slots=True)
class Hold(LoopStep):
    """for i < d->n: d->out[i] = d->gain  ->  n = d->n; out = d->out; gain = d->gain; for i < n: out[i] = gain

    A store of a byte may alias anything, so a compiler loads those fields again after each, and makes no
    vectors. The step is legal where the guard shows that no store of the nest reaches what is held, and the
    original is sure to read it or another field of its struct. Only the spelling changes: what is held
    becomes a temporary, which is declared before the loops that it does not depend on.
    """

    name: ClassVar[str] = "hold"
    usage: ClassVar[str] = "hold(LOOP)"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        if barrier := next((access for access in tree.accesses(nest.body) if access.barrier), None):
            raise self.refusal(loop.line, barrier.text)
        if nest.site.has_pragma:  # its clauses may list every variable that the loop uses
            raise self.refusal(loop.line, "the nest has a `#pragma omp` of its own")
        holder = _Holder(nest)
        new = holder.node(loop, around)
        for inner in tree.loops([loop]):
            for symbol in sorted(inner.range.symbols, key=lambda symbol: symbol.key):
                holder.parameter(symbol.name)
        if tuple(holder.held) == nest.held:
            raise self.refusal(loop.line, "it loads nothing fixed that only a guard keeps from its stores")
        return replace(
            tree.splice(nest, loop.label, [new]), held=tuple(holder.held), reordered=True, entered=True
        )


class _Holder:
    def __init__(self, nest: Nest) -> None:
        self._nest, self._facts = nest, Facts(nest.assumptions.conditions)
        self._guarded = {extent.base for pair in nest.assumptions.apart for extent in pair}
        self._stores = [
            (access, leaf.around)
            for leaf in tree.leaves(nest.body)
            for access in leaf.statement.accesses
            if access.writes
        ]
        self._reached = set(map(_record, self._sure(nest.body, ())))
        self.held = dict.fromkeys(nest.held)

    def node(self, node: Node, around: tuple[Loop, ...]) -> Node:
        def each(nodes: Sequence[Node], loops: tuple[Loop, ...] = around) -> tuple[Node, ...]:
            return tuple(self.node(child, loops) for child in nodes)

        if isinstance(node, Loop):
            return node if node.masked else replace(node, body=each(node.body, (*around, node)))
        if isinstance(node, Branch):
            return Branch(self._statement(node.test, around), each(node.body), each(node.otherwise))
        return self._statement(node, around) if isinstance(node, Statement) else node

    def _statement(self, statement: Statement, around: tuple[Loop, ...]) -> Statement:
        if statement.text.hidden:
            return statement
        wanted = {
            access.reference: access
            for access in statement.accesses
            if self._may_hold(access, around) and spelling(access, statement)
        }

        def in_temporary(old: Hole) -> Hole:
            text = old.text.pieces[0] if isinstance(old, Reference) else None
            whole = isinstance(old, Reference) and isinstance(text, str) and not old.text.pieces[1:]
            return (self.parameter(str(text)) or old) if whole else old

        def hole(old: Hole) -> Hole:
            if isinstance(old, Derived) and old not in self.held:
                return replace(old, text=old.text.map(in_temporary))
            if not isinstance(old, Reference) or (access := wanted.get(old.span)) is None:
                return old
            if old.text.pieces[0] in self.held and not old.text.pieces[1:]:
                return old
            name = array_name(access) + ("_row" if any(not s.invariant for s in access.subscripts) else "")
            return Reference(old.span, Text((self._temporary(name, access.type, old.text),)))

        return replace(statement, text=statement.text.map(hole))

    def parameter(self, text: str) -> Derived | None:
        """A bound or a stride that is loaded. The guard protects each, and may evaluate it."""
        symbol = self._nest.parameters.get(text)
        if symbol is None or not (self._nest.assumptions.always_apart and self._is_loaded(symbol)):
            return None
        return self._temporary(last_name(text), symbol.type, Text((text,)))

    def _is_loaded(self, symbol: Symbol) -> bool:
        in_memory = any(base.kind == "object" and base.text == symbol.name for base in self._guarded)
        return bool(symbol.lvalue) and symbol.type.spellable and (in_memory or not symbol.name.isidentifier())

    def _temporary(self, name: str, ctype: CType, text: Text) -> Derived:
        within = frozenset[str]().union(*(each.within for each in text.holes() if isinstance(each, Derived)))
        held = Derived(unused_name(f"held_{name}", self._nest.site.taken), ctype.writable(), text, within)
        self.held[held] = None
        return held

    def _may_hold(self, access: Access, around: tuple[Loop, ...]) -> bool:
        ctype, fixed = access.type, all(subscript.invariant for subscript in access.subscripts)
        pointer = ctype.kind == "pointer" and ctype.element.kind != "array" and not ctype.element.volatile
        if access.writes or access.base not in self._guarded or not access.exact or access.punned:
            return False
        if not (ctype.spellable and (pointer or (fixed and ctype.is_number))):
            return False
        if fixed:
            safe = _record(access) in self._reached or (access.base.kind, access.subscripts) == ("object", ())
        else:
            safe = access.always and not access.moves_with(around[-1].var) and self._all_run(around)
        mine = replace(access, conditions=()), around
        return safe and not any(may_meet(self._nest, mine, store, 0) for store in self._stores)

    def _all_run(self, loops: Sequence[Loop]) -> bool:
        ranges = [loop.range for loop in loops]
        return all(self._facts.imply(bounds.span, ranges[:at]) for at, bounds in enumerate(ranges))

    def _sure(self, nodes: Sequence[Node], around: tuple[Loop, ...]) -> Iterator[Access]:
        for node in nodes:
            if isinstance(node, Loop) and self._all_run((*around, node)):
                yield from self._sure(node.body, (*around, node))
            elif own := tree.own_statement(node):
                yield from (access for access in own.accesses if access.always and access.exact)


def _record(access: Access) -> tuple[Base, tuple[object, ...]]:
    """The element or struct of which an access takes a field."""
    path = access.path
    while path and isinstance(path[-1], str):
        path = path[:-1]
    return access.base, path
