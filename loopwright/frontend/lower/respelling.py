"""Puts an invariant expression of a helper into the words of the nest, for the guard and the bounds."""

import re

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.reader import Reader
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.dialect import KEYWORDS
from loopwright.frontend.source.macros import definitions_for
from loopwright.frontend.source.tokens import is_name, tokenize
from loopwright.ir.types import alike

_PREFIXED = re.compile(r"\(([&*]) ?((?:\w|\.|->)+)\)")
_UNDONE = {("&", "->"): ".", ("*", "."): "->"}


def in_callers_words(values: Reader, node: s.Expression) -> str | None:
    """Gives `im.w` for `p->w`, where `&im` was passed as `p`. The text needs no brackets.

    None where the caller cannot write the expression.
    """
    context, extent = values.context, node.extent
    if context.origins.cuts_macro(*extent) or context.may_be_macro(node):
        return None
    if macro := values.macro(node):
        return macro if _same_macro(values, macro.strip("()"), extent) else None
    match node:
        case s.Literal():
            return node.text
        case s.Name() if variable := s.variable_of(node):
            if context.call and variable in context.call.arguments:
                return _argument(values, variable)
            shared = variable is values.function.file.find(node.name)
            return node.name if shared and context.in_view(node.name) else None
        case s.Member() if record := in_callers_words(values, node.record):
            if values.function.unit.macros.at(node.field, context.chain[0].start):
                return None
            return _member(values, record, "->" if node.arrow else ".", node.field)
        case s.Subscript() | s.Binary():
            left, right = (in_callers_words(values, part) for part in s.operands(node))
            if left and right:
                return (
                    f"{left}[{right}]"
                    if isinstance(node, s.Subscript)
                    else f"({left} {node.operator} {right})"
                )
        case s.Unary(_, inner) | s.Dereference(inner) | s.AddressOf(inner):
            prefix = (
                node.operator if isinstance(node, s.Unary) else "&" if isinstance(node, s.AddressOf) else "*"
            )
            operand = in_callers_words(values, inner)
            return operand and f"({prefix}{operand})"
    return None


def _member(values: Reader, record: str, operator: str, field: str) -> str:
    """`(&a)->x` as `a.x` and `(*p).x` as `p->x`, since one pointer spelled two ways counts as two."""
    found = _PREFIXED.fullmatch(record)
    macros = values.function.unit.macros.history
    if found and (found[1], operator) in _UNDONE and macros.keys().isdisjoint(tokenize(found[2])):
        record, operator = found[2], _UNDONE[found[1], operator]
    return f"{record}{operator}{field}"


def _argument(values: Reader, parameter: Variable) -> str | None:
    """The argument, where passing it converts nothing and the helper leaves the parameter alone."""
    assert values.context.call is not None
    caller = values.within(values.context.call.caller)
    argument = values.context.call.arguments[parameter]
    given, wanted = argument.type, parameter.type
    same = alike(given.element, wanted.element) if given.target and wanted.target else alike(given, wanted)
    if not same or not parameter.private or parameter.writes:
        return None
    return caller.invariant_text(argument, caller.macro(argument), whole=False)


def _same_macro(values: Reader, name: str, extent: tuple[int, int]) -> bool:
    """Whether the macro would expand before the nest to what it does in the helper, and mean the same."""
    context, unit = values.context, values.function.unit
    here, there = (definitions_for(unit.macros, [name], at) for at in (extent[0], context.chain[0].start))
    if here != there:
        return False
    for position in range(extent[0], extent[1] + 1):
        word, variable = unit.tokens[position], values.function.named_at.get(position)
        field = unit.tokens[position - 1] in (".", "->")
        if field or not is_name(word) or word in KEYWORDS or word == "sizeof":
            continue
        if (variable and variable is not values.function.file.find(word)) or not context.in_view(word):
            return False
    return True
