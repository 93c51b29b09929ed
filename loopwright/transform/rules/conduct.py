"""What C text may change, answered without the dependence analysis. Every doubt is answered with yes."""

from collections.abc import Iterable, Iterator

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.syntax import AST, INCREMENTS, LOOPS, descendants, is_lvalue, items, jumps_out_of
from loopwright.frontend.source.tokens import is_name, tokenize
from loopwright.ir.types import CType
from loopwright.transform.rules.code import Code, Edit

TAGS = ("struct", "union", "enum")
_PLAIN = (
    c_ast.ID, c_ast.Constant, c_ast.BinaryOp, c_ast.UnaryOp, c_ast.TernaryOp, c_ast.Cast, c_ast.ArrayRef,
    c_ast.StructRef, c_ast.FuncCall, c_ast.ExprList, c_ast.Typename, c_ast.TypeDecl, c_ast.PtrDecl,
    c_ast.IdentifierType,
)  # fmt: skip


def targets(node: AST) -> Iterator[AST]:
    for each in descendants(node):
        if isinstance(each, c_ast.Assignment):
            yield each.lvalue
        elif isinstance(each, c_ast.UnaryOp) and each.op in INCREMENTS:
            yield each.expr


def calls(node: AST) -> list[AST]:
    return [each for each in descendants(node) if isinstance(each, c_ast.FuncCall)]


def call_reads(code: Code, call: AST) -> frozenset[Variable] | None:
    """The globals that a pure call reads; None for any other."""
    return code.loops.program.purity.of_call(code.function, call)


def harmless(code: Code, expression: AST) -> bool:
    """Evaluating it once more, or once less, changes nothing."""
    parts = list(descendants(expression))
    if not all(isinstance(part, _PLAIN) for part in parts) or any(True for _ in targets(expression)):
        return False
    volatile = any(code.function.type_of(part).volatile for part in parts if is_lvalue(part))
    return not volatile and all(call_reads(code, call) is not None for call in calls(expression))


def loads(code: Code, node: AST) -> Iterator[AST]:
    """The lvalues whose values it may use."""
    for each in descendants(node):
        parent = code.function.parents.get(each)
        if not is_lvalue(each) or parent is None or code.function.type_of(each).kind in ("array", "function"):
            continue
        variable = code.function.variables.get(each)
        if not (isinstance(parent, c_ast.FuncCall) and parent.name is each and variable is None):
            yield from [each] * (variable is None or variable.storage != "constant")


def _may_overlay(code: Code, one: CType, other: CType) -> bool:
    plain = all(t.kind in ("int", "float", "pointer") and t.size > 1 for t in (one, other))
    strict = code.semantics.strict_aliasing
    return not (strict and plain) or (one.kind, one.size) == (other.kind, other.size)


def exposed(code: Code, variable: Variable) -> bool:
    """Whether a pointer may lead to it."""
    if variable.storage != "global":
        return variable.escapes
    tokens = code.unit.tokens
    own = all("static" in tokens[d.start : d.end] for d in code.unit.declaring.get(variable.name, ()))
    if (
        not own
        or variable.type.kind == "array"
        or variable.name in code.loops.program.configurations.disabled_words(1, 1 << 30)
    ):
        return True
    places = (at for at, token in enumerate(tokens) if token == variable.name)
    return any(next(token for token in reversed(tokens[:at]) if token != "(") == "&" for at in places)


def may_meet(code: Code, one: AST, other: AST) -> bool:
    """Whether two lvalues may be the same memory."""
    roots = [code.function.root(one), code.function.root(other)]
    if None not in roots:
        return roots[0] is roots[1]
    if any(root and not exposed(code, root) for root in roots):
        return False
    unions = any(
        code.function.type_of(part.name).kind == "union"
        or code.function.type_of(part.name).element.kind == "union"
        for lvalue in (one, other)
        for part in descendants(lvalue)
        if isinstance(part, c_ast.StructRef)
    )
    return unions or _may_overlay(code, code.function.type_of(one), code.function.type_of(other))


def unchanged(code: Code, expression: AST, statement: AST) -> bool:
    """Whether a harmless expression has the same value before, throughout and after a statement."""
    if not harmless(code, expression) or any(call_reads(code, call) for call in calls(expression)):
        return False
    declared = {
        code.function.variables.get(each) for each in descendants(statement) if isinstance(each, c_ast.Decl)
    }
    if not declared.isdisjoint(code.mentioned(expression)):
        return False
    unknown = any(call_reads(code, call) is None for call in calls(statement))
    written = list(targets(statement))
    for load in loads(code, expression):
        root = code.function.root(load)
        if root and root.type.innermost.const:
            continue
        if (unknown and not (root and root.private)) or any(may_meet(code, load, each) for each in written):
            return False
    return True


def visible(code: Code, expression: AST, place: AST) -> bool:
    """Whether its names would mean the same at the start of a statement."""
    position, function = code.extent(place)[0], code.function
    same = all(function.visible(v.name, place, position) is v for v in code.mentioned(expression))
    return same and not any(
        start > code.extent(expression)[0] or start > position for start, _ in function.local_types
    )


def adjoins(code: Code, statement: AST, later: AST) -> bool:
    """Whether no directive stands between them, to redefine a macro or to hold another build's code."""
    return not code.source.directives_between(code.span(statement)[0], code.span(later)[0])


def assignable(code: Code, expression: AST, edits: Iterable[Edit] = ()) -> str:
    """Its text, fit to follow `=`."""
    text = code.expression(expression, edits)
    return f"({text})" if isinstance(expression, c_ast.ExprList) else text


def separate(code: Code, statement: AST) -> bool:
    """Whether its text is its alone: not shared with another declarator, nor part of a macro's call."""
    siblings, (first, last) = items(code.function.parents[statement]), code.extent(statement)
    shared = isinstance(statement, c_ast.Decl) and sum(code.syntax.end(each) == last for each in siblings) > 1
    return not shared and code.origins.aligned(first, last) and code.origins.whole(first, last) is not None


def removal(code: Code, statement: AST) -> Edit:
    if not separate(code, statement):
        raise code.refusal(statement, "it shares its declaration, or a macro's call, with other code")
    return code.removed(statement)


def writable_type(ctype: CType) -> bool:
    """Whether `CType.declare` can spell it, which it cannot do for a pointer to a function."""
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


def leaves_early(loop: AST, *allowed: type) -> bool:
    return any(not isinstance(jump, allowed) for jump in jumps_out_of(loop.stmt))


def in_sequence(body: AST) -> Iterator[AST]:
    """The statements that run once each time that the body does, unless it jumps."""
    for item in items(body):
        yield from in_sequence(item) if isinstance(item, c_ast.Compound) else [item]


def own_statements(loop: AST) -> Iterator[AST]:
    """All that the loop's body holds, apart from what its inner loops do."""
    pending = [loop.stmt]
    while pending:
        yield (node := pending.pop())
        pending += () if isinstance(node, LOOPS) else reversed(list(node))
