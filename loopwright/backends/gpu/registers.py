"""Keeps an element in a register throughout a loop that updates it, as `c[i][j]` in a product."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count

from loopwright.analysis.facts import Facts
from loopwright.backends.gpu.nests import accesses, all_of
from loopwright.ir import kernel as k
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import INT


def promoted(
    nodes: Sequence[k.Node], arrays: Collection[Symbol], facts: Sequence[Poly]
) -> tuple[tuple[k.Node, ...], list[Symbol]]:
    """The body of one thread, and its new locals. A compiler would not do this across a barrier."""
    found: list[k.Node] = []
    held: list[Symbol] = []
    numbers, known = count(1), Facts(facts)
    for node in nodes:
        before: list[k.Node] = []
        after: list[k.Node] = []
        for element, spans in dict(_steady(node, arrays)).items():
            name = f"lw_{element.array.name}_held{next(numbers)}"
            register = k.Variable(Symbol(name, name, element.type, "local"))
            held.append(register.symbol)
            # Where the loops are empty, the element may be another thread's, or outside its array.
            tests = [
                k.Operation(">=", (k.Affine(s), k.Affine(ZERO)), INT) for s in spans if not known.imply(s)
            ]
            for place, target, value in ((before, register, element), (after, element, register)):
                move = k.Assign(node.line, target, value)
                place.append(k.If(node.line, all_of(tests), (move,)) if tests else move)
            node = _replaced(node, element, register)
        found += [*before, node, *after]
    return tuple(found), held


def _replaced(node: k.Node, element: k.Element, register: k.Variable) -> k.Node:
    return k.rewritten([node], lambda old: register if old == element else old)[0]


def _steady(loop: k.Node, arrays: Collection[Symbol]) -> Iterator[tuple[k.Element, tuple[Poly, ...]]]:
    """Each is all that the loop touches of its array, and is stored to if no span is negative."""
    if not isinstance(loop, k.For):
        return
    moving, touched = {each.var for each in k.loops([loop])}, [each for each, _ in accesses([loop])]
    for target, spans in _stores(loop, ()):
        if target.array in arrays and target.flat is not None:
            fixed = all(moving.isdisjoint(poly.symbols) for poly in (target.flat, *spans))
            if fixed and all(other == target for other in touched if other.array is target.array):
                yield target, spans


def _stores(loop: k.For, spans: tuple[Poly, ...]) -> Iterator[tuple[k.Element, tuple[Poly, ...]]]:
    spans = (*spans, loop.range.span)
    for node in loop.body:
        if isinstance(node, k.For):
            yield from _stores(node, spans)
        elif isinstance(node, k.Assign) and isinstance(node.target, k.Element):
            yield node.target, spans
