"""Makes a copy of a variable, and has a loop use the copy in the variable's place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from loopwright.analysis.facts import Facts
from loopwright.analysis.variables import Use, Variable, declared_length, invariant, spans
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.assignments import Location, element_location, local_location
from loopwright.ir.builder import binary
from loopwright.ir.memory import Access, PathStep, local_base
from loopwright.ir.nest import Branch, Buffer, IrregularLoop, Loop, Nest, Node, Statement
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.text import Hole, Local, Reference, Text
from loopwright.ir.types import CType, array_of
from loopwright.transform.memory.elements import array_name, from_address, key_of, spelling
from loopwright.transform.naming import Namer

_PADDING_BYTES = 64  # between two threads' buffers, so that they share no cache line


@dataclass(frozen=True, slots=True)
class Copy:
    variable: Variable
    symbol: Symbol  # a local, or the symbol of `buffer`
    spans: Sequence[tuple[Poly, Poly]] = ()  # the subscripts of the variable that the copy holds
    buffer: Buffer | None = None

    def subscripts(self, path: Sequence[PathStep]) -> tuple[Poly | None, ...]:
        """Those in the copy, for a path into the variable."""
        pairs = zip(path[self.variable.fixed :], self.spans, strict=False)
        return tuple(step - low if isinstance(step, Poly) else None for step, (low, _) in pairs)

    def location(self, path: Sequence[PathStep], line: int) -> Location:
        """The copy of the element at an exact path."""
        local = Local(self.symbol, tuple(filter(None, self.subscripts(path))))
        return local_location(local, self.symbol.type.innermost, line)

    def used_by(self, loop: Loop) -> Loop:
        """The loop with the copy in place of the variable."""
        base, keys = local_base(self.symbol), {key_of(use.access) for use in self.variable.uses}
        if (local := self.variable.access.base.symbol) and not self.variable.access.path:
            body = (tree.substitute(node, {}, {local: Local(self.symbol)}) for node in loop.body)
            loop, keys = replace(loop, body=tuple(body)), {(base, ())}

        def access(old: Access) -> Access:
            path, ctype = self.subscripts(old.path), self.symbol.type.innermost
            return replace(
                old, base=base, path=path, type=ctype, reference=None, array=None, reach=None, flat_path=None
            )

        def respelled(node: Node) -> Node:
            """The header of a loop that is not affine has the accesses for all the loop's text."""
            own = None if isinstance(node, Branch) else tree.own_statement(node)
            mine = [each for each in own.accesses if key_of(each) in keys] if own else []
            elements, arrays = {a.reference: a for a in mine if a.exact}, {a.array: a for a in mine}

            def hole(old: Hole) -> Hole:
                if isinstance(old, Reference) and old.span in arrays:
                    return self._array(arrays[old.span], old)
                element = elements.get(old.span) if isinstance(old, Reference) else None
                return self.location(element.path, 0).spelling if element else old

            return tree.map_holes(node, hole) if mine else node

        def retyped(node: Node) -> Node:
            if not isinstance(node, Statement) or keys.isdisjoint(map(key_of, node.accesses)):
                return node
            mine = {a.reference: a for a in node.accesses if a.reference and key_of(a) in keys}

            def expression(old: ir.Expression) -> ir.Expression:
                if not isinstance(old, ir.Lvalue) or old.use.reference not in mine:
                    return old
                return self._typed(mine[old.use.reference], old)

            accesses = tuple(access(each) if key_of(each) in keys else each for each in node.accesses)
            return replace(node, accesses=accesses, code=node.code.rewritten(expression))

        return replace(
            loop, body=tuple(tree.transform(tree.transform(n, respelled), retyped) for n in loop.body)
        )

    def _array(self, access: Access, old: Reference) -> Hole:
        """The array of the copy to which the user's data-dependent subscripts apply."""
        known = tuple(filter(None, takewhile(bool, self.subscripts(access.path))))
        array, low = Local(self.symbol, known), self.spans[0][0].offset
        return Reference(old.span, Text(("(", array, f" + {-low})"))) if low and not known else array

    def _typed(self, access: Access, old: ir.Lvalue) -> ir.Lvalue:
        path: list[ir.Step] = []
        for at, (step, (low, _)) in enumerate(zip(self.subscripts(access.path), self.spans, strict=True)):
            if step is not None:
                path.append(step)
            elif isinstance(data := old.path[self.variable.fixed + at], Poly | str) or low == ZERO:
                path.append(data - low if isinstance(data, Poly) else data)
            else:
                path.append(binary("-", data, ir.Affine(low)))
        return ir.Lvalue(
            local_base(self.symbol), tuple(path), old.type, ir.Use(old.use.line, self.symbol.name)
        )


def is_replaceable(variable: Variable) -> bool:
    """Whether the loop's text spells out every use of the variable, so that a copy can take its place."""
    return variable.access.type.spellable and all(_is_spelled(use, variable.fixed) for use in variable.uses)


def _is_spelled(use: Use, fixed: int) -> bool:
    access, irregular = use.access, isinstance(use.node, IrregularLoop)
    texts = (
        [t for node, _ in tree.walk([use.node]) for t in tree.texts(node)]
        if irregular
        else [use.statement.text]
    )
    if access.base.symbol and not access.path:
        return not any(
            isinstance(h, Local) and h.symbol is access.base.symbol for t in texts for h in t.hidden
        )
    holes = {hole.span for text in texts for hole in text.holes() if isinstance(hole, Reference)}
    # The copy's subscripts are printed anew, where a name must mean what it does outside the statement.
    named = any(step.symbols for step in takewhile(bool, access.path[fixed:]) if isinstance(step, Poly))
    if named and (irregular or any(text.hidden or text.traits.declares for text in texts)):
        return False
    # A macro may make several accesses of one argument.
    shared = any(
        key_of(other) != key_of(access)
        if other.reference == access.reference
        else from_address(other, access)
        for other in use.statement.accesses
    )
    return not shared and access.reference in holes and (access.exact or access.array in holes)


def location_of(use: Use, **changes: Any) -> Location | None:
    """What an exact use accesses, for a new statement in the loops that its subscripts need."""
    access = replace(use.access, **changes)
    if symbol := access.base.symbol:
        if len(access.subscripts) < len(access.path) or access.flat_path:
            return None
        found = local_location(Local(symbol, access.subscripts), access.type, use.statement.line)
        return replace(found, access=access)
    text = spelling(access, use.statement) if access.path else Text((access.base.text,))
    return element_location(access, text, use.statement) if text else None


def copy_of(
    nest: Nest, variable: Variable, ctype: CType, suffix: str, room: int, namer: Namer, facts: Facts
) -> Copy | None:
    """A copy with elements of this type: a local of at most `room` bytes, or else a buffer.

    None where its size is not known, or it cannot be allocated. Adds to `facts` what keeps the
    subscripts within the copy.
    """
    name = f"{array_name(variable.access)}_{suffix}"
    if not variable.rank:
        return Copy(variable, namer.symbol(name, ctype, "local"))
    if (found := spans(variable, facts)) is None:
        return None
    if variable.indirect and (test := nest.site.char_test):  # a subscript's type may be all that bounds it
        facts.add(Poly.of(invariant(f"({test})", 1)) - 1)
    held = [(ZERO if facts.imply(low) else low, high) for low, high in found]
    counts = [_most(variable, at, high - low + 1) for at, (low, high) in enumerate(held, variable.fixed)]
    if variable.indirect:  # the user's own subscripts stay, so C must be able to apply them to the copy
        shifted = held[0][0].constant is None or any(low != ZERO for low, _ in held[1:])
        if shifted or not all(counts[1:]) or (variable.rank > 1 and held[0][0] != ZERO):
            return None
    size = math.prod((count or 0 for count in counts), start=ctype.size)
    local = 0 < size <= room
    extents = [high - low + 1 for low, high in held]
    for at, count in enumerate(counts):
        if count and (local or (at and variable.indirect)):
            if not facts.add(-extents[at] + count):
                return None
            extents[at] = Poly.of(count)
    if local:
        for extent in reversed(extents):
            ctype = array_of(ctype, extent.offset)
        return Copy(variable, namer.symbol(name, ctype, "local"), held)
    if nest.site.allocator is None:
        return None
    if variable.rank == 1:
        extents[0] += _PADDING_BYTES // ctype.size
    symbol = namer.symbol(f"{array_name(variable.access)}_copies", ctype, "local")
    return Copy(variable, symbol, held, Buffer(symbol, tuple(extents)))


def _most(variable: Variable, at: int, extent: Poly) -> int | None:
    """A constant that the extent does not exceed in this build."""
    macros = {symbol: Poly.of(symbol.value) for symbol in extent.symbols if symbol.value is not None}
    length = declared_length(variable.access, at)
    most = extent.substitute(macros).constant or (length.value if length else None)
    return most if most and most > 0 else None


def guarded_by(nest: Nest, facts: Facts) -> Nest:
    """The nest, with a guard that checks these facts as well as its own assumptions."""
    nest, assumed = replace(nest, reordered=True, entered=True), nest.assumptions
    added = tuple(fact for fact in facts.known if fact not in assumed.conditions)
    if not added:
        return nest
    # Answers that rest on the new facts must not reach the nest's other rewrites.
    cache = {"symbols": assumed.cache.setdefault("symbols", {})}
    return replace(nest, assumptions=replace(assumed, values=assumed.values + added, cache=cache))
