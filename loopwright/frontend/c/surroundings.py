"""What the rest of the file allows a rewrite to do."""

import re

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.syntax import AST, LOOPS

_THREAD_LOCAL = frozenset({"__thread", "_Thread_local", "thread_local"})
_PRAGMA_WORDS = ("parallel", "reduction", "schedule")  # macros are expanded in a pragma too
_SIMD = re.compile(r"\bomp\b.*\b(simd|loop)\b")


def allocator(program: Program, function: Function, loop: AST) -> str | None:
    """What goes before `malloc` and `free`. The built-in forms need no header, so none is ever added."""
    unit, position = program.unit, function.syntax.position(loop)
    if unit.predefined("__STDC_HOSTED__") == "0" or any(unit.definition(name) for name in ("malloc", "free")):
        return None

    def declared(name: str) -> bool:
        meaning = function.visible(name, loop, position)
        earlier = any(found.end < position for found in unit.declaring.get(name, ()))
        shadowed = any(variable.name == name and variable.storage != "function" for variable in own)
        callable_here = meaning is not None and meaning.storage == "function"
        return callable_here and earlier and not shadowed and name not in unit.macros.history

    own = set(function.variables.values())
    return "" if declared("malloc") and declared("free") else "__builtin_"


def vector_bytes(program: Program) -> int:
    predefined = program.unit.predefined
    return 64 if predefined("__AVX512F__") else 32 if predefined("__AVX__") else 16


def thread_bound(program: Program, function: Function, loop: AST) -> bool:
    """Whether the loop must stay on its thread.

    The loop or its callees may use a variable of which each thread has its own; or OpenMP allows no threads.
    """
    unit = program.unit
    if _under_simd(program, function, loop) or any(word in unit.macros.history for word in _PRAGMA_WORDS):
        return True
    if any("threadprivate" in unit.tokens[at] for at in unit.pragmas):
        return True
    used = unit.needed(unit.mentioned(function.syntax.position(loop), function.syntax.end(loop)), bodies=True)
    return any(
        not _THREAD_LOCAL.isdisjoint(unit.tokens[found.start : found.end])
        for found in (function.declaration, *used)
    )


def _under_simd(program: Program, function: Function, node: AST) -> bool:
    starts = [function.declaration.start]
    while (node := function.parents.get(node)) is not None:
        if isinstance(node, LOOPS):
            starts.append(function.syntax.position(node))
    tokens = program.unit.tokens
    for at in starts:
        while at and tokens[at - 1].startswith("#"):
            at -= 1
            if _SIMD.search(tokens[at]):
                return True
    return False
