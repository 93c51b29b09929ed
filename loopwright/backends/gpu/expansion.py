"""Gives each iteration of a loop its own copy of a scratch array, so that the loop can run in parallel.

    for w:                          for w:
        for j: row[j] = j               for j: rows[j * count + w] = j
        ... row ...            ->       ... rows ...
                                        if (w is the last) for j: row[j] = rows[j * count + w]

That is legal where every iteration overwrites all that it touches of the array before reading any of it, and
only reductions tie the iterations together besides. The copies are interleaved, so that accesses coalesce.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.analysis.facts import Facts
from loopwright.backends.coverage import Rows, first_overwritten
from loopwright.backends.kernel_nodes import accesses, all_of, at, counter_symbol, local_symbol
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, pointer_to


@dataclass(frozen=True, slots=True)
class Expansion:
    body: tuple[ir.Node, ...]
    counts: Mapping[Symbol, Poly]  # the new arrays, and their numbers of elements
    steps: tuple[str, ...]


def expansion_of(kernel: Kernel) -> Expansion | None:
    """Expands the scratch arrays of the kernel's outermost loops; None where no loop gains."""
    facts, body, counts, steps = Facts(kernel.facts), list(kernel.body), dict[Symbol, Poly](), list[str]()
    for number, root in enumerate(kernel.body):
        if not isinstance(root, ir.For) or root.parallel:
            continue
        band = _band(root)
        reduced = frozenset(reduction.symbol for reduction in root.reductions if reduction.place)
        arrays = [array for array in kernel.arrays if array.symbol in root.carries - reduced]
        reused = {a.symbol: rows for a in arrays if band and (rows := _reused(band, a, facts))}
        if not reused or reused.keys() != root.carries - reduced:
            continue
        inner = band[-1].body
        for array, rows in reused.items():
            name = f"lw_{array.name}_copies{len(counts) + 1}"
            copies = local_symbol(name, pointer_to(array.type.element))
            inner, counts[copies] = _expanded(band, inner, array, rows, copies)
            steps.append(f"expand({','.join([array.name, *(loop.label for loop in band)])})")
        for loop in reversed(band):
            sums = tuple(each for each in loop.reductions if each.symbol in reduced)
            inner = (replace(loop, body=inner, carries=reduced, reductions=sums, obstacle=None),)
        body[number] = inner[0]
    return Expansion(tuple(body), counts, tuple(steps)) if counts else None


def _band(root: ir.For) -> list[ir.For]:
    """The perfectly nested, rectangular loops that carry nothing more than the outermost does."""
    band: list[ir.For] = []
    nodes: Sequence[ir.Node] = (root,)
    while len(nodes) == 1 and isinstance(loop := nodes[0], ir.For) and loop.carries == root.carries:
        if loop.range.step != 1 or not (loop.range.first.invariant and loop.range.last.invariant):
            break
        band.append(loop)
        nodes = loop.body
    return band


def _reused(band: Sequence[ir.For], array: Array, facts: Facts) -> Rows | None:
    """The elements that each iteration overwrites first, if the iteration touches no others."""
    if not all(facts.imply(loop.range.span) for loop in band):
        return None
    touched = [(e.flat, around) for e, around in accesses(band[-1].body, band) if e.array is array.symbol]

    def within(rows: Rows, index: Poly | None, around: Sequence[ir.For]) -> bool:
        ranges = [loop.range for loop in around]
        return index is not None and (
            (rows.low, rows.high) == (array.low, array.high)
            or (facts.imply(index - rows.low, ranges) and facts.imply(rows.high - index, ranges))
        )

    for rows in first_overwritten(band[-1].body, array.symbol, facts):
        if rows.pitch is None and rows.low.invariant and all(within(rows, *each) for each in touched):
            return rows
    return None


def _expanded(
    band: Sequence[ir.For], body: Sequence[ir.Node], array: Symbol, rows: Rows, copies: Symbol
) -> tuple[tuple[ir.Node, ...], Poly]:
    """The body of one iteration, and the number of elements in all the copies."""
    count, own = ONE, ZERO
    for loop in reversed(band):
        own, count = own + loop.range.travelled * count, count * (loop.range.span + 1)

    def moved(old: ir.Expression) -> ir.Expression:
        if isinstance(old, ir.Element) and old.array is array and old.flat is not None:
            return at(copies, (old.flat - rows.low) * count + own)
        return old

    def renamed(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.For) and array in node.carries):
            return node
        sums = tuple(
            replace(each, symbol=copies) if each.symbol is array else each for each in node.reductions
        )
        return replace(node, carries=node.carries - {array} | {copies}, reductions=sums)

    line, name = band[0].line, f"{copies.name}_at"
    element = at(array, counter := counter_symbol(name))
    keeping = ir.For(
        name, line, Range(counter, rows.low, rows.high, 1), (ir.Assign(line, element, moved(element)),)
    )
    last = [ir.Operation("==", (ir.Affine(Poly.of(n.var)), ir.Affine(n.range.last)), INT) for n in band]
    nodes = (*ir.transformed(ir.rewritten(body, moved), renamed), ir.If(line, all_of(last), (keeping,)))
    return nodes, rows.width * count
