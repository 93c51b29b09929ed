"""Lets each thread find its own winner of a selection, and keeps the one that the original would."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from loopwright.analysis.facts import Facts
from loopwright.analysis.selections import Selection
from loopwright.analysis.variables import Variable
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.assignments import local_lvalue
from loopwright.ir.code import Code
from loopwright.ir.memory import Access
from loopwright.ir.nest import Branch, Loop, Node, Statement
from loopwright.ir.poly import Poly
from loopwright.ir.text import Hole, Index, Local, Reference, Text
from loopwright.ir.types import INT, LONG
from loopwright.transform.memory.copies import Copy, is_replaceable, location_of
from loopwright.transform.memory.elements import array_name, key_of
from loopwright.transform.naming import Namer
from loopwright.transform.openmp.reductions import Part

_LARGEST = 1_000_000_000  # of a size, where an iteration's number is not just its counter
Pieces = tuple[str | Hole, ...]


def selection_part(loop: Loop, selection: Selection, namer: Namer, facts: Facts) -> tuple[Loop, Part] | None:
    """for i: if (a[i] > m) {m = a[i]; at = i;}  becomes, for each thread:

        m_part = m; when = 0;
        for i: if (a[i] > m_part) {m_part = a[i], when = i + 1; at_part = i;}
        if (m_part > m || (m_part >= m && when < kept)) {m = m_part; at = at_part; kept = when;}

    A thread must run its iterations in order. The comparisons are the original's, so a NaN never wins, and of
    two zeros the same one does. None where the variables cannot be replaced. Adds to `facts` what it needs.
    """
    key, order, line = selection.variables[0], selection.order, loop.line
    wholes = [found.spelling for each in selection.variables if (found := location_of(each.uses[0]))]
    inside = not Text(tuple(wholes)).symbols().isdisjoint(inner.var for inner in tree.loops([loop]))
    if inside or len(wholes) < len(selection.variables):
        return None
    if order and (key.access.path or selection.element) and not _is_surely_read(key, facts):
        return None
    if not all(map(is_replaceable, selection.variables)):
        return None
    copies = [
        Copy(each, namer.symbol(f"{array_name(each.access)}_part", each.access.type.writable(), "local"))
        for each in selection.variables
    ]
    parts, (whole, *_) = [Local(copy.symbol) for copy in copies], wholes

    def declared(local: Local, value: str | Hole = "0") -> Statement:
        return Statement(line, Text((value,)), (), local)

    starts = [declared(parts[0], whole if order else "0"), *map(declared, parts[1:])]
    stores: list[tuple[Hole, Hole]] = list(zip(wholes, parts, strict=True))
    compared = _elements(selection, parts[0], loop) if selection.element else (parts[0], whole)
    if compared is None:
        return None
    mine, theirs = compared
    test: Pieces = (mine, f" {order[:1]} ", theirs)
    shared: list[Statement] = []
    if selection.ties_matter:
        when, kept = (
            Local(namer.symbol(f"{array_name(key.access)}_{s}", LONG, "local")) for s in ("when", "kept")
        )
        if (stamped := _stamped(loop, key, when, facts)) is None:
            return None
        loop, starts, shared, stores = (
            stamped,
            [*starts, declared(when)],
            [declared(kept)],
            [*stores, (kept, when)],
        )
        wins = (when, " < " if order in ("<", ">") else " > ", kept)
        test = (*test, " || (", mine, f" {order[:1]}= ", theirs, " && ", *wins, ")") if order else wins
    keeping = tuple(Statement(line, Text((target, " = ", value, ";")), ()) for target, value in stores)
    join = Branch(Statement(line, Text(("(", *test, ")")), ()), keeping)
    return loop, Part(tuple(copies), tuple(starts), join, tuple(shared))


def _elements(selection: Selection, part: Local, loop: Loop) -> tuple[Hole, Hole] | None:
    """`a[m_part]` and `a[m]`; None unless they mean the same after the loop."""
    element, read = selection.element, next(u for u in selection.variables[0].uses if not u.access.writes)
    assert element is not None
    spelled = (hole for hole in read.statement.text.holes() if isinstance(hole, Reference))
    old = next((hole for hole in spelled if hole.span == element.use.reference), None)
    if (
        old is None
        or element.base.symbol
        or read.statement.text.traits.declares
        or read.statement.text.hidden
    ):
        return None

    def replaced(hole: Hole) -> Hole:
        local = isinstance(hole, Local) and hole.symbol is read.access.base.symbol
        return part if local or (isinstance(hole, Reference) and hole.span == read.access.reference) else hole

    new = replace(old, text=old.text.map(replaced))
    moving = {symbol for inner in tree.loops([loop]) for symbol in (inner.var, *inner.locals)}
    return (new, old) if part.symbol in new.text.symbols() and moving.isdisjoint(old.text.symbols()) else None


def _is_surely_read(key: Variable, facts: Facts) -> bool:
    """Whether the original is sure to read the best so far, as every thread will."""

    def always_runs(loops: tuple[Loop, ...]) -> bool:
        ranges = [loop.range for loop in loops]
        return all(facts.imply(bounds.span, ranges[:at]) for at, bounds in enumerate(ranges))

    return any(use.access.always and not use.arms and always_runs(use.loops) for use in key.uses)


def _is_place_of(writes: Iterable[Access], place: ir.Place) -> bool:
    return isinstance(place, ir.Lvalue) and any(
        place.base == each.base and (not each.path or place.use.reference == each.reference)
        for each in writes
    )


def _stamped(loop: Loop, key: Variable, when: Local, facts: Facts) -> Loop | None:
    """The loop, in which each assignment to the key also notes the iteration's number, from 1."""
    ranges, counter = [each.range for each in key.uses[0].loops], Poly.of(loop.var)
    number = loop.range.travelled * loop.range.sign + 1
    if number not in (counter, counter + 1):
        facts.limit((symbol for bounds in ranges for symbol in bounds.symbols), _LARGEST)
        if not facts.ensure(-number + INT.maximum, ranges):
            return None
    writes = [use for use in key.uses if use.access.writes]
    if not all(use.node is use.statement and (use.access.always or use.access.end) for use in writes):
        return None
    stamp = (when, " = ", Index(replace(loop.var, type=LONG), number, "free"), ";")

    def noting(code: Code, mine: list[Access]) -> Iterator[ir.Node]:
        """The same for typed code, from which lanes are printed."""

        def block(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
            for node in nodes:
                if isinstance(node, ir.If):
                    yield replace(node, body=tuple(block(node.body)), otherwise=tuple(block(node.otherwise)))
                elif isinstance(node, ir.Repeat):
                    yield replace(node, body=tuple(block(node.body)))
                else:
                    yield node
                if isinstance(node, ir.Assign) and _is_place_of(mine, node.target):
                    yield ir.Assign(node.line, local_lvalue(when, LONG, node.line), ir.Affine(number))

        return block(code.nodes)

    def change(node: Node) -> Node:
        if not isinstance(node, Statement):
            return node
        mine = [each for each in node.accesses if each.writes and key_of(each) == key_of(key.access)]
        if mine:
            node = replace(node, code=Code(partial(noting, node.code, mine)))
        if any(each.always for each in mine):
            return replace(node, text=replace(node.text, pieces=("{ ", *node.text.pieces, " ", *stamp, " }")))
        ends = {each.end for each in mine}

        def hole(old: Hole) -> Hole:
            ending = isinstance(old, Reference) and old.span in ends
            return Reference(old.span, Text((", ", *stamp))) if ending and isinstance(old, Reference) else old

        return replace(node, text=node.text.map(hole))

    return replace(loop, body=tuple(tree.transform(node, change) for node in loop.body))
