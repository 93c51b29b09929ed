"""Gathers what a nest needs to be compiled and run by itself."""

from collections.abc import Sequence

from pycparser import c_ast

from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.frontend.lower.liveness import Fate
from loopwright.frontend.lower.variables import Variable, within
from loopwright.frontend.source.dialect import ASSEMBLY, ATTRIBUTES
from loopwright.frontend.source.macros import definitions_for
from loopwright.frontend.source.pure_functions import PURE, library_name
from loopwright.frontend.source.tokens import for_display, tokenize
from loopwright.frontend.source.unit import Declaration, Unit, join
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.outline import LiveIn, Outline, object_binding
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import CType

# Library calls that touch only the memory that they are given, and so can be replayed.
_REPLAYABLE = frozenset({"memcpy", "memmove", "memset", "memcmp", "strlen", "__assert_fail", "abort"})
_IN_MEMORY = ("auto", "parameter", "static", "global")
_KEPT_PRAGMAS = ("pack", "GCC optimize", "GCC target", "GCC push_options", "GCC pop_options", "STDC")


def outline(loops: Loops, roots: Sequence[AST], nest: Nest) -> Outline:
    function, unit = loops.function, loops.unit
    start, end = _extent(loops, roots)
    if ASSEMBLY & set(unit.tokens[start:end]):
        raise Refusal(nest.site.line, "it holds assembly, so it cannot be run by itself")
    variables = free_variables(loops, roots, nest)
    local_types = [span for span in function.local_types if span[1] < start and _in_scope(loops, span, start)]
    jumps = [
        node for root in roots for node in descendants(root) if isinstance(node, c_ast.Return | c_ast.Goto)
    ]
    returns = function.returns if any(isinstance(node, c_ast.Return) for node in jumps) else None
    spelled = [v.type.declare("") for v in variables if v.storage != "global"]
    spelled += [returns.declare("")] if returns and returns.spellable else []
    spelled += [local.type.declare("") for inner in tree.loops(nest.body) for local in inner.locals]
    words = [*tokenize(nest.site.text), *tokenize(" ".join(spelled)), nest.site.address_type]
    if nest.site.allocator == "":
        words += ["malloc", "free"]  # for a rewrite's buffers
    macros = definitions_for(unit.macros, [*words, *_parameter_words(nest)], start)
    names = unit.mentioned(start, end).union(*(unit.mentioned(*span) for span in local_types))
    every = [*words, *(word for macro in macros for word in macro.body)]
    names |= {*every, *(f"{kind} {word}" for kind in ("struct", "union", "enum") for word in every)}
    # A local hides a global of the same name, which must then stay out.
    local = {v.name for v in variables if v.storage != "global"}
    names -= local - {v.name for v in variables if v.storage == "global"}
    prelude, objects = _prelude(loops, unit.needed(names, bodies=True), roots, nest.site.line)
    live_ins = [LiveIn(v.name, v.type, "object", initial=v.value, declared=True) for v in objects]
    live_ins += [_live_in(loops, roots, v) for v in variables if v.storage != "global"]
    header = unit.tokens[function.declaration.start : function.declaration.body]
    attributes = [
        unit.text(at, unit.closing[at + 1])
        for at, word in enumerate(header, function.declaration.start)
        if word in ATTRIBUTES and {"target", "optimize"} & set(unit.tokens[at : unit.closing[at + 1]])
    ]
    return Outline(
        prelude=prelude,
        local_types="\n".join(
            unit.text(*span) for span in local_types if _only_types(loops, span, variables)
        ),
        macros="\n".join(f"#undef {_macro_name(m.definition)}\n{m.definition}" for m in macros),
        attributes=" ".join(attributes),
        live_ins=tuple(live_ins),
        returns=returns,
        labels=tuple(sorted({node.name for node in jumps if isinstance(node, c_ast.Goto)})),
    )


def _extent(loops: Loops, roots: Sequence[AST]) -> tuple[int, int]:
    return loops.syntax.position(roots[0]), loops.syntax.end(roots[-1])


def _macro_name(definition: str) -> str:
    return definition.split()[1].partition("(")[0]


def _parameter_words(nest: Nest) -> list[str]:
    polys = [*nest.assumptions.conditions, *(s for a in tree.accesses(nest.body) for s in a.subscripts)]
    polys += [end for inner in tree.loops(nest.body) for end in (inner.range.first, inner.range.last)]
    names = [symbol.name for poly in polys for symbol in poly.symbols]
    return tokenize(" ".join([*names, *(e.base.text for pair in nest.assumptions.apart for e in pair)]))


def _in_scope(loops: Loops, span: tuple[int, int], position: int) -> bool:
    between = loops.unit.tokens[span[1] : position]
    depth = 0
    for token in between:
        depth += (token == "{") - (token == "}")
        if depth < 0:
            return False
    return True


def _only_types(loops: Loops, span: tuple[int, int], variables: list[Variable]) -> bool:
    named = (loops.function.named_at.get(position) for position in range(span[0], span[1] + 1))
    needs_more = any(v is not None and v.automatic and v not in variables for v in named)
    return not needs_more and not any(span[0] <= v.position <= span[1] for v in variables)


def free_variables(loops: Loops, roots: Sequence[AST], nest: Nest) -> list[Variable]:
    function, loop = loops.function, roots[0]
    start, end = _extent(loops, roots)
    named = [function.named_at.get(position) for position in range(start, end + 1)]
    pragma = tree.loops(nest.body)[0].pragma if tree.loops(nest.body) else None
    named += [function.visible(word, loop, start) for word in (pragma.names if pragma else ())]
    found: set[Variable] = set()
    while named:
        variable = named.pop()
        if variable is None or variable in found or variable.storage not in _IN_MEMORY:
            continue
        if variable.storage != "global" and variable.position >= start:
            continue
        found.add(variable)
        if variable.storage != "global" and not variable.type.spellable:
            reason = (
                f"the type of `{for_display(variable.name)}` has no name, so the nest cannot be run by itself"
            )
            raise Refusal(nest.site.line, reason, "give it a typedef")
        for word in _length_words(variable.type) if variable.automatic else ():
            size = function.visible(word, loop, variable.position)
            if size and size.automatic and within(size.writes, variable.position, function.declaration.end):
                raise Refusal(nest.site.line, f"`{word}` changes after it gave `{variable.name}` its length")
            named.append(size)
    return sorted(found, key=lambda variable: (variable.position, variable.name))


def _length_words(ctype: CType) -> list[str]:
    return [] if ctype.target is None else tokenize(ctype.length or "") + _length_words(ctype.target)


def _live_in(loops: Loops, roots: Sequence[AST], variable: Variable) -> LiveIn:
    start, end = _extent(loops, roots)
    ctype = variable.type
    initial = variable.value if not within(variable.writes, 0, start) else None
    if ctype.kind == "array" and _variable_length(ctype):
        return LiveIn(variable.name, ctype, "array")
    if not variable.automatic or variable.escapes or ctype.kind == "array":
        return LiveIn(variable.name, ctype, "object", initial=initial)
    assigned = bool(within(variable.writes, start, end))
    result = assigned and loops.live_after(roots[-1], variable)
    fate = loops.liveness.sequence([*map(loops.function.translated, roots)], variable)
    bare = variable.storage == "auto" and variable.declaration.init is None
    unset = bare and not within(variable.writes, 0, start)
    read = not assigned or fate is Fate.READ or (result and fate is Fate.OPEN and not unset)
    return LiveIn(variable.name, ctype, "value", read, result, initial)


def _variable_length(ctype: CType) -> bool:
    return ctype.kind == "array" and (ctype.count is None or _variable_length(ctype.element))


def _prelude(
    loops: Loops, needed: list[Declaration], roots: Sequence[AST], line: int
) -> tuple[str, list[Variable]]:
    unit, scope = loops.unit, loops.program.scope
    parts: list[tuple[int, str]] = [
        (at, unit.tokens[at])
        for at in unit.pragmas
        if at < loops.function.declaration.start
        and " ".join(unit.tokens[at].split()[1:]).startswith(_KEPT_PRAGMAS)
    ]
    objects: dict[str, Variable] = {}
    functions = {v.name for v in loops.function.variables.values() if v.storage == "function"}
    called = unit.mentioned(*_extent(loops, roots)) & functions
    called = called.union(*(unit.mentioned(d.body, d.end) for d in needed if d.body is not None))
    for declaration in needed:
        declared = [] if declaration.typedef else list(filter(None, map(scope.find, declaration.names)))
        for variable in declared:
            name = variable.name
            external = variable.storage == "function" and unit.definition(name) is None
            if external and name in called and library_name(name) not in PURE | _REPLAYABLE:
                reason = (
                    f"it calls `{name}`, whose effects cannot be replayed, so it cannot be timed by itself"
                )
                raise Refusal(line, reason, "move the call out of the loop")
        data = [variable for variable in declared if variable.storage == "global"]
        if not data or all(_constant_table(unit, variable) for variable in data):
            parts.append((declaration.start, unit.text(declaration.start, declaration.end)))
            continue
        text = _as_extern(unit, declaration)
        for variable in data:
            if objects.setdefault(variable.name, variable) is variable:
                binding = object_binding(len(objects) - 1)
                text += f"\nextern __typeof__({variable.name}) {variable.name} {binding};"
        parts.append((declaration.start, text))
    return "\n".join(text for _, text in sorted(parts)), list(objects.values())


def _constant_table(unit: Unit, variable: Variable) -> bool:
    """Whether a global is a constant that keeps its initialiser, so that the compiler can still fold it."""
    element = variable.type.innermost
    defined = any("=" in unit.tokens[d.start : d.end] for d in unit.declaring[variable.name])
    return defined and element.const and element.kind != "pointer"


def _as_extern(unit: Unit, declaration: Declaration) -> str:
    tokens, kept, at = unit.tokens, ["extern"], declaration.start
    while at <= declaration.end:
        last = unit.closing.get(at, at)
        if tokens[at] == "=":
            while tokens[last + 1] not in (",", ";"):
                last = unit.closing.get(last + 1, last + 1)
            if kept[-2:] == ["[", "]"] and tokens[at + 1] == "{":  # the initialiser gave the length
                kept[-1:] = [str(_count_items(unit, at + 1)), "]"]
        elif tokens[at] not in ("static", "extern", "__thread", "_Thread_local", "__extension__"):
            kept += tokens[at : last + 1]
        at = last + 1
    return join(kept)


def _count_items(unit: Unit, opening: int) -> int:
    at, commas = opening + 1, 0
    while at < unit.closing[opening]:
        commas += unit.tokens[at] == ","
        at = unit.closing.get(at, at) + 1
    return commas + (unit.tokens[at - 1] != ",")
