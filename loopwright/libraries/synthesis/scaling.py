"""Tells a constant from a size. At one set of sizes, a mean is just a sum times a number."""

import math
from collections.abc import Iterator, Mapping

from loopwright.ir.poly import Poly, Symbol
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Factor, Reduce, Sum, Unknown
from loopwright.libraries.synthesis.dataflow import plainest

Sizes = Mapping[Symbol, tuple[int, int]]  # their values where the first formula was fitted, and the second
_CLOSE = 1e-5


def reconcile(first: Sum, second: Sum, sizes: Sizes) -> Sum:
    """One formula for both, where they differ only in numbers that follow the sizes. Raises Unknown."""
    if len(first.terms) != len(second.terms):
        raise Unknown
    parts = []
    for (own, a), (other, b) in zip(first.terms, second.terms, strict=True):
        if [power for _, power in own] != [power for _, power in other]:
            raise Unknown
        part = next(_explained(a, b, sizes), None)
        if part is None:
            raise Unknown
        for (one, power), (two, _) in zip(own, other, strict=True):
            part *= _factor(one, two, sizes) ** power
        parts.append(part)
    return f.total(parts)


def _factor(one: Factor, two: Factor, sizes: Sizes) -> Sum:
    if one == two:
        return f.of(one)
    if isinstance(one, Apply) and isinstance(two, Apply) and one.name == two.name:
        return f.apply(
            one.name, *(reconcile(a, b, sizes) for a, b in zip(one.operands, two.operands, strict=True))
        )
    if isinstance(one, Reduce) and isinstance(two, Reduce) and (one.name, one.high) == (two.name, two.high):
        body = reconcile(one.body, f.at(two.body, two.var, Poly.of(one.var)), sizes)
        return f.reduce(one.name, one.var, one.low, one.high, body)
    raise Unknown


def _explained(first: float, second: float, sizes: Sizes) -> Iterator[Sum]:
    """The ways to write two fitted numbers as a constant times powers of a size, and of that less one."""
    if math.isclose(first, second, rel_tol=_CLOSE):
        yield f.number(first)
    for symbol, values in sizes.items():
        size = f.of_poly(Poly.of(symbol))
        for power, less in ((p, less) for less in (0, -1, 1) for p in (0, -1, 1, -2, 2, -0.5, 0.5)):
            a, b = (c / (n**power * (n - 1) ** less) for c, n in zip((first, second), values, strict=True))
            if values[0] != values[1] and math.isclose(a, b, rel_tol=_CLOSE):
                whole = f.apply("sqrt", size) ** int(2 * power) if power % 1 else size ** int(power)
                yield f.number(plainest(a, _CLOSE / 3)) * whole * (size - f.number(1)) ** less
