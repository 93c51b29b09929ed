"""What the compiler learns about a static function's parameters from the calls in its file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pycparser import c_ast

from loopwright.frontend.constants import estimate
from loopwright.frontend.declarations import Variable
from loopwright.frontend.function import Function
from loopwright.frontend.program import Program
from loopwright.frontend.syntax import AST, descendants, listed
from loopwright.ir.refusal import Refusal

ALLOCATORS = frozenset({"malloc", "calloc", "aligned_alloc"})
_NOT_INLINED = frozenset({"noinline", "__noinline__", "noipa", "__noipa__"})


@dataclass(frozen=True, slots=True)
class CallSites:
    """Parameters are given by their numbers."""

    constants: Mapping[int, str] = field(default_factory=dict)  # what every call passes, as C
    inlinable: bool = False
    inlined: bool = False  # there is one call, so the compiler inlines it
    distinct: frozenset[int] = frozenset()  # that call passes an array or an allocation of its own


def only_definition(function: Function, variable: Variable) -> AST | None:
    """The one expression that gives a local variable its value."""
    if variable.storage != "auto":
        return None
    if variable.declaration.init is not None:
        return None if variable.writes else variable.declaration.init
    assignments = (node for node in descendants(function.node.body) if isinstance(node, c_ast.Assignment))
    own = [node for node in assignments if function.variables.get(node.lvalue) is variable]
    return own[0].rvalue if len(variable.writes) == len(own) == 1 and own[0].op == "=" else None


def without_casts(node: AST) -> AST:
    return without_casts(node.expr) if isinstance(node, c_ast.Cast) else node


def call_sites(program: Program, function: Function) -> CallSites | None:
    """None where the function may be called from elsewhere, so that its callers prove nothing."""
    words = program.unit.declared_with(function.name)
    try:
        calls = list(_calls(program, function)) if "static" in words else []
    except Refusal:
        return None
    if not calls:
        return None
    constants = {}
    for at in range(min(len(arguments) for _, arguments in calls)):
        passed = {_constant(caller, arguments[at]) for caller, arguments in calls}
        if len(passed) == 1 and (constant := passed.pop()):
            constants[at] = constant
    if calls[1:] or words & _NOT_INLINED:
        return CallSites(constants, not words & _NOT_INLINED)
    caller, arguments = calls[0]
    storage = [_own_storage(program, caller, argument) for argument in arguments]
    distinct = frozenset(at for at, each in enumerate(storage) if each and storage.count(each) == 1)
    return CallSites(constants, True, True, distinct)


def _calls(program: Program, function: Function) -> Iterator[tuple[Function, list[AST]]]:
    """Raises Refusal where the function's address is taken, or a caller cannot be read."""
    unit, name = program.unit, function.name
    for declaration in unit.declarations:
        start = declaration.body or declaration.start
        if declaration.body is None and name in declaration.names:
            continue
        if name not in unit.tokens[start : declaration.end] or name not in unit.mentioned(
            start, declaration.end
        ):
            continue
        if declaration.body is None:
            raise Refusal(unit.line(start), f"the address of `{name}` is taken")
        caller = Function(program.scope, declaration)
        for node in descendants(caller.node.body):
            if isinstance(node, c_ast.ID) and node in caller.variables and node.name == name:
                call = caller.parents[node]
                if not isinstance(call, c_ast.FuncCall) or call.name is not node:
                    raise Refusal(unit.line(start), f"the address of `{name}` is taken")
                yield caller, listed(call.args) if call.args else []


def _constant(caller: Function, node: AST) -> str | None:
    def value(name: AST) -> int | None:
        variable = caller.variables.get(name)
        if variable is None or variable.storage == "constant":
            return variable.value if variable else None
        if variable.storage == "global":
            return variable.value if variable.type.const and not variable.type.volatile else None
        definition = only_definition(caller, variable) if variable.private else None
        return estimate(definition, value) if definition is not None and variable.type.kind == "int" else None

    if isinstance(node, c_ast.Constant) and caller.type_of(node).kind == "float":
        return str(node.value)
    number = estimate(node, value) if caller.type_of(node).kind == "int" else None
    return None if number is None else str(number)


def _own_storage(program: Program, caller: Function, node: AST) -> Variable | None:
    """The array, or the pointer to a new allocation, that an argument stands for."""
    node = without_casts(node)
    while isinstance(node, c_ast.UnaryOp) and node.op == "*" and caller.type_of(node).kind == "array":
        node = node.expr
    variable = caller.variables.get(node)
    if variable is None or (variable.type.kind == "array" and variable.storage != "parameter"):
        return variable
    call = without_casts(only_definition(caller, variable)) if variable.private else None
    name = program.purity.definitions.callee(caller, call) if isinstance(call, c_ast.FuncCall) else None
    wrapper = program.unit.definition(name) if name else None
    words = program.unit.tokens[wrapper.start : wrapper.end] if wrapper else [name]
    return None if ALLOCATORS.isdisjoint(words) else variable
