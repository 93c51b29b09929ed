"""Makes subscripts affine: `a[i * n + j]` becomes `a[i][j]`, under a guard that `j` stays within a row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd

from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.memory import Access, Base, Extent, PathStep
from loopwright.ir.nest import Node, Statement
from loopwright.ir.poly import ONE, ZERO, Monomial, Poly, Symbol, is_invariant
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, OPAQUE

# Where a subscript stands in an access: the base, and the path up to it, with None for earlier subscripts.
Position = tuple[Base, tuple[str | None, ...]]


@dataclass(frozen=True, slots=True)
class Use:
    access: Access
    ranges: tuple[Range, ...]


def _ranges(subscript: Poly, use: Use) -> tuple[Range, ...]:
    """The ranges that bound a subscript. In `left + x`, a stepping `left` ends at its last value."""
    own = [bounds for bounds in use.ranges if bounds.var in subscript.symbols]
    return tuple(b.tight if own[1:] and b in own and b.span.invariant else b for b in use.ranges)


def _position(access: Access, depth: int) -> Position:
    return access.base, tuple(step if isinstance(step, str) else None for step in access.path[:depth])


def _length(position: Position) -> Poly | None:
    """The declared length of the array that is subscripted at this position."""
    ctype = position[0].type
    for step in position[1]:
        ctype = ctype.element if step is None else ctype.fields.get(step, OPAQUE)
    if ctype.count is not None:
        return Poly.of(ctype.count)
    name = ctype.length or ""
    return Poly.of(Symbol(name, name, INT, "parameter", lvalue=name)) if name.isidentifier() else None


def _coefficients(poly: Poly) -> dict[Monomial, Poly] | None:
    """The factor of each varying atom, with the rest under (). None if two varying atoms multiply."""
    found: dict[Monomial, Poly] = {}
    for monomial, factor in poly.terms.items():
        varying = tuple(atom for atom in monomial if not is_invariant(atom))
        if not Poly({varying: 1}).affine:
            return None
        found[varying] = found.get(varying, ZERO) + Poly({tuple(filter(is_invariant, monomial)): factor})
    return found


def _divide(poly: Poly, stride: Poly, constant: bool) -> tuple[Poly, Poly]:
    """Quotient and remainder; with `constant`, only a whole number of strides is taken."""
    (lead, scale), quotient = next(iter(stride.terms.items())), ZERO
    for _ in range(len(poly.terms)):
        for monomial, factor in poly.terms.items():
            rest = _without(monomial, lead)
            if rest is not None and factor % scale == 0 and not (constant and rest):
                part = Poly({rest: factor // scale})
                quotient, poly = quotient + part, poly - part * stride
                break
    return quotient, poly


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _strides(polys: Sequence[Poly]) -> list[Poly]:
    """The row lengths that the subscripts use, longest first, ending in 1."""
    factors = [
        c for poly in polys for atom, c in (_coefficients(poly) or {}).items() if atom and c.constant is None
    ]
    contents: dict[Poly, int] = {}
    for factor in sorted(dict.fromkeys(factors), key=lambda poly: (len(poly.terms), poly.key)):
        for known in sorted(contents, key=_degree, reverse=True):
            # `(m + 2) * (n + 2)` is the length of a plane, and must not be cut into rows of `n + 2`.
            if _degree(factor) > _degree(known) and _divide(factor, known, constant=False)[1] == ZERO:
                break
            quotient, rest = _divide(factor, known, constant=True)
            if quotient != ZERO:
                contents[known], factor = gcd(contents[known], quotient.offset), rest
        if factor.constant is None:
            content = gcd(*factor.terms.values())
            sign = 1 if next(iter(factor.terms.values())) > 0 else -1
            contents[Poly({m: f // content * sign for m, f in factor.terms.items()})] = content
    strides = [stride * content for stride, content in contents.items()]
    return [*sorted(strides, key=_degree, reverse=True), ONE]


def _degree(poly: Poly) -> int:
    return max(map(len, poly.terms), default=0)


def _split(poly: Poly, strides: Sequence[Poly]) -> tuple[Poly, ...] | None:
    if len(strides) == 1:
        return (poly,) if poly.affine else None
    coefficients = _coefficients(poly)
    if coefficients is None:
        return None
    parts = [ZERO] * len(strides)
    for varying, factor in coefficients.items():
        rest = factor
        for at, stride in enumerate(strides[:-1]):
            quotient, rest = _divide(rest, stride, constant=bool(varying))
            parts[at] += quotient * Poly({varying: 1})
        parts[-1] += rest * Poly({varying: 1})
    return tuple(parts) if all(part.affine for part in parts) else None


class Subscripts:
    """Delinearises a nest's subscripts and finds their extents. It adds what it relies on to `facts`."""

    def __init__(self, uses: Sequence[Use], facts: Facts) -> None:
        self.facts = facts
        self._strides: dict[Position, list[Poly] | None] = {}  # None where the subscripts count as unknown
        self._uses: dict[Position, list[tuple[Poly | None, Use]]] = {}
        for use in uses:
            for depth, step in enumerate(use.access.path):
                if not isinstance(step, str):
                    self._uses.setdefault(_position(use.access, depth), []).append((step, use))
        self.split = False  # a subscript of something written was split into rows
        self._parts: dict[tuple[Poly, ...], tuple[Poly, ...] | None] = {}
        written = {use.access.base for use in uses if use.access.writes}
        for position, found in self._uses.items():
            polys = [poly for poly, _ in found if poly is not None]
            strides = self._strides[position] = (
                [ONE] if all(poly.affine for poly in polys) else _strides(polys)
            )
            if position[0] in written:
                self._pin_signs(polys)
                if len(strides) > 1 and self._rows_hold(position, strides):
                    self.split = True
                elif len(strides) > 1:
                    self._strides[position] = None

    def _split(self, poly: Poly, strides: Sequence[Poly]) -> tuple[Poly, ...] | None:
        key = (poly, *strides)
        if key not in self._parts:
            self._parts[key] = _split(poly, strides)
        return self._parts[key]

    def _pin_signs(self, polys: list[Poly]) -> None:
        """The direction of a dependence in `a[i - LAG]` is known once the guard has checked LAG's sign."""
        gaps = dict.fromkeys(monomial for poly in polys[1:] for monomial in (poly - polys[0]).terms)
        for gap in (Poly({monomial: 1}) for monomial in gaps):
            value = gap.atom.value if isinstance(gap.atom, Symbol) else None
            # A value beyond `int` may be a negative offset that wrapped around.
            if value is None or value > INT.maximum:
                continue
            if value >= 0:
                self.facts.add(gap - min(value, 1))
            if value <= 0:
                self.facts.add(-gap - min(-value, 1))

    def _spans(self, position: Position, strides: list[Poly], first: int) -> list[tuple[Poly, Poly]] | None:
        """The lowest and highest value of each part from `first` on, over the subscripts that are known."""
        split = [
            (parts, use)
            for poly, use in self._uses[position]
            if poly and (parts := self._split(poly, strides))
        ]
        spans = []
        for at in range(first, len(strides)):
            distinct = {
                (parts[at], _ranges(parts[at], use), use.access.conditions): None for parts, use in split
            }
            lows = [
                self.facts.extreme(poly, "min", ranges, conditions) for poly, ranges, conditions in distinct
            ]
            highs = [
                self.facts.extreme(poly, "max", ranges, conditions) for poly, ranges, conditions in distinct
            ]
            if not split or None in lows or None in highs:
                return None
            spans.append(
                (self.facts.hull("min", filter(None, lows)), self.facts.hull("max", filter(None, highs)))
            )
        return spans

    def _rows_hold(self, position: Position, strides: list[Poly]) -> bool:
        """Adds that each stride exceeds the span of the parts after it, so that rows never overlap."""
        saved = list(self.facts.known)
        spans = self._spans(position, strides, 1)
        holds = spans is not None
        reach = ZERO
        for at, (low, high) in reversed(list(enumerate(spans or ()))):
            reach += (high - low) * strides[at + 1]
            self.facts.limit(strides[at].symbols)
            holds = holds and self.facts.add(strides[at] - 1) and self.facts.add(strides[at] - reach - 1)
        if not holds:
            self.facts.known = saved
        return holds

    def _range(self, position: Position) -> tuple[Poly, Poly] | None:
        polys = [poly for poly, _ in self._uses.get(position, ())]
        strides = self._strides.get(position) or _strides([poly for poly in polys if poly])
        if not polys or any(poly is None or self._split(poly, strides) is None for poly in polys):
            return None
        spans = self._spans(position, strides, 0)
        if spans is None or not all(self.facts.add(stride) for stride in strides):
            return None
        low, high = (
            sum((span[end] * s for span, s in zip(spans, strides, strict=True)), ZERO) for end in (0, 1)
        )
        return low, high

    def extent(self, base: Base) -> Extent | None:
        if base.kind == "object" and (base.type.kind != "array" or base.type.length):
            return Extent(base, None)
        first = self._range((base, ()))
        if base.kind != "rows":
            return first and Extent(base, first)
        elements = self._range((base, (None,)))
        return Extent(base, elements, first) if first and elements else None

    def reach(self, base: Base) -> Extent | None:
        """A looser extent, for a pointer with subscripts of which only bounds are known."""
        lows: list[Poly | None] = []
        highs: list[Poly | None] = []
        for poly, use in self._uses.get((base, ()), ()):
            ends = use.access.reach if poly is None else (poly, poly)
            if ends is None or base.kind != "pointer":
                return None
            lows.append(self.facts.extreme(ends[0], "min", use.ranges, use.access.conditions))
            highs.append(self.facts.extreme(ends[1], "max", use.ranges, use.access.conditions))
        if not lows or None in lows or None in highs:
            return None
        return Extent(
            base, (self.facts.hull("min", filter(None, lows)), self.facts.hull("max", filter(None, highs)))
        )

    def natural(self) -> list[Poly]:
        """Conditions that real sizes meet: every subscript stays within its row and its declared length."""
        found: list[Poly] = []
        for position, strides in self._strides.items():
            spans = self._spans(position, strides, 0) if strides else None
            if not strides or not spans:
                continue
            reach = ZERO
            for at in reversed(range(len(strides))):
                if strides[at] != ONE:
                    found.append(strides[at] - reach - 1)
                reach += (spans[at][1] - spans[at][0]) * strides[at]
            if (length := _length(position)) and (whole := self._range(position)):
                found += [whole[0], length - whole[1] - 1]
        return [part for poly in found for part in poly.alternatives("min") if part.constant is None]

    def _affine(self, access: Access) -> Access:
        path: list[PathStep] = []
        for depth, step in enumerate(access.path):
            strides = None if isinstance(step, str) else self._strides[_position(access, depth)]
            if strides is None:
                path.append(step if isinstance(step, str) else None)
            else:
                path += (isinstance(step, Poly) and self._split(step, strides)) or [None] * len(strides)
        if tuple(path) == access.path:
            return access
        return replace(access, path=tuple(path), flat_path=access.path)

    def rewrite(self, node: Node) -> Node:
        def change(old: Node) -> Node:
            if not isinstance(old, Statement):
                return old
            return replace(old, accesses=tuple(map(self._affine, old.accesses)))

        return tree.transform(node, change)
