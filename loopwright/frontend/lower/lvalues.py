"""Reads lvalues and pointers as a base with a path."""

from dataclasses import replace

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Load, Place, Temporary, is_fixed, object_base
from loopwright.frontend.lower.intervals import Intervals
from loopwright.frontend.lower.reader import Reader
from loopwright.frontend.lower.variables import field_path
from loopwright.ir.memory import UNKNOWN, Base, PathStep, local_base
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import LONG, CType, is_sized, pointer_to

ANYWHERE = Place(UNKNOWN)
_MAX_FACTOR = 1 << 48  # a larger one in a subscript is an unsigned way of stepping back


class Lvalues(Reader):
    def place(self, node: s.Expression) -> Place | None:
        match node:
            case s.Name():
                variable = s.variable_of(node)
                if variable is None or variable.storage in ("constant", "function"):
                    return None
                if variable not in self.context.meanings:
                    return Place(object_base(variable))
                meaning = self.context.meanings[variable]
                if isinstance(meaning, Symbol) and meaning.role == "local":
                    return Place(local_base(meaning))
                return None
            case s.Subscript():
                if not node.array.type.target:  # a lane of a vector, or not understood
                    return ANYWHERE
                return self._moved(self.pointer(node.array), node.index, 1)
            case s.Dereference():
                return self.pointer(node.pointer)
            case s.Member():
                return self._member(node)
            case s.Literal() | s.CompoundLiteral() | s.Call():
                return None
        return ANYWHERE

    def _member(self, node: s.Member) -> Place | None:
        record = node.record.type
        place = self.pointer(node.record) if node.arrow else self.place(node.record)
        path = field_path(record.element if node.arrow else record, node.field)
        if place is None:
            return None
        for owner, member in path:
            if owner.kind == "union":
                return replace(place, punned=True, partial=True)
            place = _extended(place, member)
        return place if path else replace(place, punned=True, partial=True)

    def pointer(self, node: s.Expression) -> Place | None:
        ctype = node.type
        if self.context.may_be_macro(node):
            return ANYWHERE
        short = ctype.kind == "array" and ctype.length in (None, "0", "1")
        if short and isinstance(node, s.Member) and s.root(node) is None:
            ctype = pointer_to(ctype.element)  # a flexible member reaches beyond its struct
        elif ctype.kind == "array":
            place = self.place(node)
            return place and _extended(place, ZERO)
        match node:
            case s.Name() if variable := s.variable_of(node):
                meaning = self.context.meanings.get(variable)
                if isinstance(meaning, Temporary) and isinstance(meaning.value, Place):
                    return meaning.value
            case s.Binary(operator="+" | "-") if not self.context.origins.cuts_macro(*node.extent):
                first = bool(node.left.type.target)
                pointer, index = (node.left, node.right) if first else (node.right, node.left)
                return self._moved(self.pointer(pointer), index, 1 if node.operator == "+" else -1)
            case s.Increment() if node in self.context.steps:
                return self.pointer(node.target)
            case s.AddressOf():
                # `&a[0][0]` is how people get a flat view of every row, so it stands as its own pointer.
                place = self.place(node.operand)
                if place is None or len(place.path) < 2 or not is_fixed(place):
                    return place
            case s.Conversion() if _same_elements(ctype, node.operand.type):
                return self.pointer(node.operand)
            case s.Subscript() if rows := self._row(node):
                return rows
            case s.Call() if returned := self.returned_pointer(node):
                return returned
        text = self.invariant_text(node, self.macro(node)) if ctype.kind == "pointer" else None
        if text is None or not is_sized(ctype.element):
            return ANYWHERE
        variable = s.variable_of(node)
        parameter = bool(
            variable and variable.storage == "parameter" and variable.private and not variable.writes
        )
        key = self.context.key(node, text)
        assignable = isinstance(node, s.Lvalue) and node.type.kind == "pointer"
        return Place(Base("pointer", key, text, ctype, parameter=parameter, assignable=assignable), (ZERO,))

    def _row(self, node: s.Expression) -> Place | None:
        table = self.place(node)
        if table is None or table.base.kind not in ("object", "pointer") or len(table.path) != 1:
            return None
        base = Base("rows", f"{table.base.key}[]", table.base.text, table.base.type)
        row = table.path[0]
        followed = (isinstance(row, Poly) and row.affine) or (
            self.context.for_gpu and not isinstance(row, str)
        )
        if not followed or base in self.context.demoted or table.partial:
            return None
        if node.type.volatile or not is_sized(node.type.element):
            return None
        self.context.loads.append(
            Load(self.context.access(node, table, writes=False), base, self.context.ranges)
        )
        return Place(base, (row, ZERO))

    def _moved(self, place: Place | None, index: s.Expression, sign: int) -> Place | None:
        if place is None or place.base is UNKNOWN or place.partial:
            return place
        value = self.integer(index)
        last = place.path[-1] if place.path else ""
        if isinstance(last, str):  # `&x`, which is no array's element
            return place if value and value.poly == ZERO else ANYWHERE
        if value is None or last is None or any(abs(f) > _MAX_FACTOR for f in value.poly.terms.values()):
            unknown = place.at((*place.path[:-1], None))
            if place.path[1:] or (reach := self._reach(last, index, sign, counters=False)):
                return unknown if place.path[1:] else replace(unknown, reach=reach, counted=False)
            return replace(unknown, reach=self._reach(last, index, sign, counters=True), counted=True)
        # Addresses wrap just as 64-bit subscripts do.
        wide = value.type.size == LONG.size
        offset = value.poly if wide else self.unwrap(value, index.extent)
        return place.at((*place.path[:-1], last + offset * sign))

    def _reach(
        self, start: Poly | None, index: s.Expression, sign: int, counters: bool
    ) -> tuple[Poly, Poly] | None:
        extent = index.extent
        if start is None or ("reach", extent) in self.context.demoted or self.function.assigned(*extent):
            return None
        found = Intervals(self, counters).of(index).times(Poly.of(sign))
        if found.low is None or found.high is None:
            return None
        for need in found.needs:
            self.context.require(need, ("reach", extent))
        return start + found.low, start + found.high


def _extended(place: Place, step: PathStep) -> Place:
    return place if place.partial or place.base is UNKNOWN else place.at((*place.path, step))


def _same_elements(left: CType, right: CType) -> bool:
    return left.element.is_number and left.element == right.element and not left.element.volatile
