"""The dependences within a loop, as direction vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from loopwright.analysis.reductions import common_operator
from loopwright.analysis.sets import System, TooHard
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir.memory import UNKNOWN, Access
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.time_limits import checkpoint

MAX_PAIRS = 20_000
_REMEMBERED = 500
_ARROWS = {1: "<", 0: "=", -1: ">"}
Placed = tuple[Access, tuple[Loop, ...]]  # with the loops around it


@dataclass(frozen=True, slots=True)
class End:
    """One access of a dependence."""

    access: Access
    leaf: int  # its statement's place among the leaves of the loop
    line: int

    @property
    def text(self) -> str:
        return f"line {self.line}" if self.access.barrier else for_display(self.access.text)


@dataclass(frozen=True, slots=True)
class Dependence:
    source: End
    sink: End
    loops: tuple[str, ...]  # the loop asked about, and those within it around both ends
    direction: tuple[str, ...]
    proven: bool  # False for a dependence that is merely possible

    @property
    def kind(self) -> Literal["flow", "anti", "output"]:
        return "anti" if not self.source.access.writes else "output" if self.sink.access.writes else "flow"

    @property
    def array(self) -> str:
        return for_display(self.source.access.base.text)

    @property
    def carried(self) -> bool:
        """Whether the loop that was asked about carries the dependence."""
        return self.direction[0] == "<"

    @property
    def reduction(self) -> Literal["int", "float"] | None:
        """The kind of accumulator, where both ends only update it with the same operator."""
        if common_operator([self.source.access, self.sink.access]) is None:
            return None
        return "float" if self.source.access.type.kind == "float" else "int"

    def __str__(self) -> str:
        for end in (self.source, self.sink):
            if end.access.barrier:
                return f"the order of line {end.line}, where {for_display(end.access.text)},"
        source, sink = self.source.text, self.sink.text
        direction = f"direction ({', '.join(self.direction)}) in ({', '.join(self.loops)})"
        kind = self.kind if self.proven else f"possible {self.kind}"
        return f"the {kind} dependence from `{source}` to `{sink}`, {direction},"

    @property
    def remedy(self) -> str | None:
        a, b = self.source.access, self.sink.access
        if a.barrier or b.barrier:
            return "move that statement out of the loop"
        if self.reduction == "float":
            return "--reassociate allows floating-point sums to be reordered"
        if a.base != b.base and UNKNOWN not in (a.base, b.base):
            return "declare the pointers as `restrict` parameters, if they never overlap"
        if a.base.kind == "object" and not a.path:
            return f"use a variable of the loop's own for `{self.array}`, if its last value is not needed"
        return None if self.proven else "use subscripts that are affine in the iterators"


def dependences(nest: Nest, loop: Loop, around: Sequence[Loop]) -> list[Dependence]:
    """The dependences within a loop, between instances in one iteration of the loops around it."""
    cache = nest.assumptions.cache.setdefault("dependences", {})
    if len(cache) > _REMEMBERED:
        cache.clear()
    key = (id(loop), tuple(outer.range.key for outer in around))
    if key not in cache:
        try:
            cache[key] = loop, list(_dependences(nest, loop, tuple(around)))  # holding the loop keeps its id
        except TooHard:
            cache[key] = loop, None
    found: list[Dependence] | None = cache[key][1]
    if found is None:
        raise Refusal(loop.line, f"the dependences of {loop.label} are beyond the limit of effort")
    trusted = nest.assumptions.trusted
    return [each for each in found if not _denied(each, trusted)] if trusted else found


def _denied(found: Dependence, trusted: frozenset[str]) -> bool:
    """Whether the dependence is unproven, and the user calls the loop that would carry it independent."""
    barred = found.source.access.barrier or found.sink.access.barrier
    carrier = found.loops[found.direction.index("<")] if "<" in found.direction else None
    return carrier in trusted and not found.proven and not barred


def independent(nest: Nest, loop: Loop, around: Sequence[Loop]) -> bool:
    """Whether the loop is proved to carry no dependence."""
    try:
        return not any(found.carried for found in dependences(nest, loop, around))
    except Refusal:
        return False


def placed_accesses(loop: Loop, around: Sequence[Loop]) -> list[Placed]:
    """The loop's accesses with the loops around them. An access that one body repeats is listed once."""
    leaves = tree.leaves([loop], tuple(around))
    placed = {(a, id(leaf.around[-1])): (a, leaf.around) for leaf in leaves for a in leaf.statement.accesses}
    return list(placed.values())


def _dependences(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> Iterator[Dependence]:
    leaves = tree.leaves([loop], around)
    ends = [
        (End(access, at, leaf.statement.line), leaf.around)
        for at, leaf in enumerate(leaves)
        for access in dict.fromkeys(leaf.statement.accesses)
    ]
    pairs = []
    for at, first in enumerate(ends):
        checkpoint()
        pairs += [
            (first, other) for other in ends[at:] if may_conflict(nest, first[0].access, other[0].access)
        ]
        if len(pairs) > MAX_PAIRS:
            raise TooHard
    for (a, a_loops), (b, b_loops) in pairs:
        x, y = a.access, b.access
        anywhere = collide_anywhere(nest, x, y)
        common = [p for p, q in zip(a_loops, b_loops, strict=False) if p is q]
        # Each iteration of the loop that owns a local variable has its own copy.
        owners = (depth for depth, outer in enumerate(a_loops) if x.base.symbol in outer.locals)
        private = -1 if anywhere else next(owners, -1)
        if private >= len(common):
            continue
        equal = max(len(around), private + 1)
        inner = common[len(around) :]
        proven = not anywhere and x.exact and y.exact and x.always and y.always
        for signs in _signs(nest, (x, a_loops), (y, b_loops), common, equal, anywhere):
            vector = (0,) * (equal - len(around)) + signs
            leading = next((sign for sign in vector if sign), 0)
            if (leading == 0 and a.leaf == b.leaf) or (leading < 0 and a is b):
                continue
            source, sink, flip = (b, a, -1) if leading < 0 else (a, b, 1)
            direction = tuple(_ARROWS[sign * flip] for sign in vector)
            yield Dependence(source, sink, tuple(p.label for p in inner), direction, proven)


def may_conflict(nest: Nest, a: Access, b: Access) -> bool:
    return (a.writes or b.writes) and (a.base == b.base or collide_anywhere(nest, a, b))


def collide_anywhere(nest: Nest, a: Access, b: Access) -> bool:
    """Whether two accesses may touch the same memory whatever their subscripts are."""
    return (
        a.barrier
        or b.barrier
        or (a.base, b.base) in nest.assumptions.may_alias
        or a.base is b.base is UNKNOWN
    )


def may_meet(nest: Nest, first: Placed, second: Placed, equal: int) -> bool:
    """Whether two accesses may touch the same memory in one iteration of their first `equal` loops."""
    if collide_anywhere(nest, first[0], second[0]):
        return True
    same = first[0].base == second[0].base
    return same and bool(_signs(nest, first, second, list(first[1][:equal]), equal, False))


def _signs(
    nest: Nest,
    first: Placed,
    second: Placed,
    common: list[Loop],
    equal: int,
    anywhere: bool,
) -> tuple[tuple[int, ...], ...]:
    """The direction vectors from the first access to the second, as signs, for the loops from `equal` on."""
    matched = [] if anywhere else matched_subscripts(first[0], second[0], common[:equal])
    if matched is None:
        return ()
    # Copies of a statement differ in their constants, of which only the difference matters.
    gaps = tuple((mine.shape, theirs.shape, mine.offset - theirs.offset) for mine, theirs in matched)
    sides = ((access.conditions, *(loop.range.key for loop in loops)) for access, loops in (first, second))
    key = (gaps, *sides, len(common), equal)
    if key not in nest.assumptions.cache:
        system, varying = collisions(nest, first, second, matched, common[:equal]), common[equal:]
        nest.assumptions.cache[key] = tuple(
            tuple(sign * loop.range.sign for sign, loop in zip(signs, varying, strict=True))
            for signs in system.signs(loop.var for loop in varying)
        )
    found: tuple[tuple[int, ...], ...] = nest.assumptions.cache[key]
    return found


def matched_subscripts(a: Access, b: Access, equal: Sequence[Loop]) -> list[tuple[Poly, Poly]] | None:
    """The pairs of subscripts that must be equal for two accesses to meet; None if they clearly cannot."""
    matched = []
    for mine, theirs in zip(a.path, b.path, strict=False):
        if isinstance(mine, Poly) and isinstance(theirs, Poly):
            if mine.differs_by_constant(theirs):
                fixed = {loop.var for loop in equal}
                if all(symbol in fixed or symbol.role == "parameter" for symbol in mine.symbols):
                    return None
            matched.append((mine, theirs))
        elif isinstance(mine, str) and isinstance(theirs, str) and mine != theirs:
            return None
    return matched


def collisions(
    nest: Nest, first: Placed, second: Placed, matched: list[tuple[Poly, Poly]], equal: Sequence[Loop]
) -> System:
    """The pairs of instances that touch the same element in one iteration of the `equal` loops."""
    system = System(opaque=True)
    for side, (access, loops) in enumerate((first, second)):
        system.inside([loop.range for loop in loops], side).require(access.conditions, side)
    for mine, theirs in [*matched, *((Poly.of(loop.var),) * 2 for loop in equal)]:
        system.equate(mine, theirs)
    used: set[Symbol] = {s for pair in matched for poly in pair for s in poly.symbols}
    # A macro that is a step as well as a bound is checked to have its value.
    bounds = {s for _, loops in (first, second) for loop in loops for s in loop.range.symbols if s.value}
    system.require(fact for fact in nest.assumptions.values if fact.symbols <= bounds - used)
    return system.require(fact for fact in nest.assumptions.conditions if not used.isdisjoint(fact.symbols))
