"""Finds the expressions that a nest does not change, which become its parameters."""

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.configurable_macros import may_lack_brackets
from loopwright.frontend.lower.context import Load, Temporary, is_fixed
from loopwright.frontend.lower.reader import Reader
from loopwright.frontend.lower.respelling import in_callers_words
from loopwright.ir.memory import Access
from loopwright.ir.poly import Symbol, folded

_POSTFIX = (s.Name, s.Literal, s.Subscript, s.Member, s.Call)


class Invariants(Reader):
    def macro(self, node: s.Expression) -> str | None:
        if not self.context.origins.has_uses:
            return None
        for depth, (start, end) in reversed(list(enumerate(node.bracketings))):
            if name := self.context.origins.macro(start, end):
                enclosed = depth or isinstance(node, _POSTFIX)
                return name if enclosed and not may_lack_brackets(self.context, start, end) else f"({name})"
        return None

    def invariant_symbol(self, node: s.Expression, macro: str | None) -> Symbol | None:
        context, text = self.context, self.invariant_text(node, macro)
        if text is None:
            return None
        if known := context.parameters.get(text) or context.symbols.get(text):
            return known
        value = estimate_integer(node)
        lvalue = context.key(node, text) if value is None and isinstance(node, s.Lvalue) else None
        symbol = Symbol(text, text, node.type.writable(), "parameter", lvalue=lvalue, value=value)
        return context.symbols.setdefault(text, symbol)

    def invariant_text(self, node: s.Expression, macro: str | None, whole: bool = True) -> str | None:
        context = self.context
        # A parameter that is not seen through may stand for anything, so it is named only as a part.
        if context.call and whole and s.variable_of(node) in context.call.arguments:
            return None
        text = in_callers_words(self, node) if context.call else self._written(node, macro)
        loads: list[Access] = []
        if text is None or text in context.demoted or not self._invariant(node, loads):
            return None
        context.loads += [Load(access, text, context.ranges) for access in loads]
        if not self._safe(node):
            self._note_hazard(node, text)
        return text

    def _note_hazard(self, node: s.Expression, text: str) -> None:
        """Once the nest is sure to have read `p->a`, a guard may read `p->b` as well."""
        context, fields = self.context, ""
        while isinstance(node, s.Member) and not node.arrow:
            fields, node = f".{node.field}{fields}", node.record
        reached = context.certain and not context.interrupted
        if isinstance(node, s.Member) and node.record.type.element.kind == "struct":
            through = "through", text.removesuffix(f"->{node.field}{fields}")
            reached = reached or through in context.hazards
            if reached and through[1] != text:
                context.hazards[through] = True
        context.hazards[text] = context.hazards.get(text, False) or reached

    def _written(self, node: s.Expression, macro: str | None) -> str | None:
        context = self.context
        start, end = node.extent
        named = (self.function.named_at.get(position) for position in range(start, end + 1))
        if any(variable and (variable in context.meanings or context.owns(variable)) for variable in named):
            return None
        if not context.own_types.isdisjoint(self.function.unit.tokens[start : end + 1]):
            return None
        text = macro or context.spelling(node)
        return text if macro or isinstance(node, _POSTFIX) else f"({text})"

    def is_plain(self, node: s.Expression) -> bool:
        """Whether the expression may be evaluated where the original would not have evaluated it."""
        meaning = self.context.meaning(s.variable_of(node))
        return self._safe(node) and not isinstance(meaning, Temporary)

    def _safe(self, node: s.Expression) -> bool:
        """Whether the expression can neither fault nor overflow."""
        match node:
            case s.Conversion() if node.operand.type.kind != "float":
                return self._safe(node.operand)
            case s.Member(record, arrow=False):
                return self._safe(record)
            case s.AddressOf(s.Name()) | s.SizeOf() | s.Name():
                return True
        return estimate_integer(node) is not None

    def _invariant(self, node: s.Expression, loads: list[Access]) -> bool:
        match node:
            case s.Literal() | s.TypeName() | s.SizeOf():
                return True
            case s.AddressOf():
                return is_fixed(self.place(node.operand)) and self._address_invariant(node.operand, loads)
            case s.Name() | s.Subscript() | s.Member() | s.Dereference():
                ctype, variable = node.type, s.variable_of(node)
                if isinstance(node, s.Name) and (variable is None or variable.storage == "constant"):
                    return variable is not None
                if self.context.call and s.root(node) in self.context.call.arguments:
                    # The lvalue lies in a copy of an argument, which `in_callers_words` has found invariant.
                    return not ctype.volatile and self._address_invariant(node, loads)
                place = self.place(node)
                if ctype.volatile or not is_fixed(place) or not self._address_invariant(node, loads):
                    return False
                if ctype.kind != "array" and not (variable and ctype.const):
                    loads.append(self.context.access(node, place, writes=False))
                return ctype.kind == "array" or variable not in self.context.modified
            case s.Call():
                pure = self.context.purity.of_call(self.function, node) == frozenset()
                return pure and all(self._invariant(argument, loads) for argument in node.arguments)
            case s.Conditional() | s.Binary(operator="&&" | "||"):
                test, *arms = s.operands(node)
                if not self._invariant(test, loads):
                    return False
                with self.context.under():
                    return all(self._invariant(arm, loads) for arm in arms)
            case s.Unary() | s.Binary() | s.Conversion():
                return all(self._invariant(child, loads) for child in s.operands(node))
        return False

    def _address_invariant(self, node: s.Expression, loads: list[Access]) -> bool:
        if isinstance(node, s.Member):
            inner = self._invariant if node.arrow else self._address_invariant
            return inner(node.record, loads)
        return all(self._invariant(child, loads) for child in s.operands(node))


def estimate_integer(node: s.Expression) -> int | None:
    """The value of a constant integer expression, ignoring wrap-around. A guard checks it before any use."""
    match node:
        case s.Literal():
            return node.digits
        case s.Name(_, variable) if variable and (variable.storage == "constant" or variable.type.const):
            return variable.value
        case s.Conversion(_, operand):
            return estimate_integer(operand)
        case s.Unary("-" | "+" as sign, operand):
            return folded(sign, 0, estimate_integer(operand))
        case s.Binary(operator, left, right):
            return folded(operator, estimate_integer(left), estimate_integer(right))
    return None
