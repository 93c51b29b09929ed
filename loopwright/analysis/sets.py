"""Questions about integer sets, put to isl."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any

import islpy as isl

from loopwright.ir.poly import ZERO, Monomial, Op, Poly, Symbol, is_invariant
from loopwright.ir.ranges import Range
from loopwright.ir.time_limits import checkpoint

MAX_OPERATIONS = 2_000_000  # isl's own count, for one question
MAX_DIRECTIONS = 3**7  # between two accesses
_CONTEXT = threading.RLock()  # isl has one count of operations, and a server tunes in two threads
_SET: Any = isl.dim_type.set

Terms = tuple[tuple[int, int], ...]  # variable and factor; variable -1 is the constant
Row = tuple[bool, Terms]  # equal to zero, or at least zero
Formula = tuple[int, tuple[Row, ...], tuple[tuple[tuple[Row, ...], ...], ...]]


class TooHard(Exception):
    """isl reached its limit of effort."""


@contextmanager
def limit_effort() -> Iterator[None]:
    checkpoint()
    context: Any = isl.DEFAULT_CONTEXT
    with _CONTEXT:
        context.set_max_operations(MAX_OPERATIONS)
        context.reset_operations()
        try:
            yield
        except isl.Error as error:
            raise TooHard from error
        finally:
            context.set_max_operations(0)


class System:
    """A conjunction of constraints. Iterators exist once for each `side`, to relate two instances."""

    def __init__(self, opaque: bool = False) -> None:
        self.opaque = opaque  # an invariant `min` or `/` is just another parameter
        self.variables: dict[tuple[Monomial | int, int], int] = {}
        self._rows: list[Row] = []
        self._choices: list[tuple[tuple[Row, ...], ...]] = []

    def terms(self, poly: Poly, side: int = 0) -> Terms:
        return tuple((self._variable(m, side) if m else -1, factor) for m, factor in poly.terms.items())

    def _fresh(self) -> int:
        return self.variables.setdefault((len(self.variables), -1), len(self.variables))

    def _variable(self, monomial: Monomial, side: int) -> int:
        if (known := self.variables.get((monomial, side))) is not None:
            return known
        invariant = all(map(is_invariant, monomial))
        key = (monomial, 0 if invariant else side)
        if key not in self.variables:
            self.variables[key] = len(self.variables)
            if len(monomial) == 1 and isinstance(monomial[0], Op) and not (invariant and self.opaque):
                self._define(self.variables[key], monomial[0], side)
        return self.variables[key]

    def _define(self, result: int, op: Op, side: int) -> None:
        operands = [self.terms(operand, side) for operand in op.operands]
        if op.kind in ("min", "max"):
            sign = 1 if op.kind == "min" else -1
            gaps = [_scaled((*operand, (result, -1)), sign) for operand in operands]
            self._rows += [(False, gap) for gap in gaps]
            self._choices.append(tuple(((True, gap),) for gap in gaps))
            return
        divisor = op.operands[1].offset
        quotient, remainder = (result, self._fresh()) if op.kind == "div" else (self._fresh(), result)
        self._rows.append((True, (*operands[0], (quotient, -divisor), (remainder, -1))))
        self._choices.append(
            tuple(
                (
                    (False, _scaled(operands[0], sign)),
                    (False, ((remainder, sign),)),
                    (False, ((remainder, -sign), (-1, divisor - 1))),
                )
                for sign in (1, -1)
            )
        )

    def require(self, polys: Iterable[Poly], side: int = 0) -> "System":
        """Adds that each polynomial is at least zero."""
        self._rows += [(False, self.terms(part, side)) for poly in polys for part in poly.alternatives("min")]
        return self

    def equate(self, source: Poly, sink: Poly) -> None:
        """`source` on side 0 equals `sink` on side 1."""
        self._rows.append((True, self.terms(source, 0) + _scaled(self.terms(sink, 1), -1)))

    def precede(self, iterator: Symbol, sign: int) -> None:
        """Side 0 runs in an earlier iteration than side 1."""
        gap = self.terms(Poly.of(iterator), 1) + _scaled(self.terms(Poly.of(iterator), 0), -1)
        self._rows.append((False, (*_scaled(gap, sign), (-1, -1))))

    def inside(self, ranges: Iterable[Range], side: int = 0) -> "System":
        for bounds in ranges:
            self._rows += [(False, self.terms(gap, side)) for gap in bounds.gaps]
            if abs(bounds.step) > 1:
                self._rows.append((True, (*self.terms(bounds.travelled, side), (self._fresh(), bounds.step))))
        return self

    def parameters(self) -> dict[int, Monomial]:
        return {
            at: key
            for (key, _), at in self.variables.items()
            if not isinstance(key, int) and all(map(is_invariant, key))
        }

    def typed(self) -> "System":
        """Adds that every parameter lies in the range of its type."""
        for at, monomial in self.parameters().items():
            if len(monomial) == 1 and isinstance(symbol := monomial[0], Symbol):
                self._rows.append((False, ((at, 1), (-1, -symbol.type.minimum))))
                self._rows.append((False, ((at, -1), (-1, symbol.type.maximum))))
        return self

    @property
    def _formula(self) -> Formula:
        return len(self.variables), tuple(self._rows), tuple(self._choices)

    def feasible(self) -> bool:
        return _feasible(self._formula)

    def signs(self, iterators: Iterable[Symbol]) -> tuple[tuple[int, ...], ...]:
        """Every possible vector of the signs of each iterator on side 1 less the same on side 0."""
        pairs = tuple((self._variable((symbol,), 0), self._variable((symbol,), 1)) for symbol in iterators)
        return _signs(self._formula, pairs)

    def most(self, source: Poly, sink: Poly) -> float:
        """The greatest value of `source` on side 0 less `sink` on side 1; infinite where there is none."""
        terms = self.terms(source, 0) + _scaled(self.terms(sink, 1), -1)
        return _most(self._formula, terms)

    def relation(self, iterators: Sequence[Symbol]) -> Any:
        """An isl map, from these iterators on side 0 to the same on side 1."""
        ends = [self._variable((symbol,), side) for side in (0, 1) for symbol in iterators]
        copies = [
            self._fresh() for _ in ends
        ]  # projection keeps the order of variables, and these are in order
        self._rows += [(True, ((end, 1), (copy, -1))) for end, copy in zip(ends, copies, strict=True)]
        with limit_effort():
            pairs: Any = isl.Map.from_range(_projected(_build(self._formula), tuple(copies)))
            return pairs.move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, len(iterators))

    def shadow(self) -> tuple[list[Poly], bool]:
        """Necessary constraints on the parameters alone, and whether they are also sufficient."""
        parameters = self.parameters()
        rows, exact = _shadow(self._formula, tuple(parameters))
        named = [*parameters.values(), ()]
        return [sum((Poly({m: f}) for m, f in zip(named, row, strict=True)), ZERO) for row in rows], exact

    def always_feasible(self, facts: Iterable[Poly]) -> bool:
        """Whether there is a solution for every value of the parameters that meets the facts."""
        given = tuple((False, self.terms(part)) for fact in facts for part in fact.alternatives("min"))
        kept = tuple(self.parameters())
        with limit_effort():
            wanted = _projected(_build((len(self.variables), given, ())), kept)
            return bool(wanted.is_subset(_projected(_build(self._formula), kept)))

    def implies_any(self, others: "Iterable[System]") -> bool:
        """Whether one of the others has a solution wherever this has, with the same side 0 and parameters."""
        with limit_effort():
            left = self._by_name()
            for other in others:
                if (left := left.subtract(other._by_name())).is_empty():
                    return True
            return bool(left.is_empty())

    def _by_name(self) -> Any:
        """The solutions for side 0 and the parameters, as isl parameters, which isl matches by name."""
        kept = {
            at: Poly({key: 1})
            for (key, side), at in self.variables.items()
            if side == 0 and not isinstance(key, int) and not isinstance(Poly({key: 1}).atom, Op)
        }
        points = _projected(_build(self._formula), tuple(kept))
        for at, poly in enumerate(kept.values()):
            points = points.set_dim_name(_SET, at, f"v{poly.key}")
        return points.move_dims(isl.dim_type.param, 0, _SET, 0, len(kept)).params()


def _scaled(terms: Terms, factor: int) -> Terms:
    return tuple((variable, value * factor) for variable, value in terms)


def _conjunction(count: int, rows: Iterable[Row]) -> Any:
    result: Any = isl.BasicSet.universe(_space(count))
    for row in rows:
        result = result.add_constraint(_constraint(count, row))
    return isl.Set.from_basic_set(result)


@lru_cache(maxsize=256)
def _space(count: int) -> Any:
    return isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, count)


@lru_cache(maxsize=20_000)
def _constraint(count: int, row: Row) -> Any:
    allocate: Any = isl.Constraint.alloc_equality if row[0] else isl.Constraint.alloc_inequality
    constraint = allocate(isl.LocalSpace.from_space(_space(count)))
    summed: dict[int, int] = {}
    for variable, factor in row[1]:
        summed[variable] = summed.get(variable, 0) + factor
    for variable, factor in summed.items():
        if variable < 0:
            constraint = constraint.set_constant_val(_value(factor))
        else:
            constraint = constraint.set_coefficient_val(_SET, variable, _value(factor))
    return constraint


@lru_cache(maxsize=4096)
def _value(number: int) -> Any:
    return isl.Val(str(number))


def _build(formula: Formula) -> Any:
    count, rows, choices = formula
    result = _conjunction(count, rows)
    for choice in choices:
        either = _conjunction(count, choice[0])
        for other in choice[1:]:
            either = either.union(_conjunction(count, other))
        result = result.intersect(either)
    return result


@lru_cache(maxsize=20_000)
def _feasible(formula: Formula) -> bool:
    with limit_effort():
        return not _build(formula).is_empty()


@lru_cache(maxsize=20_000)
def _most(formula: Formula, terms: Terms) -> float:
    with limit_effort():
        found = _build(formula).max_val(_constraint(formula[0], (False, terms)).get_aff())
    if found.is_int():
        return int(found.to_python())
    return math.inf if found.is_infty() else -math.inf


@lru_cache(maxsize=20_000)
def _signs(formula: Formula, pairs: tuple[tuple[int, int], ...]) -> tuple[tuple[int, ...], ...]:
    def split(points: Any, depth: int) -> Iterator[tuple[int, ...]]:
        if points.is_empty():
            return
        if depth == len(pairs):
            yield ()
            return
        source, sink = pairs[depth]
        for sign, row in enumerate(_sign_sets(formula[0], source, sink), -1):
            yield from ((sign, *rest) for rest in split(points.intersect(row), depth + 1))

    with limit_effort():
        found = tuple(islice(split(_build(formula), 0), MAX_DIRECTIONS + 1))
    if len(found) > MAX_DIRECTIONS:
        raise TooHard
    return found


@lru_cache(maxsize=4096)
def _sign_sets(count: int, source: int, sink: int) -> tuple[Any, ...]:
    gap = ((sink, 1), (source, -1))
    rows = ((False, (*_scaled(gap, -1), (-1, -1))), (True, gap), (False, (*gap, (-1, -1))))
    return tuple(_conjunction(count, [row]) for row in rows)


def _projected(points: Any, kept: tuple[int, ...]) -> Any:
    for variable in reversed(range(points.dim(_SET))):
        if variable not in kept:
            points = points.project_out(_SET, variable, 1)
    return points


@lru_cache(maxsize=4096)
def _shadow(formula: Formula, kept: tuple[int, ...]) -> tuple[tuple[tuple[int, ...], ...], bool]:
    with limit_effort():
        exact = _projected(_build(formula), kept)
        hull = exact.remove_divs().polyhedral_hull().remove_divs()
        rows: list[tuple[int, ...]] = []
        for constraint in hull.get_constraints():
            values = [constraint.get_coefficient_val(_SET, at) for at in range(len(kept))]
            row = tuple(value.to_python() for value in (*values, constraint.get_constant_val()))
            rows += [row, tuple(-value for value in row)] if constraint.is_equality() else [row]
        return tuple(rows), not exact.is_empty() and bool(isl.Set.from_basic_set(hull).is_subset(exact))
