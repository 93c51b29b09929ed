"""Finds the accesses whose lanes lie a few elements apart, as in RGB pixels and arrays of small structs.

A load then takes whole vectors from the first lane's element to the last one's, and nothing beyond. Stores
become whole vectors only where several of them together leave no gap.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly
from loopwright.ir.types import CType
from loopwright.transform.lanes.promotion import may_meet

_MOST_ELEMENTS = 8  # from one lane to the next


@dataclass(frozen=True, slots=True)
class Stride:
    """The lanes lie `records` times the size of `record` apart.

    That should be `elements` elements. But only the compiler knows how a struct is laid out.
    """

    record: ir.Lvalue
    records: int
    elements: int
    leaves: tuple[tuple[ir.Step, ...], ...]  # the path to each number in the record


def find_stride(value: ir.Lvalue, moves: Callable[[ir.Step], int | None]) -> Stride | None:
    """`moves` says how far a subscript moves from one lane to the next."""
    moving = [at for at, step in enumerate(value.path) if moves(step) != 0]
    if len(moving) != 1 or value.base.symbol is not None or not (records := moves(value.path[moving[0]])):
        return None
    path, ctype = value.path[: moving[0] + 1], value.base.type
    for step in path:
        ctype = ctype.fields.get(step, ctype) if isinstance(step, str) else ctype.element
    leaves = list(_leaves(ctype, value.type.size))
    elements = records * len(leaves)
    if None in leaves or not 0 < abs(elements) <= _MOST_ELEMENTS:
        return None
    return Stride(
        replace(value, path=path), records, elements, tuple(each for each in leaves if each is not None)
    )


def _leaves(ctype: CType, size: int) -> Iterator[tuple[ir.Step, ...] | None]:
    """None for a part that is not a plain number of this size."""
    if ctype.kind == "struct":
        parts: list[tuple[ir.Step, CType]] = list(ctype.fields.items())
    elif ctype.kind == "array" and ctype.count and ctype.count <= _MOST_ELEMENTS:
        parts = [(Poly.of(at), ctype.element) for at in range(ctype.count)]
    else:
        yield () if ctype.is_number and ctype.size == size and not ctype.volatile else None
        return
    for step, part in parts:
        yield from (None if rest is None else (step, *rest) for rest in _leaves(part, size))


def interleaved_stores(
    nodes: Sequence[ir.Node], moves: Callable[[ir.Step], int | None]
) -> Iterator[list[ir.Assign]]:
    """Groups of stores that fill their stride, in the order of their addresses. Each may wait for the last.

    Every lane runs the nodes. No lane depends on another, and different bases do not overlap.
    """
    groups: dict[object, dict[int, int]] = {}  # where each store stands, by its offset
    for at, node in enumerate(nodes):
        if not (isinstance(node, ir.Assign) and isinstance(target := node.target, ir.Lvalue)):
            continue
        if ir.operands(target) or (stride := find_stride(target, moves)) is None or stride.elements < 2:
            continue
        (*outer, last), inner = stride.record.path, target.path[len(stride.record.path) :]
        if inner not in stride.leaves or not isinstance(last, Poly):
            continue
        key = target.base, *outer, last.shape, target.type
        group = groups.setdefault(key, {})
        group[last.offset * len(stride.leaves) + stride.leaves.index(inner)] = at
        if len(group) == stride.elements == max(group) - min(group) + 1:
            del groups[key]
            if all(_may_wait(nodes[each : at + 1]) for each in group.values()):
                stores = (nodes[each] for _, each in sorted(group.items()))
                yield [store for store in stores if isinstance(store, ir.Assign)]


def _may_wait(nodes: Sequence[ir.Node]) -> bool:
    """Whether the first node's store may follow the other nodes."""
    store, *later = nodes
    assert isinstance(store, ir.Assign)
    assert isinstance(store.target, ir.Lvalue)
    used = (each for each in ir.expressions(later) if isinstance(each, ir.Lvalue))
    return not any(may_meet(store.target, each) for each in used)
