"""Finds the stores that a kernel makes whatever its data."""

from collections.abc import Iterable

from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol

Store = tuple[Poly, tuple[k.For, ...]]  # an index, and the loops around it


def certain_stores(nodes: Iterable[k.Node], array: Symbol, around: tuple[k.For, ...] = ()) -> list[Store]:
    """The stores that happen in every iteration of the loops around them."""
    found: list[Store] = []
    for node in nodes:
        match node:
            case k.Assign(target=k.Element() as target) if target.array is array and target.flat is not None:
                found.append((target.flat, around))
            case k.For():
                found += certain_stores(node.body, array, (*around, node))
            case k.If():
                otherwise = certain_stores(node.otherwise, array, around)
                found += [store for store in certain_stores(node.body, array, around) if store in otherwise]
    return found
