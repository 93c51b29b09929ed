"""Cycles in the core: throughput, vectors, and the chains of operations that wait for each other."""

import math
from collections import Counter
from dataclasses import dataclass, field

from loopwright.ir.poly import Symbol
from loopwright.measure.target import Target
from loopwright.model.shape import Level, Reference, Work

_ADD_LATENCY, _DIVIDE_LATENCY, _FORWARDING = 4.0, 10.0, 5.0
_COSTS = {"+": 0.3, "*": 0.3, "select": 0.6, "/": 4.0, "inline": 3.0, "call": 20.0}
_LOOP, _ENTRY, _VECTOR_ENTRY = 0.4, 3.0, 10.0
UNROLLED_TRIPS, _UNROLLED_WORK = 16, 100  # compilers unroll such a loop away
_FORK = 4000.0
_SPILL, _GATHER = 0.5, 2.0
_PAGES, _MANY_PAGES = 64, 2.0  # walking down more rows than this misses the first TLB
_HAND_UNROLLED = 1.3  # compilers make worse vector code of such a loop


@dataclass(slots=True)
class Core:
    """Totals over a whole run."""

    threads: int = 1
    cycles: float = 0
    shared: float = 0  # statements that the threads share
    statements: float = 0
    vectorised: float = 0  # statements
    strided: float = 0  # accesses in innermost loops that jump from line to line
    accesses: float = 0
    waiting: float = 0  # cycles that only a dependence chain explains
    spills: float = 0
    paces: dict[int, tuple[int, float]] = field(default_factory=dict)  # by a level's id: its width and chain


def core_cycles(top: Level, target: Target, threads: int) -> Core:
    totals = Core(threads=threads)
    totals.cycles = _level(top, 1.0, target, totals)
    return totals


def _unrolled(level: Level) -> list[tuple[Work, float]] | None:
    """A level's statements and how often each runs, if the compiler unrolls all its inner loops."""
    found = [(work, 1.0) for work in level.work]
    for inner in level.inner:
        short = inner.loop and inner.fixed and inner.trips <= UNROLLED_TRIPS and not inner.loop.lanes
        body = _unrolled(inner) if short else None
        if body is None:
            return None
        found += [(work, times * inner.trips) for work, times in body]
    return found if not level.inner or sum(times for _, times in found) <= _UNROLLED_WORK else None


def _level(level: Level, runs: float, target: Target, totals: Core) -> float:
    """The cycles for one run of the level."""
    if not (level.loop and level.loop.pragma and totals.threads > 1):
        return _alone(level, runs, target, totals)
    before = totals.statements
    cycles = _alone(level, runs, target, totals)
    totals.shared += totals.statements - before
    return cycles * math.ceil(level.trips / totals.threads) / level.trips + _FORK


def _alone(level: Level, runs: float, target: Target, totals: Core) -> float:
    body = _unrolled(level) if level.loop else None if level.inner else [(work, 1.0) for work in level.work]
    var = level.loop.var if level.loop else None
    if body is None:
        busy = _straight([(work, 1.0) for work in level.work], None, 1, target, totals, runs * level.trips)
        busy += sum(_level(inner, runs * level.trips, target, totals) for inner in level.inner)
        lanes = [work for inner in level.inner if inner.loop and inner.loop.lanes for work in inner.work]
        chain, width = _chain([(work, 1.0) for work in level.work + lanes], level), 1
    else:
        chain = _chain(body, level)
        width = 1 if var is None else _width(body, level, var, chain > 0, target)
        busy = _straight(body, level if var else None, width, target, totals, runs * level.trips)
    totals.paces[id(level)] = width, chain
    if level.loop and level.loop.lanes:
        return busy * math.ceil(level.trips / width) * width
    each = busy + _LOOP / width / level.copies
    each *= _HAND_UNROLLED if width > 1 and level.loop and abs(level.loop.range.step) > 1 else 1
    totals.waiting += max(chain - each, 0) * runs * level.trips
    # Short runs of a chain overlap with the next run.
    each += max(chain - each, 0) * min(1.0, level.trips / 64 + 0.3)
    return each * level.trips + (_VECTOR_ENTRY + each * width if width > 1 else _ENTRY)


def _accumulators(body: list[tuple[Work, float]], level: Level) -> Counter[Reference]:
    """The sums that each iteration updates from the one before, and how many times it does so."""
    own = level.loop.locals if level.loop else ()
    found: Counter[Reference] = Counter()
    for work, _ in body:
        read = {reference for reference, writes in work.uses if not writes}
        for reference in {reference for reference, writes in work.uses if writes} & read:
            still = reference.stride(level.loop.var) == 0 if level.loop else not reference.factors
            if still and reference.floating and reference.base.symbol not in own:
                found[reference] += 1
    return found


def _chain(body: list[tuple[Work, float]], level: Level) -> float:
    """The cycles that one iteration must wait for the one before."""
    if level.loop is None and level.trips == 1:
        return 0
    waits = [
        n * (_ADD_LATENCY + _FORWARDING * (not _in_register(r)))
        for r, n in _accumulators(body, level).items()
    ]
    copies = _recurrence(body, level.loop.var, level.loop.range.step) if level.loop else 0
    operations = max(
        ([op for op in work.operations if op in _COSTS] for work, _ in body), key=len, default=[]
    )
    latency = _ADD_LATENCY * min(len(operations), 4) + _DIVIDE_LATENCY * operations.count("/")
    return max([*waits, copies * (latency + _FORWARDING)])


def _in_register(reference: Reference) -> bool:
    """Through a pointer, or in a long array of expanded scalars, a sum goes through memory."""
    if reference.base.kind != "local":
        return reference.base.kind == "object"
    return all(moving is not None and len(moving) <= 1 for moving in reference.factors)


def _recurrence(body: list[tuple[Work, float]], var: Symbol, step: int) -> int:
    """How many stores in a row wait for each other, where one feeds a later load as in `a[i] = a[i - 1]`."""
    uses = {use for work, _ in body for use in work.uses if use[0].base.kind != "local"}
    loads: dict[object, list[Reference]] = {}  # by the row that they move along
    for load in (reference for reference, writes in uses if not writes):
        loads.setdefault(_row(load, _factors(load, var, step)), []).append(load)
    rows: Counter[object] = Counter()
    recurring = set()
    for store in (reference for reference, writes in uses if writes):
        factors = _factors(store, var, step)
        row = _row(store, factors)
        rows[row] += 1
        if None in store.factors or any(_feeds(store, load, factors) for load in loads.get(row, ())):
            recurring.add(row)
    return max((rows[row] for row in recurring), default=0)


def _factors(reference: Reference, var: Symbol, step: int) -> list[int]:
    """How far each subscript moves in one iteration."""
    return [dict(moving or ()).get(var, 0) * step for moving in reference.factors]


def _row(reference: Reference, factors: list[int]) -> object:
    return reference.base, *(at for at, factor in zip(reference.offsets, factors, strict=False) if not factor)


def _feeds(store: Reference, load: Reference, factors: list[int]) -> bool:
    if (store.base, store.factors, store.fields) != (load.base, load.factors, load.fields):
        return False
    gaps = [(factor, a - b) for factor, a, b in zip(factors, store.offsets, load.offsets, strict=True)]
    meets = all(gap % factor == 0 if factor else gap == 0 for factor, gap in gaps)
    return meets and any(factor * gap > 0 for factor, gap in gaps)


def _width(body: list[tuple[Work, float]], level: Level, var: Symbol, chained: bool, target: Target) -> int:
    uses = [use for work, _ in body for use in work.uses]
    if level.vector:
        return level.vector
    if chained or level.carried or any(work.opaque or "call" in work.operations for work, _ in body):
        return 1
    own = level.loop.locals if level.loop else ()
    carried = any(
        writes and not r.factors and r.floating and r.base.symbol not in own and not level.inner
        for r, writes in uses
    )
    moving = {r for r, _ in uses if r.stride(var)}
    jumping = sum(r.stride(var) > 4 * r.size for r in moving)
    lanes = bool(level.loop and level.loop.lanes)
    if carried or not moving or (not lanes and 2 * jumping > len(moving)):
        return 1
    return max(1, min(target.vector_bytes // max(r.size for r in moving), int(level.trips)))


def _straight(
    body: list[tuple[Work, float]], level: Level | None, width: int, target: Target, totals: Core, runs: float
) -> float:
    """The cycles that the ports need for one iteration's share of straight code."""
    lanes = bool(level and level.loop and level.loop.lanes)
    var = level.loop.var if level and level.loop else None
    registers = 32 if target.arch == "aarch64" or target.vector_bytes > 32 else 16
    uses = dict.fromkeys((use, times) for work, times in body for use in work.uses)
    loads = stores = held = 0.0
    repeated = Counter(
        use for work, _ in body for use in set(work.uses) if use[1] and use[0].base.kind != "local"
    )
    for (reference, writes), times in uses:
        times *= repeated.get((reference, writes), 1)  # a compiler that fears an alias keeps every store
        stride = reference.stride(var) if var else math.inf
        local = reference.base.kind == "local"
        if local and all(lanes and moving == ((var, 1),) for moving in reference.factors):
            held += writes * (math.ceil(level.trips / width) if lanes and level and reference.factors else 1)
            continue
        if stride == 0 and not writes and not lanes and times == 1:
            held += 0.5
            continue
        far = stride > 4 * reference.size
        share = times * (1.0 if far else 1 / level.trips if lanes and level and not stride else 1 / width)
        share *= _GATHER if far and width > 1 else 1
        share *= _MANY_PAGES if far and level and level.trips > _PAGES else 1
        loads, stores = loads + share * (not writes), stores + share * writes
        totals.accesses += share * runs
        totals.strided += times * runs * bool(far and var and stride > 32)
    spills = max(held - registers + 3, 0) * _SPILL / (level.trips if lanes and level else width)
    arithmetic = sum(_COSTS.get(op, 0) * times for work, times in body for op in work.operations) / width
    if level and level.vector:  # a core may take a vector in halves
        halves = max(1, width * max(reference.size for (reference, _), _ in uses) / target.vector_bytes)
        arithmetic, loads, stores = arithmetic * halves, loads * (1 + halves) / 2, stores * halves
    statements = sum(times for work, times in body if set(work.operations) - {"float"})
    totals.statements += statements * runs
    totals.spills += spills * runs
    totals.vectorised += statements * runs * (width > 1)
    ports = (loads + spills) / 2, stores + spills, arithmetic
    return max(ports) + 0.2 * (sum(ports) - max(ports))
