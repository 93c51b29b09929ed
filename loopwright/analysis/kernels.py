"""Makes a nest a kernel, with what its loops carry, and works out how it is called."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from loopwright.analysis.annotations import describe_claims
from loopwright.analysis.dependences import dependences
from loopwright.analysis.facts import Facts
from loopwright.analysis.flattening.statements import Flattening
from loopwright.analysis.flattening.storage import SMALL, Shared, Storage, counter_type
from loopwright.analysis.footprints import Footprints, overlaps
from loopwright.analysis.fronts import in_fronts
from loopwright.analysis.inspection import Rising, inspection_of, with_rising_rows
from loopwright.analysis.reductions import kernel_reduction
from loopwright.analysis.sets import TooHard
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.binding import Argument, Binding, Inspection
from loopwright.ir.counting import with_counted_loops
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.memory import UNKNOWN, Base, Extent
from loopwright.ir.nest import Branch, Loop, Nest, Node
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT

_LENGTH = re.compile(r"\(long\)\(sizeof (.*) / sizeof .*")
_LARGEST = 1 << 30  # of an argument in a bound or a subscript, so that no counter overflows


class Operations(NamedTuple):
    """A kernel's body in the nest's own symbols, for a caller that copies none of its arrays."""

    body: tuple[ir.Node, ...]
    locals: tuple[Symbol, ...]
    storage: Storage
    facts: Facts  # what must be checked first, with the storage's tests


def operations(nest: Nest) -> Operations:
    """Raises Refusal or TooHard."""
    return _Builder(nest, reports_errors=False, for_gpu=False).operations()


def bind(nest: Nest, name: str, steps: str = "", for_gpu: bool = False) -> Binding:
    """Raises Refusal, with the line and the reason, for a nest that cannot leave its program.

    Only `for_gpu` does it inspect the data, take structs apart, and run sweeps as wavefronts.
    """
    try:
        return _Builder(nest, reports_errors=True, for_gpu=for_gpu).binding(name, steps)
    except TooHard:
        raise Refusal(nest.site.line, "the analysis of its arrays is beyond the limit of effort") from None


class _Builder:
    def __init__(self, nest: Nest, reports_errors: bool, for_gpu: bool) -> None:
        self._nest, self._facts, self._for_gpu = nest, Facts(nest.assumptions.conditions), for_gpu
        self._given = nest
        checked = {pair for pair in nest.assumptions.may_alias if for_gpu and UNKNOWN not in pair}
        if checked:  # the inspection keeps these apart, so they cause no dependences
            assumptions = replace(nest.assumptions, may_alias=nest.assumptions.may_alias - checked, cache={})
            self._nest = replace(nest, assumptions=assumptions)
        self._obstacles: dict[str, frozenset[Symbol]] = {}  # by loop: what it carries, if that is known
        if not tree.leaves(nest.body):
            raise Refusal(nest.site.line, "it does nothing")
        self._storage = Storage(nest, reports_errors and nest.site.sets_errno, for_gpu)
        self._flattening, self._wraps = Flattening(nest, self._storage, self._facts), nest.site.wraps
        self._symbols: dict[Symbol, Symbol] = {}  # the kernel's counters and scalars, by the nest's

    def operations(self) -> Operations:
        with self._storage.scope(self._nest.locals) as variables, self._flattening.collecting() as body:
            self._nodes(self._nest.body, ())
        return Operations(tuple(body), tuple(variables), self._storage, self._facts)

    def binding(self, name: str, steps: str) -> Binding:
        nest, (body, variables, storage, facts) = self._nest, self.operations()
        rising: Rising = {}
        if self._for_gpu:
            body, rising = with_rising_rows(body, storage, self._obstacles)
            body = body if self._wraps else with_counted_loops(body)
        footprints = Footprints(storage, facts, body)
        known_extents = self._known_extents(footprints)
        self._check_apart()
        inspection = None
        if rising or self._given is not nest or len(known_extents) < len(storage.shared):
            inspection = inspection_of(self._given, body, storage, known_extents, rising, self._wraps)
            known_extents = {symbol: each.argument for symbol, each in inspection.arrays.items()}
        shared = [(each, known_extents[each.symbol]) for each in storage.shared.values()]
        arrays = [_array(each, argument, body) for each, argument in shared]
        if self._for_gpu:
            body, fronts = in_fronts(nest, body, storage)
            steps = "; ".join(filter(None, [steps, *fronts]))
        arguments, errors = [argument for _, argument in shared], None
        if storage.errors:
            spellings = (f"math_errors{number or ''}" for number in count())
            errors = next(each for each in spellings if each not in nest.site.taken)
            arrays.append(Array(storage.errors, ZERO, ZERO, read=True, written=True))
            arguments.append(Argument(f"&{errors}", Extent(Base("object", errors, errors, INT), None)))
        values, scalars = self._arguments(body, arrays, inspection)
        known = (fact.substitute(values) for fact in facts.known if fact.symbols <= values.keys())
        body, kept = without_unused(self._renamed(body, values), variables)
        kernel = Kernel(
            name, nest.site.line, tuple(scalars),
            tuple(replace(a, low=a.low.substitute(values), high=a.high.substitute(values)) for a in arrays),
            body, kept, tuple(fact for fact in known if fact.constant is None), nest.reassociate, steps,
        )  # fmt: skip
        tests = (*storage.tests, *(f"{text} != 0" for text in storage.pointers))
        # An inspection checks all that involves a table, or an extent that it finds.
        apart = (
            [p for p in nest.assumptions.apart if not (p[0].rows or p[1].rows)]
            if inspection
            else overlaps(nest, shared)
        )
        return Binding(
            kernel, nest, tuple(scalars.values()), tuple(arguments), (*facts.known, *footprints.checks),
            tests, tuple(apart), tuple(describe_claims(nest)), errors, inspection,
        )  # fmt: skip

    def _known_extents(self, footprints: Footprints) -> dict[Symbol, Argument]:
        """For a GPU, an array whose extent is not known is left out. For any other machine it is refused."""
        found = {}
        for each in self._storage.shared.values():
            footprints.reached(each)
            before = list(self._facts.known), dict(footprints.checks)
            try:
                found[each.symbol] = footprints.argument(each)
            except Refusal:
                if not self._for_gpu:
                    raise
                self._facts.known, footprints.checks = before
        return found

    def _check_apart(self) -> None:
        for a, b in sorted(self._nest.assumptions.may_alias, key=lambda pair: (pair[0].key, pair[1].key)):
            reason = f"`{for_display(a.text)}` may overlap `{for_display(b.text)}`, which cannot be checked"
            raise Refusal(self._nest.site.line, reason, "declare the pointers as `restrict` parameters")

    def _nodes(self, nodes: Iterable[Node], around: tuple[Loop, ...]) -> None:
        flattening = self._flattening
        for node in nodes:
            flattening.ranges = tuple(loop.range for loop in around)
            if isinstance(node, Loop):
                flattening.out.append(self._loop(node, around))
                continue
            own = tree.own_statement(node)
            assert own is not None
            if isinstance(node, Branch):
                *before, choice = own.code.nodes
                assert isinstance(choice, ir.If)
                flattening.statements(before)
                test, arms = flattening.value(choice.test), []
                for arm, holds in ((node.body, True), (node.otherwise, False)):
                    with flattening.where(test, holds) as flat:
                        self._nodes(arm, around)
                    arms.append(tuple(flat))
                flattening.out.append(ir.If(own.line, test, *arms))
            else:
                flattening.statements(own.code.nodes)
            if barrier := next((access for access in own.accesses if access.barrier), None):
                raise Refusal(own.line, for_display(barrier.text))

    def _loop(self, loop: Loop, around: tuple[Loop, ...]) -> ir.For:
        with self._storage.scope(loop.locals) as variables, self._flattening.collecting() as nodes:
            self._nodes(loop.body, (*around, loop))
        body = tuple(nodes)
        carries: dict[Symbol, ir.Reduction | None] = {}
        obstacle, lost = None, False
        # A proven dependence makes the better reason.
        carried = [found for found in dependences(self._nest, loop, around) if found.carried]
        for found in sorted(carried, key=lambda found: not found.proven):
            ends = (found.source.access, found.sink.access)
            homes = [home for access in ends for home in self._storage.homes(access.base, access.path)]
            carries |= {home: kernel_reduction(home, body, loop.var) for home in homes if home not in carries}
            lost |= not homes
            if obstacle is None and not (homes and all(carries[home] for home in homes)):
                reason = f"loop {loop.label} cannot run in parallel: {found} is carried by it"
                obstacle = Refusal(found.sink.line, reason, found.remedy)
        if (errors := self._storage.errors) and (flags := kernel_reduction(errors, body, loop.var)):
            carries[errors] = flags
        if not lost:
            self._obstacles[loop.label] = frozenset(
                home for home, reduction in carries.items() if not reduction
            )
        sums = tuple(filter(None, carries.values()))
        return ir.For(
            loop.label, loop.line, loop.range, body, tuple(variables), frozenset(carries), sums, obstacle
        )

    def _arguments(
        self, body: Sequence[ir.Node], arrays: Sequence[Array], inspection: Inspection | None
    ) -> tuple[dict[Symbol, Poly], dict[Symbol, str | int]]:
        """What the nest's symbols become; and the kernel's scalars, each with its text in the caller."""
        polys = [end for loop in ir.loops(body) for end in (loop.range.first, loop.range.last)]
        polys += [each.poly for each in ir.expressions(body) if isinstance(each, ir.Affine)]
        polys += [end for array in arrays for end in (array.low, array.high)]
        used = dict.fromkeys(s for poly in polys for s in sorted(poly.symbols, key=lambda s: s.key))
        widths = {each.width: at for at, each in enumerate(self._storage.shared.values()) if each.width}
        extents = (a.argument.extent for a in inspection.arrays.values() if a.found) if inspection else ()
        later = {s for e in extents for end in (*(e.elements or ()), *(e.rows or ())) for s in end.symbols}
        later |= widths.keys()  # these have no value yet where the guard stands
        self._facts.limit(
            (s for s in used if s.value is None and s not in later and not _LENGTH.match(s.name)), _LARGEST
        )
        values: dict[Symbol, Poly] = {}
        scalars: dict[Symbol, str | int] = {}
        for symbol in (*(loop.var for loop in ir.loops(body)), *used, *self._storage.passed.values()):
            if symbol in values:
                continue
            if symbol.value is not None and abs(symbol.value) <= SMALL and symbol in used:
                self._storage.tests[f"{symbol.name} == {symbol.value}"] = None
                values[symbol] = Poly.of(symbol.value)
                continue
            length = _LENGTH.fullmatch(symbol.name)
            name = self._storage.names.fresh(
                f"{length[1].replace('[0]', '')} length" if length else symbol.name
            )
            ctype = counter_type(symbol.type) if symbol.role == "iterator" else ir.NUMBERS[symbol.type]
            self._symbols[symbol] = own = Symbol(name, name, ctype, symbol.role)
            values[symbol] = Poly.of(own)
            if symbol.role == "parameter":
                scalars[own] = widths.get(symbol, symbol.name)
        return values, scalars

    def _renamed(self, nodes: Sequence[ir.Node], values: dict[Symbol, Poly]) -> tuple[ir.Node, ...]:
        def change(old: ir.Expression) -> ir.Expression:
            if isinstance(old, ir.Variable) and old.symbol in values:
                own = self._symbols.get(old.symbol)
                return (
                    ir.Variable(own) if own else ir.Constant(values[old.symbol].offset, ir.NUMBERS[old.type])
                )
            return ir.Affine(old.poly.substitute(values), old.type) if isinstance(old, ir.Affine) else old

        def recounted(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.For):
                old = node.range
                return replace(node, range=Range(self._symbols[old.var], old.first, old.last, old.step))
            return node

        return ir.transformed(ir.rewritten(nodes, change), recounted)


def _array(shared: Shared, argument: Argument, body: Sequence[ir.Node]) -> Array:
    (low, high), (first, last) = (
        argument.extent.elements or (ZERO, ZERO),
        argument.extent.rows or (ZERO, ZERO),
    )
    if shared.member:
        low, high = low * shared.member.count, (high + 1) * shared.member.count - 1
    if shared.width:
        low, high = first * shared.width + low, last * shared.width + high
    loads = (each for node, _ in ir.walk(body) for each in ir.evaluated(node) if isinstance(each, ir.Element))
    read = any(each.array is shared.symbol for each in loads)
    return Array(shared.symbol, low, high, read, shared.written)


def without_unused(
    body: tuple[ir.Node, ...], variables: Sequence[Symbol]
) -> tuple[tuple[ir.Node, ...], tuple[Symbol, ...]]:
    """Drops the locals that nothing reads, of which compilers would warn, and what assigns them."""
    while True:
        loads = (
            e
            for node, _ in ir.walk(body)
            for e in ir.evaluated(node)
            if isinstance(e, ir.Variable | ir.Element)
        )
        read = set(map(ir.symbol_of, loads))

        def pruned(node: ir.Node, read: set[Symbol] = read) -> ir.Node | None:
            if isinstance(node, ir.For):
                return replace(node, locals=tuple(local for local in node.locals if local in read))
            target = ir.symbol_of(node.target) if isinstance(node, ir.Assign) else None
            return None if target and target.role == "local" and target not in read else node

        before, body = body, ir.transformed(body, pruned)
        if body == before:
            return body, tuple(local for local in variables if local in read)
