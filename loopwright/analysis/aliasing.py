"""Finds which arrays C keeps apart, which a guard can check, and which may overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations_with_replacement

from loopwright.analysis.subscripts import Subscripts
from loopwright.ir.memory import UNKNOWN, Access, Base, Extent
from loopwright.ir.poly import Poly


@dataclass(slots=True)
class Aliasing:
    apart: list[tuple[Extent, Extent]] = field(default_factory=list)
    may_alias: set[tuple[Base, Base]] = field(default_factory=set)  # in both orders


def _apart_by_declaration(a: Base, b: Base) -> bool:
    if not (a.reachable and b.reachable) or a.kind == b.kind == "object":
        return True
    for one, other in ((a, b), (b, a)):
        if one.kind == "object" and one.type.innermost.const:
            return True
        # Any other pointer might be derived from the restricted one.
        if one.parameter and one.type.restrict and (other.parameter or other.kind == "object"):
            return True
    return False


def _apart_by_type(first: Sequence[Access], second: Sequence[Access]) -> bool:
    def classes(accesses: Sequence[Access]) -> set[tuple[str, int]] | None:
        plain = all(
            a.type.kind in ("int", "float", "pointer") and a.type.size > 1 and not a.punned for a in accesses
        )
        return {(a.type.kind, a.type.size) for a in accesses} if plain else None

    mine, theirs = classes(first), classes(second)
    return mine is not None and theirs is not None and mine.isdisjoint(theirs)


def _scalar(accesses: Sequence[Access]) -> bool:
    return all(
        a.type.kind == "pointer" or (a.exact and all(s.invariant for s in a.subscripts)) for a in accesses
    )


def analyse_aliasing(accesses: Sequence[Access], subscripts: Subscripts, strict: bool) -> Aliasing:
    by_base: dict[Base, list[Access]] = {}
    for access in accesses:
        if not access.barrier and access.base.kind != "local":
            by_base.setdefault(access.base, []).append(access)
    written = {access.base for access in accesses if access.writes}

    @cache
    def extent(base: Base, loose: bool) -> Extent | None:
        # What a callee reads may not be visible where the guard stands.
        if any(access.partial and not access.path and not access.punned for access in by_base[base]):
            return None
        return (extent(base, False) or subscripts.reach(base)) if loose else subscripts.extent(base)

    result = Aliasing()
    for a, b in combinations_with_replacement(by_base, 2):
        if not {a, b} & written or (a.kind != "rows" if a == b else _apart_by_declaration(a, b)):
            continue
        # Arrays are guarded whatever their types, since much real code breaks the strict aliasing rule.
        typed = strict and a != b and _apart_by_type(by_base[a], by_base[b])
        if typed and (_scalar(by_base[a]) or _scalar(by_base[b])):
            continue
        # A loose extent may fail the guard needlessly, so it is used only where the types prove nothing.
        first, second = (None, None) if UNKNOWN in (a, b) else (extent(a, not typed), extent(b, not typed))
        if first and second:
            result.apart.append((first, second))
        elif not typed:
            result.may_alias |= {(a, b), (b, a)}
    return result


def paths_differ(a: Access, b: Access) -> bool:
    """Whether two accesses to one base, made in the same iteration, are sure to miss each other."""
    for mine, theirs in zip(a.path, b.path, strict=False):
        if isinstance(mine, str) and isinstance(theirs, str) and mine != theirs:
            return True
        if isinstance(mine, Poly) and isinstance(theirs, Poly) and mine.differs_by_constant(theirs):
            return True
    return False
