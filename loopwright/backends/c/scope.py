"""The names and the declarations of a block of C."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from loopwright.frontend.source.edits import unused_name
from loopwright.ir.nest import Loop, Site
from loopwright.ir.poly import Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import CType

_WIDTH = 80  # of a line that declares several variables
Definition = tuple[str, str]  # what a temporary or a named bound is declared as, and its value


def indented(lines: Iterable[str], unit: str) -> list[str]:
    return [unit + part if part else "" for line in lines for part in line.split("\n")]


@dataclass(slots=True)
class Scope:
    variables: dict[Symbol, tuple[str, CType]] = field(default_factory=dict)
    definitions: dict[Definition, str] = field(default_factory=dict)
    active: set[str] = field(default_factory=set)  # every name that this rewrite uses here
    counters: dict[tuple[Symbol, CType], str] = field(default_factory=dict)  # declared already, in C89
    around: tuple[Loop, ...] = ()
    folded: Collection[Symbol] = ()  # arrays that are declared as several vectors
    lengths: Mapping[Symbol, tuple[str, ...]] = field(default_factory=dict)  # of buffers' flattened axes

    def inner(self) -> "Scope":
        own = dict(self.variables), dict(self.definitions), set(self.active), dict(self.counters)
        return Scope(*own, self.around, self.folded, self.lengths)

    def spelling(self, symbol: Symbol) -> tuple[str, CType]:
        if symbol.role == "parameter" and symbol not in self.variables:
            return symbol.name, symbol.type
        return self.variables[symbol]

    def name(self, symbol: Symbol) -> str:
        return self.spelling(symbol)[0]

    @property
    def parallel(self) -> bool:
        return any(loop.pragma for loop in self.around)


class Names:
    """Hands out names, so that no variable hides another that its code could mean."""

    def __init__(self, site: Site, outer: Collection[str] = ()) -> None:
        """`outer` names variables from outside the nest, which a new declaration must not shadow."""
        self._site, self._outer = site, outer
        self.borrowed: set[str] = set()  # variables from outside that the new text still uses

    def fresh(self, wanted: str, scope: Scope, avoid: Collection[str] = ()) -> str:
        name = unused_name(wanted, self._site.taken, scope.active, avoid)
        scope.active.add(name)
        return name

    def own(self, name: str, scope: Scope, avoid: Collection[str] = (), declared: bool = True) -> str:
        """The user's name for something, or a fresh one if that name is in use here."""
        shadows = declared and (name in self._outer or name in avoid)
        if name in scope.active or name in self._site.free or shadows:
            return self.fresh(name, scope, avoid)
        scope.active.add(name)
        return name

    def bind(
        self, symbol: Symbol, ctype: CType, scope: Scope, rename: bool = False, avoid: Collection[str] = ()
    ) -> bool:
        """Names a variable. True where it is the user's variable from outside, and needs no declaration."""
        usable = symbol.outside and not scope.parallel  # threads would share a variable from outside
        if symbol.generated:
            name = self.fresh(symbol.name, scope, avoid)
        elif rename:
            name = self.fresh(f"{symbol.name}_at", scope, avoid)
        else:
            name = self.own(symbol.name, scope, avoid, declared=not usable)
        scope.variables[symbol] = name, ctype
        borrowed = name == symbol.name and usable
        if borrowed:
            self.borrowed.add(name)
        return borrowed


@dataclass(slots=True)
class Block:
    """Lines of C. Before C99, declarations must open their block."""

    c89: bool
    opening: list[str] = field(default_factory=list)
    rest: list[str] = field(default_factory=list)
    statements: int = 0
    declares: bool = False
    _joinable: tuple[str, str | None] = ("", None)  # the last bare declaration, and the name of its type

    def add(self, *lines: str) -> None:
        self.rest += lines
        self.statements += 1

    def declare(self, ctype: CType, name: str, value: str | None = None, comment: str = "") -> None:
        self.declares = True
        target = self.opening if self.c89 else self.rest
        if value is None:
            line, plain = f"{ctype.writable().declare(name)};", ctype.innermost.name
            follows = target and target[-1] is self._joinable[0] and plain == self._joinable[1]
            if plain and follows and line.startswith(plain):
                joined = f"{target[-1][:-1]}, {line.removeprefix(plain).lstrip()}"
                line = joined if len(joined) <= _WIDTH and target.pop() else line
            target.append(line)
            self._joinable = line, plain
        elif not (self.c89 and self.statements):
            self.rest.append(f"{ctype.declare(name)} = {value};{comment}")
        elif value.startswith("{") or ctype.kind == "array":
            raise Refusal(0, f"`{name}` has an initialiser that C89 allows only first in a block")
        else:
            self.declare(ctype, name)
            self.add(f"{name} = {value};{comment}")

    @property
    def overtaken(self) -> set[str]:
        """The names that a new declaration must not have, as C89 puts it before the statements so far."""
        return set(re.findall(r"\w+", " ".join(self.rest))) if self.c89 and self.statements else set()

    @property
    def lines(self) -> list[str]:
        return self.opening + self.rest
