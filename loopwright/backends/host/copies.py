"""The copies through which a kernel reaches a table of rows, a struct's field, or an unsure extent."""

from collections.abc import Callable, Sequence
from functools import cached_property

from loopwright.backends.c.arithmetic import IN_LONG, counting_up, long_variable
from loopwright.backends.c.scope import indented
from loopwright.backends.c.typed_code import braced, branch
from loopwright.ir.binding import Argument, Rectangle
from loopwright.ir.kernel import Array
from loopwright.ir.poly import ONE, ZERO, Poly

# Linux's call to copy a process's memory fails with an error where the memory is not mapped.
SAFE_READING = [
    "extern long lw_read(int, void *, unsigned long, void *, unsigned long, unsigned long)",
    '    __asm__("process_vm_readv");',
    'extern int lw_process(void) __asm__("getpid");',
]


def width(argument: Argument) -> Poly:
    low, high = argument.extent.elements or (ZERO, ZERO)
    return high - low + 1


class Columns:
    """The array in which an inspection leaves the first and last column that each row of a table uses."""

    def __init__(self, table: Argument) -> None:
        self.name, self._top = table.columns or "", IN_LONG.text((table.extent.rows or (ZERO, ZERO))[0])

    def of(self, row: str) -> tuple[str, str]:
        return f"{self.name}[2 * ({row} - {self._top})]", f"{self.name}[2 * ({row} - {self._top}) + 1]"

    def polys(self, row: str) -> tuple[Poly, Poly]:
        low, high = map(long_variable, self.of(row))
        return low, high


class Copy:
    """One array as a block on the heap, with a table's rows laid end to end.

    What is surely allocated is copied with `memcpy`. Anything else is read by a system call that cannot
    fault. Unless the nest assigns a whole rectangle, only the elements that the kernel changed are written
    back, since the others may not exist, or may belong to another thread.
    """

    def __init__(self, array: Array, argument: Argument, unit: str, fresh: Callable[[str], str]) -> None:
        self._array, self._argument, self._unit = array, argument, unit
        self.name, self._fresh = fresh(f"{array.name}_copy"), fresh
        self._low, self._high = argument.extent.elements or (ZERO, ZERO)
        self._first, self._last = argument.extent.rows or (ZERO, ZERO)
        self._count = width(argument) * (self._last - self._first + 1)
        self._size = f"sizeof *{self.name}"
        self._row = long_variable(fresh("row")) if argument.extent.rows else ZERO
        self._source = argument.pointer + (f"[{IN_LONG.text(self._row)}]" if argument.extent.rows else "")
        self._written = [each for each in argument.rectangles if each.written]
        whole = len(self._written) == 1 and self._written[0].dense
        self._compares = array.written and not whole  # the block then holds the old values too

    @cached_property
    def _column(self) -> Poly:
        return long_variable(self._fresh("at"))

    @property
    def origin(self) -> str:
        """The address that element 0 of row 0 would have in the copy."""
        start = self._first * width(self._argument) + self._low
        return self.name if start == ZERO else f"{self.name} - {IN_LONG.operand(start)}"

    def declarations(self) -> list[str]:
        element, count = self._array.element.name, self._count * (2 if self._compares else 1)
        counters = [self._row] if self._argument.extent.rows else []
        counters += [self._column] if self._compares else []
        block = f"({element} *)__builtin_malloc({self._bytes(count)})"
        return [f"{element} *{self.name} = {block};", *(f"long {IN_LONG.text(each)};" for each in counters)]

    def copy_in(self, readable: str) -> list[str]:
        """Fills the copy, and clears the flag `readable` if some of the memory is not mapped."""
        lines = self._filled() if self._argument.sure else self._read(readable)
        if self._compares:
            old = f"{self.name} + {IN_LONG.operand(self._count)}"
            lines.append(f"__builtin_memcpy({old}, {self.name}, {self._bytes(self._count)});")
        return lines

    def _filled(self) -> list[str]:
        if self._argument.columns:
            return self._inspected_rows(back=False)
        return self._rectangles(self._argument.rectangles, back=False)

    def _inspected_rows(self, back: bool) -> list[str]:
        low, high = Columns(self._argument).polys(IN_LONG.text(self._row))
        return self._each_row(
            [f"if ({IN_LONG.text(low)} <= {IN_LONG.text(high)})", *self._moved(low, high, back)]
        )

    def _read(self, readable: str) -> list[str]:
        spans, size = self._fresh("spans"), self._bytes(width(self._argument))
        start = f" + {self._bytes(self._low)}" if self._low != ZERO else ""
        reading = [
            f"unsigned long {spans}[4];",
            f"{spans}[0] = (unsigned long)({self._place(self._low)});",
            f"{spans}[2] = (unsigned long){self._source}{start};",
            f"{spans}[1] = {spans}[3] = {size};",
            f"{readable} &= lw_read(lw_process(), {spans}, 1, {spans} + 2, 1, 0) == (long){spans}[1];",
        ]
        return [
            f"/* Only the data says how much of {self._argument.pointer} exists. */",
            *self._each_row(reading),
        ]

    def copy_back(self) -> list[str]:
        if self._compares and self._argument.columns:
            return self._inspected_rows(back=True)
        if self._compares and not self._argument.sure:
            return self._each_row(self._changes(self._low, self._high))
        return self._rectangles(self._written, back=True)

    def _changes(self, low: Poly, high: Poly) -> list[str]:
        """Stores back the elements in these columns that the kernel has changed."""
        new, column = self._place(self._column), IN_LONG.text(self._column)
        old = f"{new} + {IN_LONG.operand(self._count)}"
        return [
            _over(self._column, low, high),
            f"{self._unit}if (__builtin_memcmp({new}, {old}, {self._size}))",
            f"{self._unit * 2}__builtin_memcpy(&{self._source}[{column}], {new}, {self._size});",
        ]

    def _rectangles(self, rectangles: Sequence[Rectangle], back: bool) -> list[str]:
        """Copies each row, from the first element that is accessed to the last."""
        if not rectangles:
            return []
        if len(rectangles) == 1:
            (only,) = rectangles
            return [_over(self._row, *only.rows, only.step), *self._moved(*only.columns, back)]
        start, end = long_variable(self._fresh("start")), long_variable(self._fresh("end"))
        text = IN_LONG.text
        lines = [f"long {text(start)} = {text(self._high + 1)}, {text(end)} = {text(self._low - 1)};"]
        for each in rectangles:
            row, (first, last) = text(self._row), map(IN_LONG.compared, each.rows)
            low, high = map(IN_LONG.compared, each.columns)
            skips = f" && ({text(self._row - each.rows[0])}) % {each.step} == 0" if each.step > 1 else ""
            widening = [
                f"if ({text(start)} > {low}) {text(start)} = {low};",
                f"if ({text(end)} < {high}) {text(end)} = {high};",
            ]
            lines += branch(f"{row} >= {first} && {row} <= {last}{skips}", widening, indent=self._unit)
        return self._each_row([*lines, f"if ({text(start)} <= {text(end)})", *self._moved(start, end, back)])

    def _moved(self, low: Poly, high: Poly, back: bool) -> list[str]:
        """One statement that copies these columns, indented as the body of another."""
        if back and self._compares:
            return indented(self._changes(low, high), self._unit)
        ends = [self._place(low), f"&{self._source}[{IN_LONG.text(low)}]"]
        places = ", ".join(ends[::-1] if back else ends)
        return [f"{self._unit}__builtin_memcpy({places}, {self._bytes(high - low + 1)});"]

    def _place(self, column: Poly) -> str:
        """The address in the copy of this column of the current row."""
        offset = (self._row - self._first) * width(self._argument) + column - self._low
        return self.name if offset == ZERO else f"{self.name} + {IN_LONG.operand(offset)}"

    def _bytes(self, count: Poly) -> str:
        return self._size if count == ONE else f"{self._size} * (unsigned long){IN_LONG.operand(count)}"

    def _each_row(self, body: Sequence[str]) -> list[str]:
        header = _over(self._row, self._first, self._last) if self._argument.extent.rows else ""
        return braced(header, body, self._unit)


class MemberCopy(Copy):
    """One field of each struct, gathered into an array. Only the numbers that changed are written back."""

    def __init__(self, array: Array, argument: Argument, unit: str, fresh: Callable[[str], str]) -> None:
        super().__init__(array, argument, unit, fresh)
        assert argument.member is not None
        self._member, self._row = argument.member, long_variable(fresh("element"))
        self._count *= self._member.count
        self._field = f"&{argument.pointer}[{IN_LONG.text(self._row)}].{self._member.path}"
        self._own = self._place_of(ZERO)

    def _place_of(self, part: Poly) -> str:
        return f"{self.name} + {IN_LONG.operand((self._row - self._low) * self._member.count + part)}"

    @property
    def origin(self) -> str:
        return f"{self.name} - {IN_LONG.operand(self._low * self._member.count)}"

    def declarations(self) -> list[str]:
        return [*super().declarations(), f"long {IN_LONG.text(self._row)};"]

    def _filled(self) -> list[str]:
        moving = f"__builtin_memcpy({self._own}, {self._field}, {self._bytes(Poly.of(self._member.count))});"
        return [_over(self._row, self._low, self._high), self._unit + moving]

    def copy_back(self) -> list[str]:
        if not self._compares:
            return []
        new, part = self._place_of(self._column), IN_LONG.text(self._column)
        steps = [
            _over(self._row, self._low, self._high),
            _over(self._column, ZERO, Poly.of(self._member.count - 1)),
            f"if (__builtin_memcmp({new}, {new} + {IN_LONG.operand(self._count)}, {self._size}))",
            f"__builtin_memcpy((char *){self._field} + (long){self._size} * {part}, {new}, {self._size});",
        ]
        return [self._unit * depth + step for depth, step in enumerate(steps)]


def _over(counter: Poly, first: Poly, last: Poly, step: int = 1) -> str:
    return counting_up(counter, first, last + 1, step)
