"""The run-time guard of a rewritten nest, as C and in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopwright.backends.expressions import Arithmetic, condition
from loopwright.frontend.source import for_display
from loopwright.ir.memory import Extent
from loopwright.ir.nest import Site
from loopwright.ir.poly import ONE, ZERO, Poly
from loopwright.ir.types import LONG

_WIDTH = 100


@dataclass(frozen=True, slots=True)
class Guard:
    facts: Sequence[Poly]
    apart: Sequence[tuple[Extent, Extent]]
    site: Site

    def __bool__(self) -> bool:
        return bool(self.facts or self.apart)

    def described(self) -> tuple[str, ...]:
        pairs = (
            f"the rows of {a.base.text} do not overlap"
            if a == b
            else f"{a.base.text} and {b.base.text} do not overlap"
            for a, b in self.apart
        )
        return tuple(map(for_display, (*map(condition, self.facts), *pairs)))

    def lines(self, fresh: Callable[[str], str]) -> tuple[list[str], list[str]]:
        """Statements to run first, and the lines of the test."""
        test: list[str] = []
        for text in map(condition, self.facts):
            if test and len(self.site.indent) + len(test[-1]) + len(text) < _WIDTH:
                test[-1] += f" && {text}"
            else:
                test.append(text)
        test += [self._apart(a, b, "", "") for a, b in self.apart if not (a.rows or b.rows)]
        test = [f"{'&& ' * (at > 0)}{line}" for at, line in enumerate(test)]
        tables = [(a, b) if a.rows else (b, a) for a, b in self.apart if a.rows or b.rows]
        if not tables:
            return [], test
        # Rows may lie anywhere, so every pair of them is compared.
        flag, row, other, unit = fresh("apart"), fresh("row"), fresh("other"), self.site.indent_unit
        first, *more = test or ["1"]
        setup = [f"int {flag} = {first}", *(unit + line for line in more)]
        setup[-1] += ";"
        setup.append(f"long {row}{f', {other}' * any(b.rows for _, b in tables)};")
        for a, b in tables:
            setup.append(f"if ({flag})")
            loops = [_over(row, a, None), *([_over(other, b, row if a == b else None)] if b.rows else [])]
            setup += [unit * (depth + 1) + line for depth, line in enumerate(loops)]
            setup.append(f"{unit * (len(loops) + 1)}{flag} &= {self._apart(a, b, row, other, '|')};")
        return setup, [flag]

    def _apart(self, a: Extent, b: Extent, row: str, other: str, either: str = "||") -> str:
        (a_start, a_end), (b_start, b_end) = self._addresses(a, row), self._addresses(b, other)
        if either == "|":
            return f"({a_end} <= {b_start}) | ({b_end} <= {a_start})"
        joint = f"\n{self.site.indent_unit * 2}" if len(a_end + b_start + b_end + a_start) > _WIDTH else " "
        return f"({a_end} <= {b_start}{joint}|| {b_end} <= {a_start})"

    def _addresses(self, extent: Extent, row: str) -> tuple[str, str]:
        """As integers, since comparing or forming pointers outside an array is undefined."""
        cast, text = f"({self.site.address_type})", extent.base.text
        if extent.elements is None:
            return f"{cast}&{text}", f"{cast}&{text} + sizeof {text}"
        pointer = f"{text}[{row}]" if extent.rows else text

        def at(offset: Poly) -> str:
            scale = "" if offset == ONE else f" * {Arithmetic(LONG).operand(offset)}"
            return f"{cast}{pointer}" + ("" if offset == ZERO else f" + sizeof *{pointer}{scale}")

        return at(extent.elements[0]), at(extent.elements[1] + 1)


def _over(name: str, extent: Extent, before: str | None) -> str:
    low, high = extent.rows or (ZERO, ZERO)
    arithmetic = Arithmetic(LONG)
    return (
        f"for ({name} = {arithmetic.text(low)}; {name} < {before or arithmetic.compared(high + 1)}; {name}++)"
    )
