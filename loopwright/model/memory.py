"""Cycles lost to the caches: each loop's footprint against each cache's size."""

import math
from collections.abc import Sequence

from loopwright.ir.poly import Symbol
from loopwright.model.shape import Factors, Level, Reference

LINE = 64
_USABLE = 0.7  # of a cache, given conflicts
# Cycles for a line that misses each level; and the extra for one that the prefetcher does not see coming.
_STREAMED = (1.5, 3.0, 9.0)
_SCATTERED = (1.5, 6.0, 40.0)
_UNKNOWN_LINES = 2048

Traffic = tuple[float, float]  # lines, and the separate runs that they form
Moves = dict[Symbol, list[tuple[int, float]]]  # each iterator's steps, with how many of them


def three_caches(caches: Sequence[int]) -> list[int]:
    return [*caches[:2], caches[-1]] if caches[1:] else list(caches) * 3


def footprint(level: Level) -> Traffic:
    """The cache lines that one run of the level touches."""
    return _footprint(level.references(), 0)


def memory_cycles(top: Level, caches: Sequence[int]) -> tuple[float, list[Traffic]]:
    """Returns the cycles lost to misses, and the traffic that misses each cache."""
    footprints: dict[int, tuple[Traffic, Traffic]] = {}

    def misses(level: Level, capacity: float) -> Traffic:
        if id(level) not in footprints:
            references = level.references()
            whole = _footprint(references, 0)
            iteration = _footprint(references, 1) if level.inner and level.trips > 1 else whole
            footprints[id(level)] = whole, iteration
        whole, iteration = footprints[id(level)]
        # If one iteration's data fits, whatever the next one reuses is still there.
        if iteration[0] * LINE <= capacity or not level.inner:
            return whole
        inner = [misses(child, capacity) for child in level.main]
        return level.trips * sum(lines for lines, _ in inner), level.trips * sum(runs for _, runs in inner)

    cycles, missed = 0.0, []
    for size, streamed, scattered in zip(three_caches(caches), _STREAMED, _SCATTERED, strict=True):
        lines, runs = misses(top, size * _USABLE)
        if footprints[id(top)][0][0] * LINE <= size * _USABLE:  # it is still there from the last call
            lines = runs = 0
        cycles += lines * streamed + runs * scattered
        missed.append((lines, runs))
    return cycles, missed


def _footprint(references: list[tuple[Reference, tuple[Level, ...]]], skipped: int) -> Traffic:
    """Over the levels from `skipped` down. References that differ only in constants share their lines."""
    groups: dict[object, tuple[tuple[Level, ...], dict[Reference, None]]] = {}
    moves: dict[int, Moves] = {}
    for reference, path in references:
        groups.setdefault((reference.base, reference.factors, len(path)), (path, {}))[1][reference] = None
        if id(path[-1]) not in moves:
            moves[id(path[-1])] = _moves(path[skipped:])
    # So do loops side by side that walk an array in the same way.
    largest: dict[object, Traffic] = {}
    for path, members in groups.values():
        first = next(iter(members))
        counters = (tuple(s.name for s, _ in factors or () if not s.generated) for factors in first.factors)
        walk = (first.base, *counters)
        touched = _touched(list(members), path[skipped:], moves[id(path[-1])])
        largest[walk] = max(largest.get(walk, (0, 0)), touched)
    return sum(lines for lines, _ in largest.values()), sum(runs for _, runs in largest.values())


def _touched(members: list[Reference], path: tuple[Level, ...], moves: Moves) -> Traffic:
    first = members[0]
    if None in first.factors:
        visits = math.prod((level.trips for level in path), start=1.0)
        return min(visits, _UNKNOWN_LINES), min(visits, _UNKNOWN_LINES)
    rows, run = 1.0, float(first.size)
    for at, factors in enumerate(first.factors):
        last = at == len(first.factors) - 1
        offsets = sorted({member.offsets[at] for member in members})
        steps = _steps(factors or (), moves)
        steps += [((offsets[-1] - offsets[0]) / (len(offsets) - 1), len(offsets))] if offsets[1:] else []
        unit, reach = (first.element, LINE) if last else (1, 1)
        length, count = float(first.size if last else 1), 1.0
        for stride, trips in sorted(steps):
            if stride * unit <= max(length, reach):
                length += stride * unit * (trips - 1)
            else:
                count *= trips
        rows, run = (rows * count, length) if last else (rows * count * length, run)
    return rows * ((run - first.size) / LINE + 1), rows


def _moves(path: tuple[Level, ...]) -> Moves:
    """How each iterator moves: by its own loop, and by the tile loops that shift its start."""
    moves: Moves = {}
    for level in path:
        if level.loop is not None:
            bounds = level.loop.range
            # A block of a wavefront starts further back at each step.
            shifting = (s for s in bounds.first.symbols if s.generated or bounds.most_trips)
            carried = [move for s in sorted(shifting, key=lambda s: s.key) for move in moves.get(s, ())]
            moves[bounds.var] = [(abs(bounds.step), level.trips), *carried]
    return moves


def _steps(factors: Factors, moves: Moves) -> list[tuple[float, float]]:
    # An expanded scalar is indexed from its tile's corner, which therefore does not move it.
    if any(symbol.generated and factor < 0 for symbol, factor in factors):
        return [move for symbol, factor in factors if factor > 0 for move in moves.get(symbol, ())[:1]]
    return [
        (abs(factor) * step, trips) for symbol, factor in factors for step, trips in moves.get(symbol, ())
    ]
