"""The user's own text, with holes where a transformation may need to change it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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


@dataclass(frozen=True, slots=True)
class Local:
    """A use of a variable that is private to a loop body; it has subscripts once expanded."""

    symbol: Symbol
    subscripts: tuple[Poly, ...] = ()


@dataclass(frozen=True, slots=True)
class Derived:
    """A use of an index temporary or row pointer. It is declared anew wherever its users end up."""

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


@dataclass(frozen=True, slots=True)
class Text:
    pieces: tuple[str | Hole, ...]
    hidden: tuple[Index | Local, ...] = ()  # used by macros, so out of the reach of substitution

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
        return Text(tuple(map(visit, self.pieces)), hidden)


@dataclass(frozen=True, slots=True)
class Comment:
    offset: int
    text: str
    trailing: bool = False  # on the line of what it follows
