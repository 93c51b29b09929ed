"""Finds the expressions that a nest does not change, which become its parameters."""

from typing import TYPE_CHECKING

from pycparser import c_ast

from loopwright.frontend.c.constants import estimate
from loopwright.frontend.c.syntax import AST, INCREMENTS, is_lvalue
from loopwright.frontend.lower.context import Load, Temporary, Value
from loopwright.frontend.lower.lvalues import is_fixed
from loopwright.frontend.lower.respelling import in_callers_words
from loopwright.frontend.source.tokens import tokenize
from loopwright.frontend.source.unit import join
from loopwright.ir.memory import Access
from loopwright.ir.poly import Poly, Symbol

if TYPE_CHECKING:
    from loopwright.frontend.lower.affine_expressions import Values

_POSTFIX = (c_ast.ID, c_ast.Constant, c_ast.ArrayRef, c_ast.StructRef, c_ast.FuncCall)


class Invariants:
    def __init__(self, values: "Values") -> None:
        self.values, self.context = values, values.context
        self.function, self.syntax = values.function, values.syntax

    def macro(self, node: AST) -> str | None:
        """The object-like macro that the expression is, in brackets if any build's value may need them."""
        if not self.context.origins.has_uses:
            return None
        for depth, (start, end) in reversed(list(enumerate(self.syntax.bracketings(node)))):
            if name := self.context.origins.macro(start, end):
                enclosed = depth or isinstance(node, _POSTFIX)
                return name if enclosed and not self.values.settings.loose(start, end) else f"({name})"
        return None

    def parameter(self, node: AST, macro: str | None) -> Value | None:
        text = self.text(node, macro)
        if text is None:
            return None
        if known := self.context.parameters.get(text):
            return Value(Poly.of(known), known.type)
        ctype = self.function.type_of(node).writable()
        value = estimate(node, self._enumerator)
        lvalue = self.key(node, text) if value is None and is_lvalue(node) else None
        symbol = Symbol(text, text, ctype, "parameter", lvalue=lvalue, value=value)
        self.context.parameters[text] = symbol
        return Value(Poly.of(symbol), ctype)

    def key(self, node: AST, text: str) -> str:
        """The same for an expression wherever it is written, be it in the nest or in a helper."""
        return (
            join(tokenize(text)) if self.context.call else self.function.unit.text(*self.syntax.extent(node))
        )

    def _enumerator(self, name: AST) -> int | None:
        variable = self.function.variables.get(name)
        return (
            variable.value if variable and (variable.storage == "constant" or variable.type.const) else None
        )

    def text(self, node: AST, macro: str | None, whole: bool = True) -> str | None:
        """The text of an expression whose value the nest does not change, and that a guard may evaluate."""
        context = self.context
        # A parameter that is not seen through may stand for anything, so it is named only as a part.
        if context.call and whole and self.function.variables.get(node) in context.call.arguments:
            return None
        text = in_callers_words(self.values, node) if context.call else self._written(node, macro)
        loads: list[Access] = []
        if text is None or text in context.demoted or not self._invariant(node, loads):
            return None
        context.loads += [Load(access, text, context.ranges) for access in loads]
        if not self._safe(node):
            self._note_hazard(node, text)
        return text

    def _note_hazard(self, node: AST, text: str) -> None:
        """Once the nest is sure to have read `p->a`, a guard may read `p->b` as well."""
        context, fields = self.context, ""
        while isinstance(node, c_ast.StructRef) and node.type == ".":
            node, fields = node.name, f".{node.field.name}{fields}"
        reached = context.certain and not context.interrupted
        if isinstance(node, c_ast.StructRef) and self.function.type_of(node.name).element.kind == "struct":
            through = "through", text.removesuffix(f"->{node.field.name}{fields}")
            reached = reached or through in context.hazards
            if reached and through[1] != text:
                context.hazards[through] = True
        context.hazards[text] = context.hazards.get(text, False) or reached

    def _written(self, node: AST, macro: str | None) -> str | None:
        context = self.context
        start, end = self.syntax.extent(node)
        named = (self.function.named_at.get(position) for position in range(start, end + 1))
        if any(variable and (variable in context.meanings or context.owns(variable)) for variable in named):
            return None
        if not context.own_types.isdisjoint(self.function.unit.tokens[start : end + 1]):
            return None
        text = macro or context.spelling(node)
        return text if macro or isinstance(node, _POSTFIX) else f"({text})"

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
        if isinstance(node, c_ast.UnaryOp) and node.op == "&" and isinstance(node.expr, c_ast.ID):
            return True
        measured = isinstance(node, c_ast.UnaryOp) and node.op == "sizeof"
        return measured or isinstance(node, c_ast.ID) or estimate(node, self._enumerator) is not None

    def _invariant(self, node: AST, loads: list[Access]) -> bool:
        match node:
            case c_ast.Constant() | c_ast.Typename() | c_ast.UnaryOp(op="sizeof" | "_Alignof"):
                return True
            case c_ast.UnaryOp(op="&"):
                return is_fixed(self.values.places.place(node.expr)) and self._address_invariant(
                    node.expr, loads
                )
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                ctype, variable = self.function.type_of(node), self.function.variables.get(node)
                if isinstance(node, c_ast.ID) and (variable is None or variable.storage == "constant"):
                    return variable is not None
                if self.context.call and self.function.root(node) in self.context.call.arguments:
                    # It is in a copy of the argument, which wording it has shown to be invariant.
                    return not ctype.volatile and self._address_invariant(node, loads)
                place = self.values.places.place(node)
                if ctype.volatile or not is_fixed(place) or not self._address_invariant(node, loads):
                    return False
                if ctype.kind != "array" and not (variable and ctype.const):
                    loads.append(self.values.places.access(node, place, writes=False))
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
