"""The user's own spelling of a statement, with holes and marks where a step may need to change it.

The front end cuts the text up once, so that no step has to look into it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import CType


@dataclass(frozen=True, slots=True)
class Index:
    """A use of one of the user's iterators, which now has this value."""

    original: Symbol
    value: Poly
    # "free" needs no brackets around a sum, "tail" ends a sum in a subscript, "tight" needs them.
    setting: Literal["free", "tail", "tight"] = "tight"
    offset: tuple[int, str] | None = None  # the `+ 1` of `a[i + 1]`, as a number and as it is written


@dataclass(frozen=True, slots=True)
class Local:
    """A use of a variable that is private to a loop body; it has subscripts once expanded."""

    symbol: Symbol
    subscripts: tuple[Poly, ...] = ()


@dataclass(frozen=True, slots=True)
class Derived:
    """A use of an index temporary or row pointer, which is declared anew wherever its users end up."""

    name: str
    type: CType
    text: "Text"
    within: frozenset[str]  # the origins of the loops that enclosed its definition


@dataclass(frozen=True, slots=True)
class Reference:
    """The text of one memory access, which scalar replacement may swap for a variable."""

    span: tuple[int, int]  # its first and last token in the file, which identify it
    text: "Text"


Hole = Index | Local | Derived | Reference


class Assigns(str):
    """The operator of a floating-point assignment, or of the start of an irregular loop, with its spaces."""


class Adds(str):
    """The `+` that is the last operation in such an assignment's value."""


class Ends(str):
    """The semicolon of such an assignment."""


class Operand(str):
    """A constant, a name or a macro call in such an assignment's value, before which a cast may stand."""


@dataclass(frozen=True, slots=True)
class Traits:
    """What steps need to know about the text between the holes."""

    names: frozenset[str] = frozenset()  # without those of fields, and those in an `Operand`
    declares: bool = False  # a variable or a type of the statement's own
    calls_as_statement: bool = False  # in another build, such a call may be a macro that declares something
    assignment: bool = False  # it is one assignment, and so declares nothing in any build
    aggregate: bool = False  # it is an initialiser in braces


@dataclass(frozen=True, slots=True)
class Text:
    pieces: tuple[str | Hole, ...]
    hidden: tuple[Index | Local, ...] = ()  # used by macros, so out of the reach of substitution
    traits: Traits = field(default=Traits(), compare=False)

    def names(self) -> set[str]:
        """The names outside the holes for variables."""
        found = {*self.traits.names}
        for piece in self.pieces:
            if isinstance(piece, Reference):
                found |= piece.text.names()
            elif isinstance(piece, Operand) and (name := piece.partition("(")[0].strip()).isidentifier():
                found.add(name)
        return found

    def assigned_value(self) -> tuple[str | Hole, ...] | None:
        """The right side of `x = ...;`, where `x` is a hole."""
        match self.pieces:
            case (Local() | Reference(), Assigns() as operator, *value, Ends()) if operator.strip() == "=":
                return tuple(value)
        return None

    def around_start(self) -> "tuple[Text, Text, Text] | None":
        """The header `for (i = 0; ...)` of an irregular loop, as the text before `0`, that, and the rest."""
        cuts = [at for at, piece in enumerate(self.pieces) if isinstance(piece, Assigns | Ends)]
        if len(cuts) != 2:
            return None
        first, last = cuts[0] + 1, cuts[1]
        return Text(self.pieces[:first]), Text(self.pieces[first:last]), Text(self.pieces[last:])

    def holes(self) -> Iterator[Hole]:
        """Every hole, those inside references and derived values first."""
        for piece in (*self.pieces, *self.hidden):
            if isinstance(piece, Derived | Reference):
                yield from piece.text.holes()
            if not isinstance(piece, str):
                yield piece

    def symbols(self) -> set[Symbol]:
        found: set[Symbol] = set()
        for hole in self.holes():
            if isinstance(hole, Index):
                found |= hole.value.symbols
            elif isinstance(hole, Local):
                found.update({hole.symbol}, *(subscript.symbols for subscript in hole.subscripts))
        return found

    def map(self, change: Callable[[Hole], Hole]) -> "Text":
        def visit(piece: str | Hole) -> str | Hole:
            if isinstance(piece, str):
                return piece
            if isinstance(piece, Derived | Reference):
                piece = replace(piece, text=piece.text.map(change))
            return change(piece)

        hidden = tuple(hole for hole in map(change, self.hidden) if isinstance(hole, Index | Local))
        return Text(tuple(map(visit, self.pieces)), hidden, self.traits)


@dataclass(frozen=True, slots=True)
class Comment:
    offset: int
    text: str
    trailing: bool = False  # on the line of what it follows
