"""The functions whose bodies may be read in place of their calls."""

from dataclasses import dataclass

from pycparser import c_ast

from loopwright.frontend.c.declarations import FileScope, Variable
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.syntax import AST, INCREMENTS, LOOPS, descendants, items
from loopwright.frontend.source.conditionals import Configurations
from loopwright.frontend.source.token_map import Origins
from loopwright.frontend.source.tokens import is_name, tokenize
from loopwright.frontend.source.unit import Declaration
from loopwright.ir.refusal import Refusal

MAX_HELPER_TOKENS = 1000
_UNSTRUCTURED = (c_ast.Switch, c_ast.Goto, c_ast.Label)
_WEAK = frozenset({"weak", "__weak__"})
_OWN_OPTIONS = frozenset({"optimize", "__optimize__"})  # which may give overflow another meaning


@dataclass(frozen=True, slots=True)
class Helper:
    """A short function without state, whose every `return` is a statement of its own."""

    function: Function
    parameters: tuple[Variable, ...]
    origins: Origins
    loops: bool


class Definitions:
    """The bodies that calls are sure to run, in this build and in any other."""

    def __init__(self, scope: FileScope, configurations: Configurations, interposable: bool) -> None:
        self.scope, self.unit, self.configurations = scope, scope.unit, configurations
        self._interposable = interposable  # the loader may bind an exported name to another library's
        self._functions: dict[str, Function | None] = {}
        self._helpers: dict[str, Helper | None] = {}

    @staticmethod
    def callee(caller: Function, call: AST) -> str | None:
        """The function that a call names, unless it goes through a pointer."""
        variable = caller.variables.get(call.name)
        direct = isinstance(call.name, c_ast.ID) and (variable is None or variable.storage == "function")
        return call.name.name if direct else None

    def function(self, name: str) -> Function | None:
        if name not in self._functions:
            definition = self.unit.definition(name)
            try:
                settled = definition and not self._replaceable(name, definition)
                self._functions[name] = Function(self.scope, definition) if definition and settled else None
            except Refusal:
                self._functions[name] = None
        return self._functions[name]

    def _replaceable(self, name: str, definition: Declaration) -> bool:
        words = self.unit.declared_with(name)
        pragmas = (tokenize(self.unit.tokens[at].lstrip("#")) for at in self.unit.pragmas)
        weak = _WEAK & words or any(pragma[1:3] == ["weak", name] for pragma in pragmas)
        bound_here = {"static", "inline", "__inline", "__inline__", '"hidden"'} & words
        exported = self._interposable and not bound_here
        overloaded = sum(found.body is not None for found in self.unit.declaring[name]) > 1
        return bool(weak or exported or overloaded or self.configurations.may_change(definition))

    def helper(self, name: str, may_loop: bool = False) -> Helper | None:
        if name not in self._helpers:
            self._helpers[name] = self._helper(name)
        found = self._helpers[name]
        return None if found and found.loops and not may_loop else found

    def _helper(self, name: str) -> Helper | None:
        definition = self.unit.definition(name)
        if definition is None or definition.end - definition.start > MAX_HELPER_TOKENS:
            return None
        function = self.function(name)
        if function is None or function.syntax.unread or function.syntax.altered:
            return None
        listed = function.node.decl.type.args.params if function.node.decl.type.args else ()
        declared = [node for node in listed if not isinstance(node, c_ast.Typename)]  # that is, `void`
        # Without a prototype, or after `...`, an argument is not converted to its parameter's type.
        if not all(isinstance(node, c_ast.Decl) and node in function.variables for node in declared):
            return None
        stateful = any(
            variable.storage == "static" and not variable.type.innermost.const
            for variable in function.variables.values()
        )
        simple = all(_structured(function, node) for node in descendants(function.node.body))
        if stateful or not simple or _OWN_OPTIONS & self.unit.declared_with(name):
            return None
        origins = Origins(self.unit, self.scope.source, self.configurations.disabled, definition)
        loops = any(isinstance(node, LOOPS) for node in descendants(function.node.body))
        return Helper(function, tuple(function.variables[node] for node in declared), origins, loops)

    def nameable(self, name: str, caller: Function) -> bool:
        """Whether the name means throughout the caller what it means at the top level of the file."""
        first, last = caller.declaration.start, caller.declaration.end
        tokens, meant = self.unit.tokens, self.scope.find(name)
        if not is_name(name) or not any(found.end < first for found in self.unit.declaring.get(name, ())):
            return False
        uses = (at for at in range(first, last) if tokens[at] == name and tokens[at - 1] not in (".", "->"))
        return all(caller.named_at.get(at) is meant for at in uses)


def _structured(function: Function, node: AST) -> bool:
    if not isinstance(node, c_ast.Return):
        return not isinstance(node, _UNSTRUCTURED)
    while node is not function.node.body:
        parent = function.parents[node]
        looped = isinstance(parent, LOOPS) and node is parent.stmt
        if not (looped or isinstance(parent, c_ast.Compound | c_ast.If)) or node is getattr(
            parent, "cond", None
        ):
            return False
        node = parent
    return True


def may_return(statement: AST) -> bool:
    return any(isinstance(node, c_ast.Return) for node in descendants(statement))


def must_return(statement: AST) -> bool:
    if isinstance(statement, c_ast.If):
        return must_return(statement.iftrue) and must_return(statement.iffalse)
    if isinstance(statement, c_ast.Compound):
        return any(map(must_return, items(statement)))
    return isinstance(statement, c_ast.Return)


def given_values(function: Function, node: AST) -> set[Variable]:
    """The variables that a statement or expression assigns or declares."""
    found: set[Variable | None] = set()
    for inner in descendants(node):
        if isinstance(inner, c_ast.Decl):
            found.add(function.variables.get(inner))
        elif isinstance(inner, c_ast.Assignment):
            found.add(function.root(inner.lvalue))
        elif isinstance(inner, c_ast.UnaryOp) and inner.op in INCREMENTS:
            found.add(function.root(inner.expr))
    return {variable for variable in found if variable}
