"""Macros whose values another build may set, and which may then need brackets: `-DN=1<<10`, `-DN=1000+24`.

New code writes such a macro as `(N)`. The user's own `i * N` has no brackets, and is the product that the
analysis takes it for only if the value binds tightly enough. So the guard asks the compiler whether it does.
"""

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Context
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT

# For the token on each side of a macro, arithmetic that binds at least as tightly. The large prime brings out
# the remainder of a value such as `1025/16`.
_LOOSER = ("+", "<<", ">>", "&", "|", "^")
_BEFORE = {
    **dict.fromkeys(_LOOSER, "1L + "),
    "-": "1L - ",
    **dict.fromkeys(("*", ")"), "1000003L * "),
    **dict.fromkeys(("/", "%", "~", "!"), "1000003L / "),
}
_AFTER = dict.fromkeys((*_LOOSER, "-"), " + 1L") | dict.fromkeys(("*", "/", "%"), " * 2L")


def _is_setting(context: Context, name: str) -> bool:
    """Whether the macro's value may differ where new code runs. A guard tests a replaceable macro's text."""
    macros = context.purity.definitions.configurations.macros
    macro = context.function.unit.macros.at(name, context.start)
    return macros.is_setting(name) and not (macro and macros.is_replaceable(name, macro))


def may_lack_brackets(context: Context, start: int, end: int) -> bool:
    """Whether the macro that expands to these tokens may have no brackets around it in some build."""
    enclosed = context.function.unit.closing.get(start) == end
    return any(
        _is_setting(context, name)
        for position in ([start] if enclosed else range(start, end + 1))
        for name, first, last in context.origins.within.get(position, ())
        if start <= first and last <= end
    )


def is_part_of_setting(context: Context, node: s.Expression) -> bool:
    """Whether the expression is less than the whole of a setting, and so is there in this build alone."""
    start, end = node.extent
    return any(
        end <= last and (first, last) not in node.bracketings and _is_setting(context, name)
        for name, first, last in context.origins.within.get(start, ())
    )


def require_whole_settings(context: Context, expression: s.Expression) -> None:
    """Obliges the guard to check that no operator beside a setting in the expression splits its value."""
    covered = -1
    for node in s.descendants(expression) if context.origins.has_uses else ():
        if not isinstance(node, s.Expression) or node.type.kind != "int":
            continue
        for start, end in reversed(node.bracketings):
            if start > covered and (name := context.origins.macro(start, end)):
                covered = end
                if may_lack_brackets(context, start, end):
                    _require_whole(context, name, start, end)


def _require_whole(context: Context, name: str, start: int, end: int) -> None:
    tokens = context.function.unit.tokens
    before, after = _BEFORE.get(tokens[start - 1], ""), _AFTER.get(tokens[end + 1], "")
    if before or after:
        test = f"({before}{name}{after}) == {before}({name}){after}"
        text = f"(({name}) != 0 && {test})" if "/" in before else f"({test})"
        holds = context.parameters.setdefault(text, Symbol(text, text, INT, "parameter", value=1))
        context.require(Poly.of(holds) - 1, text)
