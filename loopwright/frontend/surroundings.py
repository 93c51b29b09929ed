"""What the rest of the file allows a rewrite to do."""

from loopwright.frontend.function import Function
from loopwright.frontend.program import Program
from loopwright.frontend.syntax import AST

_THREAD_LOCAL = frozenset({"__thread", "_Thread_local", "thread_local"})


def allocator(program: Program, function: Function, loop: AST) -> str | None:
    """What goes before `malloc` and `free`. The built-in forms need no header, so none is ever added."""
    unit, position = program.unit, function.syntax.position(loop)
    if unit.predefined("__STDC_HOSTED__") == "0" or any(unit.definition(name) for name in ("malloc", "free")):
        return None

    def declared(name: str) -> bool:
        meaning = function.visible(name, loop, position)
        earlier = any(found.end < position for found in unit.declaring.get(name, ()))
        shadowed = any(variable.name == name and variable.storage != "function" for variable in own)
        return bool(meaning) and earlier and not shadowed and name not in unit.macros.history

    own = set(function.variables.values())
    return "" if declared("malloc") and declared("free") else "__builtin_"


def vector_bytes(program: Program) -> int:
    predefined = program.unit.predefined
    return 64 if predefined("__AVX512F__") else 32 if predefined("__AVX__") else 16


def thread_bound(program: Program, function: Function, loop: AST) -> bool:
    """Whether the loop, or what it calls, may use a variable of which each thread has its own."""
    unit = program.unit
    if any("threadprivate" in unit.tokens[at] for at in unit.pragmas):
        return True
    used = unit.needed(unit.mentioned(function.syntax.position(loop), function.syntax.end(loop)), bodies=True)
    return any(
        not _THREAD_LOCAL.isdisjoint(unit.tokens[found.start : found.end])
        for found in (function.declaration, *used)
    )
