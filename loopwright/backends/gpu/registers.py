"""Keeps an element in a register throughout a loop that updates it, as `c[i][j]` in a product."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count

from loopwright.analysis.facts import Facts
from loopwright.backends.kernel_nodes import accesses, all_nonnegative, local_symbol
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly, Symbol


def promote_elements(
    nodes: Sequence[ir.Node], arrays: Collection[Symbol], facts: Sequence[Poly]
) -> tuple[tuple[ir.Node, ...], list[Symbol]]:
    """One thread's new body, and its new locals. A compiler would not do this across a barrier."""
    found: list[ir.Node] = []
    held: list[Symbol] = []
    numbers, known = count(1), Facts(facts)
    for node in nodes:
        before: list[ir.Node] = []
        after: list[ir.Node] = []
        for element, spans in dict(_steady(node, arrays, known)).items():
            changed = any(isinstance(n, ir.Assign) and n.target == element for n, _ in ir.walk([node]))
            name = f"lw_{element.array.name}_held{next(numbers)}"
            register = ir.Variable(local_symbol(name, element.type))
            held.append(register.symbol)
            # Where the loops are empty, the element may be another thread's, or outside its array.
            doubtful = [span for span in spans if not known.imply(span)]
            moves = [(before, ir.Assign(node.line, register, element))]
            if changed:
                moves.append((after, ir.Assign(node.line, element, register)))
            for place, move in moves:
                place.append(ir.If(node.line, all_nonnegative(doubtful), (move,)) if doubtful else move)
            node = _replaced(node, element, register)
        found += [*before, node, *after]
    return tuple(found), held


def _replaced(node: ir.Node, element: ir.Element, register: ir.Variable) -> ir.Node:
    return ir.rewritten([node], lambda old: register if old == element else old)[0]


def _steady(
    loop: ir.Node, arrays: Collection[Symbol], known: Facts
) -> Iterator[tuple[ir.Element, tuple[Poly, ...]]]:
    """The elements that the loop stores to at a fixed place, and neighbours that it only reads.

    Each comes with spans of loops. If one of those is negative, the loop does not touch the element. No other
    access can be to the same element.
    """
    if not isinstance(loop, ir.For):
        return
    moving, touched = {each.var for each in ir.loops([loop])}, accesses([loop])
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


def _only_loaded(loop: ir.For) -> set[ir.Expression]:
    """The elements that every iteration loads, and none stores to."""
    found: set[ir.Expression] = set()
    for node in loop.body:
        parts = list(ir.evaluated(node))
        if not any(isinstance(part, ir.Operation) and part.operator in ("&&", "||", "?") for part in parts):
            found.update(parts)
    return found - {node.target for node, _ in ir.walk(loop.body) if isinstance(node, ir.Assign)}


def _stores(loop: ir.For, spans: tuple[Poly, ...]) -> Iterator[tuple[ir.Element, tuple[Poly, ...]]]:
    spans = (*spans, loop.range.span)
    for node in loop.body:
        if isinstance(node, ir.For):
            yield from _stores(node, spans)
        elif isinstance(node, ir.Assign) and isinstance(node.target, ir.Element):
            yield node.target, spans
