"""Runs several time steps of a stencil in one launch, and so without its copies and intermediate grids.

    for t:                          for each round:
        for p: v[p] = f(u, p)           for p: spare[p] = f(f(u), p)
        for p: u[p] = v[p]     ->       for p: u[p] = f(f(spare), p)
                                    the last steps, as they were written

Each point works out again what it needs of its neighbours' earlier steps, by the same operations. Where a
thread has a patch of points, the compiler shares that work among them. Points near the border test which
neighbours the sweeps leave alone, in launches of their own. The last step gives `v` its final values.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from loopwright.analysis.facts import Facts
from loopwright.backends.gpu.expansion import Expansion
from loopwright.backends.gpu.tiles import digits
from loopwright.backends.kernel_nodes import all_nonnegative, at, local_symbol, stored
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, LONG, pointer_to

_MOST_EVALUATIONS, _FARTHEST = 24, 4  # of sweeps for one point; and a stencil's radius
Offset = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Sweep:
    band: tuple[ir.For, ...]
    target: ir.Element  # which the last statement assigns
    value: ir.Expression

    @property
    def index(self) -> Poly:
        return self.target.flat or ZERO

    @property
    def strides(self) -> list[Poly]:
        return [self.index.coefficient(loop.var) or ZERO for loop in self.band]


@dataclass(frozen=True, slots=True)
class _Stencil:
    time: ir.For
    sweeps: tuple[_Sweep, ...]  # over one rectangle, each into an array of its own
    reads: tuple[Mapping[ir.Expression, tuple[int, Offset]], ...]  # of each: whose array, and from where

    @property
    def states(self) -> list[int]:
        """The sweeps whose results the next step reads."""
        return sorted(
            {writer for at, own in enumerate(self.reads) for writer, _ in own.values() if writer >= at}
        )


def time_tiles(kernel: Kernel, steps: int) -> Expansion | None:
    """Fuses so many steps into a launch. None unless the kernel has such a loop, and fusing is cheap."""
    body, counts, names = list[ir.Node](), dict[Symbol, Poly](), list[str]()
    for node in kernel.body:
        stencil = _stencil(kernel, node)
        if stencil is None or _Point(stencil, steps, ZERO, {}, None).evaluations > _MOST_EVALUATIONS:
            body.append(node)
            continue
        spares = {}
        for array in (stencil.sweeps[state].target.array for state in stencil.states):
            name, own = f"lw_{array.name}_spare{len(counts) + 1}", kernel.array(array)
            assert own is not None
            spares[array] = local_symbol(name, pointer_to(own.element))
            counts[spares[array]] = own.high + 1
        body += _tiled(stencil, steps, spares)
        names.append(f"fuse({stencil.time.label},{steps})")
    return Expansion(tuple(body), counts, tuple(names)) if names else None


def _stencil(kernel: Kernel, time: ir.Node) -> _Stencil | None:
    if not isinstance(time, ir.For) or time.parallel or time.locals or time.range.step != 1:
        return None
    sweeps = tuple(filter(None, map(_sweep, time.body)))
    writers = {sweep.target.array: at for at, sweep in enumerate(sweeps)}
    domains = {tuple((loop.range.first, loop.range.last) for loop in sweep.band) for sweep in sweeps}
    if len(writers) != len(time.body) or len(domains) != 1 or not sweeps[1:]:
        return None
    arrays, facts = [kernel.array(array) for array in writers], Facts(kernel.facts)
    if not all(array and facts.imply(array.low) for array in arrays):
        return None
    reads: list[dict[ir.Expression, tuple[int, Offset]]] = []
    for sweep in sweeps:
        reads.append({})
        loads = (each for node, _ in ir.walk(sweep.band[-1].body) for each in ir.evaluated(node))
        for element in (each for each in loads if isinstance(each, ir.Element) and each.array in writers):
            writer = sweeps[writers[element.array]]
            counters = {a.var: Poly.of(b.var) for a, b in zip(writer.band, sweep.band, strict=True)}
            steps = element.flat and digits(
                element.flat - writer.index.substitute(counters), writer.strides[::-1]
            )
            if not steps or max(map(abs, steps)) > _FARTHEST:
                return None
            reads[-1][element] = writers[element.array], tuple(steps[::-1])
    stencil = _Stencil(time, sweeps, tuple(reads))
    return stencil if stencil.states else None


def _sweep(node: ir.Node) -> _Sweep | None:
    """A rectangle of independent iterations, each of which works out scalars and then stores one element."""
    band: list[ir.For] = []
    body: Sequence[ir.Node] = (node,)
    while len(body) == 1 and isinstance(loop := body[0], ir.For):
        fixed = all(symbol.role == "parameter" for symbol in loop.range.symbols)
        if not (loop.independent and loop.range.step == 1 and fixed):
            return None
        band.append(loop)
        body = loop.body
    if not (
        band and body and isinstance(last := body[-1], ir.Assign) and isinstance(last.target, ir.Element)
    ):
        return None
    own = {local for loop in band for local in loop.locals}
    plain = all(isinstance(each, ir.Assign | ir.If) for each, _ in ir.walk(body))
    if not (plain and stored(body[:-1]) <= own and all(local.type.is_number for local in own)):
        return None
    sweep = _Sweep(tuple(band), last.target, last.value)
    start = sweep.index.substitute({loop.var: ZERO for loop in band})
    regular = start.invariant and all(stride != ZERO and stride.invariant for stride in sweep.strides)
    return sweep if regular and (sweep.strides[-1].constant or 0) > 0 else None


class _Point:
    """The statements that take one point through some steps, starting at the time `now`.

    `sources` has the arrays that hold the state in the place of the stencil's own. Only a point `on_rim`,
    whose counters have those values, tests whether its neighbours are in the rectangle.
    """

    def __init__(
        self,
        stencil: _Stencil,
        steps: int,
        now: Poly,
        sources: Mapping[Symbol, Symbol],
        on_rim: Sequence[Poly] | None,
    ) -> None:
        self._stencil, self._now, self._sources, self._on_rim = stencil, now, sources, on_rim is not None
        self._ranges = [loop.range for loop in stencil.sweeps[0].band]
        self._place = on_rim or [Poly.of(bounds.var) for bounds in self._ranges]
        self._known: dict[tuple[int, int, Offset], ir.Expression] = {}
        self._numbers = count(1)
        self.nodes: list[ir.Node] = []
        self.locals: list[Symbol] = []
        self.evaluations = 0
        self._centre = (0,) * len(self._ranges)
        self.results = [self._value(steps - 1, state, self._centre) for state in stencil.states]

    @property
    def halo(self) -> list[int]:
        return [max(abs(offset[axis]) for _, _, offset in self._known) for axis in range(len(self._ranges))]

    def _counters(self, sweep: _Sweep, offset: Offset) -> dict[Symbol, Poly]:
        return {loop.var: at + shift for loop, at, shift in zip(sweep.band, self._place, offset, strict=True)}

    def element(self, number: int, offset: Offset, array: Symbol | None = None) -> ir.Element:
        sweep = self._stencil.sweeps[number]
        return at(array or sweep.target.array, sweep.index.substitute(self._counters(sweep, offset)))

    def _inside(self, offset: Offset) -> ir.Expression | None:
        """The test that a neighbour is in the rectangle; None where it surely is."""
        triples = zip(self._ranges, self._place, offset, strict=True)
        gaps = [
            r.last - at - shift if shift > 0 else at + shift - r.first for r, at, shift in triples if shift
        ]
        return all_nonnegative(gaps) if gaps and self._on_rim else None

    def _value(self, step: int, number: int, offset: Offset) -> ir.Expression:
        """What a sweep stores at a neighbour in the rectangle. Step -1 is the state before the launch."""
        key, array = (step, number, offset), self._stencil.sweeps[number].target.array
        if key not in self._known:
            before = step < 0 or self.evaluations > _MOST_EVALUATIONS
            source = self.element(number, offset, self._sources.get(array))
            self._known[key] = source if before else self._evaluated(step, number, offset)
        return self._known[key]

    def _evaluated(self, step: int, number: int, offset: Offset) -> ir.Expression:
        sweep, changes = self._stencil.sweeps[number], dict[ir.Expression, ir.Expression]()
        marks: dict[ir.Expression, ir.Expression] = {}  # stand-ins for the reads while the counters move
        for element, (writer, shift) in self._stencil.reads[number].items():
            neighbour = tuple(a + b for a, b in zip(offset, shift, strict=True))
            value = self._value(step - (writer >= number), writer, neighbour)
            if any(shift) and (test := self._inside(neighbour)):
                value = ir.Operation("?", (test, value, self.element(writer, neighbour)), value.type)
            if element == sweep.value and not any(shift):  # a copy
                return value
            marks[element] = mark = ir.Variable(Symbol("mark", "mark", element.type, "local"))
            changes[mark] = value
        self.evaluations += 1
        own = (local for loop in sweep.band for local in loop.locals)
        changes |= {ir.Variable(local): self._local(local.name, ir.Variable(local)) for local in own}
        result, (*leading, last) = self._local(sweep.target.array.name, sweep.target), sweep.band[-1].body
        values = {**self._counters(sweep, offset), self._stencil.time.var: self._now + step}

        def marked(old: ir.Expression) -> ir.Expression:
            if isinstance(old, ir.Variable) and old.symbol in values:
                return ir.Affine(Poly.of(old.symbol), old.type)
            return marks.get(old, old)

        nodes = ir.substituted(
            ir.rewritten([*leading, ir.Assign(last.line, result, sweep.value)], marked), values
        )
        nodes = ir.rewritten(nodes, lambda old: changes.get(old, old))
        test = self._inside(offset)
        self.nodes += [ir.If(last.line, test, nodes)] if test else nodes
        return result

    def _local(self, name: str, like: ir.Expression) -> ir.Variable:
        name = f"lw_{name}_value{next(self._numbers)}"
        self.locals.append(local_symbol(name, like.type))
        return ir.Variable(self.locals[-1])


def _tiled(stencil: _Stencil, steps: int, spares: Mapping[Symbol, Symbol]) -> list[ir.Node]:
    time, halo = stencil.time, _Point(stencil, steps, ZERO, {}, None).halo
    rounds = combine("div", [time.range.span, Poly.of(2 * steps)])  # at least one step is left
    counter = Symbol("lw_round", "lw_round", LONG, "iterator")
    now = time.range.first + Poly.of(counter) * (2 * steps)
    launches = (
        *_launches(stencil, steps, now, {}, spares, "a"),
        *_launches(stencil, steps, now + steps, spares, {}, "b"),
    )
    # The rectangle must be wider than its rims, and no neighbour outside it may be a point of another row.
    gaps = [loop.range.span - 2 * width for loop, width in zip(stencil.sweeps[0].band, halo, strict=True)]
    for sweep in stencil.sweeps:
        sides = zip(sweep.strides, sweep.strides[1:], sweep.band[1:], strict=False)
        radii = (
            max(abs(shift[axis]) for own in stencil.reads for _, shift in own.values()) for axis in count(1)
        )
        gaps += [
            outer - inner * (n.range.span + 1 + r) for (outer, inner, n), r in zip(sides, radii, strict=False)
        ]
    fits = all_nonnegative(list(dict.fromkeys(gaps)))
    late = all_nonnegative([time.range.travelled - rounds * (2 * steps)])
    left = ir.If(time.line, ir.Operation("||", (ir.Operation("!", (fits,), INT), late), INT), time.body)
    fused = replace(time, range=Range(counter, ZERO, rounds - 1, 1), body=launches)
    return [ir.If(time.line, fits, (fused,)), replace(time, body=(left,))]


def _launches(
    stencil: _Stencil,
    steps: int,
    now: Poly,
    sources: Mapping[Symbol, Symbol],
    targets: Mapping[Symbol, Symbol],
    suffix: str,
) -> Iterator[ir.For]:
    """The inside of the rectangle, and then both of its rims along each axis."""
    band, inner = stencil.sweeps[0].band, _Point(stencil, steps, now, sources, None)
    halo, centre = inner.halo, (0,) * len(band)

    def nest(point: _Point, ranges: Sequence[Range], ending: str) -> ir.For:
        nodes = list(point.nodes)
        for state, value in zip(stencil.states, point.results, strict=True):
            home = targets.get(stencil.sweeps[state].target.array)
            nodes.append(ir.Assign(band[-1].line, point.element(state, centre, home), value))
        body = tuple(nodes) if point is inner else ir.rewritten(nodes, _scattered)
        for loop, bounds in reversed(list(zip(band, ranges, strict=True))):
            own = tuple(point.locals) if loop is band[-1] else ()
            body = (result := ir.For(f"{loop.label}.{ending}", loop.line, bounds, body, own),)
        return result

    widths = zip(band, halo, strict=True)
    yield nest(inner, [Range(n.var, n.range.first + h, n.range.last - h, 1) for n, h in widths], suffix)
    for axis, width in ((axis, width) for axis, width in enumerate(halo) if width):
        ranges, place = [loop.range for loop in band], [Poly.of(loop.var) for loop in band]
        bounds, side = ranges[axis], combine("div", [place[axis], Poly.of(width)])
        place[axis] += bounds.first + side * (bounds.span + 1 - 2 * width)
        ranges[axis] = Range(bounds.var, ZERO, Poly.of(2 * width - 1), 1)
        yield nest(_Point(stencil, steps, now, sources, place), ranges, f"{suffix}{axis + 1}")


def _scattered(old: ir.Expression) -> ir.Expression:
    """Hides a subscript's form, since a rim is too thin for tiles and windows to pay."""
    if isinstance(old, ir.Element) and old.flat is not None:
        return ir.Element(old.array, ir.Cast(old.index, LONG))
    return old
