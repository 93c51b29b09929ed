"""The ranges within which a call, whose formula was rearranged, neither overflows nor hides a maths error.

A formula moves factors: `x[i] / d` becomes `(1 / d) * x[i]`, and a sum of `a * x[i]` becomes `a` times a sum.
That is harmless for factors of moderate size, and the call's guard checks that they are.
"""

from collections import Counter
from collections.abc import Iterator

from loopwright.ir.types import CType
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Effect, Factor, Reduce, Sum, Unknown
from loopwright.libraries.matching.unifying import RESULT, Solution

# Powers of ten, by the size of the type. A product of `_MOST_FACTORS` moderate numbers is a normal number.
_MODERATE, _NORMAL, _MOST_FACTORS = {4: 7, 8: 50}, {4: 37, 8: 307}, 5
_SAFE_RESULT, _LARGEST_TERM = {4: 23, 8: 200}, {4: 28, 8: 290}
# The arguments for which no function sets `errno`. An `exp` may be of the difference of two of them.
_DOMAINS = {"sqrt": "{0} >= 0", "log": "{0} > 0", "exp": "{0} > -40 && {0} < 40"}
_DOMAINS |= dict.fromkeys(("sin", "cos"), "{0} > -1e30 && {0} < 1e30")


def moved_factors(pattern: Effect, solution: Solution, ctype: CType) -> dict[Factor, bool]:
    """The factors that must be moderate, each with whether it may also be zero. Raises Unknown."""
    values = [value for value in solution.scalars.values() if ctype.kind == "float"]
    uses = Counter(each for value in values for own, _ in value.terms for each, _ in own)
    # Where the function only multiplies each element by a number of the user's, it does as the loop did.
    linear = all(sum(abs(n) for each, n in own if f.varies(each)) <= 1 for own, _ in pattern.value.terms)
    linear = linear and not f.reductions(pattern.value)
    terms: list[tuple[f.Product, float]] = []
    for value in values:
        alone = (value.factor or (-value).factor) if linear else None
        if linear and value.constant is not None:
            _require_within(value.constant or 1, _NORMAL[ctype.size])
        elif alone is None or uses[alone] > 1:
            terms += value.terms
    if solution.rest is not None and is_rescaled(solution):
        terms += [term for whole in f.sums(solution.rest) for term in whole.terms if (RESULT, 1) in term[0]]
    moved: dict[Factor, bool] = {}
    for own, coefficient in terms:
        _require_within(coefficient, _MODERATE[ctype.size])
        factors = [(each, power) for each, power in own if each != RESULT]
        if sum(abs(power) for _, power in factors) + (abs(coefficient) != 1) > _MOST_FACTORS:
            raise Unknown
        for each, power in factors:
            if f.varies(each):
                raise Unknown  # the factor left the sum, and only a pass over the data could check it
            moved[each] = moved.get(each, True) and power > 0
    return moved


def is_rescaled(solution: Solution) -> bool:
    """Whether a factor was taken out of a sum of the user's, which may overflow or underflow without it."""
    effect = solution.effect
    assert effect is not None
    return effect.array.type.element.kind == "float" and any(
        each.scaled for each in f.reductions(effect.value)
    )


def moderate_test(text: str, ctype: CType, zero: bool) -> str:
    test = _between(text, _MODERATE[ctype.size], ctype)
    return f"(({test}) || {_size(text, ctype)} <= 0)" if zero else test


def safe_result_test(text: str, ctype: CType) -> str:
    """Tests that a sum neither overflowed nor underflowed, and leaves room to be scaled."""
    return _between(text, _SAFE_RESULT[ctype.size], ctype)


def finite_test(text: str, ctype: CType) -> str:
    return f"{_size(text, ctype)} <= {'__FLT_MAX__' if ctype.size == 4 else '__DBL_MAX__'}"


def term_limits(solution: Solution) -> Iterator[tuple[Sum, str]]:
    """For a matrix of sums that lost a factor: each operand, and a test that keeps the sums from overflowing.

    A pass over the operands is cheaper than the copy of the matrix that checking it afterwards would need.
    """
    effect = solution.effect
    assert effect is not None
    if effect.ranges[1:] and is_rescaled(solution):
        ctype = effect.array.type.element
        for own, _ in (
            term for fold in f.reductions(effect.value) if fold.scaled for term in fold.body.terms
        ):
            limit = _LARGEST_TERM[ctype.size] // max(sum(abs(power) for _, power in own), 1)
            test = f"{_size('{0}', ctype)} <= 1e{limit}{'f' if ctype.size == 4 else ''}"
            yield from ((f.of(each), test) for each, _ in own)


def error_domains(pattern: Effect, solution: Solution) -> Iterator[tuple[Sum, str]]:
    """For each maths function that the library takes over: its argument, and a test of that, to be formatted.

    The original sets `errno` for other arguments, and the library might not.
    """
    assert solution.effect is not None
    taken = (each.name for each in f.calls(pattern.value, *_DOMAINS))
    for each in dict.fromkeys(f.calls(solution.effect.value, *taken)):
        (argument,) = each.operands
        if each.name not in ("sqrt", "log") or not _is_positive(argument, each.name == "log"):
            yield argument, _DOMAINS[each.name]


def _is_positive(value: Sum, strictly: bool) -> bool:
    """Whether a value is surely positive; or, unless `strictly`, surely not negative."""

    def positive(factor: Factor, power: int) -> bool:
        if isinstance(factor, Reduce):
            return _is_positive(factor.body, strictly)
        name = factor.name if isinstance(factor, Apply) else ""
        return name == "exp" or (not strictly and (power % 2 == 0 or name in ("fabs", "sqrt")))

    return all(scale > 0 and all(positive(*each) for each in own) for own, scale in value.terms)


def _require_within(number: float, exponent: int) -> None:
    if not 10.0**-exponent <= abs(number) <= 10.0**exponent:
        raise Unknown


def _between(text: str, exponent: int, ctype: CType) -> str:
    suffix = "f" if ctype.size == 4 else ""
    size = _size(text, ctype)
    return f"{size} >= 1e-{exponent}{suffix} && {size} <= 1e{exponent}{suffix}"


def _size(text: str, ctype: CType) -> str:
    return f"__builtin_fabs{'f' if ctype.size == 4 else ''}({text})"
