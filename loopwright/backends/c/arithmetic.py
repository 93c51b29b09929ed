"""Polynomials as C, and what must hold for that C to compute them."""

import re
from collections.abc import Callable, Iterator

from loopwright.ir.poly import ZERO, Atom, Monomial, Op, Poly, Symbol
from loopwright.ir.types import LONG, CType

_SETTING = re.compile(r"\(\w+\)")  # a macro that a build can set; see frontend/lower/configurable_macros.py
Spelling = Callable[[Symbol], tuple[str, CType]]  # a symbol's text and type where the expression stands


def as_declared(symbol: Symbol) -> tuple[str, CType]:
    return symbol.name, symbol.type


def _ordered(poly: Poly) -> list[tuple[Monomial, int]]:
    """Puts added terms first, so that an unsigned sum does not dip below zero on the way."""
    return sorted(poly.terms.items(), key=lambda term: term[1] < 0)


class Arithmetic:
    """Writes polynomials so that every operation is done in one type."""

    def __init__(self, ctype: CType, spelling: Spelling = as_declared) -> None:
        self.type, self._spelling = ctype.promoted, spelling
        self.named: dict[Op, str] = {}  # the operations whose results a variable already holds

    @staticmethod
    def fitting(poly: Poly, ctype: CType) -> "Arithmetic":
        """Works in a value's own type where no step on the way can overflow, and otherwise in `long`."""
        alike = all(symbol.type == ctype for symbol in poly.symbols)
        return Arithmetic(ctype if alike and isinstance((poly - poly.offset).atom, Symbol) else LONG)

    def text(self, poly: Poly) -> str:
        atom = poly.atom
        if isinstance(atom, Symbol):
            return self._symbol(atom, converted=True)
        if isinstance(atom, Op) and atom not in self.named:
            return self._op(atom)
        text, typed = "", False
        for monomial, factor in _ordered(poly):
            product = self._product(monomial, abs(factor), typed)
            sign = "-" if factor < 0 else "+"
            text = f"{text} {sign} {product}" if text else f"{sign}{product}".removeprefix("+")
            typed = typed or bool(monomial)
        return text or "0"

    def _product(self, monomial: Monomial, factor: int, typed: bool) -> str:
        # Once the sum has the right type, a lone name is converted by the addition itself.
        alone = typed and len(monomial) == 1 and factor == 1
        if alone and isinstance(op := monomial[0], Op) and op.kind in ("div", "rem"):
            return self._op(op)
        factors = [self._atom(atom, converted=alone or at > 0) for at, atom in enumerate(monomial)]
        return " * ".join(factors if factors and factor == 1 else [str(factor), *factors])

    def converted(self, poly: Poly, ctype: CType) -> str:
        """Text to assign to a variable whose type holds the value, with no -Wconversion warning."""
        if poly.constant is not None or ctype == self.type:
            return self.text(poly)
        if isinstance(poly.atom, Symbol) and self._spelling(poly.atom)[1] == ctype:
            return self._spelling(poly.atom)[0]
        return f"({ctype.writable().declare('')}){self.operand(poly)}"

    def operand(self, poly: Poly) -> str:
        """Text that can stand beside any operator."""
        text = self.text(poly)
        simple = text.isdigit() or isinstance(poly.atom, Symbol) or poly.atom in self.named
        return text if simple else f"({text})"

    def compared(self, poly: Poly) -> str:
        """Text that can stand beside a comparison."""
        atom = poly.atom
        chooses = isinstance(atom, Op) and atom.kind in ("min", "max") and atom not in self.named
        return f"({self.text(poly)})" if chooses else self.text(poly)

    def _symbol(self, symbol: Symbol, converted: bool) -> str:
        text, ctype = self._spelling(symbol)
        ctype = ctype.promoted
        same = (ctype.size, ctype.signed) == (self.type.size, self.type.signed)
        # An unsigned name is never left to widen: beside an `int` it would make the comparison unsigned.
        widens = converted and self.type.holds(ctype) and ctype.signed == self.type.signed
        return text if same or widens else f"({self.type.writable().declare('')}){text}"

    def _atom(self, atom: Atom, converted: bool) -> str:
        if isinstance(atom, Symbol):
            return self._symbol(atom, converted)
        if atom in self.named:
            return self.named[atom]
        narrow = any(
            self._spelling(s)[1].promoted.size < self.type.size for o in atom.operands for s in o.symbols
        )
        cast = f"({self.type.writable().declare('')})" if narrow and not converted else ""
        return f"{cast}({self._op(atom)})"

    def _op(self, op: Op) -> str:
        if op.kind in ("div", "rem"):
            dividend, divisor = op.operands
            # `-DN=1e3` runs the original loops, but `%` would not compile.
            whole = isinstance(dividend.atom, Op) and dividend.atom.kind == "rem"
            loose = any(_SETTING.fullmatch(s.name) and s.value is not None for s in dividend.symbols)
            cast = f"({self.type.writable().declare('')})" if op.kind == "rem" and loose and not whole else ""
            return f"{cast}{self.operand(dividend)} {'/' if op.kind == 'div' else '%'} {divisor.offset}"
        # Compilers warn of `0 > u` and `u < 0` where `u` cannot be negative, but not of their mirror images.
        first, *others = reversed(op.operands) if op.kind == "max" and op.operands[0] == ZERO else op.operands
        second = Poly.of(Op(op.kind, tuple(others))) if others[1:] else others[0]
        a, b = self.compared(first), self.compared(second)
        return f"{a} {'<' if op.kind == 'min' else '>'} {b} ? {a} : {b}"

    def requirements(self, poly: Poly) -> Iterator[Poly]:
        """Polynomials that must each be at least zero for `text(poly)` to have the value of `poly`."""
        values = [poly]
        total = ZERO
        for monomial, factor in _ordered(poly):
            for atom in monomial:
                if isinstance(atom, Op):
                    for operand in atom.operands:
                        yield from self.requirements(operand)
            total += Poly({monomial: factor})
            if self.type.signed:  # unsigned arithmetic may wrap on the way
                values += [total, Poly({monomial: abs(factor)}), *map(Poly.of, monomial)]
        for value in dict.fromkeys(values):
            if not (isinstance(value.atom, Symbol) and self.type.holds(self._spelling(value.atom)[1])):
                yield from within(value, self.type)


IN_LONG = Arithmetic(LONG)


def long_variable(text: str) -> Poly:
    """A `long` that generated code declares, or any expression of that type, for use in polynomials."""
    return Poly.of(Symbol(f"generated {text}", text, LONG, "local"))


def counting_up(counter: Poly, first: Poly, end: Poly, step: int = 1) -> str:
    """The header of a loop over a `long_variable`, which stops before `end`."""
    name = IN_LONG.text(counter)
    advance = f"{name}++" if step == 1 else f"{name} += {step}"
    return f"for ({name} = {IN_LONG.text(first)}; {name} < {IN_LONG.compared(end)}; {advance})"


def choices(poly: Poly) -> Iterator[Op]:
    """Every `min` and `max`, the inner ones first."""
    for monomial in poly.terms:
        for atom in monomial:
            if isinstance(atom, Op):
                yield from (inner for operand in atom.operands for inner in choices(operand))
                if atom.kind in ("min", "max"):
                    yield atom


def within(poly: Poly, ctype: CType) -> tuple[Poly, Poly]:
    return poly - ctype.minimum, -poly + ctype.maximum


def sides(poly: Poly) -> tuple[Poly, Poly]:
    """The added and the subtracted terms: `poly` is the first less the second."""
    added = Poly({monomial: factor for monomial, factor in poly.terms.items() if factor > 0})
    return added, added - poly


def condition(fact: Poly) -> str:
    """`fact >= 0` as a comparison that cannot overflow, given that wide values have been limited before."""
    shape = fact - fact.offset
    if isinstance(symbol := shape.atom, Symbol):
        least = -fact.offset
        return f"{symbol.name} > {_literal(least - 1)}" if least > 0 else f"{symbol.name} >= {least}"
    if isinstance(symbol := (-shape).atom, Symbol):
        return f"{symbol.name} <= {_literal(fact.offset)}"
    strict = fact.offset < 0
    left, right = sides(fact + strict)
    simple = all(isinstance(side.atom, Symbol) for side in (left, right))
    kinds = {symbol.type.promoted.signed for symbol in fact.symbols}
    if simple and len(kinds) == 1:
        texts = [next(iter(side.symbols)).name for side in (left, right)]
    else:
        texts = [IN_LONG.compared(side) for side in (left, right)]
    return f"{texts[0]} {'>' if strict else '>='} {texts[1]}"


def _literal(number: int) -> str:
    return str(number) if number <= LONG.maximum else f"{number}u"
