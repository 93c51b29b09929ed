"""Which calls have no effect but their value."""

from pycparser import c_ast

from loopwright.frontend.conditionals import Configurations
from loopwright.frontend.declarations import FileScope, Variable
from loopwright.frontend.function import Function
from loopwright.frontend.library import PURE, library_name
from loopwright.frontend.syntax import AST, INCREMENTS, descendants
from loopwright.ir.refusal import Refusal


class Purity:
    def __init__(self, scope: FileScope, configurations: Configurations) -> None:
        self.scope, self._configurations = scope, configurations
        self._known: dict[str, frozenset[Variable] | None] = {}

    def of_call(self, caller: Function, call: AST) -> frozenset[Variable] | None:
        """The globals that a pure call reads; None where the call may do anything else."""
        callee = caller.variables.get(call.name)
        if not isinstance(call.name, c_ast.ID) or (callee is not None and callee.storage != "function"):
            return None
        name = call.name.name
        if name == "offsetof":
            return None if caller.varies(call) else frozenset()
        if name not in self._known:
            self._known[name] = None  # recursion is not followed
            self._known[name] = self._examine(name)
        return self._known[name]

    def _examine(self, name: str) -> frozenset[Variable] | None:
        definition = self.scope.unit.definition(name)
        if definition is None:
            return frozenset() if library_name(name) in PURE else None
        replaceable = {"weak", "__weak__"} & set(self.scope.unit.tokens[definition.start : definition.body])
        if replaceable or self._configurations.may_change(definition):
            return None
        try:
            function = Function(self.scope, definition)
        except Refusal:
            return None
        reads: set[Variable] = set()
        for node in descendants(function.node.body):
            if isinstance(node, c_ast.FuncCall):
                if (more := self.of_call(function, node)) is None:
                    return None
                reads |= more
            elif not _harmless(function, node):
                return None
            elif (variable := function.variables.get(node)) and variable.storage == "global":
                reads.add(variable)
        return frozenset(reads)


def _harmless(function: Function, node: AST) -> bool:
    match node:
        case c_ast.ID() | c_ast.Decl() if variable := function.variables.get(node):
            innermost = variable.type.innermost
            return not innermost.volatile and (variable.storage != "static" or innermost.const)
        case c_ast.Assignment() | c_ast.UnaryOp() if node.op in INCREMENTS or hasattr(node, "lvalue"):
            target = function.root(node.lvalue if isinstance(node, c_ast.Assignment) else node.expr)
            return target is not None and target.automatic
        case c_ast.ArrayRef() | c_ast.StructRef():
            return function.root(node) is not None
        case c_ast.UnaryOp():
            return bool(node.op != "*")
    return True
