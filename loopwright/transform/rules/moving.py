"""Whether a piece of text keeps its meaning when a rule moves, removes or declares it."""

from collections.abc import Iterable

from pycparser import c_ast

from loopwright.frontend.c.syntax import AST, items
from loopwright.frontend.source.edits import Edit
from loopwright.frontend.source.tokens import is_name, tokenize
from loopwright.ir.types import CType
from loopwright.transform.rules.code import Code

TAGS = ("struct", "union", "enum")


def visible(code: Code, expression: AST, place: AST) -> bool:
    """Whether the expression's names would mean the same at the start of the statement `place`."""
    position, function = code.extent(place)[0], code.function
    same = all(function.visible(v.name, place, position) is v for v in code.mentioned(expression))
    return same and not any(
        start > code.extent(expression)[0] or start > position for start, _ in function.local_types
    )


def adjoins(code: Code, statement: AST, later: AST) -> bool:
    """Whether no directive stands between two statements, to redefine a macro or to hold other code."""
    return not code.source.directives_between(code.span(statement)[0], code.span(later)[0])


def assignable(code: Code, expression: AST, edits: Iterable[Edit] = ()) -> str:
    """The expression's text, fit to follow `=`."""
    text = code.expression(expression, edits)
    return f"({text})" if isinstance(expression, c_ast.ExprList) else text


def separate(code: Code, statement: AST) -> bool:
    """Whether the statement shares its text neither with another declarator nor with a macro's call."""
    siblings, (first, last) = items(code.function.parents[statement]), code.extent(statement)
    shared = isinstance(statement, c_ast.Decl) and sum(code.syntax.end(each) == last for each in siblings) > 1
    return not shared and code.origins.aligned(first, last) and code.origins.whole(first, last) is not None


def removal(code: Code, statement: AST) -> Edit:
    if not separate(code, statement):
        raise code.refusal(statement, "it shares its declaration, or a macro's call, with other code")
    return code.removed(statement)


def writable_type(ctype: CType) -> bool:
    """Whether `CType.declare` can spell the type, which it cannot do for a pointer to a function."""
    return ctype.name is not None or (ctype.kind in ("pointer", "array") and writable_type(ctype.element))


def declaration(code: Code, place: AST, ctype: CType, name: str) -> str:
    """Raises Refusal unless the type's spelling means at a statement what it did where it was written."""
    if not writable_type(ctype):
        raise code.refusal(place, f"`{name or 'a cast'}` would need a type that has no name")
    words, position = list(tokenize(ctype.declare(""))), code.extent(place)[0]
    for before, word in zip(["", *words], words, strict=False):
        if before in TAGS:
            same = not any(word in code.unit.tokens[start:end] for start, end in code.function.local_types)
        else:
            same = not is_name(word) or _steady(code, word, position)
        if not same:
            raise code.refusal(place, f"`{word}`, in the type `{ctype.declare('')}`, may mean something else")
    return code.declaration(place, ctype, name)


def _steady(code: Code, word: str, position: int) -> bool:
    """Whether a word in a type has one meaning, and one value, from before a position on."""
    own = {
        v
        for v in code.function.variables.values()
        if v.name == word and v.position >= code.function.declaration.start
    }
    outer = code.loops.program.scope.find(word)
    if not (meanings := [*own, *filter(None, [outer])]):
        return True
    variable, *others = meanings
    # A parameter hides a global throughout the function.
    hides = variable.storage == "parameter" and others == [outer]
    fixed = variable.type.kind == "int" and (
        variable.type.const or (variable.private and not variable.writes)
    )
    return (
        (hides or not others)
        and variable.position < position
        and (fixed or variable.storage in ("typedef", "constant"))
    )
