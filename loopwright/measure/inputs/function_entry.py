"""Writes the entry point through which the harness calls a nest's whole function. See runtime/function.c."""

from collections.abc import Sequence

from loopwright.frontend.c.function import Function
from loopwright.ir.outline import OBJECT_PREFIX, LiveIn, Outline
from loopwright.measure.build import units
from loopwright.measure.inputs.function_inputs import FunctionInputs, address
from loopwright.measure.inputs.generate import SUPPORT

_WATCHED = 48  # live-ins whose values the checking build compares, as in function.c
_DECLARED = """
#pragma GCC visibility push(default)
void loopwright_begin(void), loopwright_end(void), loopwright_expect(int, const void *);
void loopwright_copy(const volatile void *, const void *, unsigned long);
void loopwright_keep(const volatile void *);
void *loopwright_memory(const void *, int, int, unsigned long, int);
void *loopwright_fresh(void *) __attribute__((malloc));
long loopwright_integer(void);
long loopwright_no_integer(void) { return 0; }
double loopwright_no_real(void) { return 0; }
void *loopwright_no_pointer(void) { return loopwright_memory(0, 0, 0, 1, 0); }
"""
_REPORTING = (
    "extern void loopwright_pass(void), loopwright_size(int, long),"
    " loopwright_arrive(int, const void *, unsigned long);"
)


def entry_point(function: Function, outline: Outline, inputs: FunctionInputs) -> str:
    """The C to append to the user's file: stubs, and an entry point that calls the function."""
    sites, name = inputs.sites, function.name
    arguments, fresh = [], []
    for at, variable in enumerate(inputs.parameters):
        place, ctype = inputs.copies[variable], variable.type
        if sites and variable in sites.distinct and ctype.element.innermost.is_number:
            fresh.append(f"void *loopwright_fresh{at} = loopwright_fresh({place});")
            place = f"loopwright_fresh{at}"
        arguments.append(sites.constants.get(variable, place) if sites else place)
    kept = [f"loopwright_keep({each});" for each in arguments if each.startswith("loopwright_fresh")]
    # Through a pointer, the call tells the compiler nothing.
    callee = name if sites else "loopwright_function"
    call = f"{callee}({', '.join(arguments)});"
    if function.returns.kind != "void":
        call = f"{{ __auto_type loopwright_result = {call} loopwright_keep(&loopwright_result); }}"
    objects = [f"{OBJECT_PREFIX}{number}" for number in range(len(units.objects(outline)))]
    expected = [
        f"loopwright_expect({at}, {address(outline, live_in)});"
        for at, live_in in enumerate(watched_live_ins(outline))
    ]
    static = "static" in function.unit.declared_with(name)
    lines = [
        SUPPORT,
        _DECLARED,
        *(f'extern char {each}[]; __asm__(".weak {each}");' for each in objects),
        "#pragma GCC visibility pop",
        "" if static else f"extern __typeof__({name}) {name};",  # an `inline` one is then compiled too
        f'__attribute__((visibility("default"))) {outline.attributes}',
        "__attribute__((flatten))" if sites and sites.inlined else "",
        "void loopwright_entry(char *loopwright_arguments) {",
        outline.local_types,
        *inputs.declarations,
        "" if sites else f"__typeof__({name}) *volatile loopwright_function = {name};",
        "loopwright_begin();",
        *expected,
        *inputs.steps,
        "{",
        *fresh,
        *kept,
        call,
        *kept,
        "}",
        "loopwright_end();",
        "}\n",
    ]
    return "\n".join(lines)


def watched_live_ins(outline: Outline) -> list[LiveIn]:
    """The live-ins whose values the checking build compares with those among the inputs."""
    passed = (each for each in units.arguments(outline) if each.read)
    return [each for each in passed if units.passed_type(each).kind in ("int", "float", "pointer")][:_WATCHED]


def with_size_reports(outline: Outline, sizes: Sequence[str], text: str) -> str:
    """The nest's text, after calls that report its sizes and its live-ins."""
    lines = [f"loopwright_size({at}, {size});" for at, size in enumerate(sizes)]
    for at, live_in in enumerate(watched_live_ins(outline)):
        pointer = units.passed_type(live_in).kind == "pointer"
        stored = "const volatile void *" if pointer else f"__typeof__({live_in.name})"
        arrive = f"loopwright_arrive({at}, (const void *)&loopwright_value, sizeof loopwright_value);"
        lines.append(f"{{ {stored} loopwright_value = {live_in.name}; {arrive} }}")
    return f"{{ {_REPORTING} {' '.join(lines)} loopwright_pass();\n{text}\n}}"
