"""Bounds the values that generated code works out, so that a host can test whether 32 bits hold them."""

from collections.abc import Mapping

from loopwright.ir.poly import ZERO, Atom, Poly, Symbol


def larger(a: Poly, b: Poly) -> Poly:
    """A bound on both polynomials, given that no factor and no symbol is negative."""
    return Poly({m: max(a.terms.get(m, 0), b.terms.get(m, 0)) for m in (*a.terms, *b.terms)})


class Magnitudes:
    """Each bound is a polynomial in which a kernel's argument stands for its absolute value."""

    def __init__(self) -> None:
        self.counters: dict[Symbol, Poly] = {}
        self.peak = ZERO  # of every value so far, and of every step on the way to one

    def note(self, poly: Poly) -> Poly:
        """Raises the peak to cover a polynomial, and returns the polynomial's own bound."""
        total = ZERO
        for monomial, factor in poly.terms.items():
            product = Poly.of(abs(factor))
            for atom in monomial:
                product *= self._atom(atom)
                self.peak = larger(self.peak, product)
            total += product
        self.peak = larger(self.peak, total)
        return total

    def count(self, counter: Symbol, first: Poly, last: Poly, beyond: int) -> None:
        """Notes a counter that lies between `first` and `last`, or at most `beyond` outside them."""
        self.counters[counter] = larger(self.note(first), self.note(last)) + beyond
        self.note(Poly.of(counter))

    def _atom(self, atom: Atom) -> Poly:
        if isinstance(atom, Symbol):
            return Poly.of(atom) if atom.role == "parameter" else self.counters[atom]
        first, *others = map(self.note, atom.operands)
        if atom.kind == "rem":
            return others[0]
        if atom.kind == "div":
            return Poly({m: -(-factor // others[0].offset) for m, factor in first.terms.items()})
        for other in others:
            first = larger(first, other)
        return first

    def peak_at(self, sizes: Mapping[Symbol, int]) -> float:
        return self.peak.evaluate({symbol: abs(sizes.get(symbol, 1)) for symbol in self.peak.symbols})


def terms_in_double(bound: Poly, absolute: str) -> list[str]:
    """A bound's terms in C, free of overflow. The function `absolute` returns a `double`."""
    terms = []
    for monomial, factor in bound.terms.items():
        names = [f"{absolute}({atom.name})" for atom in monomial if isinstance(atom, Symbol)]
        terms.append(" * ".join(names if names and factor == 1 else [f"{factor}.0", *names]))
    return terms
