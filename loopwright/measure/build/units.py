"""Makes a nest a library of its own: one function, and an entry point that unpacks its arguments."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from loopwright.backends.c.rewrite import Rewrite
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
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Facts:
    """What a build may take for granted as the nest starts; see `Knowledge`."""

    values: tuple[tuple[str, str], ...] = ()  # variables and fields, each with a literal
    loaded: tuple[str, ...] = ()
    tables: tuple[tuple[str, str], ...] = ()
    local_arrays: tuple[str, ...] = ()
    distinct: tuple[str, ...] = ()
    alignments: tuple[tuple[str, int], ...] = ()  # in bytes


NO_FACTS = Facts()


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


def is_constant(live_in: LiveIn) -> bool:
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
        if ctype.kind == "int" and live_in.read and ctype.size <= 8 and not is_constant(live_in):
            places[live_in.name] = 64 * at, ctype.size
    return places


def context(outline: Outline) -> str:
    """The declarations and macros that must precede a function that uses the nest's names."""
    externs = [
        f"extern {live_in.type.declare(live_in.name)} {object_binding(number)};"
        for number, live_in in enumerate(objects(outline))
        if not live_in.declared
    ]
    # Weak, so that the library loads before the harness has bound them.
    weak = [f'__asm__(".weak {OBJECT_PREFIX}{number}");' for number in range(len(objects(outline)))]
    return "\n".join([outline.prelude, outline.local_types, *weak, _NEXT, outline.macros, *externs, ""])


def splice(run: Site, rewrites: Iterable[Rewrite]) -> str:
    """The text of adjacent nests, with some of them rewritten. A rewrite may start with a directive."""
    pieces, done = [], 0
    for rewrite in sorted(rewrites, key=lambda rewrite: rewrite.site.start):
        pieces += [run.text[done : rewrite.site.start - run.start], rewrite.text]
        done = rewrite.site.end - run.start
    return "\n".join([*pieces, run.text[done:]]) if pieces else run.text


def nest_unit(outline: Outline, text: str, facts: Facts = NO_FACTS) -> str:
    return context(outline) + "\n" + _functions(outline, text, "", facts)


def nests_unit(outline: Outline, texts: Iterable[str]) -> str:
    """One file with several variants of a nest, numbered from 0, which saves starting a compiler for each."""
    functions = (_functions(outline, text, str(at)) for at, text in enumerate(texts))
    return "\n".join([context(outline), *functions])


def _parameters(outline: Outline, text: str, facts: Facts) -> dict[str, tuple[CType, str]]:
    """Maps each parameter of the nest's function to its type and to the entry point's argument."""
    literals, aligned, found = dict(facts.values), dict(facts.alignments), {}
    for at, live_in in enumerate(arguments(outline)):
        name, ctype = live_in.name, passed_type(live_in)
        if name in facts.distinct or name in aligned:
            # Without its typedef's name, the type is spelled with its qualifiers.
            spelled = replace(ctype, name=None, const=False) if ctype.element.spellable else ctype
            ctype = replace(spelled, restrict=ctype.restrict or name in facts.distinct)
        if live_in.read:
            found[name] = ctype, literals.get(name, f"*({stored_type(live_in)} *)loopwright_slot{at}")
    code = _COMMENT.sub(" ", text)
    for live_in in objects(outline):
        # No pointer can reach a local array, and `restrict` says the same without the cost of a copy.
        # A pointer cannot stand for an array that is used whole, as in OpenMP's `private`.
        name, ctype = live_in.name, replace(pointer_to(live_in.type.element), restrict=True)
        if name in facts.local_arrays and not re.search(rf"\b{re.escape(name)}\b(?!\s*\[)", code):
            # Its address is hidden, or the compiler would put the global back in the pointer's place.
            hidden = f"__extension__({{ void *volatile loopwright_at = (void *){name}; loopwright_at; }})"
            found[name] = ctype, hidden
    return found


def _statements(outline: Outline, facts: Facts, parameters: Iterable[str]) -> list[str]:
    """Statements that tell the compiler the facts that the parameters' types cannot."""
    types = {live_in.name: live_in.type for live_in in outline.live_ins}
    return [
        *(f"static {types[name].declare(name)} = {initialiser};" for name, initialiser in facts.tables),
        *(f"{{ volatile long loopwright_loaded = {field}; }}" for field in facts.loaded),
        *(f"if ({name} != (__typeof__({name})){value}) __builtin_trap();" for name, value in facts.values),
        *(
            f"{name} = __builtin_assume_aligned({name}, {size});"
            for name, size in facts.alignments
            if name in parameters
        ),
    ]


def _functions(outline: Outline, text: str, number: str, facts: Facts = NO_FACTS) -> str:
    passed = arguments(outline)
    results = [(at, live_in) for at, live_in in enumerate(passed) if live_in.result]
    given = _parameters(outline, text, facts)
    parameters = [ctype.declare(name) for name, (ctype, _) in given.items()]
    parameters += [f"void *loopwright_result{at}" for at, _ in results]
    values = [*(value for _, value in given.values()), *(f"loopwright_slot{at}" for at, _ in results)]
    returns = outline.returns if outline.returns and outline.returns.kind != "void" else None
    returned = returns.writable() if returns and returns.spellable else CType("void", name="void")
    call = f"loopwright_nest{number}({', '.join(values)});"
    if returns:
        kept = f"loopwright_next(&loopwright_arguments, sizeof({returned.declare('')}))"
        call = f"*({pointer_to(returned).declare('')}){kept} = {call}"
    signature = returned.declare(f"loopwright_nest{number}({', '.join(parameters) or 'void'})")
    # Constant arguments reach a static function, and so the lengths in its parameters' types.
    linkage = "static" if facts.values else '__attribute__((visibility("hidden")))'
    lines = [
        f"{linkage} __attribute__((noinline)) {outline.attributes} {signature} {{",
        *(f"{live_in.type.declare(live_in.name)} = {{0}};" for live_in in passed if not live_in.read),
        "{",
        # In its own function, the compiler knows these.
        *(f"{v.type.declare(v.name)} = {v.initial};" for v in passed if is_constant(v)),
        *_statements(outline, facts, given),
        f"{{\n{text}\n}} }}",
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
