"""The part of each array that a kernel must be given, and what the caller checks before it calls."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from loopwright.analysis.facts import Facts
from loopwright.analysis.flattening.storage import Shared, Storage, Touch, unbounded
from loopwright.analysis.reached import AccessProver
from loopwright.analysis.subscripts import Subscripts, Use
from loopwright.ir import typed_code as ir
from loopwright.ir.binding import Argument, Rectangle
from loopwright.ir.memory import Access, Base, Extent
from loopwright.ir.nest import Nest
from loopwright.ir.poly import ZERO, Poly, combine
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import pointer_to

Span = tuple[Poly, Poly]
_FLAT = Base("pointer", "flat", "flat")


class Footprints:
    """Finds the extent of each of a kernel's arrays. It adds what it relies on to `facts`."""

    def __init__(self, storage: Storage, facts: Facts, body: Sequence[ir.Node]) -> None:
        self._sure = {(each.array, each.flat) for each in _always_touched(body)}
        self._storage, self._facts = storage, facts
        self._accesses = AccessProver(body, facts)
        # The guard tests that each is at least zero. They are not facts, since they would slow every proof.
        self.checks: dict[Poly, None] = {}

    def argument(self, shared: Shared) -> Argument:
        if shared.base.kind == "rows":
            return self._table(shared)
        if shared.member:
            return self._member(shared)
        view = view_of(shared)
        low, high = self._hull(shared, [self._span(shared, *use) for use in self.reached(shared)])
        return Argument(view.text, Extent(view, (low, high)), self._is_allocated(shared, low, high))

    def _member(self, shared: Shared) -> Argument:
        """A struct is allocated if any of its fields is accessed. Raises Refusal where that is not sure."""
        low, high = self._hull(shared, [self._span(shared, *use) for use in self.reached(shared)])
        fields = [each for each in self._storage.shared.values() if view_of(each) == view_of(shared)]
        scalars = [each for each in fields if each.member and each.member.scalar]
        if not any(self._is_allocated(each, low, high) for each in scalars):
            raise unbounded(shared.touches[0][0])
        return Argument(view_of(shared).text, Extent(view_of(shared), (low, high)), member=shared.member)

    def _is_allocated(self, shared: Shared, low: Poly, high: Poly) -> bool:
        if self._is_reached(shared, low, high):
            return True
        size = self._storage.size(shared, shared.touches[0][0]) if _has_size(shared) else None
        return size is not None and self._facts.imply(low) and self._facts.imply(size - 1 - high)

    def _is_reached(self, shared: Shared, low: Poly, high: Poly) -> bool:
        """An array holds all that lies between its element 0 and any element that is accessed."""
        below = self._facts.imply(low) or self._accesses.as_far_as(shared.symbol, low, -1, shared.width)
        return below and self._accesses.as_far_as(shared.symbol, high, 1, shared.width)

    def reached(self, shared: Shared) -> list[tuple[Touch, Sequence[Poly] | None]]:
        """The array's accesses, without those in an empty loop or under a condition that cannot hold."""
        reached = [use for use in shared.touches if self._facts.allow(use[0].conditions, use[0].ranges)]
        if not reached:
            raise _unreached(shared)
        return reached

    def _span(self, shared: Shared, touch: Touch, subscripts: Sequence[Poly] | None) -> Span:
        whole = _has_size(shared)
        # Where a condition keeps an access within its array, the subscript's own range may go beyond it.
        if subscripts and (touch.certain or not whole) and (span := self._range(subscripts[0], touch)):
            sure = touch.certain or (shared.symbol, subscripts[0]) in self._sure
            free = self._range(subscripts[0], _unconditional(touch))
            if span != free:  # the access's conditions narrowed the range
                return free if free and sure and not touch.certain else self._within(span, free)
            if not sure and self._facts.imply(-span[0] - 1):
                raise unbounded(touch)
            return span
        if whole:
            return ZERO, self._storage.size(shared, touch) - 1
        if touch.reach and shared.type.element.is_number and not shared.member:
            low, high = (self._range(end, touch) for end in touch.reach)
            if low and high:
                return low[0], high[1]
        raise unbounded(touch)

    def _within(self, span: Span, free: Span | None) -> Span:
        """A condition's bound, such as `m` in `i < m`, may lie beyond the loop's."""
        if free is None or free == span:
            return span
        return self._facts.hull("max", (span[0], free[0])), self._facts.hull("min", (span[1], free[1]))

    def _range(self, subscript: Poly, touch: Touch) -> Span | None:
        gaps = (gap * sign for gap in touch.unequal for sign in (1, -1))
        beyond = tuple(gap - 1 for gap in gaps if self._facts.imply(gap, touch.ranges))
        access = Access(_FLAT, (subscript,), False, _FLAT.type, "", touch.conditions + beyond)
        extent = Subscripts(
            [Use(access, tuple(bounds.tight for bounds in touch.ranges))], self._facts
        ).extent(_FLAT)
        return extent.elements if extent else None

    def _hull(self, shared: Shared, spans: Sequence[Span]) -> Span:
        """The smallest span that holds all the spans.

        The ends of an empty span may lie anywhere, so the guard checks that each span is either not empty or
        inside the others.
        """
        facts = self._facts
        kept = [(low, high) for low, high in spans if facts.imply(high - low)]
        for low, high in (span for span in spans if span not in kept):
            margins = []
            if not any(facts.imply(low - other) for other, _ in kept):
                margins.append(low - combine("min", [other for other, _ in kept] or [low]))
            if not any(facts.imply(other - high) for _, other in kept):
                margins.append(combine("max", [other for _, other in kept] or [high]) - high)
            if not margins:
                continue
            facts.limit(low.symbols | high.symbols)
            if kept:
                self.checks[combine("max", [high - low, combine("min", margins)])] = None
            if kept or facts.add(high - low):
                kept.append((low, high))
        if not kept:
            raise _unreached(shared)
        low, high = facts.hull("min", (s[0] for s in kept)), facts.hull("max", (s[1] for s in kept))
        facts.limit(low.symbols | high.symbols)
        facts.add(high - low)
        return low, high

    def _table(self, shared: Shared) -> Argument:
        """For a table of row pointers. The kernel gets the rows end to end, each as wide as the widest."""
        rows, columns, reached = [], [], self.reached(shared)
        for touch, subscripts in reached:
            row, column = [self._range(subscript, touch) for subscript in subscripts or ()] or (None, None)
            if not (row and column):
                raise unbounded(touch)
            if not all(bounds.span.invariant for bounds in touch.ranges) or not (
                touch.certain or touch.conditions
            ):
                raise _ragged(touch)
            free_row, free_column = (self._range(each, _unconditional(touch)) for each in subscripts or ())
            rows.append(self._within(row, free_row))
            columns.append(self._within(column, free_column))
        upright = [(touch, own) for touch, own in reached if own and not _slants(touch, own)]
        if not upright:
            raise _ragged(reached[0][0])
        extent = Extent(shared.base, self._hull(shared, columns), self._hull(shared, rows))
        exact, loose = list[Rectangle](), list[Rectangle]()
        for (touch, subscripts), row, column in zip(reached, rows, columns, strict=True):
            step = _row_step(touch, subscripts or ())
            dense = step is not None and _is_dense(touch, subscripts or ())
            (exact if step else loose).append(Rectangle(row, step or 1, column, touch.writes, dense))
        if not all(any(self._covers(whole, part) for whole in exact) for part in loose):
            top, bottom = extent.rows or (ZERO, ZERO)
            if not self._is_reached(shared, top, bottom):  # the table itself may be shorter
                raise _ragged(reached[0][0])
            return Argument(shared.base.text, extent, sure=False)
        kept: list[Rectangle] = []
        for each in sorted(exact, key=lambda rectangle: not rectangle.written):
            if not any(self._covers(whole, each) for whole in kept):
                kept.append(each)
        return Argument(shared.base.text, extent, rectangles=tuple(kept))

    def _covers(self, whole: Rectangle, part: Rectangle) -> bool:
        pairs = ((whole.rows, part.rows), (whole.columns, part.columns))
        margins = (gap for outer, inner in pairs for gap in (inner[0] - outer[0], outer[1] - inner[1]))
        same_rows = whole.step == 1 or (whole.rows, whole.step) == (part.rows, part.step)
        return whole.written >= part.written and same_rows and all(map(self._facts.imply, margins))


def view_of(shared: Shared) -> Base:
    """The pointer from which the caller counts the array's elements."""
    if shared.base.kind == "rows":
        return shared.base
    if shared.member:
        return Base("pointer", shared.member.structs, shared.member.structs)
    element = shared.symbol.type.element
    direct = shared.type.target is not None and shared.type.element.is_number
    cast = f"({element.name} *)" if shared.written else f"(const {element.name} *)"
    address = f"&{shared.text}" if shared.type.target is None else shared.text
    pointer = shared.text if direct else f"({cast}{address})"
    return Base("pointer", pointer, pointer, pointer_to(element))


def _has_size(shared: Shared) -> bool:
    """Whether the array's declaration gives its length."""
    return shared.type.kind != "pointer" and (shared.type.kind != "array" or bool(shared.type.length))


def _unconditional(touch: Touch) -> Touch:
    return replace(touch, conditions=(), unequal=())


def _slants(touch: Touch, subscripts: Sequence[Poly]) -> bool:
    """Whether the column moves with the row, as on the diagonal of a triangle."""
    return any(all(bounds.var in each.symbols for each in subscripts) for bounds in touch.ranges)


def _row_step(touch: Touch, subscripts: Sequence[Poly]) -> int | None:
    """The distance between the rows that an access visits, if it reaches both ends of each row."""
    factors = [[each.coefficient(bounds.var) for bounds in touch.ranges] for each in subscripts]
    if not touch.certain or touch.conditions or _slants(touch, subscripts):
        return None
    if any(factor is None or factor.constant is None for own in factors for factor in own):
        return None
    pairs = zip(factors[0], touch.ranges, strict=True)
    steps = [abs(factor.offset * bounds.step) for factor, bounds in pairs if factor and factor != ZERO]
    return steps[0] if len(steps) == 1 else 1 if set(steps) <= {1} else None


def _is_dense(touch: Touch, subscripts: Sequence[Poly]) -> bool:
    """Whether no loop moves the access's column by more than one."""
    strides = ((subscripts[1].coefficient(bounds.var) or ZERO) * bounds.step for bounds in touch.ranges)
    return all(bounds.low.invariant for bounds in touch.ranges) and all(
        stride.constant in (-1, 0, 1) for stride in strides
    )


def _ragged(touch: Touch) -> Refusal:
    reason = f"the rows of `{touch.text}` may differ in length, so they cannot be copied"
    return Refusal(touch.line, reason, "keep them in one flat array")


def _unreached(shared: Shared) -> Refusal:
    touch, _ = shared.touches[0]
    return Refusal(touch.line, f"`{touch.text}` is never reached", "remove it")


def _always_touched(nodes: Sequence[ir.Node]) -> set[ir.Element]:
    """The targets that are assigned whichever arm of an `if` is taken."""
    found: set[ir.Element] = set()
    for node in nodes:
        if isinstance(node, ir.If):
            found |= _always_touched(node.body) & _always_touched(node.otherwise)
        elif isinstance(node, ir.For):
            found |= _always_touched(node.body)
        elif isinstance(node, ir.Assign) and isinstance(node.target, ir.Element):
            found.add(node.target)
    return found


def overlaps(nest: Nest, arrays: Sequence[tuple[Shared, Argument]]) -> list[tuple[Extent, Extent]]:
    """The pairs of extents that the guard must find apart.

    An array is copied with its gaps, and even `restrict` allows another array to lie in those gaps.
    """
    checked = {
        (a.base, b.base): (a.elements, b.elements)
        for pair in nest.assumptions.apart
        for a, b in (pair, pair[::-1])
    }
    pairs = list(nest.assumptions.apart)
    for (a, first), (b, second) in combinations(arrays, 2):
        written = any(touch.writes for shared in (a, b) for touch, _ in shared.touches)
        distinct = a.base == b.base or a.base.kind == b.base.kind == "object"
        distinct = distinct or not (a.base.reachable and b.base.reachable)
        exact = all(subscripts and touch.certain for shared in (a, b) for touch, subscripts in shared.touches)
        same = (
            (first.extent.elements, second.extent.elements) == checked.get((a.base, b.base))
            and a.type.element.is_number
            and b.type.element.is_number
            and not (a.member or b.member)
        )
        if written and not distinct and not (same or (exact and (a.base, b.base) in checked)):
            pairs.append((first.extent, second.extent))
    return pairs
