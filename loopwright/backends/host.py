"""The code that takes a nest's place in its function: it calls the kernel, or else runs the original."""

from collections.abc import Callable

from loopwright.backends.c import Rewrite, original_lines
from loopwright.backends.expressions import Arithmetic
from loopwright.backends.guards import Guard
from loopwright.backends.printer import indented
from loopwright.backends.scope import Names, Scope
from loopwright.frontend.source import for_display
from loopwright.ir.binding import Argument, Binding
from loopwright.ir.kernel import Array
from loopwright.ir.poly import ZERO
from loopwright.ir.types import LONG

_LONG = Arithmetic(LONG)


def call_site(binding: Binding) -> Rewrite:
    nest, kernel, site = binding.nest, binding.kernel, binding.nest.site
    unit, names, scope = site.indent_unit, Names(site), Scope()

    def fresh(wanted: str) -> str:
        return names.fresh(wanted, scope)

    done, guard = fresh("ported"), Guard(binding.facts, binding.apart, site, copies_rows=True)
    setup, test = guard.lines(fresh) if guard else ([], [])
    lines = _call(binding, done, fresh)
    if binding.tests:
        lines = [
            *f"if ({f'{chr(10)}{unit}&& '.join(binding.tests)}) {{".split("\n"),
            *indented(lines, unit),
            "}",
        ]
    lines = [*setup, *test, *indented(lines, unit), "}"] if guard else lines
    types = [symbol.type.declare("") for symbol in kernel.scalars]
    types += [f"{'const ' * (not array.written)}{array.element.name} *" for array in kernel.arrays]
    head = [f"extern int {kernel.name}({', '.join(types) or 'void'});", f"int {done} = 0;", *lines]
    exits = [f"{s.name} = {Arithmetic.fitting(final, s.type).text(final)};" for s, final in nest.exits]
    head += [f"if ({done}) {{", *indented(exits, unit), "} else {"] if exits else [f"if (!{done}) {{"]
    inside = site.indent + unit
    text = ["{", *indented(head, inside), *original_lines(site, 2 * unit), f"{inside}}}", f"{site.indent}}}"]
    return Rewrite(site, "\n".join(text), (*guard.described(), *map(for_display, binding.tests)))


def _call(binding: Binding, done: str, fresh: Callable[[str], str]) -> list[str]:
    """A table of rows is copied to one array, and back."""
    kernel, unit = binding.kernel, binding.nest.site.indent_unit
    pairs = list(zip(kernel.arrays, binding.arrays, strict=True))
    copies = {array: fresh(f"{array.name}_flat") for array, argument in pairs if argument.extent.rows}
    passed = [text if isinstance(text, str) else _width(binding.arrays[text]) for text in binding.scalars]
    passed += [_origin(copies[a], argument) if a in copies else argument.pointer for a, argument in pairs]
    call = f"{done} = {kernel.name}({', '.join(passed)}) == 0;"
    if not copies:
        return [call]
    row = fresh("row")
    lines, before, after = [f"long {row};"], [], []
    for array, argument in ((a, argument) for a, argument in pairs if a in copies):
        name, (first, last) = copies[array], argument.extent.rows or (ZERO, ZERO)
        size = f"sizeof *{name} * {_width(argument)} * {_LONG.operand(last - first + 1)}"
        lines.append(f"{array.element.name} *{name} = ({array.element.name} *)__builtin_malloc({size});")
        before += _copy(array, argument, name, row, unit, back=False)
        after += _copy(array, argument, name, row, unit, back=True) if array.written else []
    back = [f"if ({done}) {{", *indented(after, unit), "}"] if after else []
    lines += [f"if ({' && '.join(copies.values())}) {{", *indented([*before, call, *back], unit), "}"]
    return lines + [f"__builtin_free({name});" for name in copies.values()]


def _width(argument: Argument) -> str:
    low, high = argument.extent.elements or (ZERO, ZERO)
    return _LONG.operand(high - low + 1)


def _origin(copy: str, argument: Argument) -> str:
    """Where element 0 of row 0 would be."""
    (low, high), (first, _) = argument.extent.elements or (ZERO, ZERO), argument.extent.rows or (ZERO, ZERO)
    start = first * (high - low + 1) + low
    return copy if start == ZERO else f"{copy} - {_LONG.operand(start)}"


def _copy(array: Array, argument: Argument, name: str, row: str, unit: str, back: bool) -> list[str]:
    (low, _), (first, last) = argument.extent.elements or (ZERO, ZERO), argument.extent.rows or (ZERO, ZERO)
    number = row if first == ZERO else f"({row} - {_LONG.operand(first)})"
    ends = [f"{name} + {number} * {_width(argument)}", f"&{argument.pointer}[{row}][{_LONG.text(low)}]"]
    size = f"sizeof({array.element.name}) * {_width(argument)}"
    return [
        f"for ({row} = {_LONG.text(first)}; {row} < {_LONG.compared(last + 1)}; {row}++)",
        f"{unit}__builtin_memcpy({', '.join(ends[::-1] if back else ends)}, {size});",
    ]
