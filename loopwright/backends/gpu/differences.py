"""Turns the `abs` of a weighted sum of narrow integers into one absolute difference, as devices have.

    d = a + 2 * b - c - 2 * e; abs(d)    ->    abs_diff(a + 2 * b, c + 2 * e)

Neither side can overflow. In a filter, neighbouring iterations then have whole sides in common.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from loopwright.analysis.kernels import without_unused
from loopwright.backends.kernel_nodes import stored
from loopwright.ir import typed_code as ir
from loopwright.ir.types import INT

ABSOLUTE_DIFFERENCE = "abs_diff"  # of two `int`s, as an `int`
_HEAVIEST = 1 << 14  # of the weights together
_Sum = dict[ir.Expression, int]  # elements, each with its weight


def with_differences(body: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
    changed = stored(body)

    def rewritten(node: ir.Node) -> ir.Node:
        return replace(node, body=_block(node.body, changed)) if isinstance(node, ir.For) else node

    new = ir.transformed(body, rewritten)
    return new if new == tuple(body) else without_unused(new, ())[0]


def _block(nodes: Sequence[ir.Node], changed: Collection[object]) -> tuple[ir.Node, ...]:
    sums: dict[ir.Expression, _Sum] = {}  # what the scalars hold

    def change(old: ir.Expression) -> ir.Expression:
        if not (isinstance(old, ir.Call) and old.name == "abs" and old.type == INT):
            return old
        terms = _terms(old.operands[0], sums, changed) or {}
        sides = [_side(terms, sign) for sign in (1, -1)]
        return ir.Call(ABSOLUTE_DIFFERENCE, (sides[0], sides[1]), INT) if sides[0] and sides[1] else old

    found: list[ir.Node] = []
    for node in nodes:
        found += ir.rewritten([node], change) if isinstance(node, ir.Assign) else [node]
        terms = _terms(node.value, sums, changed) if isinstance(node, ir.Assign) else None
        for symbol in stored([node]):
            sums.pop(ir.Variable(symbol), None)
        if terms and isinstance(node, ir.Assign) and isinstance(node.target, ir.Variable):
            sums[node.target] = terms
    return tuple(found)


def _terms(
    value: ir.Expression, sums: Mapping[ir.Expression, _Sum], changed: Collection[object]
) -> _Sum | None:
    if value.type != INT:
        return None
    parts: list[tuple[ir.Expression, int]]
    match value:
        case ir.Cast(ir.Element() as element) if element.type.kind == "int" and element.type.size < INT.size:
            return {value: 1} if element.flat is not None and element.array not in changed else None
        case ir.Operation("+" | "-" as operator, (left, right)):
            parts = [(left, 1), (right, 1 if operator == "+" else -1)]
        case ir.Operation("-", (operand,)):
            parts = [(operand, -1)]
        case ir.Operation("*", (ir.Constant(int(factor)), operand) | (operand, ir.Constant(int(factor)))):
            parts = [(operand, factor)]
        case _:
            return sums.get(value)
    total = Counter[ir.Expression]()
    for part, weight in parts:
        if (terms := _terms(part, sums, changed)) is None:
            return None
        total.update({term: own * weight for term, own in terms.items()})
    return dict(total) if sum(map(abs, total.values())) <= _HEAVIEST else None


def _side(terms: _Sum, sign: int) -> ir.Expression | None:
    """The terms of one sign, in an order that does not depend on how they were written."""

    def place(term: ir.Expression) -> tuple[int, str, int]:
        (element,) = ir.operands(term)
        assert isinstance(element, ir.Element)
        assert element.flat is not None
        return terms[term] * sign, element.array.name, sum(element.flat.terms.values())

    own = sorted((term for term, weight in terms.items() if weight * sign > 0), key=place)
    scaled = [
        term if terms[term] == sign else ir.Operation("*", (ir.Constant(terms[term] * sign, INT), term), INT)
        for term in own
    ]
    return reduce(lambda a, b: ir.Operation("+", (a, b), INT), scaled) if scaled else None
