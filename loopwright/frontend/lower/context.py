"""The state of lowering one nest, and the assumptions that it leaves for the analysis to check.

Lowering assumes, for example, that `size_t` arithmetic does not wrap. Each assumption names its *site*, the
construct that needs it. If the analysis can neither prove nor guard an assumption, its site is *demoted*:
the nest is lowered again, and that construct is read without the assumption.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, TypeGuard

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.purity import Purity
from loopwright.frontend.lower.routine import Routine
from loopwright.frontend.lower.symbolic_sums import SymbolicSum
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.token_map import TokenMap
from loopwright.frontend.source.tokens import for_display, tokenize
from loopwright.frontend.source.unit import join
from loopwright.ir import typed_code as ir
from loopwright.ir.memory import Access, Base, PathStep
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Derived
from loopwright.ir.types import CType


@dataclass(frozen=True, slots=True)
class Value:
    poly: Poly
    type: CType
    wrapped: bool = False  # the value equals `poly` only modulo the range of its type


@dataclass(frozen=True, slots=True)
class Place:
    """An lvalue; or a pointer, as the lvalue that it points at."""

    base: Base
    path: tuple[PathStep, ...] = ()
    punned: bool = False
    partial: bool = False
    reach: tuple[Poly, Poly] | None = None
    counted: bool = False  # `reach` is that of a loop that may end early, so a port may not copy all of it

    def at(self, path: tuple[PathStep, ...]) -> "Place":
        return Place(self.base, path, self.punned, self.partial, self.reach, self.counted)


def object_base(variable: Variable) -> Base:
    # A global is one object, however many times it is declared.
    key = f"{variable.name}@{'' if variable.storage == 'global' else variable.position}"
    return Base("object", key, variable.name, variable.type, reachable=not variable.private)


def is_fixed(place: Place | None) -> TypeGuard[Place]:
    """Whether the place is the same memory in every iteration."""
    if place is None or place.base.kind not in ("object", "pointer"):
        return False
    return all(isinstance(step, str) or (step is not None and step.invariant) for step in place.path)


@dataclass(frozen=True, slots=True)
class Temporary:
    """An index temporary or row pointer, which the analysis sees through."""

    value: Value | Place
    hole: Derived | None  # None inside a single statement, where its text stays as it is
    distance: SymbolicSum | None = None  # how far an induction variable has moved from its start
    path: tuple[ir.Step, ...] | None = None  # of a pointer that data has moved, as typed code


# A Symbol is an iterator or a local; None is a variable that lives and dies within one statement.
Meaning = Symbol | Temporary | None


@dataclass(frozen=True, slots=True)
class Definition:
    """The statement that gave an integer variable its present value, and what names meant before it."""

    statement: s.Node
    meanings: dict[Variable, Meaning]
    earlier: "dict[Variable, Definition]"


@dataclass(frozen=True, slots=True)
class Obligation:
    """`poly` must be at least zero within the ranges and under the conditions, or else `site` is demoted."""

    poly: Poly
    site: Hashable
    ranges: tuple[Range, ...]
    conditions: tuple[Poly, ...]


@dataclass(frozen=True, slots=True)
class Load:
    """Memory that the nest must not change, or else `site` is not invariant."""

    access: Access
    site: Hashable
    ranges: tuple[Range, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """The call for which a helper's body is being lowered."""

    caller: "Context"
    arguments: dict[Variable, s.Expression]  # by parameter


class Mark(NamedTuple):
    obligations: int
    loads: int
    notes: int
    hazards: dict[Hashable, bool]
    interrupted: bool


@dataclass(slots=True)
class Context:
    """A helper's body is lowered in a copy of the context, which shares its parameters and assumptions."""

    function: Routine
    origins: TokenMap
    purity: Purity
    start: int
    end: int
    modified: set[Variable]
    demoted: frozenset[Hashable]  # sites whose assumptions could be neither proved nor guarded
    wraps: bool  # signed arithmetic wraps too
    meanings: dict[Variable, Meaning] = field(default_factory=dict)
    definitions: dict[Variable, Definition] = field(default_factory=dict)  # replaced, never changed
    parameters: dict[str, Symbol] = field(default_factory=dict)  # of bounds and subscripts, by their text
    symbols: dict[str, Symbol] = field(default_factory=dict)  # those, and typed code's own invariants
    reads_integers: bool = True  # as polynomials
    ranges: tuple[Range, ...] = ()
    conditions: tuple[Poly, ...] = ()
    certain: bool = True  # this code runs whenever the loops around it do
    interrupted: bool = False  # an earlier call or jump may end the program or the nest
    own_types: frozenset[str] = frozenset()  # names in the types that the nest declares, unknown to a guard
    every_read: bool = False  # the reads of variables that nothing can change are listed too
    # The nest will only be a GPU's kernel, so any helper may loop, and data may choose a table's row.
    for_gpu: bool = False
    obligations: list[Obligation] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    # Invariants that can fault, and whether the nest is certain to evaluate them, so that a guard may too.
    hazards: dict[Hashable, bool] = field(default_factory=dict)
    notes: list[Refusal] = field(default_factory=list)
    spellings: dict[s.Expression, str] = field(default_factory=dict)
    steps: set[s.Node] = field(default_factory=set)  # those that advance induction variables
    induction_names: dict[int, s.Name] = field(default_factory=dict)  # their uses, by position
    call: Call | None = None
    calls_entered: Iterator[int] = field(default_factory=count)
    numbers: Iterator[int] = field(default_factory=count)  # for the keys of temporaries
    calls_entered_aside: Iterator[int] = field(default_factory=count)

    @property
    def chain(self) -> "list[Context]":
        """The contexts of the calls that lead here, starting with the nest's own."""
        return [*self.call.caller.chain, self] if self.call else [self]

    def in_view(self, name: str) -> bool:
        """Whether a name from the top level of the file means the same before and within the nest."""
        nest = self.chain[0]
        macro = self.function.unit.macros.at(name, nest.start)
        return macro is None and self.purity.definitions.nameable(name, nest.function)

    def may_be_macro(self, node: s.Expression) -> bool:
        """In a helper from a header, a number or name may be a macro's value, which another build changes."""
        if not isinstance(node, s.Literal | s.Name) or self.call is None:
            return False
        position, unit = node.position, self.function.unit
        return position not in self.origins.of and unit.tokens[position] in unit.macro_values

    def aside(self, meanings: Mapping[Variable, Meaning]) -> "Context":
        """A copy for code that the analysis does not look into, and that adds no assumption to the guard."""
        return replace(
            self, meanings={**self.meanings, **meanings}, reads_integers=False, obligations=[], loads=[],
            hazards={}, notes=[], calls_entered=self.calls_entered_aside,
        )  # fmt: skip

    def access(self, node: s.Expression, place: Place, writes: bool) -> Access:
        return Access(
            place.base, place.path, writes, node.type, self.spelling(node),
            self.conditions, punned=place.punned, partial=place.partial, reach=place.reach,
        )  # fmt: skip

    def key(self, node: s.Expression, text: str) -> str:
        """A key for an invariant expression, which is the same in the nest and in any helper."""
        return join(tokenize(text)) if self.call else self.function.unit.text(*node.extent)

    def mark(self) -> Mark:
        sizes = len(self.obligations), len(self.loads), len(self.notes)
        return Mark(*sizes, dict(self.hazards), self.interrupted)

    def restore(self, mark: Mark) -> None:
        """Drops the assumptions and notes that were added since the mark."""
        del self.obligations[mark.obligations :], self.loads[mark.loads :], self.notes[mark.notes :]
        self.hazards.clear()
        self.hazards.update(mark.hazards)
        self.interrupted = mark.interrupted

    @contextmanager
    def under(
        self, conditions: tuple[Poly, ...] = (), certain: bool = False, *ranges: Range
    ) -> Iterator[None]:
        saved = self.ranges, self.conditions, self.certain
        self.ranges += ranges
        self.conditions += conditions
        self.certain &= certain
        try:
            yield
        finally:
            self.ranges, self.conditions, self.certain = saved

    @contextmanager
    def defining(self, statements: Sequence[s.Node], assigned: set[Variable]) -> Iterator[None]:
        """Around the lowering of statements that assign these variables, and so outdate their definitions."""
        earlier = self.definitions
        self.definitions = kept = {v: known for v, known in earlier.items() if v not in assigned}
        yield
        self.definitions = kept
        if len(statements) == len(assigned) == 1:
            (variable,) = assigned
            if variable.private and variable.type.kind == "int":
                self.definitions = kept | {variable: Definition(statements[0], dict(self.meanings), earlier)}

    def require(self, poly: Poly, site: Hashable) -> None:
        if poly.constant is None or poly.offset < 0:
            self.obligations.append(Obligation(poly, site, self.ranges, self.conditions))

    def meaning(self, variable: Variable | None) -> Meaning:
        return None if variable is None else self.meanings.get(variable)

    def owns(self, variable: Variable) -> bool:
        return variable.storage != "global" and self.start <= variable.position <= self.end

    def spelling(self, node: s.Expression) -> str:
        """An expression as the user wrote it, or expanded where it is only part of a macro."""
        if node not in self.spellings:
            self.spellings[node] = self._spell(node)
        return self.spellings[node]

    def _spell(self, node: s.Expression) -> str:
        for start, end in () if self.call else node.bracketings:
            span = self.origins.span(start, end)
            if span and not self.origins.has_comment(*span):
                return " ".join(line.strip() for line in self.origins.written(*span).split("\n"))
        return self.function.unit.text(*node.extent)

    def note(self, node: s.Node, reason: str, remedy: str | None = None) -> None:
        self.notes.append(Refusal(self.function.unit.line(self.first(node)), for_display(reason), remedy))

    def first(self, node: s.Node) -> int:
        return node.position if node.position >= 0 else self.start
