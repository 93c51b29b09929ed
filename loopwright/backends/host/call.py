"""The code that takes a nest's place in its function: it calls the kernel, or else runs the original."""

from collections.abc import Callable

from loopwright.analysis.flattening.math_errors import DOMAIN
from loopwright.backends.c.arithmetic import IN_LONG, Arithmetic
from loopwright.backends.c.errno import ERRNO, ERRNO_DECLARATION
from loopwright.backends.c.guards import Guard
from loopwright.backends.c.macro_types import number_tests
from loopwright.backends.c.rewrite import Rewrite, original_lines
from loopwright.backends.c.scope import Names, Scope, indented
from loopwright.backends.c.typed_code import branch, pointer_type
from loopwright.backends.host.copies import SAFE_READING, Copy, MemberCopy, width
from loopwright.backends.host.host_access import quietly_declared
from loopwright.backends.host.inspector import wrap_in_inspection
from loopwright.frontend.source.tokens import for_display
from loopwright.ir.binding import Binding

_EDOM, _ERANGE = "33 /* EDOM */", "34 /* ERANGE */"


def call_site(binding: Binding, quiet: bool = False, data_prefix: str | None = None) -> Rewrite:
    """The code that takes the nest's place. It declares the kernel inside the user's function.

    `quiet` silences builds that forbid such a declaration. `data_prefix` names the calls of a platform whose
    arrays may stay on the device, and must be fetched for the original.
    """
    nest, kernel, site = binding.nest, binding.kernel, binding.nest.site
    ends = (
        end for each in binding.arrays for end in (*(each.extent.elements or ()), *(each.extent.rows or ()))
    )
    used = {
        binding.errors,
        *(each.columns for each in binding.arrays),
        *(s.name for end in ends for s in end.symbols),
    }
    unit, names, scope = site.indent_unit, Names(site), Scope(active=set(filter(None, used)))

    def fresh(wanted: str) -> str:
        return names.fresh(wanted, scope)

    done = fresh("ported")
    guard = Guard(binding.facts, binding.apart, site, copies_rows=True, constants=number_tests(site))
    setup, test = guard.condition(fresh)
    lines = _call(binding, done, fresh)
    if binding.inspection:
        lines = wrap_in_inspection(binding.inspection, site, fresh(f"{kernel.name}_declined"), fresh, lines)
    if binding.tests:
        lines = branch(f"\n{unit}&& ".join(binding.tests), lines, indent=unit)
    if guard:
        lines = [*setup, *branch(test, lines, indent=unit)]
    types = [symbol.type.declare("") for symbol in kernel.scalars]
    types += [pointer_type(array.element, array.written) for array in kernel.arrays]
    head = [f"extern int {kernel.name}({', '.join(types) or 'void'});", f"int {done} = 0;", *lines]
    exits = [f"{s.name} = {Arithmetic.fitting(final, s.type).text(final)};" for s, final in nest.exits]
    head += [f"if ({done}) {{", *indented(exits, unit), "} else {"] if exits else [f"if (!{done}) {{"]
    if data_prefix:
        fetch = f"{data_prefix}_data_to_host"
        head = [f"extern void {fetch}(void);", *head, f"{unit}{fetch}();"]
    head = quietly_declared(head) if quiet else head
    inside = site.indent + unit
    text = ["{", *indented(head, inside), *original_lines(site, 2 * unit), f"{inside}}}", f"{site.indent}}}"]
    checks = (*guard.described(), *map(for_display, binding.tests), *_inspected(binding))
    return Rewrite(site, "\n".join(text), checks, analysed=True)


def _inspected(binding: Binding) -> list[str]:
    """What the inspection checks, in words."""
    if binding.inspection is None:
        return []
    arrays = binding.inspection.arrays
    found = ", ".join(dict.fromkeys(each.argument.pointer for each in arrays.values() if each.found))
    checks = [f"the data leads to some element of each of {found}"] if found else []
    checks.append("no array or row that is written overlaps another")
    checks += [
        f"each iteration of {label} stays above the one before in {arrays[array].argument.pointer}"
        for label, rising in binding.inspection.rising.items()
        for array in rising
    ]
    return list(map(for_display, checks))


def _call(binding: Binding, done: str, fresh: Callable[[str], str]) -> list[str]:
    """Calls the kernel and restores `errno`, which a device's libraries may change; or sets the kernel's
    error.
    """
    saved, errors = fresh("old_errno"), binding.errors
    declared = [ERRNO_DECLARATION, f"const int {saved} = {ERRNO};"]
    if errors:
        declared.append(f"int {errors} = 0;")
    value = f"!{done} || !{errors} ? {saved} : {errors} & {DOMAIN} ? {_EDOM} : {_ERANGE}" if errors else saved
    return [*declared, *_call_through_copies(binding, done, fresh), f"{ERRNO} = {value};"]


def _call_through_copies(binding: Binding, done: str, fresh: Callable[[str], str]) -> list[str]:
    kernel, unit = binding.kernel, binding.nest.site.indent_unit
    pairs = list(zip(kernel.arrays, binding.arrays, strict=True))
    copies = {
        array: (MemberCopy if given.member else Copy)(array, given, unit, fresh)
        for array, given in pairs
        if given.extent.rows or given.member or not given.sure
    }
    passed = [s if isinstance(s, str) else IN_LONG.operand(width(binding.arrays[s])) for s in binding.scalars]
    site = binding.nest.site
    for array, argument in pairs:
        # A build with other types never makes the call, but must still compile it.
        cast = f"({pointer_type(array.element, array.written)})" if site.type_tests or site.spellings else ""
        passed.append(copies[array].origin if array in copies else cast + argument.pointer)
    call = f"{done} = {kernel.name}({', '.join(passed)}) == 0;"
    if not copies:
        return [call]
    lines, readable = [line for copy in copies.values() for line in copy.declarations()], fresh("readable")
    if not all(argument.sure for argument in binding.arrays):
        lines, call = [*SAFE_READING, f"int {readable} = 1;", *lines], f"if ({readable})\n{unit}{call}"
    before = [line for copy in copies.values() for line in copy.copy_in(readable)]
    after = [line for copy in copies.values() for line in copy.copy_back()]
    back = branch(done, after, indent=unit) if after else []
    allocated = " && ".join(copy.name for copy in copies.values())
    lines += branch(allocated, [*before, call, *back], indent=unit)
    return lines + [f"__builtin_free({copy.name});" for copy in copies.values()]
