"""Which of the analysis's assumptions a rewrite relies on, and so has to check."""

from dataclasses import dataclass

from loopwright.ir import tree
from loopwright.ir.memory import Access, Extent
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly
from loopwright.ir.types import INT, OPAQUE


@dataclass(frozen=True, slots=True)
class Needs:
    conditions: tuple[Poly, ...]
    apart: tuple[tuple[Extent, Extent], ...]
    always: bool  # if not, the conditions say only that the loops run, and the rewrite holds without them


def needs_of(nest: Nest) -> Needs:
    assumed = nest.assumptions
    apart = assumed.apart if nest.reordered or assumed.always_apart else ()
    if apart or (nest.reordered and assumed.layout):
        return Needs(assumed.conditions, apart, always=True)
    loops = tree.loops(nest.body)
    always = nest.entered or assumed.always_entry or any(map(_converts, loops))
    if nest.reordered:
        always = always or _analysed_with_entry(nest) or not all(map(_ends_safely, loops))
    return Needs(assumed.entry + assumed.values, apart, always)


def _converts(loop: Loop) -> bool:
    """Whether a header mixes signs: `(unsigned)i < n` means `i < n` only given that the loop runs."""
    counter = loop.var.type.promoted
    return any(symbol.type.promoted.signed != counter.signed for symbol in loop.range.symbols)


def _ends_safely(loop: Loop) -> bool:
    """Whether a header cannot overflow, as `i <= n` can. An empty outer loop may have hidden that."""
    bounds = loop.range
    strict = bounds.last.constant is not None or bounds.last.offset * bounds.sign < 0
    return loop.header is None or (abs(bounds.step) == 1 and strict)


def _analysed_with_entry(nest: Nest) -> bool:
    """Whether the subscripts, or the dependences between them, may have been read under the conditions."""
    given = {symbol for fact in nest.assumptions.conditions for symbol in fact.symbols}
    for access in tree.accesses(nest.body):
        if _delinearised(access):
            return True
        for poly in (*access.subscripts, *access.conditions):
            may_wrap = any(not s.type.signed or s.type.size < INT.size for s in poly.symbols)
            if not given.isdisjoint(poly.symbols) or (may_wrap and poly.atom is None):
                return True
    return False


def _delinearised(access: Access) -> bool:
    """Whether `a[i * m + j]` has become `a[i][j]`, which no longer names the `m` that must be positive."""
    ctype = access.base.type
    for step in access.path:
        if isinstance(step, str):
            ctype = ctype.fields.get(step, OPAQUE)
        elif ctype.kind in ("array", "pointer"):
            ctype = ctype.element
        else:
            return True
    return access.base.kind != "local" and not access.partial and ctype != access.type
