"""What a piece of C may read or change, answered before lowering. Every doubt is answered with yes."""

from collections.abc import Iterator

from pycparser import c_ast

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.syntax import AST, INCREMENTS, LOOPS, descendants, is_lvalue, items
from loopwright.frontend.c.written import WrittenFunction
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.variables import Variable
from loopwright.ir.types import OPAQUE, CType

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


def call_reads(code: WrittenFunction, call: AST) -> frozenset[Variable] | None:
    """The globals that a pure call reads; None for any other."""
    return code.loops.program.purity.of_call(code.function, code.function.translated(call))


def harmless(code: WrittenFunction, expression: AST) -> bool:
    """Whether evaluating the expression once more, or once less, changes nothing."""
    parts = list(descendants(expression))
    if not all(isinstance(part, _PLAIN) for part in parts) or any(True for _ in targets(expression)):
        return False
    volatile = any(code.function.type_of(part).volatile for part in parts if is_lvalue(part))
    return not volatile and not has_impure_call(code, expression)


def loads(code: WrittenFunction, node: AST) -> Iterator[AST]:
    """The lvalues whose values the node may use."""
    for each in descendants(node):
        parent = code.function.parents.get(each)
        if not is_lvalue(each) or parent is None or code.function.type_of(each).kind in ("array", "function"):
            continue
        variable = code.function.variables.get(each)
        called = isinstance(parent, c_ast.FuncCall) and parent.name is each
        if variable.storage != "constant" if variable else not called:
            yield each


def _may_overlay(code: WrittenFunction, one: CType, other: CType) -> bool:
    plain = all(t.kind in ("int", "float", "pointer") and t.size > 1 for t in (one, other))
    strict = code.semantics.strict_aliasing
    return not (strict and plain) or (one.kind, one.size) == (other.kind, other.size)


def exposed(code: WrittenFunction, variable: Variable) -> bool:
    """Whether a pointer may lead to the variable."""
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


def may_meet(code: WrittenFunction, one: AST, other: AST) -> bool:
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


def unchanged(code: WrittenFunction, expression: AST, statement: AST) -> bool:
    """Whether a harmless expression has the same value before, throughout and after a statement."""
    if not harmless(code, expression) or any(call_reads(code, call) for call in calls(expression)):
        return False
    declared = {
        code.function.variables.get(each) for each in descendants(statement) if isinstance(each, c_ast.Decl)
    }
    if not declared.isdisjoint(code.mentioned(expression)):
        return False
    unknown = has_impure_call(code, statement)
    written = list(targets(statement))
    for load in loads(code, expression):
        root = code.function.root(load)
        if root and root.type.innermost.const:
            continue
        if (unknown and not (root and root.private)) or any(may_meet(code, load, each) for each in written):
            return False
    return True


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


def calls_foreign_effects(code: WrittenFunction, node: AST) -> bool:
    """Whether the node calls a function that has side effects, and whose body is not in the file."""
    impure = (call for call in calls(node) if call_reads(code, call) is None)
    names = (code.function.callee(call) for call in impure)
    return any(not name or not code.unit.definition(name) for name in names)


def called_functions(program: Program, function: Function) -> tuple[list[Function], list[str | None]]:
    """The function with all that it calls, directly or not; and the callees whose bodies cannot be read.

    None stands for a call through a pointer.
    """
    reached, unread = [function], []
    for caller in reached:
        for name in (node.name for node in s.descendants(caller.tree.body) if isinstance(node, s.Call)):
            if not name or not (callee := program.definitions.function(name)):
                unread.append(name)
            elif all(each.name != name for each in reached):
                reached.append(callee)
    return reached, unread


def filled_before(function: Function, loop: AST) -> Iterator[str]:
    """The last name of each array that the function may fill from its data before a loop."""
    start = function.syntax.position(loop)
    for node in s.descendants(function.tree.body):
        filled: list[s.Expression] = []
        if isinstance(node, s.Assignment) and isinstance(node.target, s.Subscript):
            filled = [node.target] if function.names_variable(*_stored(node).extent) else []
        elif isinstance(node, s.Call) and node.name != "memset":
            filled = [
                each for each in node.arguments if each.type.target and not each.type.element.innermost.const
            ]
        for place in filled if node.position < start else ():
            while isinstance(place, s.Subscript):
                place = place.array
            yield function.unit.tokens[place.extent[1]]


def _stored(node: s.Expression) -> s.Expression:
    """The value at the end of `a[i] = b[i] = 0`."""
    return _stored(node.value) if isinstance(node, s.Assignment) else node


def element_types(loops: Loops, loop: AST) -> set[CType]:
    """The types of the array elements that a loop names, with OPAQUE if it calls a function of the file."""
    nodes = list(s.descendants(loops.function.translated(loop)))
    found = {node.type for node in nodes if isinstance(node, s.Subscript | s.Dereference)}
    names = (node.name for node in nodes if isinstance(node, s.Call) and node.name)
    return found | {OPAQUE} if any(map(loops.unit.definition, names)) else found


def is_element(node: AST) -> bool:
    return isinstance(node, c_ast.ArrayRef) or (isinstance(node, c_ast.UnaryOp) and node.op == "*")


def has_impure_call(code: WrittenFunction, node: AST) -> bool:
    return any(call_reads(code, call) is None for call in calls(node))


def always_evaluates(parent: AST) -> bool:
    """Whether an expression, or a declaration, evaluates each of its operands once."""
    if isinstance(parent, c_ast.UnaryOp | c_ast.BinaryOp):
        return parent.op not in ("&&", "||", "sizeof")
    return isinstance(parent, c_ast.Assignment | c_ast.ArrayRef | c_ast.Cast | c_ast.Decl)


def only_reads(program: Program, name: str) -> bool:
    """Whether a function of the file changes nothing but its own variables. It may read through pointers."""
    if (function := program.definitions.function(name)) is None:
        return False
    nodes = list(s.descendants(function.tree.body))
    roots = (s.root(each.target) for each in nodes if isinstance(each, s.Change))
    pure = all(
        program.purity.of_call(function, each) is not None for each in nodes if isinstance(each, s.Call)
    )
    return pure and all(root and root.automatic for root in roots)


def only_here(code: WrittenFunction, variable: Variable) -> bool:
    """Whether no other function, file or pointer can reach a global."""
    unit, own, name = code.unit, code.function.declaration, variable.name
    declaring = unit.declaring.get(name, ())
    static = all("static" in unit.tokens[each.start : each.end] for each in declaring)
    others = (each for each in unit.declarations if each is not own and each not in declaring)
    alone = not any(name in unit.mentioned(each.start, each.end) for each in others)
    alone = alone and sum(unit.tokens[each.start : each.end].count(name) for each in declaring) == 1
    hidden = name in code.loops.program.configurations.disabled_words(1, 1 << 30)
    return static and alone and not hidden and (variable.type.kind == "array" or not exposed(code, variable))
