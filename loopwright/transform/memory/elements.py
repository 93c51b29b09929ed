"""Finds the array elements that a loop names in its text, and that a variable or a buffer could replace."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from loopwright.analysis.reductions import common_operator
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.assignments import (
    assignment,
    copying,
    element_location,
    initialisation,
    local_location,
    local_lvalue,
)
from loopwright.ir.memory import UNKNOWN, Access, Base, PathStep, local_base
from loopwright.ir.nest import Loop, Node, Statement
from loopwright.ir.poly import Symbol
from loopwright.ir.text import Hole, Local, Reference, Text
from loopwright.ir.time_limits import checkpoint

Key = tuple[Base, tuple[PathStep, ...]]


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
        return key_of(self.access)

    @property
    def written(self) -> bool:
        return any(access.writes for access, _ in self.uses)

    @property
    def variable_name(self) -> str:
        return f"{array_name(self.access)}_{'sum' if common_operator([self.access]) else 'value'}"

    def set_before_use(self, loop: Loop) -> bool:
        first = self.uses[0][1].statement
        assigns = all(
            access.writes and access.always for access, leaf in self.uses if leaf.statement is first
        )
        return assigns and any(node is first for node in loop.body)

    def load_and_store(self, symbol: Symbol) -> tuple[Statement, Statement]:
        read = replace(self.access, writes=False, conditions=(), always=True, reduction_operator=None)
        first = self.uses[0][1].statement
        element, own = (
            element_location(read, self.text, first),
            local_location(Local(symbol), symbol.type, first.line),
        )
        load, store = initialisation(first.line, own, element), assignment(first.line, element, own)
        return copying(load, symbol.type), copying(store, symbol.type)


def key_of(access: Access) -> Key:
    return access.base, access.path


def elements(loop: Loop, around: tuple[Loop, ...]) -> Iterator[Element]:
    """The elements that every iteration uses, and whose every use can be replaced."""
    grouped: dict[Key, list[tuple[Access, tree.Leaf]]] = {}
    for leaf in tree.leaves([loop], around):
        for access in leaf.statement.accesses:
            grouped.setdefault(key_of(access), []).append((access, leaf))
    sure = {(key_of(access), access.writes) for node in loop.body for access in unconditional_accesses(node)}
    statements = {id(node) for node, _ in tree.walk(loop.body) if isinstance(node, Statement)}
    for key, uses in grouped.items():
        access, leaf = uses[0]
        # A store that the original might not make could hit read-only memory, or race with another thread.
        certain = (key, any(use.writes for use, _ in uses)) in sure
        plain = all(id(at.statement) in statements and is_replaceable(use, at.statement) for use, at in uses)
        if certain and plain and (text := spelling(access, leaf.statement)):
            yield Element(uses, text)


def is_replaceable(access: Access, statement: Statement) -> bool:
    number = access.type.is_number and access.type.spellable
    located = access.exact and not access.punned and access.base.kind != "local"
    return number and located and access.reference is not None and not statement.text.hidden


def spelling(access: Access, statement: Statement) -> Text | None:
    """The access's text, if it means the same outside its statement."""
    checkpoint()
    if statement.text.traits.declares or any(from_address(other, access) for other in statement.accesses):
        return None
    for hole in statement.text.holes():
        if isinstance(hole, Reference) and hole.span == access.reference:
            return None if any(isinstance(inner, Local) for inner in hole.text.holes()) else hole.text
    return None


def from_address(other: Access, access: Access) -> bool:
    """Whether a macro that is given `access` may make the other of it, as `(&x)[1]` or `helper(&x)` does."""
    if other.base not in (access.base, UNKNOWN) or other.reference == access.reference or other.barrier:
        return False
    if other.reference is None or access.reference is None:
        return True
    return other.reference[0] <= access.reference[0] and access.reference[1] <= other.reference[1]


def unconditional_accesses(node: Node) -> list[Access]:
    if isinstance(node, Loop) and node.range.trips:
        return [access for child in node.body for access in unconditional_accesses(child)]
    return [access for access in node.accesses if access.always] if isinstance(node, Statement) else []


def array_name(access: Access) -> str:
    """The last name in an access: `weights` for `layer->weights[i]`."""
    return last_name(" ".join([access.base.text, *(step for step in access.path if isinstance(step, str))]))


def last_name(spelled: str) -> str:
    words: list[str] = re.findall(r"[A-Za-z_]\w*", spelled, re.ASCII)
    return words[-1] if words else "element"


def replace_elements(node: Node, homes: Mapping[Key, Local]) -> Node:
    """A statement with variables in place of these elements."""
    if not isinstance(node, Statement):
        return node
    spans = {a.reference: homes[key_of(a)] for a in node.accesses if key_of(a) in homes}
    if not spans:
        return node

    def hole(old: Hole) -> Hole:
        return spans.get(old.span, old) if isinstance(old, Reference) else old

    def access(old: Access) -> Access:
        home = homes.get(key_of(old))
        return (
            replace(old, base=local_base(home.symbol), path=home.subscripts, reference=None) if home else old
        )

    def expression(old: ir.Expression) -> ir.Expression:
        if isinstance(old, ir.Lvalue) and (home := spans.get(old.use.reference)):
            return local_lvalue(home, old.type, old.use.line)
        return old

    text, code = node.text.map(hole), node.code.rewritten(expression)
    return replace(node, text=text, accesses=tuple(map(access, node.accesses)), code=code)
