"""Fills the holes in the user's text with what iterators and variables have become."""

from collections.abc import Iterator
from dataclasses import replace

from loopwright.backends.c.arithmetic import Arithmetic, choices
from loopwright.backends.c.scope import Definition, Scope
from loopwright.ir import tree
from loopwright.ir.nest import Branch, Loop, Node, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Derived, Index, Local, Reference, Text
from loopwright.ir.types import INT, LONG, CType, pointer_to


def filled(text: Text, scope: Scope) -> str:
    parts: list[str] = []
    for piece in text.pieces:
        match piece:
            case str():
                parts.append(piece)
            case Reference():
                parts.append(filled(piece.text, scope))
            case Derived():
                parts.append(scope.definitions[definition(piece, scope)])
            case Local():
                parts.append(variable(piece, scope))
            case Index():
                parts.append(_with_offset(piece, scope))
    return "".join(parts)


def _with_offset(index: Index, scope: Scope) -> str:
    """`a[i + 1 - 1]` reads better as `a[i]`. Narrow and converted iterators keep their own arithmetic."""
    amount, written = index.offset or (0, "")
    if amount and index.value.offset and _working_type(index.value, scope) == index.original.type:
        return _index(replace(index, value=index.value + amount), scope)
    return _index(index, scope) + written


def definition(temporary: Derived, scope: Scope) -> Definition:
    return temporary.type.declare(temporary.name), filled(temporary.text, scope)


def variable(local: Local, scope: Scope) -> str:
    name = scope.name(local.symbol)
    if local.subscripts and local.symbol in scope.folded:
        name = f"(({pointer_to(local.symbol.type.element).declare('')}){name})"
    subscripts = [_subscript(subscript, scope) for subscript in local.subscripts]
    if lengths := scope.lengths.get(local.symbol):
        flat, *others = (_flat_term(poly, scope) for poly in local.subscripts[: len(lengths) + 1])
        for at, (length, term) in enumerate(zip(lengths, others, strict=True)):
            flat = f"({flat}) * {length} + {term}" if at else f"{flat} * {length} + {term}"
        subscripts[: len(lengths) + 1] = [flat]
    return name + "".join(f"[{subscript}]" for subscript in subscripts)


def _flat_term(poly: Poly, scope: Scope) -> str:
    text = _subscript(poly, scope)
    text = text if text.isidentifier() or text.isdigit() else f"({text})"
    return text if _working_type(poly, scope).signed else f"(long){text}"


def _subscript(poly: Poly, scope: Scope) -> str:
    """An unsigned sum may wrap on the way, but not where it is compared."""
    ctype = _working_type(poly, scope)
    return Arithmetic(ctype if ctype.signed or not any(choices(poly)) else LONG, scope.spelling).text(poly)


def _index(index: Index, scope: Scope) -> str:
    value, ctype = index.value, index.original.type
    if isinstance(value.atom, Symbol) and scope.spelling(value.atom)[1] == ctype:
        return scope.name(value.atom)
    worked = _working_type(value, scope)
    arithmetic = Arithmetic(worked, scope.spelling)
    if worked != ctype:
        cast = f"({ctype.declare('')}){arithmetic.operand(value)}"
        return cast if index.setting != "tight" else f"({cast})"
    rising = all(factor > 0 for factor in value.terms.values())
    bare = index.setting == "free" or (index.setting == "tail" and rising)
    return arithmetic.text(value) if bare else arithmetic.operand(value)


def _working_type(poly: Poly, scope: Scope) -> CType:
    """The type in which a sum of counters is right."""
    first, *others = [scope.spelling(s)[1].promoted for s in sorted(poly.symbols, key=lambda s: s.key)] or [
        INT
    ]
    return first if all(other == first for other in others) else LONG


def rebindings(text: Text, scope: Scope, line: int) -> list[str]:
    """Declarations and assignments that give macros the names that they use."""
    found: list[str] = []
    for hole in text.hidden:
        if isinstance(hole, Index):
            symbol, value = hole.original, _index(replace(hole, setting="free"), scope)
        else:
            symbol, value = hole.symbol, variable(hole, scope)
        if value == symbol.name:
            continue
        if isinstance(hole, Local) or symbol.name in scope.active:
            raise Refusal(
                line, f"a macro uses `{symbol.name}` by name, and here that name means something else"
            )
        # The user's own counter is free to take the value, unless threads share it.
        own = symbol.outside and not scope.parallel
        target = symbol.name if own else replace(symbol.type, const=True).declare(symbol.name)
        found.insert(len(found) * own, f"{target} = {value};")  # declarations come first in C89
    return found


def contests_name(loop: Loop) -> bool:
    """Whether the body needs the iterator's name for something other than the loop's counter."""
    for node, _ in tree.walk(loop.body):
        for text in tree.texts(node):
            shifted = (hole for hole in text.hidden if isinstance(hole, Index) and hole.original == loop.var)
            if any(hole.value != Poly.of(loop.var) for hole in shifted) or _may_capture(text, loop.var):
                return True
    return False


def _may_capture(text: Text, counter: Symbol) -> bool:
    """`t` has become `t_of[j]`, or `i` has become `i - j`, in a block or a macro that may declare a `j`."""
    subscripts = [s for hole in text.holes() if isinstance(hole, Local) for s in hole.subscripts]
    subscripts += [
        hole.value for hole in text.holes() if isinstance(hole, Index) and hole.original != counter
    ]
    if counter.generated or not any(counter in subscript.symbols for subscript in subscripts):
        return False
    return counter.name in text.names() or text.traits.calls_as_statement


def temporaries(node: Node, path: tuple[Loop, ...] = ()) -> Iterator[Derived]:
    """Those that the node uses and that can be worked out before it.

    A temporary leaves no loop that it depends on or that enclosed its definition, and no branch.
    """
    if isinstance(node, Loop):
        for child in () if node.masked else node.body:  # typed code has no temporaries
            yield from temporaries(child, (*path, node))
        return
    if isinstance(node, Statement) and node.skips:
        return
    inside = [node] if isinstance(node, Branch) else [inner for inner, _ in tree.walk([node])]
    for hole in (hole for inner in inside for text in tree.texts(inner) for hole in text.holes()):
        if isinstance(hole, Derived):
            symbols = hole.text.symbols() if path else set()
            if not any(loop.var in symbols or loop.origin in hole.within for loop in path):
                yield hole
