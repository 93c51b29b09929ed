"""Makes a nest a library of its own: one function, and an entry point that unpacks its arguments."""

from collections.abc import Iterable

from loopwright.backends.c import Rewrite
from loopwright.ir.nest import Site
from loopwright.ir.outline import OBJECT_PREFIX, LiveIn, Outline, object_binding
from loopwright.ir.types import CType, pointer_to

# The probe, the setup and the entry point all lay the arguments out like this.
_NEXT = """
static __inline__ void *loopwright_next(char **loopwright_at, unsigned long loopwright_bytes) {
    void *loopwright_slot = *loopwright_at;
    *loopwright_at += (loopwright_bytes + 63) / 64 * 64;
    return loopwright_slot;
}
"""


def arguments(outline: Outline) -> list[LiveIn]:
    return [live_in for live_in in outline.live_ins if live_in.passing != "object"]


def objects(outline: Outline) -> list[LiveIn]:
    return [live_in for live_in in outline.live_ins if live_in.passing == "object"]


def passed_type(live_in: LiveIn) -> CType:
    if live_in.passing == "array":
        return CType("pointer", 8, target=live_in.type.element, restrict=True)
    return live_in.type


def stored_type(live_in: LiveIn) -> str:
    return "void *" if passed_type(live_in).kind == "pointer" else live_in.type.writable().declare("")


def _is_constant(live_in: LiveIn) -> bool:
    return live_in.type.const and live_in.type.kind == "int" and live_in.initial is not None


def slot(live_in: LiveIn) -> str:
    """The next argument's address."""
    return f"loopwright_next(&loopwright_arguments, sizeof({stored_type(live_in)}))"


def offset_after(passed: Iterable[LiveIn]) -> str:
    """The offset of the argument that follows these, as a constant expression."""
    return " + ".join(f"(sizeof({stored_type(live_in)}) + 63) / 64 * 64" for live_in in passed) or "0"


def integer_places(outline: Outline) -> dict[str, tuple[int, int]]:
    """The offset and size of each integer among the arguments, as far as the sizes before it are known."""
    places = {}
    for at, live_in in enumerate(arguments(outline)):
        ctype = passed_type(live_in)
        if not (ctype.is_number or ctype.kind == "pointer"):
            break
        if ctype.kind == "int" and live_in.read and ctype.size <= 8 and not _is_constant(live_in):
            places[live_in.name] = 64 * at, ctype.size
    return places


def context(outline: Outline) -> str:
    """Everything that comes before a function that uses the nest's names."""
    externs = [
        f"extern {live_in.type.declare(live_in.name)} {object_binding(number)};"
        for number, live_in in enumerate(objects(outline))
        if not live_in.declared
    ]
    # Weak, so that the library loads before the harness has bound them.
    weak = [f'__asm__(".weak {OBJECT_PREFIX}{number}");' for number in range(len(objects(outline)))]
    return "\n".join([outline.prelude, outline.local_types, *weak, _NEXT, outline.macros, *externs, ""])


def spliced(run: Site, rewrites: Iterable[Rewrite]) -> str:
    """The text of a run with some of its parts rewritten. A rewrite may start with a directive."""
    pieces, done = [], 0
    for rewrite in sorted(rewrites, key=lambda rewrite: rewrite.site.start):
        pieces += [run.text[done : rewrite.site.start - run.start], rewrite.text]
        done = rewrite.site.end - run.start
    return "\n".join([*pieces, run.text[done:]]) if pieces else run.text


def nest_unit(outline: Outline, text: str) -> str:
    return context(outline) + "\n" + _functions(outline, text, "")


def nests_unit(outline: Outline, texts: Iterable[str]) -> str:
    """Several forms of a nest, numbered from 0. Starting a compiler costs as much as a short one does."""
    return "\n".join(
        [context(outline), *(_functions(outline, text, str(at)) for at, text in enumerate(texts))]
    )


def _functions(outline: Outline, text: str, number: str) -> str:
    passed = arguments(outline)
    results = [(at, live_in) for at, live_in in enumerate(passed) if live_in.result]
    parameters = [passed_type(live_in).declare(live_in.name) for live_in in passed if live_in.read]
    parameters += [f"void *loopwright_result{at}" for at, _ in results]
    values = [
        f"*({stored_type(live_in)} *)loopwright_slot{at}" for at, live_in in enumerate(passed) if live_in.read
    ]
    values += [f"loopwright_slot{at}" for at, _ in results]
    returns = outline.returns if outline.returns and outline.returns.kind != "void" else None
    returned = returns.writable() if returns and returns.spellable else CType("void", name="void")
    call = f"loopwright_nest{number}({', '.join(values)});"
    if returns:
        kept = f"loopwright_next(&loopwright_arguments, sizeof({returned.declare('')}))"
        call = f"*({pointer_to(returned).declare('')}){kept} = {call}"
    signature = returned.declare(f"loopwright_nest{number}({', '.join(parameters) or 'void'})")
    lines = [
        f'__attribute__((noinline, visibility("hidden"))) {outline.attributes} {signature} {{',
        *(f"{live_in.type.declare(live_in.name)} = {{0}};" for live_in in passed if not live_in.read),
        "{",
        # In its own function, the compiler knows these.
        *(f"{v.type.declare(v.name)} = {v.initial};" for v in passed if _is_constant(v)),
        f"{text}\n}}",
        *(f"{label}:;" for label in outline.labels),
        *(f"*({stored_type(v)} *)loopwright_result{at} = ({stored_type(v)}){v.name};" for at, v in results),
        *([f"return ({returned.declare('')}){{0}};"] if returns else []),
        "}",
        '__attribute__((visibility("default")))',
        f"void loopwright_entry{number}(char *loopwright_arguments) {{",
        *(f"void *loopwright_slot{at} = {slot(live_in)};" for at, live_in in enumerate(passed)),
        call,
        "}\n",
    ]
    return "\n".join(lines)
