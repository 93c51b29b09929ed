"""The accumulators that threads can each keep a part of."""

from dataclasses import dataclass, replace

from loopwright.analysis.dependences import Dependence, may_conflict, may_meet, placed_accesses
from loopwright.ir import tree
from loopwright.ir.memory import Access, local_base
from loopwright.ir.nest import Loop, Nest, Node, Statement
from loopwright.ir.poly import Symbol
from loopwright.ir.text import Local, Reference, Text
from loopwright.ir.types import UNSIGNED, UNSIGNED_LONG, CType
from loopwright.transform.memory.elements import (
    array_name,
    is_replaceable,
    key_of,
    replace_elements,
    spelling,
)
from loopwright.transform.naming import Namer


@dataclass(frozen=True, slots=True)
class Accumulator:
    """A variable or element that a loop only updates, and with one operator."""

    access: Access
    operator: str
    uses: tuple[tuple[Access, Statement], ...]

    @property
    def floating(self) -> bool:
        return self.access.type.kind == "float"

    @property
    def named(self) -> bool:
        base = self.access.base
        plain = base.kind == "object" and not base.reachable and base.text.isidentifier()
        return not self.access.path and (plain or base.kind == "local")

    @property
    def clause(self) -> str | None:
        """OpenMP reduces a variable by name, and joins the parts in its type, where a sum could overflow.

        A local is named only when it is printed, so its key stands in for it.
        """
        base, wraps = self.access.base, self.floating or not self.access.type.promoted.signed
        if not self.named or not (wraps or self.operator not in ("+", "*")):
            return None
        return f"reduction({self.operator} : {f'@{base.key}@' if base.symbol else base.text})"


def accumulator(nest: Nest, loop: Loop, around: tuple[Loop, ...], found: Dependence) -> Accumulator | None:
    """What a dependence is the update of; None where its order matters."""
    access, key = found.source.access, key_of(found.source.access)
    operator = access.reduction or access.gathers
    moving = {inner.var for inner in tree.loops([loop])}
    if operator is None or key_of(found.sink.access) != key or not access.exact:
        return None
    if any(map(access.moves_with, moving)) or (access.type.kind == "float" and not nest.reassociate):
        return None
    statements = (leaf.statement for leaf in tree.leaves(loop.body))
    uses = tuple((use, each) for each in statements for use in each.accesses if key_of(use) == key)
    if any(
        (use.reduction or use.gathers, use.type, use.punned) != (operator, access.type, False)
        for use, _ in uses
    ):
        return None
    mine = replace(access, writes=True, conditions=()), around
    others = (placed for placed in placed_accesses(loop, around) if key_of(placed[0]) != key)
    if any(may_conflict(nest, mine[0], o[0]) and may_meet(nest, mine, o, len(around)) for o in others):
        return None
    return Accumulator(access, operator, uses)


def spelled(each: Accumulator, loop: Loop) -> Text | None:
    """How to name it after the loop; None where the loop cannot be given a variable in its place."""
    access, statement = each.uses[0]
    if each.operator in ("min", "max"):
        return None
    if variable := access.base.symbol:
        holes = (
            hole for node, _ in tree.walk(loop.body) for text in tree.texts(node) for hole in text.hidden
        )
        hidden = any(isinstance(hole, Local) and hole.symbol is variable for hole in holes)
        return None if hidden or access.path else Text((Local(variable),))
    # The header of a loop that is not affine has its body's accesses, but not their text.
    statements = {id(node) for node, _ in tree.walk(loop.body) if isinstance(node, Statement)}
    if not all(id(at) in statements and is_replaceable(use, at) for use, at in each.uses):
        return None
    text = Text((access.base.text,)) if each.named else spelling(access, statement)
    if text is None or not all(spelling(*use) or each.named for use in each.uses):
        return None
    inside = not text.symbols().isdisjoint(inner.var for inner in tree.loops([loop]))
    return None if inside else Text((Reference(access.reference or (0, 0), text),))


def with_parts(nest: Nest, loop: Loop, wholes: list[tuple[Accumulator, Text]]) -> Nest:
    """for i: s += e  ->  part = 0; for i: part += e; s += part

    An integer's part is unsigned, so it may wrap where the whole does not, and the whole is still exact.
    """
    namer, body = Namer(nest), loop.body
    parts: list[Symbol] = []
    starts: list[Node] = []
    joins: list[Node] = []
    for each, text in wholes:
        part = namer.symbol(f"{array_name(each.access)}_part", _part_type(each), "local")
        body = tuple(_moved(node, each, part) for node in body)
        start, join = _start_and_join(loop.line, each, text, part)
        parts, starts, joins = [*parts, part], [*starts, start], [*joins, join]
    if any(not each.floating and each.access.type.signed for each, _ in wholes):
        nest = replace(nest, unsigned_parts=True)
    return tree.splice(nest, loop.label, [*starts, replace(loop, body=body), *joins], tuple(parts))


def _part_type(each: Accumulator) -> CType:
    ctype = each.access.type
    return ctype.writable() if each.floating else UNSIGNED_LONG if ctype.size > UNSIGNED.size else UNSIGNED


def _moved(node: Node, each: Accumulator, part: Symbol) -> Node:
    def retyped(old: Access) -> Access:
        own = old.base.symbol is part
        return replace(old, type=part.type, reduction=each.operator, gathers=None) if own else old

    def change(old: Node) -> Node:
        new = replace_elements(old, {} if variable else {key_of(each.access): Local(part)})
        return replace(new, accesses=tuple(map(retyped, new.accesses))) if isinstance(new, Statement) else new

    variable = each.access.base.symbol
    return tree.transform(tree.substitute(node, {}, {variable: Local(part)}) if variable else node, change)


def _start_and_join(line: int, each: Accumulator, text: Text, part: Symbol) -> tuple[Statement, Statement]:
    neutral = {"*": "1", "&": "~0ul" if part.type == UNSIGNED_LONG else "~0u"}.get(each.operator, "0")
    read = Access(local_base(part), (), False, part.type, part.name)
    start = Statement(line, Text((neutral,)), (replace(read, writes=True),), Local(part))
    whole = replace(each.access, conditions=(), always=each.named, reduction=each.operator, gathers=None)
    whole = replace(whole, reference=each.uses[0][0].reference)  # the one that `text` spells
    # Memory that the loop never came to update may not be there, or not be the caller's to write.
    test = () if each.named else ("if (", Local(part), f" != {neutral}) ")
    pieces = (*test, *text.pieces, f" {each.operator}= ", Local(part), ";")
    touched = read, replace(whole, writes=False), replace(whole, writes=True)
    return start, Statement(line, Text(pieces), touched, None, (each.operator,))
