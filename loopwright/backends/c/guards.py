"""The run-time guard of a rewritten nest, as C and in words."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.analysis.work import LANES
from loopwright.backends.c.arithmetic import IN_LONG, condition, counting_up, long_variable
from loopwright.backends.c.buffers import Allocation
from loopwright.backends.c.needed_assumptions import needs_of
from loopwright.frontend.source.tokens import for_display
from loopwright.ir.memory import Extent
from loopwright.ir.nest import Nest, Site
from loopwright.ir.poly import ONE, ZERO, Atom, Poly, Symbol
from loopwright.ir.types import LONG

_WIDTH = 90  # of a line of tests, without its `if (` or `&&`
_WORD = re.compile(r"[A-Za-z_]\w*")
_WORTHWHILE = "/* enough work? */ "
# The scalar accesses that a nest must make for each of these, so that its guard is a small part of it.
_ROW_COST, _PAIR_COST, _ALLOCATION_COST = 16, 8, 256


@dataclass(frozen=True, slots=True)
class Guard:
    facts: Sequence[Poly]
    apart: Sequence[tuple[Extent, Extent]]
    site: Site
    memory: Allocation | None = None
    copies_rows: bool = False  # the new code copies every row, so one more pass over them is cheap
    constants: Sequence[str] = ()  # tests that the compiler decides
    cost: Poly = ZERO  # the scalar accesses that the nest must make to pay for what the new code adds

    def __bool__(self) -> bool:
        return bool(self.facts or self.apart or self.memory or self.constants) or self.cost != ZERO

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
        setup, test = self.condition(fresh)
        return setup, f"if ({test}) {{".split("\n")

    def condition(self, fresh: Callable[[str], str]) -> tuple[list[str], str]:
        """Statements to run first, and the expression to test, which may have several lines."""
        tests = [*self.constants, *self._tests()]
        tables = [(a, b) if a.rows else (b, a) for a, b in self.apart if a.rows or b.rows]
        declared, last = ([self.memory.declaration], self.memory.tests) if self.memory else ([], [])
        blocks = self.memory.blocks if self.memory else 0
        if (cost := _least_work(() if self.copies_rows else self.apart, blocks) + self.cost) != ZERO:
            tests.append(self._worthwhile(cost))
        if not tables:
            return declared, self._conjunction(tests + last)
        flag = fresh("apart")
        setup = declared + f"int {flag} = {self._conjunction(tests or ['1'])};".split("\n")
        return setup + self._row_tests(tables, flag, fresh), self._conjunction([flag, *last])

    def _worthwhile(self, cost: Poly) -> str:
        return f"{_WORTHWHILE}{_in_double(self.site.work, LANES)} >= {_in_double(cost)}"

    def _row_tests(
        self, tables: Sequence[tuple[Extent, Extent]], flag: str, fresh: Callable[[str], str]
    ) -> list[str]:
        """Tests that rows do not overlap, in linear time where their addresses rise.

        They do rise in one block, or from a run of `malloc`. The strays, which come before a table's last
        rising run, are compared with all other rows if the nest's work pays for that.
        """
        unit, row, other = self.site.indent_unit, fresh("row"), fresh("other")
        paired = [(a, b) for a, b in tables if b.rows]
        extents = dict.fromkeys(extent for pair in paired for extent in pair)
        names = {extent: fresh(f"{_WORD.findall(extent.base.text)[-1]}_strays") for extent in extents}
        strays = {extent: long_variable(name) for extent, name in names.items()}

        def nested(*steps: str) -> list[str]:
            return [unit * depth + line for depth, line in enumerate([f"if ({flag})", *steps])]

        def compare(a: Extent, b: Extent) -> tuple[str, str]:
            before, after = self._orders(a, b, row, other)
            # `|` has no branch, so the compiler can compare many rows at once.
            return f"{flag} &= ({before})", f"| ({after});"

        declared = [row, other, *(f"{name} = 0" for name in names.values())] if paired else [row]
        lines = [f"long {', '.join(declared)};"]
        if paired:
            lines.append("/* Count the rows that come before each table's addresses start to rise. */")
        for extent, name in names.items():
            first = _rows(extent)[0]
            test = self._out_of_order(extent, row, disjoint=(extent, extent) in paired)
            count = IN_LONG.text(long_variable(row) - first + 1)
            lines += nested(
                counting_up(long_variable(row), first + 1, _rows(extent)[1]), f"if ({test}) {name} = {count};"
            )
        if paired:
            ordered = (order for a, b in paired for order in dict.fromkeys([(a, b), (b, a)]))
            pairs = sum((strays[one] * _row_count(two) for one, two in ordered), ZERO)
            lines += f"{flag} = {self._conjunction([flag, self._worthwhile(pairs * _PAIR_COST)])};".split(
                "\n"
            )
            lines.append("/* Compare those rows with all others, and the rising rows in one merging pass. */")
        for a, b in tables:
            a_first, a_end = _rows(a)
            if not b.rows:
                lines += nested(counting_up(long_variable(row), a_first, a_end), *compare(a, b))
                continue
            b_first, b_end = _rows(b)
            a_run, b_run = a_first + strays[a], b_first + strays[b]
            others = counting_up(long_variable(other), long_variable(row) + 1 if a == b else b_first, b_end)
            lines += nested(counting_up(long_variable(row), a_first, a_run), others, *compare(a, b))
            if a == b:
                continue
            lines += nested(
                counting_up(long_variable(other), b_first, b_run),
                counting_up(long_variable(row), a_run, a_end),
                *compare(a, b),
            )
            before, after = self._orders(a, b, row, other)
            start = f"{row} = {IN_LONG.text(a_run)}, {other} = {IN_LONG.text(b_run)}"
            more = f"{flag} && {row} < {IN_LONG.compared(a_end)} && {other} < {IN_LONG.compared(b_end)}"
            steps = f"if ({before}) {row}++;", f"else if ({after}) {other}++;", f"else {flag} = 0;"
            lines += [f"if ({flag})", f"{unit}for ({start}; {more};) {{"]
            lines += [*(2 * unit + step for step in steps), f"{unit}}}"]
        return lines

    def _out_of_order(self, table: Extent, row: str, disjoint: bool) -> str:
        """Tests that a row starts before the previous one starts; with `disjoint`, before that ends."""
        if disjoint:
            low, high = table.elements or (ZERO, ZERO)
            table = replace(table, elements=(ZERO, high - low))
        previous = self.addresses(table, f"{row} - 1")
        return f"{self.addresses(table, row)[0]} < {previous[1] if disjoint else previous[0]}"

    def _tests(self) -> list[str]:
        """Lists the conditions, several to a line; then each pair of arrays, on one line or two."""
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

    def _conjunction(self, tests: list[str]) -> str:
        return "\n&& ".join(tests).replace("\n", f"\n{self._hanging}")

    def _orders(self, a: Extent, b: Extent, row: str, other: str) -> tuple[str, str]:
        """The test that `a` ends before `b` starts, and the reverse."""
        (a_start, a_end), (b_start, b_end) = self.addresses(a, row), self.addresses(b, other)
        return f"{a_end} <= {b_start}", f"{b_end} <= {a_start}"

    def addresses(self, extent: Extent, row: str) -> tuple[str, str]:
        """An extent's start and end as integers, since forming pointers outside an array is undefined."""
        cast, text = f"({self.site.address_type})", extent.base.text
        if extent.elements is None:
            return f"{cast}&{text}", f"{cast}&{text} + sizeof {text}"
        pointer = f"{text}[{row}]" if extent.rows else text

        def at(offset: Poly) -> str:
            # A negative offset wraps around, to the address that it means.
            conversion = "" if offset.constant is not None and offset.offset > 0 else cast
            count = offset.atom.name if isinstance(offset.atom, Symbol) else IN_LONG.operand(offset)
            scale = "" if offset == ONE else f" * {conversion}{count}"
            return f"{cast}{pointer}" + ("" if offset == ZERO else f" + sizeof *{pointer}{scale}")

        return at(extent.elements[0]), at(extent.elements[1] + 1)


def _least_work(apart: Sequence[tuple[Extent, Extent]], blocks: int) -> Poly:
    """The work that pays for one pass over each table of rows, and for allocating so many blocks."""
    tables = dict.fromkeys(extent for pair in apart for extent in pair if extent.rows)
    return sum(map(_row_count, tables), ZERO) * _ROW_COST + _ALLOCATION_COST * blocks


def pays_for_guard(nest: Nest, sizes: Mapping[Symbol, float]) -> bool:
    """False where, at these sizes, the guard of a rewritten nest would leave the work to the original."""
    least = _least_work(needs_of(nest).apart, len(nest.buffers))
    return least == ZERO or nest.site.work.evaluate(sizes) / LANES >= least.evaluate(sizes)


def without_cost_limits(text: str) -> str:
    """Makes a guard take any nest to be worth its cost, so that small inputs test the new loops."""
    return text.replace(_WORTHWHILE, "1e30 + ")


def _rows(table: Extent) -> tuple[Poly, Poly]:
    """The first row, and one past the last."""
    first, last = table.rows or (ZERO, ZERO)
    return first, last + 1


def _row_count(table: Extent) -> Poly:
    first, end = _rows(table)
    return end - first


def _in_double(poly: Poly, divisor: int = 1) -> str:
    """A polynomial in C. Each product starts with a floating-point literal, so none can overflow."""

    def factor(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return atom.name if atom.type.size < LONG.size else f"(double){atom.name}"
        return f"(double){IN_LONG.operand(Poly.of(atom))}"

    terms = (" * ".join([str(scale / divisor), *map(factor, atoms)]) for atoms, scale in poly.terms.items())
    return " + ".join(terms).replace("+ -", "- ") or "0"
