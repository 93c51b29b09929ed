"""What a piece of C may read or change, answered before lowering. Every doubt is answered with yes."""

from collections.abc import Iterator

from pycparser import c_ast

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.syntax import AST, INCREMENTS, LOOPS, descendants, is_lvalue, items, jumps_out_of
from loopwright.frontend.c.written import WrittenFunction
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


def calls_foreign_effects(code: WrittenFunction, node: AST) -> bool:
    """Whether the node calls a function that has side effects, and whose body is not in the file."""
    impure = (call for call in calls(node) if call_reads(code, call) is None)
    names = (code.function.callee(call) for call in impure)
    return any(not name or not code.unit.definition(name) for name in names)


def called_functions(program: Program, function: Function) -> tuple[list[Function], list[str | None]]:
    """The function with all that it calls, directly or not; and the callees whose bodies cannot be read.

    None stands for a call through a pointer.
    """
    definitions, reached, unread = program.definitions, [function], []
    for caller in reached:
        for name in (caller.callee(call) for call in calls(caller.node.body)):
            if not name or not (callee := definitions.function(name)):
                unread.append(name)
            elif all(each.name != name for each in reached):
                reached.append(callee)
    return reached, unread


def filled_before(function: Function, loop: AST) -> Iterator[str]:
    """The last name of each array that the function may fill from its data before a loop."""
    start = function.syntax.position(loop)
    for node in descendants(function.node.body):
        if isinstance(node, c_ast.Assignment) and function.varies(_stored(node)):
            filled = [node.lvalue] if isinstance(node.lvalue, c_ast.ArrayRef) else []
        elif isinstance(node, c_ast.FuncCall) and getattr(node.name, "name", None) != "memset":
            filled = [each for each in node.args or () if _points_at_writable(function.type_of(each))]
        else:
            continue
        for place in filled if function.syntax.position(node) < start else ():
            while isinstance(place, c_ast.ArrayRef):
                place = place.name
            yield function.unit.tokens[function.syntax.extent(place)[1]]


def _stored(assignment: AST) -> AST:
    """The value at the end of `a[i] = b[i] = 0`."""
    return _stored(assignment.rvalue) if isinstance(assignment, c_ast.Assignment) else assignment


def _points_at_writable(ctype: CType) -> bool:
    return ctype.kind in ("pointer", "array") and not ctype.element.innermost.const


def element_types(loops: Loops, loop: AST) -> set[CType]:
    """The types of the array elements that a loop names, with OPAQUE if it calls a function of the file."""
    found = set()
    for node in descendants(loop):
        if isinstance(node, c_ast.FuncCall) and loops.unit.definition(getattr(node.name, "name", "")):
            found.add(OPAQUE)
        elif is_element(node):
            found.add(loops.function.type_of(node))
    return found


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
    roots = map(function.root, targets(function.node.body))
    made = map(function.translated, calls(function.node.body))
    pure = all(program.purity.of_call(function, each) is not None for each in made)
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
