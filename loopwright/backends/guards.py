"""The run-time guard of a rewritten nest, as C and in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopwright.backends.buffers import Allocation
from loopwright.backends.expressions import Arithmetic, condition
from loopwright.frontend.source import for_display
from loopwright.ir.memory import Extent
from loopwright.ir.nest import Site
from loopwright.ir.poly import ONE, ZERO, Poly
from loopwright.ir.types import LONG

_WIDTH = 90  # of a line of tests, without its `if (` or `&&`


@dataclass(frozen=True, slots=True)
class Guard:
    facts: Sequence[Poly]
    apart: Sequence[tuple[Extent, Extent]]
    site: Site
    memory: Allocation | None = None

    def __bool__(self) -> bool:
        return bool(self.facts or self.apart or self.memory)

    def described(self) -> tuple[str, ...]:
        pairs = (
            f"the rows of {a.base.text} do not overlap"
            if a == b
            else f"{a.base.text} and {b.base.text} do not overlap"
            for a, b in self.apart
        )
        buffered = ["a buffer could be allocated"] if self.memory else []
        return tuple(map(for_display, (*map(condition, self.facts), *pairs, *buffered)))

    def lines(self, fresh: Callable[[str], str]) -> tuple[list[str], list[str]]:
        """Statements to run first, and the lines from `if (` to `) {`."""
        tests = self._tests()
        tables = [(a, b) if a.rows else (b, a) for a, b in self.apart if a.rows or b.rows]
        declared, last = ([self.memory.declaration], self.memory.tests) if self.memory else ([], [])
        if not tables:
            return declared, self._conjunction("if (", tests + last, ") {")
        # Rows may lie anywhere, so every pair of them is compared.
        flag, row, other, unit = fresh("apart"), fresh("row"), fresh("other"), self.site.indent_unit
        setup = declared + self._conjunction(f"int {flag} = ", tests or ["1"], ";")
        setup.append(f"long {row}, {other};" if any(b.rows for _, b in tables) else f"long {row};")
        for a, b in tables:
            steps = [f"if ({flag})", _over(row, a, None)]
            if b.rows:
                steps.append(_over(other, b, row if a == b else None))
            before, after = self._orders(a, b, row, other)
            # `|` has no branch, so the compiler can compare many rows at once.
            steps += [f"{flag} &= ({before})", f"| ({after});"]
            setup += [unit * depth + line for depth, line in enumerate(steps)]
        return setup, self._conjunction("if (", [flag, *last], ") {")

    def _tests(self) -> list[str]:
        """The conditions, several to a line; then each pair of arrays, on one line or two."""
        room = _WIDTH - len(self.site.indent.expandtabs(4))
        tests: list[str] = []
        for text in map(condition, self.facts):
            if tests and len(tests[-1]) + len(text) < room:
                tests[-1] += f" && {text}"
            else:
                tests.append(text)
        for a, b in self.apart:
            if not (a.rows or b.rows):
                before, after = self._orders(a, b, "", "")
                gap = " " if len(before + after) < room else f"\n{self._hanging}"
                tests.append(f"({before}{gap}|| {after})")
        return tests

    @property
    def _hanging(self) -> str:
        """The indentation of a continued line, which lines up with `if (`."""
        return "\t" if "\t" in self.site.indent_unit else "    "

    def _conjunction(self, opening: str, tests: list[str], closing: str) -> list[str]:
        text = "\n&& ".join(tests).replace("\n", f"\n{self._hanging}")
        return f"{opening}{text}{closing}".split("\n")

    def _orders(self, a: Extent, b: Extent, row: str, other: str) -> tuple[str, str]:
        """That `a` ends before `b` starts, and the reverse."""
        (a_start, a_end), (b_start, b_end) = self._addresses(a, row), self._addresses(b, other)
        return f"{a_end} <= {b_start}", f"{b_end} <= {a_start}"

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
    end = before or arithmetic.compared(high + 1)
    return f"for ({name} = {arithmetic.text(low)}; {name} < {end}; {name}++)"
