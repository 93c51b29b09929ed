"""Variables, and the scopes that give names their meaning."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, Literal

from loopwright.ir.types import CType

Storage = Literal["auto", "parameter", "static", "global", "constant", "function", "typedef", "tag"]


@dataclass(slots=True, eq=False)
class Variable:
    name: str
    type: CType
    storage: Storage
    position: int = -1
    declaration: Any = None  # the parser's node, which only the language's own front end reads
    value: int | None = None  # of an enumerator, or of a constant initialiser
    escapes: bool = False  # its address is taken
    uses: list[int] = field(default_factory=list)  # positions in the function, in order
    writes: list[int] = field(default_factory=list)  # leaving out its initialiser

    @property
    def automatic(self) -> bool:
        return self.storage in ("auto", "parameter")

    @property
    def private(self) -> bool:
        """Whether only the function's own uses of the name can reach the variable."""
        return self.automatic and not self.escapes and not self.type.volatile


class Scope:
    def __init__(self, parent: "Scope | None") -> None:
        self.parent = parent
        self.names: dict[str, Variable] = {}
        self.types = 0  # how many tags and enumerators it has declared

    def find(self, name: str) -> Variable | None:
        return self.names.get(name) or (self.parent.find(name) if self.parent else None)

    def visible(self, name: str, position: int) -> Variable | None:
        """What a name means at a position in this scope, where later declarations do not count yet."""
        if self.parent is None:
            return self.find(name)
        variable = self.names.get(name)
        return variable if variable and variable.position <= position else self.parent.visible(name, position)


def within(positions: list[int], start: int, end: int) -> list[int]:
    """The part of a sorted list of positions from `start` to `end`."""
    return positions[bisect_left(positions, start) : bisect_left(positions, end + 1)]


def field_path(record: CType, name: str) -> list[tuple[CType, str]]:
    """Each record on the way to a field, through anonymous members, with the member taken from it."""
    if name in record.fields:
        return [(record, name)]
    for member, ctype in record.fields.items():
        if member.startswith("<") and (rest := field_path(ctype, name)):
            return [(record, member), *rest]
    return []
