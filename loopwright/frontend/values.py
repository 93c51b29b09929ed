"""Reads expressions as polynomials, and lvalues as a base with a path."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Literal

from pycparser import c_ast

from loopwright.frontend.constants import estimate, literal
from loopwright.frontend.context import Context, Load, Place, Temporary, Value
from loopwright.frontend.declarations import Variable, field_path
from loopwright.frontend.function import COMPARISONS
from loopwright.frontend.syntax import AST, INCREMENTS
from loopwright.ir.memory import UNKNOWN, Access, Base, PathStep, local_base
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.types import LONG, CType, common_type, pointer_to

ANYWHERE = Place(UNKNOWN)
_MAX_TERMS = 64
_MAX_FACTOR = 1 << 48  # a larger one in a subscript is an unsigned way of stepping back
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_POSTFIX = (c_ast.ID, c_ast.Constant, c_ast.ArrayRef, c_ast.StructRef, c_ast.FuncCall)


def object_base(variable: Variable) -> Base:
    # A global is one object, however many times it is declared.
    key = f"{variable.name}@{'' if variable.storage == 'global' else variable.position}"
    return Base("object", key, variable.name, variable.type, reachable=not variable.private)


class Values:
    def __init__(self, context: Context) -> None:
        self.context, self.function, self.syntax = context, context.function, context.function.syntax

    def integer(self, node: AST) -> Value | None:
        ctype = self.function.type_of(node)
        if ctype.kind != "int" or ctype.volatile:
            return None
        extent = self.syntax.extent(node)
        if extent in self.context.demoted or self.context.origins.cuts_macro(*extent):
            return None
        named = self._macro(node)
        value = (self._parameter(node, named) if named else None) or self._polynomial(node, ctype)
        return value if value and len(value.poly.terms) <= _MAX_TERMS else self._parameter(node, None)

    def exact(self, node: AST, ctype: CType | None = None) -> Poly | None:
        """The value, converted to a type if one is given; that nothing wraps becomes an obligation."""
        value = self.integer(node)
        site = self.syntax.extent(node)
        if value is None:
            return None
        return self.unwrap(self.convert(value, ctype, site) if ctype else value, site)

    def unwrap(self, value: Value, site: Hashable) -> Poly:
        if value.wrapped:
            self.context.require(value.poly - value.type.minimum, site)
            self.context.require(-value.poly + value.type.maximum, site)
        return value.poly

    def convert(self, value: Value, ctype: CType, site: Hashable) -> Value:
        if value.wrapped and ctype.size > value.type.size:
            value = Value(self.unwrap(value, site), value.type)
        constant = value.poly.constant
        fits = constant is not None and ctype.minimum <= constant <= ctype.maximum
        return Value(value.poly, ctype, not fits and (value.wrapped or not ctype.holds(value.type)))

    def pinned(self, poly: Poly, site: Hashable) -> Poly:
        """With macros at their values in this build, which the guard then checks."""
        values = {symbol: Poly.of(symbol.value) for symbol in poly.symbols if symbol.value is not None}
        for symbol in sorted(values, key=lambda symbol: symbol.key):
            self.context.require(values[symbol] - symbol, site)
            self.context.require(-values[symbol] + symbol, site)
        return poly.substitute(values)

    def _polynomial(self, node: AST, ctype: CType) -> Value | None:
        site = self.syntax.extent(node)
        match node:
            case c_ast.Constant() if (constant := literal(node)[0]) is not None:
                return Value(Poly.of(constant), ctype)
            case c_ast.ID() if variable := self.function.variables.get(node):
                meaning = self.context.meanings.get(variable)
                if isinstance(meaning, Symbol) and meaning.role == "iterator":
                    return Value(Poly.of(meaning), ctype)
                if isinstance(meaning, Temporary) and isinstance(meaning.value, Value):
                    return meaning.value
            case c_ast.Cast() if operand := self.integer(node.expr):
                return self.convert(operand, ctype, site)
            case c_ast.UnaryOp(op="-" | "+") if operand := self._operand(node.expr, ctype, site):
                return self._result(-operand.poly if node.op == "-" else operand.poly, ctype, operand)
            case c_ast.BinaryOp(op="+" | "-" | "*"):
                left, right = (self._operand(side, ctype, site) for side in (node.left, node.right))
                if left and right:
                    a, b = left.poly, right.poly
                    poly = a + b if node.op == "+" else a - b if node.op == "-" else a * b
                    return self._result(poly, ctype, left, right)
            case c_ast.BinaryOp(op="/" | "%" | "<<" | ">>"):
                return self._scaled(node, ctype)
            case c_ast.TernaryOp(cond=c_ast.BinaryOp(op="<" | "<=" | ">" | ">=")):
                return self._extreme(node, ctype)
        return None

    def _operand(self, node: AST, ctype: CType, site: Hashable) -> Value | None:
        value = self.integer(node)
        return value and self.convert(value, ctype, site)

    def _result(self, poly: Poly, ctype: CType, *operands: Value) -> Value:
        wraps = not ctype.signed or self.context.wraps or any(operand.wrapped for operand in operands)
        return self.convert(Value(poly, ctype, wraps), ctype, None)

    def _scaled(self, node: AST, ctype: CType) -> Value | None:
        site = self.syntax.extent(node)
        left, right = self._operand(node.left, ctype, site), self.integer(node.right)
        if left is None or right is None or (left.poly.invariant and right.poly.constant is None):
            return None
        if any(symbol.value is None for symbol in right.poly.symbols):
            return None
        amount = self.pinned(self.unwrap(right, site), site).offset
        if node.op in ("<<", ">>") and 0 <= amount < 8 * ctype.size - 1:
            amount = 1 << amount
        elif node.op in ("<<", ">>") or not 0 < amount <= ctype.maximum:
            return None
        if node.op == "<<":
            return self._result(left.poly * amount, ctype, left)
        dividend = self.unwrap(left, site)
        if node.op == ">>":  # it rounds down, where `/` rounds toward zero
            self.context.require(dividend, site)
        return Value(combine("rem" if node.op == "%" else "div", [dividend, Poly.of(amount)]), ctype)

    def _extreme(self, node: AST, ctype: CType) -> Value | None:
        """`a < b ? a : b` and its kin."""
        compared = common_type(self.function.type_of(node.cond.left), self.function.type_of(node.cond.right))
        if compared.kind != "int":
            return None
        pending = len(self.context.obligations)
        left, right = self.exact(node.cond.left, compared), self.exact(node.cond.right, compared)
        with self.context.under():
            yes, no = self.exact(node.iftrue, ctype), self.exact(node.iffalse, ctype)
        if left is not None and right is not None and yes is not None and no is not None:
            less = node.cond.op in ("<", "<=")
            for sign in (1, -1):
                # The test may be off by one, for where the two are equal either will do.
                slack = ((yes - no) * sign - (left - right)).constant
                if slack in (0, 1 if node.cond.op in ("<", ">=") else -1):
                    kind: Literal["min", "max"] = "min" if less == (sign == 1) else "max"
                    return Value(combine(kind, [yes, no]), ctype)
        del self.context.obligations[pending:]
        return None

    def _macro(self, node: AST) -> str | None:
        """The object-like macro that the expression is."""
        if not self.context.origins.has_uses:
            return None
        for depth, (start, end) in reversed(list(enumerate(self.syntax.bracketings(node)))):
            if name := self.context.origins.macro(start, end):
                return name if depth or isinstance(node, _POSTFIX) else f"({name})"
        return None

    def _parameter(self, node: AST, macro: str | None) -> Value | None:
        text = self._invariant_text(node, macro)
        if text is None:
            return None
        if known := self.context.parameters.get(text):
            return Value(Poly.of(known), known.type)
        ctype = self.function.type_of(node).writable()
        value = estimate(node, self._enumerator)
        lvalue = (
            self.function.unit.text(*self.syntax.extent(node)) if value is None and _lvalue(node) else None
        )
        symbol = Symbol(text, text, ctype, "parameter", lvalue=lvalue, value=value)
        self.context.parameters[text] = symbol
        return Value(Poly.of(symbol), ctype)

    def _enumerator(self, name: AST) -> int | None:
        variable = self.function.variables.get(name)
        return (
            variable.value if variable and (variable.storage == "constant" or variable.type.const) else None
        )

    def _invariant_text(self, node: AST, macro: str | None) -> str | None:
        """The text of an expression whose value the nest does not change, and that a guard may evaluate."""
        context = self.context
        start, end = self.syntax.extent(node)
        named = (self.function.named_at.get(position) for position in range(start, end + 1))
        if any(variable and (variable in context.meanings or context.owns(variable)) for variable in named):
            return None
        if not context.own_types.isdisjoint(self.function.unit.tokens[start : end + 1]):
            return None
        text = macro or context.spelling(node)
        if not macro and not isinstance(node, _POSTFIX):
            text = f"({text})"
        loads: list[Access] = []
        if text in context.demoted or not self._invariant(node, loads):
            return None
        context.loads += [Load(access, text, context.ranges) for access in loads]
        if not self._safe(node):
            reached = context.certain and not context.interrupted
            context.hazards[text] = context.hazards.get(text, False) or reached
        return text

    def plain(self, node: AST) -> bool:
        """It may be evaluated where the original would not have."""
        meaning = self.context.meaning(self.function.variables.get(node))
        return self._safe(node) and not isinstance(meaning, Temporary)

    def _safe(self, node: AST) -> bool:
        """Evaluating it cannot fault or overflow."""
        if isinstance(node, c_ast.Cast) and self.function.type_of(node.expr).kind != "float":
            return self._safe(node.expr)
        if isinstance(node, c_ast.StructRef) and node.type == ".":
            return self._safe(node.name)
        measured = isinstance(node, c_ast.UnaryOp) and node.op == "sizeof"
        return measured or isinstance(node, c_ast.ID) or estimate(node, self._enumerator) is not None

    def _invariant(self, node: AST, loads: list[Access]) -> bool:
        match node:
            case c_ast.Constant() | c_ast.Typename() | c_ast.UnaryOp(op="sizeof" | "_Alignof"):
                return True
            case c_ast.UnaryOp(op="&"):
                return self._fixed(self.place(node.expr)) and self._address_invariant(node.expr, loads)
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                ctype, variable = self.function.type_of(node), self.function.variables.get(node)
                if isinstance(node, c_ast.ID) and (variable is None or variable.storage == "constant"):
                    return variable is not None
                place = self.place(node)
                if ctype.volatile or not self._fixed(place) or not self._address_invariant(node, loads):
                    return False
                if ctype.kind != "array" and not (variable and ctype.const):
                    loads.append(self.access(node, place or ANYWHERE, writes=False))
                return ctype.kind == "array" or variable not in self.context.modified
            case c_ast.UnaryOp() if node.op in INCREMENTS:
                return False
            case c_ast.FuncCall():
                pure = self.context.purity.of_call(self.function, node) == frozenset()
                return pure and all(self._invariant(argument, loads) for argument in node.args or ())
            case c_ast.TernaryOp() | c_ast.BinaryOp(op="&&" | "||"):
                test, *arms = node
                if not self._invariant(test, loads):
                    return False
                with self.context.under():
                    return all(self._invariant(arm, loads) for arm in arms)
            case c_ast.UnaryOp() | c_ast.BinaryOp() | c_ast.Cast():
                return all(self._invariant(child, loads) for child in node)
        return False

    def _address_invariant(self, node: AST, loads: list[Access]) -> bool:
        if isinstance(node, c_ast.StructRef):
            inner = self._invariant if node.type == "->" else self._address_invariant
            return inner(node.name, loads)
        return all(self._invariant(child, loads) for child in node)

    @staticmethod
    def _fixed(place: Place | None) -> bool:
        if place is None or place.base.kind not in ("object", "pointer"):
            return False
        return all(isinstance(step, str) or (step is not None and step.invariant) for step in place.path)

    def access(self, node: AST, place: Place, writes: bool) -> Access:
        ctype = self.function.type_of(node)
        return Access(
            place.base, place.path, writes, ctype, self.context.spelling(node),
            self.context.conditions, punned=place.punned, partial=place.partial,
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
            case c_ast.UnaryOp(op="&"):
                # `&a[0][0]` is how people get a flat view of every row, so it stands as its own pointer.
                place = self.place(node.expr)
                if place is None or len(place.path) < 2 or not self._fixed(place):
                    return place
            case c_ast.Cast() if _same_elements(ctype, self.function.type_of(node.expr)):
                return self.pointer(node.expr)
            case c_ast.ArrayRef() if rows := self._row(node):
                return rows
        text = self._invariant_text(node, self._macro(node)) if ctype.kind == "pointer" else None
        if text is None or not _sized(ctype.element):
            return ANYWHERE
        variable = self.function.variables.get(node)
        parameter = bool(
            variable and variable.storage == "parameter" and variable.private and not variable.writes
        )
        key = self.function.unit.text(*self.syntax.extent(node))
        assignable = _lvalue(node) and self.function.type_of(node).kind == "pointer"
        return Place(Base("pointer", key, text, ctype, parameter=parameter, assignable=assignable), (ZERO,))

    def _row(self, node: AST) -> Place | None:
        table = self.place(node)
        if table is None or table.base.kind not in ("object", "pointer") or len(table.path) != 1:
            return None
        base = Base("rows", f"{table.base.key}[]", table.base.text, table.base.type)
        row = table.path[0]
        if not isinstance(row, Poly) or not row.affine or base in self.context.demoted or table.partial:
            return None
        if self.function.type_of(node).volatile or not _sized(self.function.type_of(node).element):
            return None
        self.context.loads.append(Load(self.access(node, table, writes=False), base, self.context.ranges))
        return Place(base, (row, ZERO))

    def _moved(self, place: Place | None, index: AST, sign: int) -> Place | None:
        if place is None or place.base is UNKNOWN or place.partial:
            return place
        value = self.integer(index)
        last = place.path[-1] if place.path else ""
        if isinstance(last, str):  # `&x`, which is no array's element
            return place if value and value.poly == ZERO else ANYWHERE
        if value is None or last is None or any(abs(f) > _MAX_FACTOR for f in value.poly.terms.values()):
            return place.at((*place.path[:-1], None))
        # Addresses wrap just as 64-bit subscripts do.
        wide = value.type.size == LONG.size
        offset = value.poly if wide else self.unwrap(value, self.syntax.extent(index))
        return place.at((*place.path[:-1], last + offset * sign))

    def implied(self, test: AST, holds: bool) -> tuple[Poly, ...]:
        """Affine facts, each at least zero, that follow where a test holds or fails."""
        match test:
            case c_ast.UnaryOp(op="!"):
                return self.implied(test.expr, not holds)
            case c_ast.BinaryOp(op="&&" | "||") if (test.op == "&&") == holds:
                first = self.implied(test.left, holds)
                with self.context.under(first):
                    return first + self.implied(test.right, holds)
            case c_ast.BinaryOp() if test.op in COMPARISONS:
                pending = len(self.context.obligations)
                facts = self.comparison(test, test.op if holds else _NEGATED[test.op])
                # A fact is a luxury, not worth a guard.
                if facts and pending == len(self.context.obligations) and all(f.affine for f in facts):
                    return facts
                del self.context.obligations[pending:]
        return ()

    def comparison(self, test: AST, operator: str) -> tuple[Poly, ...] | None:
        ctype = common_type(self.function.type_of(test.left), self.function.type_of(test.right))
        if ctype.kind != "int":
            return None
        left, right = self.exact(test.left, ctype), self.exact(test.right, ctype)
        if left is None or right is None:
            return None
        gap = right - left
        return {"<": (gap - 1,), "<=": (gap,), ">": (-gap - 1,), ">=": (-gap,), "==": (gap, -gap)}.get(
            operator
        )


def _lvalue(node: AST) -> bool:
    through = isinstance(node, c_ast.UnaryOp) and node.op == "*"
    return through or isinstance(node, c_ast.ID | c_ast.ArrayRef | c_ast.StructRef)


def _extended(place: Place, step: PathStep) -> Place:
    return place if place.partial or place.base is UNKNOWN else place.at((*place.path, step))


def _same_elements(left: CType, right: CType) -> bool:
    return left.element.is_number and left.element == right.element and not left.element.volatile


def _sized(ctype: CType) -> bool:
    incomplete = ctype.kind in ("struct", "union") and not ctype.fields
    return (
        not incomplete
        and ctype.kind not in ("void", "function")
        and (ctype.kind != "array" or bool(ctype.length))
    )
