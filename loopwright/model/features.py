"""A transformed nest as numbers for a learned ranker. They hold no name, and no text of the user's.

Counts are for one operation of the nest, or are logarithms, so that they carry over to other sizes.
"""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.model.analytic import AnalyticRanker, Estimate
from loopwright.model.core import UNROLLED_TRIPS
from loopwright.model.memory import LINE, footprint, three_caches
from loopwright.model.shape import Level, Reference, Work
from loopwright.transform.schedule import Schedule

VERSION = 1  # raised with any change to what a feature means
Vector = tuple[float, ...]

_WALKS = ("still", "next", "near", "far", "unknown", "scratch")
_OPERATIONS = ("+", "*", "/", "select", "inline", "call")
_STEPS = (
    *("interchange", "reorder", "skew", "sink", "tile", "strip", "wavefront", "separate", "distribute"),
    *("absorb", "fuse", "split", "peel", "interior", "expand", "replace", "reuse", "hoist", "pack", "jam"),
    *("vectorize", "unroll", "accumulate", "parallel"),
)
_SIZED = ("jam", "vectorize", "unroll", "tile", "strip", "wavefront")
_INNER = (
    *("trips", "entries", "fixed", "bounded", "step", "carried", "irregular", "opaque", "backward"),
    *("statements", "operations", "in lanes", "lane bytes", "vector bytes", "unrolled", "width", "chain"),
    *("chain each", "sums", "stored sums", "temporaries", "streams", "jumps", "jumps each", "rewritten"),
    *("size", "mixed sizes", "floating"),
    *(f"{verb} {walk}" for verb in ("loads", "stores") for walk in _WALKS),
    *_OPERATIONS,
)
_WHOLE = (
    *("analytic", "core cycles", "memory cycles", "waiting", "vectorised", "strided", "accesses", "spills"),
    *("shared", "work", "length", "loops", "hottest share", "leftover share", "packing share", "guarded"),
    *(f"{kind} {cache}" for cache in (1, 2, 3) for kind in ("misses", "scattered")),
    *("trips 1", "trips 2", "footprint 0", "footprint 1", "footprint 2", "pages 0", "pages 1", "data"),
    *("steps", *_STEPS, *(f"{name} size" for name in _SIZED)),
)
NAMES = (*_WHOLE, *_INNER)
SETTING = (
    *("preferred bytes", "widest bytes", "cache 1", "cache 2", "cache 3", "clang", "arm", "below O3"),
    *("fast math", "threads", "power of two", "objects", "row tables", "overlaps", "wide counters"),
)
_HOTTEST = 3  # inner loops that are looked at


@dataclass(frozen=True, slots=True)
class _Inner:
    """A loop with none inside but lanes, and those that a compiler unrolls away."""

    path: tuple[Level, ...]
    entries: float
    body: list[tuple[Work, float, Level | None]]  # how often in an iteration, and in which lanes

    @property
    def weight(self) -> float:
        return self.entries * self.path[-1].trips * sum(times for _, times, _ in self.body)

    def labelled(self, *words: str) -> bool:
        return any(word in level.loop.label for level in self.path if level.loop for word in words)


class Featurizer:
    def __init__(self, nest: Nest, values: Values, target: Target, threads: int = 1) -> None:
        self.nest, self.analytic = nest, AnalyticRanker(nest, values, target, threads)
        self._caches = three_caches(target.caches)
        self.setting = _setting(nest, values, target, threads)
        self.original = self._vector(Schedule(), nest, self.analytic.original)

    def of(self, schedule: Schedule, nest: Nest) -> Vector:
        return self._vector(schedule, nest, self.analytic.estimate(nest))

    def _vector(self, schedule: Schedule, nest: Nest, estimate: Estimate) -> Vector:
        inners = sorted(_inners((estimate.top,), 1.0), key=lambda inner: -inner.weight)
        total = sum(inner.weight for inner in inners) or 1
        core = estimate.core
        work = core.statements or total
        found: dict[str, float] = {
            "analytic": math.log2(self.analytic.speedup(estimate)),
            "core cycles": _log(100 * core.cycles / work),
            "memory cycles": _log(100 * estimate.memory / work),
            "waiting": core.waiting / max(core.cycles, 1),
            "vectorised": core.vectorised / work,
            "strided": _log(10 * core.strided / work),
            "accesses": _log(10 * core.accesses / work),
            "spills": _log(100 * core.spills / work),
            "shared": core.shared / work,
            "work": min(_log(work), 24),  # beyond this, size shows in the footprints alone
            "length": _log(len(tree.leaves(nest.body))),
            "loops": _log(len(tree.labels(nest.body))),
            "leftover share": _log(
                100 * sum(i.weight for i in inners if i.labelled(".rest", ".edge")) / total
            ),
            "packing share": _log(100 * sum(i.weight for i in inners if i.labelled(".pack")) / total),
            "guarded": nest.reordered,
            "data": math.log2((footprint(estimate.top)[0] + 1) * LINE / self._caches[2]),
            "steps": _log(len(schedule.steps)),
        }
        for cache, (lines, runs) in enumerate(estimate.misses, 1):
            found |= {
                f"misses {cache}": _log(1e3 * lines / work),
                f"scattered {cache}": _log(1e3 * runs / work),
            }
        for step in schedule.steps:
            found[step.name] = min(found.get(step.name, 0) + 1, 3)
            size = f"{step.name} size"
            found[size] = max(found.get(size, 0), _log(min(step.numbers, default=0)))
        for hottest in inners[:1]:
            found["hottest share"] = hottest.weight / total
            for up in range(3):
                level = hottest.path[max(len(hottest.path) - 1 - up, 0)]
                lines, runs = footprint(level)
                found[f"footprint {up}"] = math.log2((lines + 1) * LINE / self._caches[min(up, 1)])
                found |= {f"trips {up}": _log(level.trips), f"pages {up}": _log(runs)}
        seen = sum(inner.weight for inner in inners[:_HOTTEST]) or 1
        for inner in inners[:_HOTTEST]:
            for name, value in _describe(inner, estimate).items():
                found[name] = found.get(name, 0) + value * inner.weight / seen
        return tuple(float(found.get(name, 0)) for name in NAMES)


def packed(vector: Vector) -> list[int]:
    """Rounds a vector to hundredths for storing, since those compress well."""
    return [round(100 * value) for value in vector]


def unpacked(hundredths: list[int]) -> Vector:
    return tuple(value / 100 for value in hundredths)


def _log(value: float) -> float:
    return math.log2(1 + max(value, 0))


def _inners(path: tuple[Level, ...], entries: float) -> Iterator[_Inner]:
    level = path[-1]
    if path[1:] and (body := _flat(level, level if level.loop and level.loop.lanes else None)) is not None:
        yield _Inner(path, entries, body)
    else:
        for inner in level.inner:
            yield from _inners((*path, inner), entries * level.trips)


def _flat(level: Level, lanes: Level | None) -> list[tuple[Work, float, Level | None]] | None:
    found = [(work, 1.0, lanes) for work in level.work]
    for inner in level.inner:
        own = inner.loop and inner.loop.lanes
        short = own or (inner.loop and inner.fixed and inner.trips <= UNROLLED_TRIPS)
        if not short or (body := _flat(inner, inner if own else lanes)) is None:
            return None
        found += [(work, times * inner.trips, within) for work, times, within in body]
    return found


def _walk(reference: Reference, level: Level) -> str:
    if level.loop is None or None in reference.factors:
        return "unknown"
    stride = reference.stride(level.loop.var)
    if not stride:
        return "still"
    if reference.base.kind == "local" and stride == reference.size:
        return "scratch"
    return "next" if stride == reference.size else "near" if stride <= 4 * reference.size else "far"


def _describe(inner: _Inner, estimate: Estimate) -> dict[str, float]:
    level, body = inner.path[-1], inner.body
    loop, executed = level.loop, sum(times for _, times, _ in body) or 1
    counts: Counter[str] = Counter()
    found: dict[str, float] = dict.fromkeys(_INNER, 0.0)
    for work, times, _ in body:
        counts.update({name: times * work.operations.count(name) for name in _OPERATIONS})
    operations = max(counts.total(), executed)
    uses = {use: (times, lanes) for work, times, lanes in body for use in work.uses}
    arrays = [reference for reference, _ in uses if reference.factors]
    for (reference, writes), (times, lanes) in uses.items():
        held = writes and (reference, False) in uses and _walk(reference, level) == "still"
        if held and not (loop and reference.base.symbol in loop.locals):
            vectors = math.ceil(lanes.trips / (lanes.vector or 4)) if lanes and reference.factors else 1
            found["sums" if reference.base.kind == "local" else "stored sums"] += vectors
        if reference.factors:
            walk = _walk(reference, lanes or level)
            once = times / lanes.trips if lanes and walk == "still" else times
            found[f"{'stores' if writes else 'loads'} {walk}"] += once / operations
        else:
            found["temporaries"] += writes
    moving = [r for r in arrays if _walk(r, level) != "still"]
    jumps = len({(r.base, r.offsets[:-1]) for r in moving if _walk(r, level) in ("far", "unknown")})
    written = {reference.base for reference, writes in uses if writes and reference in moving}
    sizes = [reference.size for reference in arrays] or [4]
    widest = max((lanes for _, _, lanes in body if lanes), key=lambda lanes: lanes.trips, default=None)
    width = estimate.core.paces.get(id(widest or level), (1, 0))[0]
    chain = estimate.core.paces.get(id(level), (1, 0))[1]
    found |= {name: _log(found[name]) for name in ("sums", "stored sums", "temporaries")}
    found |= {name: counts[name] / operations for name in _OPERATIONS}
    found |= {
        "trips": _log(level.trips),
        "entries": _log(min(inner.entries, 1000)),
        "fixed": level.fixed,
        "carried": level.carried,
        "irregular": loop is None,
        "opaque": any(work.opaque for work, _, _ in body),
        "statements": _log(len(body)),
        "operations": _log(operations),
        "in lanes": sum(times for _, times, lanes in body if lanes) / executed,
        "lane bytes": _log(widest.trips * max(sizes)) if widest else 0,
        "vector bytes": _log(widest.vector * max(sizes)) if widest else 0,
        "unrolled": _log(
            max((times / (lanes.trips if lanes else 1) for _, times, lanes in body), default=1) - 1
        ),
        "width": math.log2(width),
        "chain": _log(chain),
        "chain each": _log(10 * chain / operations),
        "streams": _log(len({(r.base, r.factors, r.offsets[:-1]) for r in moving})),
        "jumps": _log(jumps),
        "jumps each": _log(30 * jumps / operations),
        "rewritten": _log(sum(r.base in written and (r, True) not in uses for r in moving)),
        "size": math.log2(max(sizes)),
        "mixed sizes": math.log2(max(sizes) / min(sizes)),
        "floating": sum(r.floating for r in arrays) / max(len(arrays), 1),
    }
    if loop:
        last = (dict(r.factors[-1] or ()).get(loop.var, 0) for r in moving)
        found["backward"] = any(factor * loop.range.step < 0 for factor in last)
        found["bounded"] = any(symbol.role == "iterator" for symbol in loop.range.symbols)
        found["step"] = math.log2(abs(loop.range.step) * level.copies)
    return found


def _setting(nest: Nest, values: Values, target: Target, threads: int) -> Vector:
    loops, flags = tree.loops(nest.body), shlex.split(target.flags)
    sizes = {int(values[s]) for loop in loops for s in loop.range.symbols if s.role == "parameter"}
    kinds = {access.base.kind for access in tree.accesses(nest.body) if access.path}
    level = next((flag for flag in reversed(flags) if flag.startswith("-O")), "-O0")
    found = (
        *map(math.log2, (target.vector_bytes, nest.site.vector_bytes, *three_caches(target.caches))),
        target.compiler == "clang",
        target.arch == "aarch64",
        level not in ("-O3", "-Ofast"),
        nest.reassociate,
        math.log2(threads),
        max((math.log2(size & -size) for size in sizes if size >= 32), default=0),
        "object" in kinds,
        "rows" in kinds,
        _log(len(nest.assumptions.apart)),
        any(loop.var.type.size > 4 for loop in loops),
    )
    return tuple(map(float, found))
