"""Integer polynomials over iterators and parameters: bounds, subscripts and guards."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import add, and_, attrgetter, mul, or_, rshift, sub, xor
from typing import Literal

from loopwright.ir.types import CType

Role = Literal["iterator", "parameter", "local"]
_KEY = attrgetter("key")


@dataclass(frozen=True, slots=True, eq=False)
class Symbol:
    """A loop's counter, a value that the nest does not change, or a variable private to a loop body.

    Symbols are compared by identity, which is much quicker; whoever makes them makes one for each key.
    """

    key: str  # unique within a nest
    name: str  # for a parameter, any C expression that needs no brackets
    type: CType
    role: Role
    outside: bool = False  # the user declared it before the nest
    generated: bool = False  # a step made it, so `name` is only a suggestion
    lvalue: str | None = None  # the variable or field that a parameter is, with macros expanded
    value: int | None = None  # a macro's value in this build; never assumed without a guard


@dataclass(frozen=True, slots=True)
class Op:
    """`min` or `max` of the operands, or C's truncating `/` or `%` by a positive constant."""

    kind: Literal["min", "max", "div", "rem"]
    operands: "tuple[Poly, ...]"
    key: str = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", f"~{self.kind}({','.join(o.key for o in self.operands)})")

    def __hash__(self) -> int:
        return hash(self.key)


Atom = Symbol | Op
Monomial = tuple[Atom, ...]


def _order(monomial: Monomial) -> tuple[int, list[str]]:
    return -len(monomial), [atom.key for atom in monomial]


class Poly:
    """An immutable sum of products, highest degree first."""

    __slots__ = ("_key", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int], ordered: bool = False) -> None:
        """The polynomial keeps `terms`, which the caller must not change afterwards."""
        if not ordered and len(terms) > 1:
            terms = {monomial: terms[monomial] for monomial in sorted(terms, key=_order)}
        if 0 in terms.values():
            terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self.terms = terms
        self._key: str | None = None
        self._symbols: frozenset[Symbol] | None = None

    @staticmethod
    def of(value: "Poly | Atom | int") -> "Poly":
        if isinstance(value, Poly):
            return value
        return Poly({(): value}) if isinstance(value, int) else Poly({(value,): 1})

    @property
    def key(self) -> str:
        if self._key is None:
            self._key = "+".join(["*".join([str(c), *map(_KEY, m)]) for m, c in self.terms.items()])
        return self._key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.key == other.key

    def __repr__(self) -> str:
        return f"Poly({self.key or 0})"

    def __add__(self, other: "Poly | Atom | int") -> "Poly":
        return self._plus(other, 1)

    def _plus(self, other: "Poly | Atom | int", sign: int) -> "Poly":
        if sign == 1 and not self.terms:
            return Poly.of(other)
        terms = self.terms.copy()
        if isinstance(other, int):
            terms[()] = terms.get((), 0) + sign * other
            return Poly(terms, ordered=True)
        for monomial, factor in Poly.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + sign * factor
        # A new constant goes last, which is its place.
        added = len(terms) - len(self.terms) - (() in terms and () not in self.terms)
        return Poly(terms, ordered=not added)

    def __neg__(self) -> "Poly":
        return self * -1

    def __sub__(self, other: "Poly | Atom | int") -> "Poly":
        return self._plus(other, -1)

    def __mul__(self, other: "Poly | Atom | int") -> "Poly":
        if isinstance(other, int):
            return self if other == 1 else Poly({m: f * other for m, f in self.terms.items()}, ordered=True)
        other = Poly.of(other)
        if (constant := other.constant) is not None:
            return self * constant
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=_KEY))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Poly(terms)

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def shape(self) -> str:
        """The key of all but the constant."""
        return self.key.rpartition("+")[0] if () in self.terms else self.key

    def differs_by_constant(self, other: "Poly") -> bool:
        return self.offset != other.offset and self.shape == other.shape

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.offset

    @property
    def atom(self) -> Atom | None:
        """The one atom that this is, if it is no more than that."""
        if len(self.terms) != 1:
            return None
        ((monomial, factor),) = self.terms.items()
        return monomial[0] if len(monomial) == 1 and factor == 1 else None

    @property
    def symbols(self) -> frozenset[Symbol]:
        if self._symbols is None:
            self._symbols = frozenset(s for m in self.terms for atom in m for s in symbols_of(atom))
        return self._symbols

    @property
    def invariant(self) -> bool:
        return all(symbol.role == "parameter" for symbol in self.symbols)

    @property
    def affine(self) -> bool:
        """Whether every iterator is multiplied by constants alone."""
        for monomial in self.terms:
            for atom in monomial:
                if is_invariant(atom):
                    continue
                if len(monomial) > 1 or (isinstance(atom, Op) and not all(o.affine for o in atom.operands)):
                    return False
        return True

    def coefficient(self, symbol: Symbol) -> "Poly | None":
        """What multiplies the symbol; None where it is squared or inside an `Op`."""
        terms: dict[Monomial, int] = {}
        if symbol in self.symbols:
            for monomial, factor in self.terms.items():
                rest = tuple(atom for atom in monomial if atom != symbol)
                if len(rest) < len(monomial) - 1 or any(symbol in symbols_of(atom) for atom in rest):
                    return None
                if len(rest) < len(monomial):
                    terms[rest] = factor
        return Poly(terms)

    def substitute(self, values: "Mapping[Symbol, Poly]") -> "Poly":
        if self.symbols.isdisjoint(values):
            return self
        if isinstance(symbol := self.atom, Symbol):
            return values[symbol]
        total = Poly({m: f for m, f in self.terms.items() if _untouched(m, values)}, ordered=True)
        for monomial, factor in self.terms.items():
            if _untouched(monomial, values):
                continue
            product = Poly.of(factor)
            for atom in monomial:
                if isinstance(atom, Symbol):
                    product *= values.get(atom, atom)
                else:
                    product *= combine(atom.kind, [o.substitute(values) for o in atom.operands])
            total += product
        return total

    def evaluate(self, values: Mapping[Symbol, float]) -> float:
        total: float = 0
        for monomial, factor in self.terms.items():
            product: float = factor
            for atom in monomial:
                if isinstance(atom, Symbol):
                    product *= values[atom]
                else:
                    product *= _fold(atom.kind, [int(o.evaluate(values)) for o in atom.operands])
            total += product
        return total

    def alternatives(self, kind: Literal["min", "max"]) -> "tuple[Poly, ...]":
        """The polynomials of which this is the `kind`: `min(a, b) - 1` gives `a - 1` and `b - 1`."""
        for monomial, factor in self.terms.items():
            op = monomial[0] if len(monomial) == 1 else None
            if isinstance(op, Op) and op.kind in ("min", "max") and (op.kind == kind) == (factor > 0):
                rest = self - Poly({monomial: factor})
                return tuple(a for o in op.operands for a in (rest + o * factor).alternatives(kind))
        return (self,)


ZERO = Poly({})
ONE = Poly.of(1)


def symbols_of(atom: Atom) -> Iterable[Symbol]:
    return (atom,) if isinstance(atom, Symbol) else (s for o in atom.operands for s in o.symbols)


def _untouched(monomial: Monomial, values: Mapping[Symbol, Poly]) -> bool:
    return all(isinstance(atom, Symbol) and atom not in values for atom in monomial)


def is_invariant(atom: Atom) -> bool:
    return atom.role == "parameter" if isinstance(atom, Symbol) else all(o.invariant for o in atom.operands)


def truncated(dividend: int, divisor: int) -> int:
    """C's `/`."""
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _fold(kind: str, values: list[int]) -> int:
    if kind in ("min", "max"):
        return min(values) if kind == "min" else max(values)
    quotient = truncated(values[0], values[1])
    return quotient if kind == "div" else values[0] - quotient * values[1]


def combine(kind: Literal["min", "max", "div", "rem"], operands: Iterable[Poly]) -> Poly:
    """An `Op`, folded as far as constants allow."""
    given = list(operands)
    if all(operand.constant is not None for operand in given):
        return Poly.of(_fold(kind, [operand.offset for operand in given]))
    if kind in ("div", "rem"):
        if given[1] == ONE:
            return given[0] if kind == "div" else ZERO
        return Poly.of(Op(kind, tuple(given)))
    if len(given) == 1:
        return given[0]
    offsets: dict[Poly, int] = {}
    for operand in (part for whole in given for part in whole.alternatives(kind)):
        shape = operand - operand.offset
        offsets[shape] = _fold(kind, [operand.offset, offsets.get(shape, operand.offset)])
    kept = sorted((shape + offset for shape, offset in offsets.items()), key=lambda poly: poly.key)
    return kept[0] if len(kept) == 1 else Poly.of(Op(kind, tuple(kept)))


_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": add,
    "-": sub,
    "*": mul,
    "/": truncated,
    "%": lambda a, b: a - b * truncated(a, b),
    "<<": lambda a, b: a << min(b, 64),
    ">>": rshift,
    "&": and_,
    "|": or_,
    "^": xor,
}


def folded(operator: str, left: int | None, right: int | None) -> int | None:
    """The value of C's arithmetic on two integers, ignoring wrap-around; None where there is none."""
    try:
        return None if left is None or right is None else _OPERATORS[operator](left, right)
    except (KeyError, ZeroDivisionError, ValueError):
        return None
