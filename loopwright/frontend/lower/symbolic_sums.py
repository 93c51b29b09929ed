"""Sums of products, each kept both as a polynomial and as C in the shape in which it was built.

The C is not multiplied out, since a nest's count of steps could then overflow where none of its factors does.
"""

from dataclasses import dataclass

from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.text import Index
from loopwright.ir.types import LONG, CType

Pieces = tuple[str | Index, ...]
_MAX_DEGREE = 2  # of what is given multiplied out; the product of two `int`s fits a `long`


@dataclass(frozen=True, slots=True)
class _Factor:
    pieces: Pieces
    type: CType


@dataclass(frozen=True, slots=True)
class SymbolicSum:
    poly: Poly = ZERO
    terms: tuple[tuple[int, tuple[_Factor, ...]], ...] = ()  # all but the constant
    constant: int = 0

    @staticmethod
    def of(poly: Poly) -> "SymbolicSum | None":
        terms = []
        for monomial, scale in poly.terms.items():
            symbols = [atom for atom in monomial if isinstance(atom, Symbol)]
            if len(symbols) != len(monomial) or len(symbols) > _MAX_DEGREE:
                return None
            if symbols:
                terms.append((scale, tuple(map(_factor, symbols))))
        return SymbolicSum(poly, tuple(terms), poly.offset)

    def __add__(self, other: "SymbolicSum") -> "SymbolicSum":
        poly = self.poly + other.poly
        if poly.constant is not None:
            return SymbolicSum(poly, (), poly.offset)
        return SymbolicSum(poly, self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, other: "SymbolicSum") -> "SymbolicSum":
        poly = self.poly * other.poly
        if poly.constant is not None:
            return SymbolicSum(poly, (), poly.offset)
        (a, left), (b, right) = self._as_term(), other._as_term()
        return SymbolicSum(poly, ((a * b, left + right),))

    def _as_term(self) -> tuple[int, tuple[_Factor, ...]]:
        if not self.terms:
            return self.constant, ()
        if not self.terms[1:] and not self.constant:
            return self.terms[0]
        return 1, (_Factor(("(", *self.pieces(), ")"), LONG),)

    def mentions(self, iterator: Symbol) -> bool:
        """Whether the sum's text names the iterator, if only in terms that cancel in the polynomial."""
        return any(isinstance(piece, Index) and piece.original is iterator for piece in self.pieces())

    @property
    def simple(self) -> bool:
        """Whether the sum has one term, and so needs no brackets after a `+`."""
        return len(self.terms) + bool(self.constant) == 1

    def pieces(self) -> Pieces:
        """The sum as C, with every operation done in `long`."""
        found: list[str | Index] = []
        for scale, factors in self.terms:
            if found or scale < 0:
                found.append("-" if not found else " - " if scale < 0 else " + ")
            opens_sum = found in ([], ["-"]) and (scale < 0 or not self.simple)
            widened = opens_sum or len(factors) > 1 or abs(scale) != 1
            for at, factor in enumerate(factors):
                cast = factor.type != LONG and (factor.type.size == LONG.size or (widened and at == 0))
                found += [(" * " if at else "") + ("(long)" if cast else ""), *factor.pieces]
            if abs(scale) != 1:
                found.append(f" * {abs(scale)}")
        if not found:
            return (str(self.constant),)
        if self.constant:
            found.append(f" {'-' if self.constant < 0 else '+'} {abs(self.constant)}")
        return tuple(piece for piece in found if piece)


def _factor(symbol: Symbol) -> _Factor:
    return _Factor(
        (Index(symbol, Poly.of(symbol)) if symbol.role == "iterator" else symbol.name,), symbol.type
    )
