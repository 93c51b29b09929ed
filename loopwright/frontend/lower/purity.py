"""Which calls have no effect but their value."""

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.helpers import Definitions
from loopwright.frontend.lower.routine import Routine
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.pure_functions import PURE, library_name


class Purity:
    def __init__(self, definitions: Definitions[Routine]) -> None:
        self.assertions_hold = False  # everywhere, and not only in helpers
        self.definitions = definitions
        self._known: dict[str, frozenset[Variable] | None] = {}

    def of_call(self, caller: Routine, call: s.Node) -> frozenset[Variable] | None:
        """The globals that a pure call reads; None where the call may do anything else."""
        if not isinstance(call, s.Call) or call.name is None:
            return None
        if call.name == "offsetof":
            return None if caller.names_variable(*call.extent) else frozenset()
        name = type_generic_name(call) or call.name
        if self.definitions.unit.definition(name) is None:
            return _of_library(call, name)
        if name not in self._known:
            self._known[name] = None  # recursion is not followed
            self._known[name] = self._examine(name)
        return self._known[name]

    def _examine(self, name: str) -> frozenset[Variable] | None:
        function = self.definitions.function(name)
        if function is None:
            return None
        reads: set[Variable] = set()
        for node in s.descendants(function.tree.body):
            if isinstance(node, s.Call):
                if (more := self.of_call(function, node)) is None:
                    return None
                reads |= more
            elif not _harmless(node):
                return None
            elif (variable := s.variable_of(node)) and variable.storage == "global":
                reads.add(variable)
        return frozenset(reads)


def type_generic_name(call: s.Call) -> str | None:
    """The function that a macro of <tgmath.h> stands for.

    clang overloads one name. gcc lists one function for each type before the operands, `float` and
    `double` first.
    """
    name = call.name or ""
    if name == "__builtin_tgmath":
        listed = [each.name for each in call.arguments if isinstance(each, s.Name)]
        return min(listed[:2], key=len, default=None)
    return name.removeprefix("__tg_") if name.startswith("__tg_") else None


def _of_library(call: s.Call, name: str) -> frozenset[Variable] | None:
    """A library call is pure only if it is listed as such, is given no address and has a value."""
    operands = (argument for argument in call.arguments if not isinstance(argument, s.Literal))
    addressed = any(operand.type.kind in ("pointer", "array") for operand in operands)
    pure = library_name(name) in PURE and not addressed and call.type.kind != "void"
    return frozenset() if pure else None


def _harmless(node: s.Node) -> bool:
    match node:
        case s.Name() | s.Declaration() if node.variable:
            innermost = node.variable.type.innermost
            return not innermost.volatile and (node.variable.storage != "static" or innermost.const)
        case s.Assignment() | s.Increment():
            target = s.root(node.target)
            return target is not None and target.automatic
        case s.Subscript() | s.Member() | s.Dereference():
            return s.root(node) is not None
    return True
