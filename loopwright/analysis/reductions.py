"""Finds what a loop reduces: the variables that it only updates, and with one operator.

`ir/updates.py` recognises each update. Steps and threads ask about accesses, and kernels about flat code.
"""

from collections.abc import Iterable, Sequence

from loopwright.ir import typed_code as ir
from loopwright.ir.memory import UNKNOWN, Access
from loopwright.ir.poly import Symbol


def common_operator(accesses: Sequence[Access], in_parts: bool = False) -> str | None:
    """The operator with which all of these update one base. None where their order matters.

    A signed sum, a minimum or a maximum counts only `in_parts`, where each thread has its own accumulator.
    """
    first = accesses[0]
    alike = all(
        (each.base, each.type, each.reduction_operator) == (first.base, first.type, first.reduction_operator)
        and not each.punned
        and (in_parts or not each.needs_parts)
        for each in accesses
    )
    return first.reduction_operator if alike and first.base is not UNKNOWN else None


def kernel_reduction(symbol: Symbol, body: Sequence[ir.Node], counter: Symbol) -> ir.Reduction | None:
    """None unless the loop's body touches the variable only by updates with one operator."""

    def touches(found: Iterable[ir.Expression]) -> bool:
        return any(isinstance(e, ir.Variable | ir.Element) and ir.symbol_of(e) is symbol for e in found)

    updates: dict[ir.Place, str] = {}
    for node, _ in ir.walk(body):
        if isinstance(node, ir.Assign) and touches([node.target]):
            indices = (part for index in ir.operands(node.target) for part in ir.parts(index))
            if node.update is None or touches(indices) or set(updates.values()) - {node.update.operator}:
                return None
            updates[node.target] = node.update.operator
        elif touches(ir.evaluated(node)):
            return None
    if not updates:
        return None
    (place, operator), *others = updates.items()
    moving = {counter, *(loop.var for loop in ir.loops(body))}
    assert not isinstance(place, ir.Lvalue)
    fixed = isinstance(place, ir.Variable) or (
        place.flat is not None and moving.isdisjoint(place.flat.symbols)
    )
    return ir.Reduction(symbol, operator, place if fixed and not others else None)
