"""Reads lvalues and pointers as a base with a path."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable, field_path
from loopwright.frontend.c.syntax import AST, is_lvalue
from loopwright.frontend.lower.context import Load, Place, Temporary
from loopwright.frontend.lower.intervals import Intervals
from loopwright.ir.memory import UNKNOWN, Access, Base, PathStep, local_base
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import LONG, OPAQUE, CType, pointer_to

if TYPE_CHECKING:
    from loopwright.frontend.lower.affine_expressions import Values

ANYWHERE = Place(UNKNOWN)
_MAX_FACTOR = 1 << 48  # a larger one in a subscript is an unsigned way of stepping back


def object_base(variable: Variable) -> Base:
    # A global is one object, however many times it is declared.
    key = f"{variable.name}@{'' if variable.storage == 'global' else variable.position}"
    return Base("object", key, variable.name, variable.type, reachable=not variable.private)


def is_fixed(place: Place | None) -> TypeGuard[Place]:
    """Whether it is the same memory in every iteration."""
    if place is None or place.base.kind not in ("object", "pointer"):
        return False
    return all(isinstance(step, str) or (step is not None and step.invariant) for step in place.path)


class Places:
    def __init__(self, values: "Values") -> None:
        self.values, self.context = values, values.context
        self.function, self.syntax = values.function, values.syntax

    def access(self, node: AST, place: Place, writes: bool) -> Access:
        ctype = self.function.type_of(node)
        return Access(
            place.base, place.path, writes, ctype, self.context.spelling(node),
            self.context.conditions, punned=place.punned, partial=place.partial, reach=place.reach,
        )  # fmt: skip

    def place(self, node: AST) -> Place | None:
        """Where an lvalue is; None for one that no other statement can see."""
        match node:
            case c_ast.ID():
                variable = self.function.variables.get(node)
                if variable is None or variable.storage in ("constant", "function"):
                    return None
                if variable not in self.context.meanings:
                    return Place(object_base(variable))
                meaning = self.context.meanings[variable]
                if isinstance(meaning, Symbol) and meaning.role == "local":
                    return Place(local_base(meaning))
                return None
            case c_ast.ArrayRef():
                pointer, index = node.name, node.subscript
                if self.function.type_of(index).target:
                    pointer, index = index, pointer
                if not self.function.type_of(pointer).target:  # a lane of a vector, or not understood
                    return ANYWHERE
                return self._moved(self.pointer(pointer), index, 1)
            case c_ast.UnaryOp(op="*"):
                return self.pointer(node.expr)
            case c_ast.StructRef():
                return self._member(node)
            case c_ast.Constant() | c_ast.CompoundLiteral() | c_ast.FuncCall():
                return None
        return ANYWHERE

    def _member(self, node: AST) -> Place | None:
        record = self.function.type_of(node.name)
        place = self.pointer(node.name) if node.type == "->" else self.place(node.name)
        path = field_path(record.element if node.type == "->" else record, node.field.name)
        if place is None:
            return None
        for owner, member in path:
            if owner.kind == "union":
                return replace(place, punned=True, partial=True)
            place = _extended(place, member)
        return place if path else replace(place, punned=True, partial=True)

    def pointer(self, node: AST) -> Place | None:
        """What a pointer or array points at."""
        ctype = self.function.type_of(node)
        if self.context.may_be_macro(node):
            return ANYWHERE
        short = ctype.kind == "array" and ctype.length in (None, "0", "1")
        if short and isinstance(node, c_ast.StructRef) and self.function.root(node) is None:
            ctype = pointer_to(ctype.element)  # a flexible member reaches beyond its struct
        elif ctype.kind == "array":
            place = self.place(node)
            return place and _extended(place, ZERO)
        match node:
            case c_ast.ID() if variable := self.function.variables.get(node):
                meaning = self.context.meanings.get(variable)
                if isinstance(meaning, Temporary) and isinstance(meaning.value, Place):
                    return meaning.value
            case c_ast.BinaryOp(op="+" | "-") if not self.context.origins.cuts_macro(
                *self.syntax.extent(node)
            ):
                first = bool(self.function.type_of(node.left).target)
                pointer, index = (node.left, node.right) if first else (node.right, node.left)
                return self._moved(self.pointer(pointer), index, 1 if node.op == "+" else -1)
            case c_ast.UnaryOp() if node in self.context.steps:
                return self.pointer(node.expr)
            case c_ast.UnaryOp(op="&"):
                # `&a[0][0]` is how people get a flat view of every row, so it stands as its own pointer.
                place = self.place(node.expr)
                if place is None or len(place.path) < 2 or not is_fixed(place):
                    return place
            case c_ast.Cast() if _same_elements(ctype, self.function.type_of(node.expr)):
                return self.pointer(node.expr)
            case c_ast.ArrayRef() if rows := self._row(node):
                return rows
            case c_ast.FuncCall() if returned := self.values.calls.pointer(node):
                return returned
        text = (
            self.values.invariants.text(node, self.values.invariants.macro(node))
            if ctype.kind == "pointer"
            else None
        )
        if text is None or not is_sized(ctype.element):
            return ANYWHERE
        variable = self.function.variables.get(node)
        parameter = bool(
            variable and variable.storage == "parameter" and variable.private and not variable.writes
        )
        key = self.values.invariants.key(node, text)
        assignable = is_lvalue(node) and self.function.type_of(node).kind == "pointer"
        return Place(Base("pointer", key, text, ctype, parameter=parameter, assignable=assignable), (ZERO,))

    def _row(self, node: AST) -> Place | None:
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
        if self.function.type_of(node).volatile or not is_sized(self.function.type_of(node).element):
            return None
        self.context.loads.append(Load(self.access(node, table, writes=False), base, self.context.ranges))
        return Place(base, (row, ZERO))

    def _moved(self, place: Place | None, index: AST, sign: int) -> Place | None:
        if place is None or place.base is UNKNOWN or place.partial:
            return place
        value = self.values.integer(index)
        last = place.path[-1] if place.path else ""
        if isinstance(last, str):  # `&x`, which is no array's element
            return place if value and value.poly == ZERO else ANYWHERE
        if value is None or last is None or any(abs(f) > _MAX_FACTOR for f in value.poly.terms.values()):
            unknown = place.at((*place.path[:-1], None))
            return unknown if place.path[1:] else replace(unknown, reach=self._reach(last, index, sign))
        # Addresses wrap just as 64-bit subscripts do.
        wide = value.type.size == LONG.size
        offset = value.poly if wide else self.values.unwrap(value, self.syntax.extent(index))
        return place.at((*place.path[:-1], last + offset * sign))

    def _reach(self, start: Poly | None, index: AST, sign: int) -> tuple[Poly, Poly] | None:
        extent = self.syntax.extent(index)
        if start is None or ("reach", extent) in self.context.demoted or self.function.assigned(*extent):
            return None
        found = Intervals(self.values).of(index).times(Poly.of(sign))
        if found.low is None or found.high is None:
            return None
        for need in found.needs:
            self.context.require(need, ("reach", extent))
        return start + found.low, start + found.high


def _extended(place: Place, step: PathStep) -> Place:
    return place if place.partial or place.base is UNKNOWN else place.at((*place.path, step))


def alike(left: CType, right: CType, one_scope: bool = False) -> bool:
    """Whether two types are sure to be laid out the same. Only in one scope does `[n]` mean one length."""
    if left != right or left.length != right.length:
        return False
    if not one_scope and (left.fields is OPAQUE.fields or (left.kind == "array" and left.count is None)):
        return False
    if left.target and right.target:
        return alike(left.target, right.target, one_scope)
    return left.is_number or left.fields is right.fields


def _same_elements(left: CType, right: CType) -> bool:
    return left.element.is_number and left.element == right.element and not left.element.volatile


def is_sized(ctype: CType) -> bool:
    incomplete = ctype.kind in ("struct", "union") and not ctype.fields
    return (
        not incomplete
        and ctype.kind not in ("void", "function")
        and (ctype.kind != "array" or bool(ctype.length))
    )
