"""Macros whose values another build may set, and which may then need brackets: `-DN=1<<10`, `-DN=1000+24`.

New code writes such a macro as `(N)`. The user's own `i * N` has no brackets, and is the product that the
analysis takes it for only if the value binds tightly enough. So the guard asks the compiler whether it does.
"""

from loopwright.frontend.c.syntax import AST, descendants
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


class Settings:
    def __init__(self, context: Context) -> None:
        self._context, self._origins = context, context.origins
        self._syntax, self._unit = context.function.syntax, context.function.unit
        self._macros = context.purity.definitions.configurations.macros

    def _is_setting(self, name: str) -> bool:
        """New code runs only where a replaceable macro has this build's text, so that one cannot vary."""
        macro = self._unit.macros.at(name, self._context.start)
        return self._macros.is_setting(name) and not (macro and self._macros.is_replaceable(name, macro))

    def loose(self, start: int, end: int) -> bool:
        """Whether the macro that expands to these tokens may have no brackets around it in some build."""
        enclosed = self._unit.closing.get(start) == end
        return any(
            self._is_setting(name)
            for position in ([start] if enclosed else range(start, end + 1))
            for name, first, last in self._origins.within.get(position, ())
            if start <= first and last <= end
        )

    def is_part(self, node: AST) -> bool:
        """Whether the expression is less than the whole of a setting, and so is there in this build alone."""
        if not self._origins.has_uses:
            return False
        start, end = self._syntax.extent(node)
        return any(
            end <= last and (first, last) not in self._syntax.bracketings(node) and self._is_setting(name)
            for name, first, last in self._origins.within.get(start, ())
        )

    def require_whole(self, expression: AST) -> None:
        """Obliges the guard to check that no operator beside a setting in the expression splits its value."""
        covered = -1
        for node in descendants(expression) if self._origins.has_uses else ():
            if self._context.function.type_of(node).kind != "int":
                continue
            for start, end in reversed(list(self._syntax.bracketings(node))):
                if start > covered and (name := self._origins.macro(start, end)):
                    covered = end
                    if self.loose(start, end):
                        self._require(name, start, end)

    def _require(self, name: str, start: int, end: int) -> None:
        before = _BEFORE.get(self._unit.tokens[start - 1], "")
        after = _AFTER.get(self._unit.tokens[end + 1], "")
        if before or after:
            test = f"({before}{name}{after}) == {before}({name}){after}"
            text = f"(({name}) != 0 && {test})" if "/" in before else f"({test})"
            holds = self._context.parameters.setdefault(text, Symbol(text, text, INT, "parameter", value=1))
            self._context.require(Poly.of(holds) - 1, text)
