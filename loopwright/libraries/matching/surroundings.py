"""What names mean where a call would stand."""

from pathlib import PurePath

from loopwright.frontend.c.locate import Loops
from loopwright.libraries.spec.linking import Linkage

_FILE_WIDE = ("global", "function", "constant")


class Surroundings:
    def __init__(self, loops: Loops) -> None:
        self._unit, self._scope, self._function = loops.unit, loops.program.scope, loops.function.declaration
        self._locals = {
            each.name for each in loops.function.variables.values() if each.storage not in _FILE_WIDE
        }

    def _macro(self, name: str) -> bool:
        return any(self._unit.macros.at(name, at) for at in (self._function.start, self._function.end))

    def declares(self, name: str) -> bool:
        """Whether the file declares the name before the function, and nothing inside hides it."""
        earlier = any(each.end < self._function.start for each in self._unit.declaring.get(name, ()))
        return earlier and name not in self._locals

    def has_constant(self, name: str, value: float) -> bool:
        found = self._scope.find(name) if self.declares(name) and not self._macro(name) else None
        return found is not None and found.storage == "constant" and found.value == value

    def is_free(self, name: str) -> bool:
        """Whether a header may give the name a meaning."""
        return not (name in self._locals or name in self._unit.declaring or self._macro(name))

    def has_math(self, name: str) -> bool:
        return self.declares(name) and self._unit.definition(name) is None

    def can_call(self, name: str, linkage: Linkage) -> bool:
        """False where the user has the name for something else, such as a plain version of the function."""
        if name in self._locals or self._macro(name):
            return False
        if (defined := self._unit.definition(name)) is not None:
            file = self._unit.place(defined.end)[0]
            return linkage.adapter and PurePath(file).match(linkage.header or "")
        found = self._scope.find(name)
        return found is None or found.storage == "function"
