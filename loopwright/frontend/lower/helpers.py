"""The functions whose bodies may be read in place of their calls."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.routine import Routine
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.conditionals import Configurations
from loopwright.frontend.source.token_map import TokenMap
from loopwright.frontend.source.tokens import Source, is_name, tokenize
from loopwright.frontend.source.unit import Declaration, Unit
from loopwright.ir.refusal import Refusal

MAX_HELPER_TOKENS = 1000
_Routine = TypeVar("_Routine", bound=Routine, covariant=True)
_WEAK = frozenset({"weak", "__weak__"})
_CLAUSE = re.compile(r"(\w+)\s*\(([^()]*)\)")
_OWN_OPTIONS = frozenset({"optimize", "__optimize__"})  # which may give overflow another meaning


@dataclass(frozen=True, slots=True)
class Helper:
    """A short function without state, whose every `return` is a statement of its own."""

    function: Routine
    parameters: tuple[Variable, ...]
    origins: TokenMap


class Definitions(Generic[_Routine]):
    """The bodies that calls are sure to run, in this build and in any other."""

    def __init__(
        self,
        unit: Unit,
        source: Source,
        configurations: Configurations,
        interposable: bool,
        read: Callable[[Declaration], _Routine],
    ) -> None:
        self.unit, self.source, self.configurations, self._read = unit, source, configurations, read
        self._interposable = interposable  # the loader may bind an exported name to another library's
        self._functions: dict[str, _Routine | None] = {}
        self._helpers: dict[str, Helper | None] = {}

    def function(self, name: str) -> _Routine | None:
        if name not in self._functions:
            definition = self.unit.definition(name)
            try:
                settled = definition and not self._replaceable(name, definition)
                self._functions[name] = self._read(definition) if definition and settled else None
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

    def helper(self, name: str) -> Helper | None:
        if name not in self._helpers:
            self._helpers[name] = self._helper(name)
        return self._helpers[name]

    def _helper(self, name: str) -> Helper | None:
        definition = self.unit.definition(name)
        if definition is None or definition.end - definition.start > MAX_HELPER_TOKENS:
            return None
        function = self.function(name)
        if function is None or function.unread or function.altered or function.tree.parameters is None:
            return None
        nodes = list(s.descendants(function.tree.body))
        variables = filter(None, map(s.variable_of, nodes))
        stateful = any(each.storage == "static" and not each.type.innermost.const for each in variables)
        if stateful or not all(map(_structured, nodes)) or _OWN_OPTIONS & self.unit.declared_with(name):
            return None
        origins = TokenMap(self.unit, self.source, self.configurations.disabled, definition)
        return Helper(function, function.tree.parameters, origins)

    def nameable(self, name: str, caller: Routine) -> bool:
        """Whether the name means throughout the caller what it means at the top level of the file."""
        first, last = caller.declaration.start, caller.declaration.end
        tokens, meant = self.unit.tokens, caller.file.find(name)
        if not is_name(name) or not any(found.end < first for found in self.unit.declaring.get(name, ())):
            return False
        variable = meant is not None and meant.type.kind != "function"
        if variable and not all(
            _stays_shared(name, token) for token in tokens[first:last] if token[0] == "#"
        ):
            return False
        uses = (at for at in range(first, last) if tokens[at] == name and tokens[at - 1] not in (".", "->"))
        return all(caller.named_at.get(at) is meant for at in uses)


def _stays_shared(name: str, pragma: str) -> bool:
    """OpenMP can give a function a copy of a global that its callees do not see, or want it to be listed."""
    clauses = [(kind, re.findall(r"\w+", listed)) for kind, listed in _CLAUSE.findall(pragma)]
    kinds = {kind for kind, words in clauses if name in words}
    if any(kind.endswith("private") or kind in ("reduction", "linear") for kind in kinds):
        return False
    return "shared" in kinds or all(words == ["shared"] for kind, words in clauses if kind == "default")


def _structured(node: s.Node) -> bool:
    if s.is_jump(node, "return"):
        return not any(isinstance(outer, s.Expression) for outer in s.ancestors(node))
    return not (isinstance(node, s.Switch | s.Label) or s.is_jump(node, "goto"))
