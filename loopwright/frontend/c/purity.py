"""Which calls have no effect but their value."""

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.helpers import Definitions
from loopwright.frontend.c.syntax import AST, INCREMENTS, descendants
from loopwright.frontend.source.pure_functions import PURE, library_name


class Purity:
    def __init__(self, definitions: Definitions) -> None:
        self.assertions_hold = False  # everywhere, and not only in helpers
        self.definitions = definitions
        self._known: dict[str, frozenset[Variable] | None] = {}

    def of_call(self, caller: Function, call: AST) -> frozenset[Variable] | None:
        """The globals that a pure call reads; None where the call may do anything else."""
        name = self.definitions.callee(caller, call)
        if name is None:
            return None
        if name == "offsetof":
            return None if caller.varies(call) else frozenset()
        name = type_generic_name(call) or name
        if self.definitions.unit.definition(name) is None:
            return _of_library(caller, call, name)
        if name not in self._known:
            self._known[name] = None  # recursion is not followed
            self._known[name] = self._examine(name)
        return self._known[name]

    def _examine(self, name: str) -> frozenset[Variable] | None:
        function = self.definitions.function(name)
        if function is None:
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


def type_generic_name(call: AST) -> str | None:
    """The function that a macro of <tgmath.h> stands for.

    clang overloads one name. gcc lists one function for each type before the operands, `float` and
    `double` first.
    """
    name = call.name.name if isinstance(call.name, c_ast.ID) else ""
    if name == "__builtin_tgmath":
        listed = [str(each.name) for each in call.args if isinstance(each, c_ast.ID)]
        return min(listed[:2], key=len, default=None)
    return name.removeprefix("__tg_") if name.startswith("__tg_") else None


def _of_library(caller: Function, call: AST, name: str) -> frozenset[Variable] | None:
    """A call that is given an address, or has no value, is not to one of the pure functions of numbers."""
    operands = (argument for argument in call.args or () if not isinstance(argument, c_ast.Constant))
    addressed = any(caller.type_of(operand).kind in ("pointer", "array") for operand in operands)
    pure = library_name(name) in PURE and not addressed and caller.type_of(call).kind != "void"
    return frozenset() if pure else None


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
