"""A nest at given sizes, in plain numbers: trip counts, and each reference's strides."""

import math
from dataclasses import dataclass, field

from loopwright.analysis.dependences import independent
from loopwright.backends.c.vectors import vector_lanes
from loopwright.ir import tree
from loopwright.ir.memory import Access, Base
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Nest, Node, Statement
from loopwright.ir.poly import Op, Poly, Symbol, symbols_of
from loopwright.ir.types import CType
from loopwright.measure.inputs.sizes import Values

_UNKNOWN_TRIPS = 16
Factors = tuple[tuple[Symbol, int], ...]


@dataclass(frozen=True, slots=True)
class Reference:
    """One subscript after another, each as the factors of its iterators and a constant."""

    base: Base
    fields: tuple[str, ...]
    factors: tuple[Factors | None, ...]  # None where the subscript is not known
    offsets: tuple[float, ...]
    element: int = field(compare=False)  # bytes from one value of the last subscript to the next
    size: int = field(compare=False)
    floating: bool = field(compare=False)

    def stride(self, var: Symbol) -> float:
        """The stride in bytes; infinite if the iterator moves across rows, or a subscript is unknown."""
        *outer, last = self.factors or [()]
        if last is None or any(row is None or any(s == var for s, _ in row) for row in outer):
            return math.inf
        return sum(abs(factor) * self.element for symbol, factor in last if symbol == var)


@dataclass(slots=True)
class Work:
    uses: list[tuple[Reference, bool]]  # and whether it writes
    operations: tuple[str, ...]
    opaque: bool


@dataclass(slots=True)
class Level:
    loop: Loop | None  # None for the top, or for a loop that is not affine
    trips: float
    work: list[Work] = field(default_factory=list)
    inner: "list[Level]" = field(default_factory=list)
    fixed: bool = False  # the compiler knows its trip count
    copies: int = 1
    vector: int = 0  # the lanes of each vector, where it is written as vectors
    carried: bool = False  # it may overwrite an element that each of its iterations reads

    def references(self) -> list[tuple[Reference, tuple["Level", ...]]]:
        """The references to memory, each with the levels from this one down to its own."""
        used = (ref for work in self.work for ref, _ in work.uses)
        own = [(ref, (self,)) for ref in used if ref.factors or ref.base.kind != "local"]
        return own + [(ref, (self, *path)) for level in self.main for ref, path in level.references()]

    @property
    def main(self) -> "list[Level]":
        """The inner levels but for remainders, which touch little that the loop before them did not."""
        main = [level for level in self.inner if not (level.loop and _is_remainder(level.loop))]
        return main or self.inner


def _is_remainder(loop: Loop) -> bool:
    return ".rest" in loop.label or ".edge" in loop.label


def shape(nest: Nest, values: Values) -> Level:
    top = Level(None, 1)
    _fill(nest, top, nest.body, values, ())
    return top


def _carried(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> bool:
    accesses = [access for access in tree.accesses(loop.body) if access.base.kind != "local"]
    moves = [access.moves_with(loop.var) for access in accesses]
    written = {a.base for a, moving in zip(accesses, moves, strict=True) if a.writes and moving}
    if not any(a.base in written and not moving for a, moving in zip(accesses, moves, strict=True)):
        return False
    return not independent(nest, loop, around)


def _fill(
    nest: Nest, level: Level, nodes: tuple[Node, ...], values: Values, around: tuple[Loop, ...]
) -> None:
    for node in nodes:
        if isinstance(node, Loop):
            bounds = node.range
            first, span = bounds.first.evaluate(values), bounds.span.evaluate(values)
            trips = max(0, span // abs(bounds.step) + 1)
            values[node.var] = first + bounds.step * ((trips - 1) // 2)
            if node.var.generated and trips > 1:  # the last tile is only partly full
                trips = (span + 1) / abs(bounds.step)
            if trips:
                fixed = all(symbol.value is not None for symbol in bounds.span.symbols)
                carried = not node.lanes and tree.is_innermost(node) and _carried(nest, node, around)
                inner = Level(node, trips, fixed=fixed, vector=vector_lanes(node, nest.site), carried=carried)
                level.inner.append(inner)
                _fill(nest, inner, node.body, values, (*around, node))
        elif isinstance(node, IrregularLoop):
            trips = _UNKNOWN_TRIPS if tree.is_innermost(node) else _UNKNOWN_TRIPS**2
            copies = max(inner.copies for inner, _ in tree.walk([node]) if isinstance(inner, IrregularLoop))
            level.inner.append(Level(None, trips, [_work(nest, node.header, values)], copies=copies))
        elif isinstance(node, Branch):
            level.work.append(_work(nest, node.test, values))
            _fill(nest, level, node.body + node.otherwise, values, around)
        else:
            level.work.append(_work(nest, node, values))


def _work(nest: Nest, statement: Statement, values: Values) -> Work:
    extents: dict[Symbol | None, tuple[Poly, ...]] = {
        buffer.symbol: buffer.extents for buffer in nest.buffers
    }
    uses = [
        (_dense(access, lengths, values) if lengths else _reference(access, values), access.writes)
        for access in statement.accesses
        if not access.barrier
        for lengths in [extents.get(access.base.symbol)]
    ]
    opaque = any(access.barrier for access in statement.accesses) or "loop" in statement.operations
    return Work(uses, statement.operations, opaque)


def _dense(access: Access, extents: tuple[Poly, ...], values: Values) -> Reference:
    """A buffer's rows follow each other, so it is one long row."""
    factors: list[tuple[Symbol, int]] = []
    offset, stride = 0.0, 1
    for subscript, extent in zip(reversed(access.subscripts), reversed(extents), strict=True):
        moving, constant = _linear(subscript, values)
        step = atom.operands[1].offset if isinstance(atom := subscript.atom, Op) and atom.kind == "div" else 1
        factors += [(symbol, factor * stride // step) for symbol, factor in moving]
        offset, stride = offset + constant * stride, stride * max(int(extent.evaluate(values)), 1)
    size = access.type.size
    return Reference(access.base, (), (tuple(factors),), (offset,), size, size, access.type.kind != "int")


def _reference(access: Access, values: Values) -> Reference:
    factors: list[Factors | None] = [None] if access.base.kind == "unknown" else []
    offsets = []
    for step in access.path:
        if isinstance(step, Poly):
            moving, offset = _linear(step, values)
            factors.append(moving)
            offsets.append(offset)
        elif step is None:
            factors.append(None)
    fields = tuple(step for step in access.path if isinstance(step, str))
    size = access.type.size or 8
    in_record = bool(access.path) and isinstance(access.path[-1], str)
    element = max(_bytes(access.base.type.element.innermost), size) if in_record else size
    return Reference(
        access.base, fields, tuple(factors), tuple(offsets), element, size, access.type.kind != "int"
    )


def _linear(poly: Poly, values: Values) -> tuple[Factors, float]:
    factors: list[tuple[Symbol, int]] = []
    offset = 0.0
    for monomial, factor in poly.terms.items():
        moving = [
            (symbol, factor) for atom in monomial for symbol in symbols_of(atom) if symbol.role == "iterator"
        ]
        factors += moving
        offset += 0 if moving else Poly({monomial: factor}).evaluate(values) if monomial else factor
    return tuple(factors), offset


def _bytes(ctype: CType) -> int:
    if ctype.kind == "array":
        return min((ctype.count or 1) * _bytes(ctype.element), 64)
    return min(sum(map(_bytes, ctype.fields.values())), 64) or ctype.size or 8
