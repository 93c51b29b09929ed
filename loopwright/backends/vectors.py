"""Writes loops over lanes as arithmetic on GNU vector types, where that means the same.

Left to itself a compiler picks its own width, and may unroll the loop around until the sums leave the registers.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from loopwright.analysis.dependences import dependences
from loopwright.ir import tree
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Nest, Statement
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Hole, Local, Reference, Text
from loopwright.ir.types import CType

WIDTHS = (16, 32, 64)  # bytes


@dataclass(frozen=True, slots=True)
class _Lanes:
    loop: Loop
    body: tuple[Statement, ...]
    element: CType
    count: int
    varying: frozenset[Symbol]  # its own scalars that differ from lane to lane


class Vectors:
    """The loops of a nest that become vector statements, and the variables that become vectors."""

    def __init__(self, nest: Nest) -> None:
        self._taken = nest.site.taken
        self.typedefs: dict[str, str] = {}
        self.types: dict[Symbol, CType] = {}
        found = [
            lanes
            for node, around in tree.walk(nest.body)
            if isinstance(node, Loop) and (lanes := _lanes(node)) and _independent(nest, node, around)
        ]
        parts = {a.base.symbol for each in found for a in tree.accesses(each.body) if not _whole(a, each)}
        for each in found:
            arrays = {a.base.symbol for a in tree.accesses(each.body)} - parts
            self.types |= dict.fromkeys(filter(None, (*arrays, *each.varying)), self._type(each))
        self.bodies = {each.loop.label: tuple(self._statement(s, each) for s in each.body) for each in found}

    def _type(self, lanes: _Lanes) -> CType:
        element, size = lanes.element.declare(""), lanes.element.size
        name = f"{'float' if size == 4 else 'double'}_x{lanes.count}"
        while name in self._taken:
            name += "_"
        traits = f"vector_size({size * lanes.count}), aligned({size}), may_alias"
        if not self._taken.isdisjoint({"vector_size", "aligned", "may_alias"}):  # one may be a macro
            traits = re.sub(r"([a-z_]+)", r"__\1__", traits)
        self.typedefs.setdefault(name, f"typedef {element} {name} __attribute__(({traits}));")
        return CType("opaque", name=name)

    def _statement(self, statement: Statement, lanes: _Lanes) -> Statement:
        lane, target, text = lanes.loop.var, statement.initialises, statement.text
        if target and target.subscripts:
            text, target = Text((target, " = ", *text.pieces, ";")), None
        stored = {access.reference for access in statement.accesses if access.writes}
        pieces: list[str | Hole] = []
        for piece in text.pieces:
            if isinstance(piece, Local) and piece.symbol in self.types:
                pieces.append(Local(piece.symbol))
            elif isinstance(piece, Local | Reference) and lane in Text((piece,)).symbols():
                read = piece.span not in stored if isinstance(piece, Reference) else _only_read(piece, statement)
                load = (f"*({'const ' * read}{self._type(lanes).name} *)&", piece)
                # After a `/` the star would open a comment.
                spaced = not pieces or (isinstance(pieces[-1], str) and pieces[-1].endswith((" ", "(")))
                pieces += load if spaced else ("(", *load, ")")
            else:
                pieces.append(piece)
        written = tree.substitute(replace(statement, text=Text(tuple(pieces)), initialises=target), {lane: ZERO})
        assert isinstance(written, Statement)
        return written


def is_vector(loop: Loop) -> bool:
    """Whether it is written as vectors, given that its lanes are independent."""
    return _lanes(loop) is not None


def _lanes(loop: Loop) -> _Lanes | None:
    body = tuple(node for node in loop.body if isinstance(node, Statement) and not node.text.hidden)
    count = loop.range.trips if loop.lanes and loop.range.first == ZERO and loop.range.step == 1 else None
    element = body[0].uniform if body and len(body) == len(loop.body) and not loop.pragma else None
    if not (element and count and element.size * count in WIDTHS):
        return None
    if any(statement.uniform != element for statement in body) or any(v.type != element for v in loop.locals):
        return None
    varying: set[Symbol] = set()

    def varies(access: Access) -> bool:
        return access.base.symbol in varying or any(loop.var in s.symbols for s in access.subscripts)

    for statement in body * len(loop.locals):
        if any(varies(access) for access in statement.accesses if not access.writes):
            varying.update(a.base.symbol for a in statement.accesses if a.writes and a.base.symbol in loop.locals)  # type: ignore[misc]
    for statement in body:
        writes = [access for access in statement.accesses if access.writes]
        reads = any(varies(access) for access in statement.accesses if not access.writes)
        # A scalar cannot be assigned to a vector, nor a vector to a scalar.
        if len(writes) != 1 or varies(writes[0]) != reads or not (reads or writes[0].base.symbol in loop.locals):
            return None
        if not all(_in_order(statement, loop.var, element, varying)):
            return None
    return _Lanes(loop, body, element, count, frozenset(varying))


def _in_order(statement: Statement, lane: Symbol, element: CType, varying: set[Symbol]) -> Iterator[bool]:
    """Whether all that moves with the lane is a run of elements, spelled out as an operand."""
    operands = [piece for piece in statement.text.pieces if not isinstance(piece, str)]
    spans = {piece.span for piece in operands if isinstance(piece, Reference)}
    runs = set()
    for access in statement.accesses:
        yield access.exact and not access.punned
        if any(lane in subscript.symbols for subscript in access.subscripts):
            *outer, last = access.path
            yield isinstance(last, Poly) and last.coefficient(lane) == ONE and access.type == element
            yield not any(isinstance(step, Poly) and lane in step.symbols for step in outer)
            if access.base.kind == "local":  # a subscript that the user wrote is outside its hole
                yield any(
                    isinstance(hole, Local) and (hole.symbol, hole.subscripts) == (access.base.symbol, access.path)
                    for hole in (*operands, statement.initialises)
                )
            else:
                yield access.reference in spans
                runs.add(access.reference)
    for piece in operands:
        if not isinstance(piece, Local):
            mentioned = Text((piece,)).symbols()
            yield mentioned.isdisjoint(varying)
            yield (lane in mentioned) == (isinstance(piece, Reference) and piece.span in runs)


def _independent(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> bool:
    try:
        return nest.reordered and not any(found.carried for found in dependences(nest, loop, around))
    except Refusal:
        return False


def _whole(access: Access, lanes: _Lanes) -> bool:
    """Whether it is to an array that a step made, with one element for each lane."""
    symbol = access.base.symbol
    fits = symbol is not None and symbol.generated and symbol.type.count == lanes.count
    return fits and access.path == (Poly.of(lanes.loop.var),)


def _only_read(local: Local, statement: Statement) -> bool:
    return not any(access.writes and access.base.symbol == local.symbol for access in statement.accesses)
