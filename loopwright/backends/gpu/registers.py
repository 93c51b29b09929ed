"""Keeps an element in a register throughout a loop that updates it, as `c[i][j]` in a product."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count

from loopwright.analysis.facts import Facts
from loopwright.backends.kernel_nodes import accesses, all_nonnegative, local_symbol
from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol


def promote_elements(
    nodes: Sequence[k.Node], arrays: Collection[Symbol], facts: Sequence[Poly]
) -> tuple[tuple[k.Node, ...], list[Symbol]]:
    """One thread's new body, and its new locals. A compiler would not do this across a barrier."""
    found: list[k.Node] = []
    held: list[Symbol] = []
    numbers, known = count(1), Facts(facts)
    for node in nodes:
        before: list[k.Node] = []
        after: list[k.Node] = []
        for element, spans in dict(_steady(node, arrays, known)).items():
            changed = any(isinstance(n, k.Assign) and n.target == element for n, _ in k.walk([node]))
            name = f"lw_{element.array.name}_held{next(numbers)}"
            register = k.Variable(local_symbol(name, element.type))
            held.append(register.symbol)
            # Where the loops are empty, the element may be another thread's, or outside its array.
            doubtful = [span for span in spans if not known.imply(span)]
            moves = [(before, k.Assign(node.line, register, element))]
            if changed:
                moves.append((after, k.Assign(node.line, element, register)))
            for place, move in moves:
                place.append(k.If(node.line, all_nonnegative(doubtful), (move,)) if doubtful else move)
            node = _replaced(node, element, register)
        found += [*before, node, *after]
    return tuple(found), held


def _replaced(node: k.Node, element: k.Element, register: k.Variable) -> k.Node:
    return k.rewritten([node], lambda old: register if old == element else old)[0]


def _steady(
    loop: k.Node, arrays: Collection[Symbol], known: Facts
) -> Iterator[tuple[k.Element, tuple[Poly, ...]]]:
    """The elements that the loop stores to at a fixed place, and neighbours that it only reads.

    Each comes with spans of loops. If one of those is negative, the loop does not touch the element. No other
    access can be to the same element.
    """
    if not isinstance(loop, k.For):
        return
    moving, touched = {each.var for each in k.loops([loop])}, accesses([loop])
    for target, spans in _stores(loop, ()):
        if target.array not in arrays or (index := target.flat) is None:
            continue
        enclosing = [{n.range.span for n in around} for each, around in touched if each == target]
        if not all(known.imply(span) or all(span in own for own in enclosing) for span in spans):
            continue
        others = [other for other, _ in touched if other.array is target.array and other != target]
        fixed = all(moving.isdisjoint(poly.symbols) for poly in (index, *spans))
        if fixed and all(
            other.flat is not None and index.differs_by_constant(other.flat) for other in others
        ):
            yield target, spans
            only_loaded = _only_loaded(loop)
            yield from ((other, spans[:1]) for other in others if other in only_loaded)


def _only_loaded(loop: k.For) -> set[k.Expression]:
    """The elements that every iteration loads, and none stores to."""
    found: set[k.Expression] = set()
    for node in loop.body:
        parts = list(k.evaluated(node))
        if not any(isinstance(part, k.Operation) and part.operator in ("&&", "||", "?") for part in parts):
            found.update(parts)
    return found - {node.target for node, _ in k.walk(loop.body) if isinstance(node, k.Assign)}


def _stores(loop: k.For, spans: tuple[Poly, ...]) -> Iterator[tuple[k.Element, tuple[Poly, ...]]]:
    spans = (*spans, loop.range.span)
    for node in loop.body:
        if isinstance(node, k.For):
            yield from _stores(node, spans)
        elif isinstance(node, k.Assign) and isinstance(node.target, k.Element):
            yield node.target, spans
