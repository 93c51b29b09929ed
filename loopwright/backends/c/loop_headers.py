"""Chooses how to write each loop's header so that it cannot overflow or wrap."""

from dataclasses import dataclass
from typing import Literal

from loopwright.analysis.facts import Facts
from loopwright.backends.c.arithmetic import Arithmetic, Spelling, sides, within
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import LONG, CType


@dataclass(frozen=True, slots=True)
class Form:
    """`for (type v = first; v + ahead OPERATOR limit; v += step)`"""

    type: CType
    ahead: Poly
    operator: str
    limit: Poly

    def text(self, bounds: Range, target: str, name: str, arithmetic: Arithmetic) -> str:
        tested = name if self.ahead == ZERO else f"{name} + {arithmetic.text(self.ahead)}"
        sign = "+" if bounds.step > 0 else "-"
        advance = f"{name}{sign * 2}" if abs(bounds.step) == 1 else f"{name} {sign}= {abs(bounds.step)}"
        first, limit = arithmetic.converted(bounds.first, self.type), arithmetic.compared(self.limit)
        return f"for ({target} = {first}; {tested} {self.operator} {limit}; {advance})"


def _forms(bounds: Range, ctype: CType, canonical: bool) -> list[Form]:
    last = bounds.last
    kind: Literal["min", "max"] = "min" if bounds.step > 0 else "max"
    parts = last.alternatives(kind)
    # `i < n` reads better than `i <= n - 1`.
    strict = any(part.offset * bounds.sign < 0 for part in parts) or (
        bounds.step > 0 and last.constant is not None
    )
    limit = combine(kind, [part + bounds.sign * strict for part in parts])
    forms = [Form(ctype, ZERO, ("<" if bounds.step > 0 else ">") + ("" if strict else "="), limit)]
    added, taken = sides(limit)
    # `i + 3 < n` cannot wrap as `i < n - 3` does, but OpenMP takes only the bare counter.
    if not ctype.signed and taken != ZERO and added != ZERO and not canonical:
        forms.insert(0, Form(ctype, taken, forms[0].operator, added))
    return forms


def choose(nest: Nest, loop: Loop, around: tuple[Range, ...], facts: Facts, spelling: Spelling) -> Form:
    """Keeps the counter's type if guards can make that safe, and else takes `long`. Adds those guards."""
    around, parallel = _relevant(loop.range, around), bool(loop.pragma)
    types = tuple(spelling(bounds.var)[1] for bounds in around)
    # The variants of a nest share most of their headers.
    chosen: dict[object, tuple[Form, list[Poly]]] = nest.assumptions.cache.setdefault("forms", {})
    key = (loop.range, around, types, tuple(facts.known), parallel)
    if key not in chosen:
        chosen[key] = _choose(loop.range, around, facts, spelling, loop.line, parallel), list(facts.known)
    form, known = chosen[key]
    facts.known = list(known)
    return form


def _relevant(bounds: Range, around: tuple[Range, ...]) -> tuple[Range, ...]:
    """The enclosing loops that the bounds depend on, directly or not."""
    symbols, found = set(bounds.symbols), []
    for outer in reversed(around):
        if outer.var in symbols:
            found.append(outer)
            symbols |= outer.symbols
    return tuple(reversed(found))


def _choose(
    bounds: Range, around: tuple[Range, ...], facts: Facts, spelling: Spelling, line: int, parallel: bool
) -> Form:
    var = Poly.of(bounds.var)
    for form in (*_forms(bounds, bounds.var.type, parallel), *_forms(bounds, LONG, parallel)):

        def spelled(symbol: Symbol, form: Form = form) -> tuple[str, CType]:
            return ("", form.type) if symbol == bounds.var else spelling(symbol)

        arithmetic = Arithmetic(form.type, spelled)
        before = [*arithmetic.requirements(bounds.first), *within(bounds.first, form.type)]
        before += arithmetic.requirements(form.limit)
        edge = 1 if bounds.step > 0 else 0
        during = [within(var + bounds.step, form.type)[edge]]
        if form.ahead != ZERO:
            tested = list(arithmetic.requirements(var + form.ahead))
            before += [poly.substitute({bounds.var: bounds.first}) for poly in tested]
            during += [poly.substitute({bounds.var: var + bounds.step}) for poly in tested]
        saved = list(facts.known)
        needs = [(poly, around) for poly in before] + [(poly, (*around, bounds)) for poly in during]
        if all(_assured(facts, poly, ranges, form.type is LONG) for poly, ranges in dict.fromkeys(needs)):
            return form
        facts.known = saved
    raise Refusal(line, "the new loop's bounds cannot be kept from overflowing")


def _assured(facts: Facts, poly: Poly, ranges: tuple[Range, ...], last_resort: bool) -> bool:
    """Proves or guards `poly >= 0`. A guard may refuse values near a type's edge, but no usual size."""
    near_zero = abs(poly.offset) < 1 << 30
    return facts.imply(poly, ranges) if near_zero and not last_resort else facts.ensure(poly, ranges)
