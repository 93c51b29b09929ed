"""Proves or guards what lowering assumed about a nest, such as that `size_t` arithmetic does not wrap."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from loopwright.analysis.aliasing import Aliasing, analyse_aliasing, paths_differ
from loopwright.analysis.facts import Facts
from loopwright.analysis.sets import System
from loopwright.analysis.subscripts import Subscripts, Use
from loopwright.analysis.work import estimate_work
from loopwright.frontend.c.locate import Lowered
from loopwright.frontend.lower.context import Load
from loopwright.ir import tree
from loopwright.ir.memory import UNKNOWN, Access, Base, Extent
from loopwright.ir.nest import Assumptions, Loop, Nest, Node, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range


def establish_assumptions(
    lowered: Lowered, strict_aliasing: bool, for_gpu: bool = False
) -> Nest | set[Hashable]:
    """Returns the nest with the conditions for its guard.

    If some assumptions can be neither proved nor guarded, it returns the sites that made them instead, and
    the caller lowers the nest again without those assumptions.
    """
    if lowered.failed:
        return lowered.failed
    facts = Facts()
    for place, ranges in lowered.certain_loops:
        if not _assure_entry(facts, ranges):
            return {place}
    entry = list(facts.known)
    doubtful = [
        o for o in dict.fromkeys(lowered.obligations) if not Facts().imply(o.poly, o.ranges, o.conditions)
    ]
    unmet = {o.site for o in doubtful if not facts.ensure(o.poly, o.ranges, o.conditions)}
    if unmet:
        return unmet
    values = list(facts.known)
    nest = lowered.nest
    uses = [
        Use(a, tuple(loop.range for loop in leaf.around))
        for leaf in tree.leaves(nest.body)
        for a in leaf.statement.accesses
    ]
    writes = [use.access for use in uses if use.access.writes]
    written = {write.base for write in writes}
    loads = [load for load in lowered.loads if load.access.base.reachable or load.access.base in written]
    everything = [*uses, *(Use(load.access, load.ranges) for load in loads)]
    subscripts = Subscripts(everything, facts)
    aliasing = analyse_aliasing([use.access for use in everything], subscripts, strict_aliasing)
    if for_gpu:  # a GPU port's inspection reads only the rows that the nest reads
        unread = [p for p in aliasing.apart if any(e.rows and not _rows_are_read(nest, e, facts) for e in p)]
        aliasing.apart = [pair for pair in aliasing.apart if pair not in unread]
        aliasing.may_alias |= {(a.base, b.base) for pair in unread for a, b in (pair, pair[::-1])}
    unguarded = _left_to_inspection(loads, writes, subscripts, aliasing) if for_gpu else {}
    changed = {
        load.site
        for load in loads
        if load.access.base not in unguarded and _may_change(load.access, writes, aliasing)
    }
    guarded = list(dict.fromkeys(extent for pair in aliasing.apart for extent in pair))
    changed |= {extent.base for extent in guarded if extent.rows and not _rows_are_read(nest, extent, facts)}
    if changed:
        return changed
    for extent in guarded:
        facts.limit(
            symbol for span in (extent.elements, extent.rows) for end in span or () for symbol in end.symbols
        )
    known = tuple(facts.known)
    bases = dict.fromkeys(
        use.access.base for use in everything if use.access.base.kind not in ("local", "unknown")
    )
    loaded = {load.access.base for load in loads}
    # A condition that the layout needs may have replaced a weaker entry condition, or be implied by one.
    # The guard must then test the entry conditions too.
    hidden = list(known[: len(values)]) != values or (
        subscripts.split and not _idle_unless_entered(lowered, uses)
    )
    assumptions = Assumptions(
        entry=known[: len(entry)],
        values=known[len(entry) : len(values)],
        layout=known[len(values) :],
        apart=tuple(aliasing.apart),
        may_alias=frozenset(aliasing.may_alias),
        unguarded=tuple(unguarded.values()),
        shapes=lambda: (tuple(filter(None, map(subscripts.extent, bases))), tuple(subscripts.natural())),
        always_apart=any(extent.base in loaded for extent in guarded),
        always_entry=not lowered.plain or bool(doubtful) or hidden,
    )
    body = tuple(map(subscripts.rewrite, nest.body))
    site = replace(nest.site, work=estimate_work(body, [ranges for _, ranges in lowered.certain_loops]))
    return replace(nest, site=site, body=body, assumptions=assumptions)


def _assure_entry(facts: Facts, ranges: Sequence[Range]) -> bool:
    """Adds facts under which the innermost of these loops runs at least once. False if there are none."""
    own = ranges[-1].high - ranges[-1].low
    if own.invariant:
        return facts.add(own)
    needed, enough = System(opaque=True).inside(ranges).shadow()
    if not enough:  # require instead that the loop runs in the first iteration of those around it
        firsts: dict[Symbol, Poly] = {}
        needed = []
        for bounds in ranges:
            needed.append((bounds.high - bounds.low).substitute(firsts))
            firsts[bounds.var] = bounds.first.substitute(firsts)
    return facts.allow(needed) and all(facts.add(poly) for poly in needed)


def _idle_unless_entered(lowered: Lowered, uses: Sequence[Use]) -> bool:
    """Whether the nest touches nothing where one of its entry conditions fails."""
    entered = [ranges[-1] for _, ranges in lowered.certain_loops]
    return all(bounds.span.invariant and all(bounds in use.ranges for use in uses) for bounds in entered)


def _left_to_inspection(
    loads: Sequence[Load], writes: Sequence[Access], subscripts: Subscripts, aliasing: Aliasing
) -> dict[Base, Extent]:
    """The extents of loads that only a write of unknown extent may reach, which an inspector checks."""
    written = {write.base for write in writes}
    doubtful = (load.access.base for load in loads if _may_change(load.access, writes, aliasing))
    extents = (subscripts.extent(base) for base in doubtful if written.isdisjoint((base, UNKNOWN)))
    return {extent.base: extent for extent in extents if extent and not extent.rows}


def _may_change(load: Access, writes: Sequence[Access], aliasing: Aliasing) -> bool:
    return any(
        write.barrier
        or (write.base, load.base) in aliasing.may_alias
        or (write.base == load.base and not (paths_differ(write, load) and _fixed(write, load)))
        for write in writes
    )


def _fixed(*accesses: Access) -> bool:
    """Whether a difference between the paths holds across iterations too."""
    fields = {tuple(step for step in access.path if isinstance(step, str))[:1] for access in accesses}
    return (len(fields) > 1 and () not in fields) or all(s.invariant for a in accesses for s in a.subscripts)


def _unconditional(nodes: Sequence[Node], base: Base, ranges: tuple[Range, ...] = ()) -> Iterator[Use]:
    for node in nodes:
        if isinstance(node, Loop):
            yield from _unconditional(node.body, base, (*ranges, node.range))
        elif isinstance(node, Statement):
            yield from (
                Use(access, ranges) for access in node.accesses if access.base == base and access.always
            )


def _rows_are_read(nest: Nest, extent: Extent, facts: Facts) -> bool:
    """The guard reads every row pointer between the first and the last, so the nest must read those two."""
    uses = list(_unconditional(nest.body, extent.base))
    return all(
        any(
            System(opaque=True)
            .inside(use.ranges)
            .require([row - end, end - row])
            .always_feasible(facts.known)
            for use in uses
            if isinstance(row := use.access.path[0], Poly)
        )
        for end in extent.rows or ()
    )
