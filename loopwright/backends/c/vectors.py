"""Writes loops over lanes as arithmetic on GNU vector types, where that means the same.

Left to itself, a compiler picks its own width, and may unroll until the sums no longer fit the registers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from loopwright.analysis.dependences import independent
from loopwright.backends.c.macro_types import takes_vectors, with_casts
from loopwright.frontend.lower.operands import may_be_wider
from loopwright.ir import tree
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Nest, Site, Statement
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Hole, Local, Operand, Reference, Text
from loopwright.ir.types import CType, array_of

_NARROWEST = 16  # bytes
_MOST_VECTORS = 12
_TRAITS = ("vector_size", "aligned", "may_alias")
_ZEROS = ("0", "0.", "0.0", "0.f", "0.0f")


@dataclass(frozen=True, slots=True)
class _Lanes:
    loop: Loop
    body: tuple[Statement, ...]
    element: CType
    count: int
    width: int  # the lanes of one vector
    varying: frozenset[Symbol]  # its own scalars that differ from lane to lane
    fills: tuple[Statement, ...]  # those that give every lane the same value


class Vectors:
    """The loops of a nest that become vector statements, and the variables that become vectors."""

    def __init__(self, nest: Nest) -> None:
        self._site, self._taken = nest.site, nest.site.taken
        self.typedefs: dict[str, str] = {}
        self.arrays: dict[Symbol, CType] = {}
        self.scalars: dict[str, dict[Symbol, CType]] = {}  # by loop: a remainder has them too, as scalars
        self.folded: set[Symbol] = set()  # the arrays that become several vectors
        found = [
            lanes
            for node, around in tree.walk(nest.body)
            if isinstance(node, Loop)
            and (lanes := _lanes(node, nest.site))
            and nest.reordered
            and independent(nest, node, around)
        ]
        parts = {a.base.symbol for each in found for a in tree.accesses(each.body) if not _whole(a, each)}
        for each in found:
            count = each.count // each.width
            self.scalars[each.loop.label] = {scalar: self._type(each) for scalar in each.varying}
            for array in filter(None, {a.base.symbol for a in tree.accesses(each.body)} - parts):
                self.arrays[array] = array_of(self._type(each), count) if count > 1 else self._type(each)
                if count > 1:
                    self.folded.add(array)
        if self.arrays and any(loop.masked for loop in tree.loops(nest.body)):
            raise Refusal(nest.site.line, "one nest cannot have both `vectorize` and `lanes`")
        self.blocks = {each.loop.label: self._blocks(each) for each in found}

    def _type(self, lanes: _Lanes, packed: bool = False) -> CType:
        element, size = lanes.element.declare(""), lanes.element.size
        name = f"{'float' if size == 4 else 'double'}_x{lanes.width}{'_unaligned' if packed else ''}"
        while name in self._taken:
            name += "_"
        whole, each = str(size * lanes.width), str(size)
        if element not in ("float", "double"):  # the number of lanes must hold if its meaning changes
            whole, each = f"{lanes.width} * sizeof({element})", f"sizeof({element})"
        plain = self._taken.isdisjoint(_TRAITS)  # one may be a macro
        sized, aligned, aliasing = (trait if plain else f"__{trait}__" for trait in _TRAITS)
        traits = f"{sized}({whole}), {aligned}({1 if packed else each}), {aliasing}"
        self.typedefs.setdefault(name, f"typedef {element} {name} __attribute__(({traits}));")
        return CType("opaque", name=name)

    def _blocks(self, lanes: _Lanes) -> list[tuple[Statement, ...]]:
        """Each has the loop's scalars to itself. If none differs by lane, one block does for all vectors."""
        firsts = range(0, lanes.count, lanes.width)
        if lanes.varying:
            return [tuple(self._statement(each, lanes, first) for each in lanes.body) for first in firsts]
        statements = (
            self._statement(each, lanes, first)
            for each in lanes.body
            for first in (firsts[:1] if _sets_scalar(each, lanes.loop) else firsts)
        )
        return [tuple(statements)]

    def _statement(self, statement: Statement, lanes: _Lanes, first: int) -> Statement:
        lane, target, text = lanes.loop.var, statement.initialises, statement.text
        writes = (access for access in statement.accesses if access.writes)
        on_vectors = any(each.moves_with(lane) or each.base.symbol in lanes.varying for each in writes)
        if any(statement is fill for fill in lanes.fills) and (value := _value(statement)):
            zero = not value[1:] and isinstance(value[0], Operand) and value[0] in _ZEROS
            each = ("0",) if zero else ((*value, ", ") * lanes.width)[:-1]
            vector = (f"__extension__ ({self._type(lanes).name}){{", *each, "}")
            text = Text(vector if target else (text.pieces[0], " = ", *vector, ";"))
        elif on_vectors:
            text = with_casts(text, lanes.element, self._site)
        if target and target.subscripts:
            text, target = Text((target, " = ", *text.pieces, ";")), None
        stored = {access.reference for access in statement.accesses if access.writes}
        packed = {access.reference for access in statement.accesses if _may_be_misaligned(access)}
        pieces: list[str | Hole] = []
        for piece in text.pieces:
            if isinstance(piece, Local) and piece.symbol in self.arrays:
                pieces += [
                    Local(piece.symbol),
                    f"[{first // lanes.width}]" if piece.symbol in self.folded else "",
                ]
            elif isinstance(piece, Local | Reference) and lane in Text((piece,)).symbols():
                read = (
                    piece.span not in stored if isinstance(piece, Reference) else _only_read(piece, statement)
                )
                moved = self._type(lanes, isinstance(piece, Reference) and piece.span in packed)
                load = (f"*({'const ' if read else ''}{moved.name} *)&", piece)
                # After a `/` the star would open a comment.
                spaced = not pieces or (isinstance(pieces[-1], str) and pieces[-1][-1:] in (" ", "("))
                pieces += load if spaced else ("(", *load, ")")
            elif on_vectors and self._site.type_tests and _needs_cast(piece, statement, lanes):
                pieces += [f"({lanes.element.declare('')})", piece]
            else:
                pieces.append(piece)
        changed = replace(statement, text=Text(tuple(pieces)), initialises=target)
        written = tree.substitute(changed, {lane: Poly.of(first)})
        assert isinstance(written, Statement)
        return written


def vector_lanes(loop: Loop, site: Site) -> int:
    """How many lanes each of its vectors has, given that they are independent; 0 if it stays a loop."""
    lanes = _lanes(loop, site)
    return lanes.width if lanes else 0


def _lanes(loop: Loop, site: Site) -> _Lanes | None:
    body = tuple(node for node in loop.body if isinstance(node, Statement) and not node.text.hidden)
    count = loop.range.trips if loop.lanes and loop.range.first == ZERO and loop.range.step == 1 else None
    element = body[0].uniform if body and len(body) == len(loop.body) and not loop.pragma else None
    if not (element and count):
        return None
    width = math.gcd(count, site.vector_bytes // element.size)
    if width * element.size < _NARROWEST or count > width * _MOST_VECTORS:
        return None
    if any(statement.uniform != element for statement in body) or any(v.type != element for v in loop.locals):
        return None
    if not all(takes_vectors(statement.text, site) for statement in body):
        return None
    varying: set[Symbol] = set()

    def varies(access: Access) -> bool:
        return access.base.symbol in varying or access.moves_with(loop.var)

    for statement in body * len(loop.locals):
        if any(varies(access) for access in statement.accesses if not access.writes):
            varying.update(
                a.base.symbol for a in statement.accesses if a.writes and a.base.symbol in loop.locals
            )
    fills = []
    for statement in body:
        writes = [access for access in statement.accesses if access.writes]
        reads = any(varies(access) for access in statement.accesses if not access.writes)
        if len(writes) != 1 or not all(_in_order(statement, loop.var, element, varying)):
            return None
        if not varies(writes[0]) and writes[0].base.symbol not in loop.locals:
            return None
        # A scalar cannot be assigned to a vector, so it is spelled out for each lane.
        if varies(writes[0]) and not reads:
            if _value(statement) is None:
                return None
            fills.append(statement)
    return _Lanes(loop, body, element, count, width, frozenset(varying), tuple(fills))


def _value(statement: Statement) -> tuple[str | Hole, ...] | None:
    """The right side of an initialiser, or of an assignment that is written plainly."""
    return statement.text.pieces if statement.initialises else statement.text.assigned_value()


def _in_order(statement: Statement, lane: Symbol, element: CType, varying: set[Symbol]) -> Iterator[bool]:
    """Whether all that moves with the lane is a run of elements, spelled out as an operand."""
    operands = [piece for piece in statement.text.pieces if not isinstance(piece, str)]
    spans = {piece.span for piece in operands if isinstance(piece, Reference)}
    runs = set()
    for access in statement.accesses:
        yield access.exact and not access.punned
        if access.moves_with(lane):
            yield access.in_order(lane) and access.type == element
            if access.base.kind == "local":  # a subscript that the user wrote is outside its hole
                yield any(
                    isinstance(hole, Local)
                    and (hole.symbol, hole.subscripts) == (access.base.symbol, access.path)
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


def _whole(access: Access, lanes: _Lanes) -> bool:
    """Whether it is to an array that a step made, with one element for each lane."""
    symbol = access.base.symbol
    fits = symbol is not None and symbol.generated and symbol.type.count == lanes.count
    return fits and access.path == (Poly.of(lanes.loop.var),)


def _may_be_misaligned(access: Access) -> bool:
    """An attribute, a pragma or a flag may pack any struct, and a typedef may lower a number's alignment."""
    member = any(isinstance(step, str) for step in access.path)
    flexible = access.base.kind == "pointer" and not access.base.assignable  # an array at a struct's end
    return member or flexible or access.type.underlying is not None


def _needs_cast(piece: str | Hole, statement: Statement, lanes: _Lanes) -> bool:
    """A scalar that another build may make too wide for the lanes, as `double` is beside `REAL`."""
    if isinstance(piece, Reference):
        types = [access.type for access in statement.accesses if access.reference == piece.span]
    else:
        types = [piece.symbol.type] if isinstance(piece, Local) and piece.symbol not in lanes.varying else []
    return any(may_be_wider(each, lanes.element) for each in types)


def _sets_scalar(statement: Statement, loop: Loop) -> bool:
    return any(access.writes and access.base.symbol in loop.locals for access in statement.accesses)


def _only_read(local: Local, statement: Statement) -> bool:
    return not any(access.writes and access.base.symbol == local.symbol for access in statement.accesses)
