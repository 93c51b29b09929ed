"""Keeps the copies of variables that steps make off the stack, which may be as small as 16 KiB."""

from collections.abc import Iterator
from dataclasses import replace

from loopwright.ir import tree
from loopwright.ir.nest import Buffer, Loop, Nest, Node
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Local
from loopwright.ir.types import CType

MAX_ARRAY_BYTES = 32 << 10
MAX_COPIED_BYTES = 64 << 10  # for all copies together
MAX_STACK_BYTES = 4 << 10
SMALL_ARRAY_BYTES = 1 << 10  # the compiler may keep one of this size in registers
_WIDEST_SCALAR = 64  # a vector


def most_bytes(ctype: CType) -> int:
    """An upper bound on the size of a type, apart from padding. An unknown length counts as too large."""
    if ctype.kind == "array":
        return MAX_COPIED_BYTES + 1 if ctype.count is None else ctype.count * most_bytes(ctype.element)
    if ctype.kind in ("struct", "union") and ctype.fields:
        return sum(map(most_bytes, ctype.fields.values()))
    return ctype.size or _WIDEST_SCALAR


def added_bytes(nest: Nest) -> int:
    return sum(most_bytes(variable.type) for variable in {variable for variable, _ in _copies(nest)})


def with_large_arrays_on_heap(nest: Nest) -> Nest:
    """{T t_of[256]; ...}  ->  T *t_of = malloc(...); {...}

    No iteration reads what an earlier one left in such an array, so all iterations can use one buffer. Each
    thread gets its own. Small arrays stay on the stack while it has room.
    """
    scopes: dict[Symbol, list[tuple[Loop, ...]]] = {}
    for variable, around in _copies(nest):
        scopes.setdefault(variable, []).append(around)
    obstacles = {variable: _obstacle(nest, variable, places) for variable, places in scopes.items()}
    moved, stack = [], 0
    for variable in sorted(scopes, key=lambda each: (not obstacles[each], most_bytes(each.type), each.key)):
        size = most_bytes(variable.type)
        if not obstacles[variable] and (size > SMALL_ARRAY_BYTES or stack + size > MAX_STACK_BYTES):
            moved.append(variable)
        elif (stack := stack + size) > MAX_STACK_BYTES:
            reason = f"the copies of variables would take more than {MAX_STACK_BYTES >> 10} KiB of stack"
            raise Refusal(nest.site.line, f"{reason}, and {obstacles[variable]}", "use a smaller factor")
    if not moved:
        return nest
    homes = {variable: Local(replace(variable, type=variable.type.element)) for variable in moved}

    def undeclared(node: Node) -> Node:
        if not isinstance(node, Loop):
            return node
        return replace(node, locals=tuple(local for local in node.locals if local not in homes))

    buffers = (
        Buffer(
            homes[variable].symbol,
            (Poly.of(variable.type.count or 0),),
            tuple(loop.label for around in scopes[variable] for loop in around),
        )
        for variable in sorted(moved, key=list(scopes).index)
    )
    return replace(
        nest,
        body=tuple(tree.substitute(tree.transform(node, undeclared), {}, homes) for node in nest.body),
        locals=tuple(local for local in nest.locals if local not in homes),
        buffers=(*nest.buffers, *buffers),
    )


def _copies(nest: Nest) -> Iterator[tuple[Symbol, tuple[Loop, ...]]]:
    """Each declaration of a variable that a step made, with the loops around it."""
    yield from ((variable, ()) for variable in nest.locals if variable.generated)
    for node, around in tree.walk(nest.body):
        # Lanes find their own memory.
        if isinstance(node, Loop) and not any(loop.masked for loop in (*around, node)):
            yield from ((variable, (*around, node)) for variable in node.locals if variable.generated)


def _obstacle(nest: Nest, variable: Symbol, scopes: list[tuple[Loop, ...]]) -> str | None:
    """Why a variable cannot move to the heap."""
    whole = any(
        isinstance(hole, Local) and hole.symbol == variable and not hole.subscripts
        for node, _ in (tree.walk(nest.body) if variable.type.kind == "array" else ())
        for text in tree.texts(node)
        for hole in text.holes()
    )
    if variable.type.kind != "array" or whole:
        return "they are not copies for each iteration"
    if nest.site.allocator is None:
        return "memory cannot be allocated here"
    if any(access.barrier for access in tree.accesses(nest.body)):
        return "a call in the nest may never return, so a buffer would be lost"
    if any(loop.pragma and not loop.threaded for around in scopes for loop in around):
        return "the threads of the loop around them would share a buffer"
    nested = any(variable in loop.locals for around in scopes for loop in around[:-1])
    return "one is declared within another" if nested or (() in scopes and scopes[1:]) else None
